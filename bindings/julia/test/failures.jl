two_stages(world, settings...) = Engine(world, sgd_config(settings...), chain(2))

# Trains a step, in which `last_layer` computes the forward of layer 2.
function train_with(last_layer, engine)
    return train!(engine, queue_of(Float32[1, 2, 3])) do work
        work.kind === :forward || return nothing
        return work.layer == 1 ? set_output!(work, input(work)) : last_layer(work)
    end
end

function thrown_on_each_rank(last_layer)
    return local_world(2) do world
        engine = two_stages(world)
        return thrown(() -> train_with(last_layer, engine))
    end
end

@testset "an exception after the item is finished is still the job's cause" begin
    @given HAS_THREADS "Julia has fewer than 4 threads" begin
        heard, raised = local_world(2) do world
            engine = two_stages(world)
            close(world)
            return thrown() do
                train_with(engine) do work
                    report_loss!(work, 1)
                    finish!(work)
                    error("too late")
                end
            end
        end
        @test raised == ErrorException("too late")
        @test (heard.code, heard.rank, heard.message) == (:host, 1, "rank 1: too late")
    end
end

@testset "the library's own error reaches the other ranks without repeats" begin
    @given HAS_THREADS "Julia has fewer than 4 threads" begin
        no_loss = sprint(showerror, first(thrown_on_each_rank(work -> nothing)))
        @test occursin("reported no loss", no_loss)
        @test count("the forward of layer", no_loss) == 1
        @test count("rank 1", no_loss) == 1
        no_input = sprint(showerror, first(thrown_on_each_rank(work -> input(work, "absent"))))
        @test occursin("absent", no_input)
        @test count("HeadraceError", no_input) == 1
    end
end

@noinline faulty_layer(work) = throw(DomainError(work.layer))
const FAULTY_LINE = "failures.jl:$(only(methods(faulty_layer)).line)"

@testset "local_world throws the exception that began the failure" begin
    @given HAS_THREADS "Julia has fewer than 4 threads" begin
        peer_has_failed = Base.Event()
        function fail_last(world)
            try
                train_with(faulty_layer, two_stages(world))
            finally
                world.rank == 0 ? notify(peer_has_failed) : (wait(peer_has_failed); sleep(0.2))
            end
        end
        exception, report = try
            local_world(fail_last, 2)
        catch exception
            exception, sprint(show, current_exceptions())
        end
        @test exception == DomainError(2)
        @test occursin(FAULTY_LINE, report)
    end
end

@testset "a rank that returns with its engine open is not waited for" begin
    @given HAS_THREADS "Julia has fewer than 4 threads" begin
        failure, _ = local_world(2) do world
            engine = two_stages(world, "headrace.wait_limit_seconds" => 20)
            world.rank == 1 && return engine
            return thrown(() -> train_with(work -> report_loss!(work, 1), engine))
        end
        @test failure.code === :peer
    end
end

@testset "a rank that returns lets the others finish the last run" begin
    @given HAS_THREADS "Julia has fewer than 4 threads" begin
        losses = local_world(2) do world
            result = evaluate!(two_stages(world), queue_of([7.0]); broadcast_loss = false) do work
                work.layer == 1 && return set_output!(work, input(work))
                sleep(0.2)
                return report_loss!(work, only(input(work)))
            end
            return result.loss
        end
        @test losses == [nothing, 7]
    end
end

@testset "a put! to a full queue gives the cause of a failure" begin
    engine, queue = lone_engine(chain(1)), queue_of(Float32[1])
    @test_throws "no more coal" train!(work -> error("no more coal"), engine, queue)
    failure = thrown(() -> foreach(_ -> put!(queue, Float32[1]), 1:2))
    @test failure.code === :cancelled && occursin("no more coal", failure.message)
end
