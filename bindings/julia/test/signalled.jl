# A process of its own, since it sends itself signals.
using Headrace
using Headrace: input, parameter, run!, train!
using Test

include("support.jl")

send(signal) = @ccall kill(getpid()::Cint, signal::Cint)::Cint

# Julia's listener thread takes the signal in its own time.
function press_ctrl_c()
    send(Base.SIGINT)
    while unsafe_load(cglobal(:jl_signal_pending, Cint), :acquire) == 0
        Libc.systemsleep(0.001)
    end
    return nothing
end

const X = Float32[2, 4, 8]

function resumed_weights(folder)
    engine = lone_engine(chain(1))
    load_checkpoint!(engine, folder)
    return parameter(engine, "w1")
end

function stopped_job(load, stage; keywords...)
    folder = mktempdir()
    status = Job(lone_engine(chain(1)), folder; steps = 100, keywords...) do job
        return exit_status(run!(load, stage, job))
    end
    return status, resumed_weights(joinpath(folder, "checkpoints"))
end

@testset "signals" begin
    for signal in (Base.SIGTERM, Base.SIGINT)
        load(_, task) = (task.step == 2 && send(signal); Batch(X))
        @test stopped_job(load, dot_product) == (128 + signal, -1.5X)
    end

    Base.exit_on_sigint(false) # As in the REPL.
    load_and_press(_, task) = (task.step == 2 && press_ctrl_c(); Batch(X))
    @test stopped_job(load_and_press, dot_product; catch_signals = false) == (130, -1.5X)

    engine, folder = lone_engine(chain(1)), mktempdir()
    function stage(work)
        work.kind === :forward && parameter(work, "w1") == -0.5X && press_ctrl_c()
        return dot_product(work)
    end
    @test thrown(() -> foreach(_ -> train!(stage, engine, queue_of(X)), 1:9)) isa InterruptException
    save_checkpoint(engine, folder)
    await_save(engine)
    @test resumed_weights(folder) == -X

    engine = lone_engine(chain(1))
    press_in_each(work) = (press_ctrl_c(); dot_product(work))
    @test thrown(() -> train!(press_in_each, engine, queue_of(X))) isa InterruptException
    @test code_of(() -> train!(dot_product, engine, queue_of(X))) === :cancelled
end
