# Where Ctrl-C is an InterruptException, as in the REPL, it could land anywhere and leave half a
# step. So it is held back and taken between items: the first asks all ranks to stop, and the next
# cancels.

const ECHO_SECONDS = 0.2
const DEFERS_INTERRUPTS = :headrace_defers_interrupts

defers_interrupts() = haskey(task_local_storage(), DEFERS_INTERRUPTS)

"Runs `body` with interrupts held back, once only, since `reenable_sigint` undoes one level."
function deferring_interrupts(@nospecialize(body::Function), engine::Engine)
    defers_interrupts() && return body()
    return disable_sigint() do
        task_local_storage(DEFERS_INTERRUPTS, true) do
            value = body()
            isopen(engine) && heed_interrupt(engine)
            return value
        end
    end
end

function take_interrupt()
    try
        reenable_sigint(Returns(nothing))
        return false
    catch exception
        exception isa InterruptException || rethrow()
        return true
    end
end

function heed_interrupt(engine::Engine)
    defers_interrupts() && take_interrupt() || return nothing
    if engine.was_interrupted
        cancel!(engine)
        throw(InterruptException())
    end
    engine.was_interrupted = true
    request_stop!(engine, Base.SIGINT)
    println(stderr, "headrace: stopping after this step; interrupt again to cancel")
    # A launcher may repeat the same press.
    Libc.systemsleep(ECHO_SECONDS)
    take_interrupt()
    return nothing
end

"""
Ends a loop that never looks at `stop_reason`, on all ranks at the same step, and leaves the engine
usable. An evaluation may lie inside a window, where nothing can be saved, so it ends no training.
"""
function throw_if_stopped(engine::Engine, kind::Symbol)
    engine.stopped_in === kind || return nothing
    engine.stopped_in = :thrown
    throw(InterruptException())
end

function note_stop(engine::Engine, kind::Symbol, result::Result)
    is_unheeded = result.stop_reason == Base.SIGINT && engine.jobs[] == 0
    is_unheeded && engine.stopped_in in (:none, :evaluation) && (engine.stopped_in = kind)
    return result
end
