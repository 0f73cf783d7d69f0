"""
    Batch([input], name => array, ...; samples, tokens)

One micro-batch on its way into a queue. The arrays are copied. `input` is the first layer's unnamed
input. `samples` is by default the config's micro-batch size, and `tokens` is 0.

A queue leaves a batch empty. Filling it again, by `batch[] = input` and `batch[name] = array`,
reuses its memory; `batch.samples = n` and `batch.tokens = n` set its counts.
"""
struct Batch <: Resource
    handle::Handle

    # A phrase for each thing that was set, for `show`, since the library does not list them.
    contents::Dict{Union{String, Symbol, Nothing}, LazyString}
end

const Count = Union{Integer, Nothing}

function Batch(named::Pair...; samples::Count = nothing, tokens::Count = nothing)
    batch = Batch(create(headrace_batch, headrace_batch_free, headrace_batch_new), Dict())
    for (name, array) in named
        batch[name] = array
    end
    samples === nothing || (batch.samples = samples)
    tokens === nothing || (batch.tokens = tokens)
    return batch
end

Batch(input::AbstractArray, named::Pair...; counts...) = Batch(
    nothing => input,
    named...;
    counts...,
)

function Base.setindex!(batch::Batch, array::AbstractArray, name::Name = nothing)
    call(headrace_batch_set, batch, or_null(name), to_copy(array))
    if name === nothing
        batch.contents[nothing] = lazy"$(eltype(array)) $(size(array))"
    else
        batch.contents[String(name)] = lazy"$name => $(eltype(array)) $(size(array))"
    end
    return batch
end

function Base.setproperty!(batch::Batch, name::Symbol, count::Integer)
    setters = (samples = headrace_batch_set_samples, tokens = headrace_batch_set_tokens)
    call(constant_of(setters, name), batch, count)
    batch.contents[name] = lazy"$name = $count"
    return count
end

brief(batch::Batch) = join(sort!(map(String, values(batch.contents))), ", ")

"""
    Queue(capacity)

Carries micro-batches from a loader to the first stage of one replica. Any tasks may use it at once.

As with a `Channel`, `close` makes every `put!` throw, waiting or later, while runs can still take
what the queue holds.
"""
mutable struct Queue <: Resource
    const handle::Handle
    @atomic is_closed::Bool
end

function Queue(capacity::Integer)
    return Queue(create(headrace_queue, headrace_queue_free, headrace_queue_new, capacity), false)
end

Base.isopen(queue::Queue) = !(@atomic queue.is_closed)

function Base.close(queue::Queue)
    @atomic queue.is_closed = true
    return call(headrace_queue_close, queue)
end

brief(queue::Queue) = "$(waiting(queue)) waiting"

"""
    put!(queue, batch; timeout = Inf)
    put!(queue, [input], name => array, ...; timeout = Inf, samples, tokens)

Move a [`Batch`](@ref) into the queue. While that is full, other tasks run; after `timeout` seconds
it throws a `:timeout` error and leaves the batch as it was. If the queue is full and the job has
failed, it throws a `:cancelled` error that quotes the cause.
"""
function Base.put!(queue::Queue, batch::Batch; timeout::Real = Inf)
    is_pushed = wait_in_slices(timeout) do milliseconds
        failure = holding(queue, batch) do
            return take_error(headrace_queue_push(queue, batch, milliseconds))
        end
        failure === nothing || failure.code === :timeout || throw(failure)
        return failure === nothing
    end
    is_pushed || throw(HeadraceError(:timeout, "the queue was still full after $timeout seconds"))
    empty!(batch.contents)
    return queue
end

function Base.put!(
    queue::Queue,
    tensors::Union{AbstractArray, Pair}...;
    timeout::Real = Inf,
    counts...,
)
    return close_after(batch -> put!(queue, batch; timeout), Batch(tensors...; counts...))
end

"""
    end_data!(queue)

Mark the end of the data. Runs stop short at the mark. The first that finds every replica there has
`is_end_of_data` in its result, and the queue serves again.
"""
end_data!(queue::Queue) = call(headrace_queue_end_data, queue)

"""
    promise!(queue, count)

Promise `count` more micro-batches before the next end of data, so that a run can start early.
"""
promise!(queue::Queue, count::Integer) = call(headrace_queue_promise, queue, count)

"""
    waiting(queue)

The number of micro-batches in the queue.
"""
waiting(queue::Queue) = call(headrace_queue_size, queue)

"""
    consumed(queue)

The number of micro-batches that runs have taken from the queue.
"""
consumed(queue::Queue) = call(headrace_queue_consumed, queue)
