@testset "a loader task runs on the thread of the rank that waits for it" begin
    engine, queue = lone_engine(chain(1)), Queue(1)
    copyto!(parameter(engine, "w1"), Float32[1, 0, 0])
    promise!(queue, 5)
    # Unlike a spawned task, this one cannot move to another thread.
    loader = @async foreach(m -> put!(queue, Float32[m, 0, 0]), 1:5)
    @test evaluate!(dot_product, engine, queue; micro_batches = 5).loss == 3
    wait(loader)
end

@testset "an exception reaches its own rank as it is, and the others as an error" begin
    @given HAS_THREADS "Julia has fewer than 4 threads" begin
        thrown_by = local_world(2) do world
            engine = Engine(world, sgd_config(), chain(2))
            stage(work) = work.layer == 1 ? set_output!(work, input(work)) : error("bad\0\xff")
            return thrown(() -> train!(stage, engine, queue_of(Float32[1, 2, 3])))
        end
        @test thrown_by[2] == ErrorException("bad\0\xff")
        @test (thrown_by[1].code, thrown_by[1].rank) == (:host, 1)
        @test endswith(thrown_by[1].message, "bad??")
    end
end

@testset "a rank that throws does not leave the others waiting" begin
    @given HAS_THREADS "Julia has fewer than 4 threads" begin
        fail_or_wait(world) = world.rank == 1 ? error("no data") : barrier(world)
        @test_throws "no data" local_world(fail_or_wait, 2)
        @test_throws "--threads=1000" local_world(barrier, 1000)
    end
end

@testset "closing an engine under a task that waits in it is safe" begin
    engine, has_begun = lone_engine(chain(1)), Base.Event()
    begin_training!(engine, Queue(1))
    waiter = Threads.@spawn (notify(has_begun); code_of(() -> next_work!(engine)))
    wait(has_begun)
    close(engine)
    @test fetch(waiter) === :order
    @test (@atomic engine.handle.pointer) == C_NULL
end

@testset "ranks know their places, and only the last stage need know the loss" begin
    @given HAS_THREADS "Julia has fewer than 4 threads" begin
        tasks = map(local_world(4)) do world
            Threads.@spawn begin
                engine = Engine(world, sgd_config("pipeline.stages" => 2), chain(2))
                queue = engine.stage == 0 ? queue_of(Float32[1 + engine.replica]) : nothing
                result = evaluate!(engine, queue; broadcast_loss = false) do work
                    x = input(work)
                    return work.layer == 1 ? set_output!(work, x) : report_loss!(work, x[1])
                end
                barrier(world)
                (; engine, result.loss)
            end
        end
        ranks = map(fetch, tasks)
        @test [rank.loss for rank in ranks] == [nothing, nothing, 1.5, 1.5]
        third = ranks[3].engine
        @test (third.stage, third.stages, third.replica, third.replicas) == (1, 2, 0, 2)
        @test (layer_stage(third, 2), layer_chunk(third, 2), third.schedule) == (1, 2, "1f1b")
        @test (rank_index(third, 3, :replica), rank_along(third, 3, :stage, 0)) == (1, 1)
        @test_throws BoundsError layer_stage(third, 3)
        @test_throws ArgumentError rank_index(third, 0, :tensor)
    end
end

@testset "ranks join through a lobby" begin
    @given HAS_THREADS "Julia has fewer than 4 threads" begin
        lobby = Lobby()
        guest = Threads.@spawn World(lobby.address; rank = 1, size = 2)
        World(lobby, Config(); size = 2) do world
            @test (world.rank, fetch(guest).rank, world.size) == (0, 1, 2)
            abort(world, "enough")
            @test_throws "enough" barrier(fetch(guest))
        end
        close(fetch(guest))
    end
end
