# One of two ranks that train the example over UCX while other threads force collections.
#
# Julia stops its threads for a collection with SIGSEGV, which UCX would take for itself if it were
# let, and a thread that waits in an ordinary C call holds every collection up.
using Headrace
using Headrace: barrier, train!

include(joinpath(dirname(@__DIR__), "examples", "stage.jl"))

# Rank 1 comes to the barrier only after rank 0 has collected while it waits there.
function collect_during_barrier(world, signal)
    if world.rank == 1
        timedwait(() -> isfile(signal), 120) === :ok || error("rank 0's wait held the collector up")
        return barrier(world)
    end
    waiter = Threads.@spawn barrier(world)
    while (@atomic world.handle.state) == 0
        yield()
    end
    for _ in 1:3
        sleep(0.05)
        GC.gc(false)
    end
    touch(signal)
    return wait(waiter)
end

# Each item is computed on another thread, while this one collects the last item's garbage.
function compute_while_collecting(work)
    computing = Threads.@spawn Headrace.compute!(TanhChain(), work)
    GC.gc(false)
    return wait(computing)
end

# Julia can lose a press, as it does one that lands in a finalizer, so this goes on as a user would.
function press_ctrl_c(engine, was_heard)
    while engine.queue === nothing
        Libc.systemsleep(0.01)
        GC.safepoint()
    end
    Libc.systemsleep(0.2)
    while !was_heard[]
        was_interrupted = engine.was_interrupted
        @ccall kill(getpid()::Cint, Base.SIGINT::Cint)::Cint
        timedwait(() -> was_heard[] || engine.was_interrupted != was_interrupted, 10)
        sleep(0.5) # Or the next would be an echo.
    end
    return nothing
end

# Rank 0 is interrupted twice while it waits for data, and rank 1 must hear of that.
function interrupt_a_wait(world)
    config = Config("optimizer.type" => "SGD", "headrace.wait_limit_seconds" => 90)
    engine = Engine(world, config, describe_model())
    was_heard = Threads.Atomic{Bool}(false)
    Base.exit_on_sigint(false)
    if world.rank == 0
        pressing = errormonitor(Threads.@spawn press_ctrl_c(engine, was_heard))
        timedwait(() -> istaskstarted(pressing), 60)
    end
    try
        train!(TanhChain(), engine, Queue(1))
    catch exception
        was_heard[] = true
        world.rank == 0 && exception isa InterruptException && return nothing
        world.rank == 1 && exception.code === :cancelled && return nothing
        rethrow()
    end
    return error("the run was not interrupted")
end

World() do world
    any(contains("libucp"), eachline("/proc/self/maps")) || error("UCX is not loaded")
    collect_during_barrier(world, only(ARGS))
    train(world, compute_while_collecting)
    return interrupt_a_wait(world)
end
