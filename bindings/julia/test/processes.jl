module Example
    include(joinpath(dirname(@__DIR__), "examples", "stage.jl"))
end

@testset "two processes over UCX match one bit for bit, while collecting, and take Ctrl-C" begin
    @given Sys.which("headrace") !== nothing "the command `headrace` is not on the PATH" begin
        alone = sprint(io -> Example.train(World(); io))
        @test count("loss 0.1", alone) == 5

        script, signal = joinpath(@__DIR__, "ucx_rank.jl"), joinpath(mktempdir(), "collected")
        julia = `$JULIA --threads=3 --compile=yes`
        @test read(`headrace launch -n 2 -- $julia $script $signal`, String) == alone
    end
end

@testset "a missing installation is named" begin
    withenv("HEADRACE_PREFIX" => PACKAGE) do
        @test_throws "no libheadrace.so.0 under it" Headrace.LibHeadrace.find_folder()
    end
end
