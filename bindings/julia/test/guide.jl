const GUIDE = joinpath(CHECKOUT, "docs", "bindings", "julia.md")

module Guide end

@testset "the guide's code is the example, runs, and learns" begin
    @given isfile(GUIDE) "there is no guide" begin
        blocks = [block[1] for block in eachmatch(r"^```julia\n(.*?)^```"ms, read(GUIDE, String))]
        @test blocks[1] == read(TRAINER, String)
        value(name) = invokelatest(getglobal, Guide, name)
        cd(mktempdir()) do
            include_string(Guide, join(blocks), GUIDE)
            @test redirect_stdout(() -> invokelatest(value(:main), ["out", "60"]), devnull) == 0
            logged = eachmatch(r"\"loss\": ?([^,}]+)", read("out/eval.jsonl", String))
            losses = [parse(Float64, line[1]) for line in logged]
            @test length(losses) == 12 && losses[end] < losses[1] / 20
        end
        @test value(:after).loss < value(:before).loss / 10
        @test value(:plan).bubble < 3 / 11
    end
end
