@testset "released memory is allocated anew" begin
    engine = lone_engine(chain(1))
    train!(engine, queue_of(Float32[1, 2, 3])) do work
        @test code_of(() -> release_memory!(engine)) === :order
        allocate_stash!(work, work.kind, Float32, (1000,))
        return dot_product(work)
    end
    held = counter(engine, :pool_bytes)
    release_memory!(engine)
    @test counter(engine, :pool_bytes) <= held - 2 * 4000
    # The first step has left the weights at -[1, 2, 3] / 2.
    @test train!(dot_product, engine, queue_of(Float32[2, 2, 2])).loss == -6
end

# Only an engine on a GPU makes requests.
@testset "a wait for a memory request lets other tasks run, and times out" begin
    # Unlike a spawned task, this one can run only if the wait gives up its thread.
    other = @async nothing
    start = time_ns()
    request = await_memory_request(timeout = 0.5)
    has_run, seconds = istaskdone(other), (time_ns() - start) / 1.0e9
    @test request === nothing
    @test has_run
    @test seconds >= 0.5
    @test code_of(answer_memory_request) === :order
end
