twice(question) = question == b"twice" ? [question; question] : error("no such thing")

function share_and_ask(world, folder)
    files = SharedFiles(world, world.rank == 0 ? folder : nothing)
    found = (files.path, files.entries, String(read!(files, "words", zeros(UInt8, 6); offset = 2)))
    service, answers = Service(world), nothing
    if world.rank == 0
        Headrace.serve(twice, service)
        stop_serving!(service)
    else
        refusal = code_of(() -> Headrace.query(service, b"else"; capacity = 16))
        answer = String(Headrace.query(service, b"twice"; capacity = 16))
        answers = (refusal, answer, fetched_bytes(world) >= 10)
        close(service)
    end
    barrier(world)
    return found, answers
end

@testset "rank 0 shares its files and its answers" begin
    @given HAS_THREADS "it needs four threads" begin
        folder = mktempdir()
        write(joinpath(folder, "words"), "upstream")
        found, answers = last(local_world(world -> share_and_ask(world, folder), 2))
        entry = (name = "words", size = 8, local_path = joinpath(folder, "words"))
        @test found == (folder, [entry], "stream")
        @test answers == (:host, "twicetwice", true)
    end
end

function open_from_rank_0(world, reference)
    folder, config = world.rank == 0 ? joinpath(reference, "model") : nothing, sgd_config()
    model = Model(world, folder)
    refusal = thrown(() -> load_adapter!(model, world, folder))
    own = Dataset(joinpath(reference, "data.safetensors"), model)
    world.rank == 0 && Headrace.share(own, world)
    has_rows = world.rank == 0 || Dataset(world).rows == own.rows
    engine = Engine(world, config, defer_weights!(model))
    load_weights!(model, engine, config)
    is_filled = world.rank == 0 || any(!iszero, parameter(engine, "transformer.ln_f.weight"))
    barrier(world)
    close(own)
    return occursin("adapter_config", sprint(showerror, refusal)) && has_rows && is_filled
end

@testset "only rank 0 names the model and the data" begin
    reference = joinpath(CHECKOUT, "tests", "reference")
    @given HAS_THREADS && isdir(reference) "there is no reference, or fewer than 4 threads" begin
        @test local_world(world -> open_from_rank_0(world, reference), 2) == [true, true]
    end
end
