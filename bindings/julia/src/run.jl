const MaybeQueue = Union{Queue, Nothing}

function begin_run(
    c_function,
    engine::Engine,
    queue::MaybeQueue;
    micro_batches::Integer = accumulation_steps(engine),
    broadcast_loss::Bool = true,
    keep_losses::Bool = false,
    keep_outputs::Bool = false,
    loss::Bool = true,
    trial::Bool = false,
)
    flags = flag(HEADRACE_RUN_NO_LOSS_BROADCAST, !broadcast_loss)
    flags |= flag(HEADRACE_RUN_NO_LOSS, !loss)
    flags |= flag(HEADRACE_RUN_KEEP_LOSSES, keep_losses)
    flags |= flag(HEADRACE_RUN_KEEP_OUTPUTS, keep_outputs)
    flags |= flag(HEADRACE_RUN_TRIAL, trial)
    call(c_function, engine, or_null(queue), micro_batches, flags)
    engine.queue = queue
    return nothing
end

"""
    begin_training!(engine, queue; keywords...)

Begin a run for a loop of your own over [`next_work!`](@ref). It takes the keywords of
[`train!`](@ref), and does not wait.
"""
function begin_training!(engine::Engine, queue::MaybeQueue; keywords...)
    return begin_run(headrace_engine_begin_training, engine, queue; keywords...)
end

"""
    begin_evaluation!(engine, queue; keywords...)

Like [`begin_training!`](@ref), with the keywords of [`evaluate!`](@ref).
"""
function begin_evaluation!(engine::Engine, queue::MaybeQueue; keywords...)
    return begin_run(headrace_engine_begin_evaluation, engine, queue; keywords...)
end

"""
    is_done(engine)

Whether no run is in progress.
"""
is_done(engine::Engine) = ask(headrace_engine_is_done, engine)

"""
    last_result(engine) -> Result

The result of the run that ended last.
"""
last_result(engine::Engine) = Result(obtain(Ptr{headrace_result}, headrace_engine_result, engine))

# A run that fails takes back all that it lent, with backwards still to come.
function end_loans_if_done(engine::Engine)
    if isopen(engine) && is_done(engine)
        foreach(tape -> close(tape.loan), values(engine.tapes))
        empty!(engine.tapes)
        engine.queue = nothing
    end
    return nothing
end

function poll_work(engine::Engine, milliseconds::Int)
    return holding(engine) do
        pointer = obtain(Ptr{headrace_work}, headrace_engine_next, engine, milliseconds)
        return pointer == C_NULL ? nothing : Work(engine, pointer)
    end
end

"""
    next_work!(engine; timeout = Inf) -> Union{Work, Nothing}

The next item, which must go to [`finish!`](@ref) or [`fail!`](@ref). Other tasks run while it
waits. It returns `nothing` if the run is done or after `timeout` seconds; [`is_done`](@ref) tells
which.
"""
function next_work!(engine::Engine; timeout::Real = Inf)
    found = Ref{Union{Work, Nothing}}(nothing)
    try
        wait_in_slices(timeout) do milliseconds
            heed_interrupt(engine)
            found[] = poll_work(engine, milliseconds)
            return found[] !== nothing || is_done(engine)
        end
    finally
        found[] === nothing && end_loans_if_done(engine)
    end
    found[] === nothing && drop_released(engine)
    return found[]
end

"""
    finish!(work)

Hand an item back, computed.
"""
function finish!(work::Work)
    call(headrace_work_finish, work)
    close(work.loan)
    if work.kind in (:backward, :backward_weight)
        close(work.tape.loan)
        delete!(work.engine.tapes, (work.layer, work.slot))
    end
    return drop_released(work.engine)
end

"""
    fail!(work, message)

End the job: every rank gets a `:host` error with `message` and this rank.
"""
function fail!(work::Work, message::AbstractString)
    call(headrace_work_fail, work, message)
    close(work.loan)
    return end_loans_if_done(work.engine)
end

"""
    cancel!(engine)

End the job: every rank gets a `:cancelled` error. Safe from any thread at any time.
"""
cancel!(engine::Engine) = call(headrace_engine_cancel, engine)

"""
    request_stop!(engine, reason = 1)

Ask all ranks to stop, which their results' `stop_reason` then tells at the same step. `reason` is
from 1 to 255. Safe from any thread at any time.
"""
function request_stop!(engine::Engine, reason::Integer = 1)
    return call(headrace_engine_request_stop, engine, reason)
end

"""
    Headrace.forward!(stage, work)

Read the layer's inputs and give its outputs. The last layer reports the loss.
"""
function forward! end

"""
    Headrace.backward!(stage, work)

Read the output gradients, give the input gradients and add to the parameter gradients.
"""
function backward! end

"""
    Headrace.backward_input!(stage, work)

A backward's first half, which gives the input gradients. Only for layers with `split_backward`.
"""
function backward_input! end

"""
    Headrace.backward_weight!(stage, work)

A backward's second half, which adds the parameter gradients that the first half left.
"""
function backward_weight! end

"""
    Headrace.update!(stage, work)

Apply your own optimizer to those [`shards`](@ref) whose `has_gradient` is true. Only where
`optimizer.type` is `"host"`.
"""
function update! end

"""
    Headrace.compute!(stage, work)

Compute one item without finishing it. A function is called with the item, a [`Model`](@ref) runs
the built-in layers, and any other `stage` gets the method for the item's kind, such as
[`Headrace.forward!`](@ref).
"""
function compute!(stage, work::Work)
    work.kind === :forward && return forward!(stage, work)
    work.kind === :backward && return backward!(stage, work)
    work.kind === :backward_input && return backward_input!(stage, work)
    work.kind === :backward_weight && return backward_weight!(stage, work)
    work.kind === :update && return update!(stage, work)
    throw(HeadraceError(:internal, "the library asks for work that this package does not know"))
end

compute!(stage::Function, work::Work) = stage(work)

"Ends the job with a reason that, unlike that of `fail!`, needs no item. The engine must be held."
function abort_job(engine::Engine, reason::String)
    world = @atomic engine.world.pointer
    return call(headrace_world_abort, world, reason)
end

"Tells the other ranks of an exception in a run, so that they are not left waiting."
function end_job(engine::Engine, work::Union{Work, Nothing}, @nospecialize(exception))
    work !== nothing && isopen(work) && return fail!(work, reason_from(exception))
    isopen(engine) && !is_done(engine) || return nothing
    exception isa InterruptException && return cancel!(engine)
    return abort_job(engine, reason_from(exception))
end

function complete_run(
    @nospecialize(stage),
    engine::Engine,
    @nospecialize(after_item = Returns(nothing)),
)
    return deferring_interrupts(() -> compute_items(stage, engine, after_item), engine)
end

function compute_items(@nospecialize(stage), engine::Engine, @nospecialize(after_item))
    work = nothing
    # Should another thread close the engine, what it lent lasts until the stage has returned.
    enter(engine)
    try
        while (work = next_work!(engine)) !== nothing
            compute!(stage, work)
            isopen(work) && finish!(work)
            after_item()
        end
    catch exception
        end_job(engine, work, exception)
        rethrow()
    finally
        leave(engine)
    end
    return last_result(engine)
end

"""
    train!(stage, engine, queue; micro_batches, broadcast_loss = true, keep_losses = false)

Train on at most `micro_batches` a replica, by default one step's. Each item goes to
[`Headrace.compute!`](@ref) in the calling task. Only the owner of layer 1 reads `queue`; other
ranks may pass `nothing`. Collective.

An exception from `stage` is thrown on, and ends the job on every rank. An interrupt lets the step
end. Unless a [`Job`](@ref) is open, every rank's next `train!` then throws it, and the engine can
still save. A second interrupt cancels the run. For `trial = true`, see [`time_layers!`](@ref).
"""
function train!(@nospecialize(stage), engine::Engine, queue::MaybeQueue; keywords...)
    throw_if_stopped(engine, :training)
    begin_training!(engine, queue; keywords...)
    return note_stop(engine, :training, complete_run(stage, engine))
end

"""
    evaluate!(stage, engine, queue; keep_outputs = false, loss = true, keywords...) -> Result

Like [`train!`](@ref), but with forwards only, and without changing any training state.
"""
function evaluate!(@nospecialize(stage), engine::Engine, queue::MaybeQueue; keywords...)
    throw_if_stopped(engine, :evaluation)
    begin_evaluation!(engine, queue; keywords...)
    return note_stop(engine, :evaluation, complete_run(stage, engine))
end
