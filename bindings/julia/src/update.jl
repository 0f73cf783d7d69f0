"""
The part of a parameter that this rank updates, where `optimizer.type` is `"host"`.

| Field | Holds |
|:--|:--|
| `name`, `indices` | The parameter, and the range of its linear indices |
| `weights` | The `Float32` vector to change: master weights, if the parameter is narrower |
| `gradient` | Its gradient, already reduced, divided and clipped |
| `has_gradient` | False if the step did not use the parameter: leave the shard alone |
| `rate_scale`, `weight_decay` | What the config asks for the parameter's group |
"""
struct Shard{V}
    name::String
    indices::UnitRange{Int}
    weights::V
    gradient::V
    has_gradient::Bool
    rate_scale::Float64
    weight_decay::Float64

    work::Work
    c_index::Int
end

function read_shard(work::Work, c_index::Int)
    name, offset, count = Ref{Cstring}(), Ref{Int64}(), Ref{Int64}()
    rate_scale, weight_decay = Ref{Float64}(), Ref{Float64}()
    call(headrace_work_shard, work, c_index, name, offset, count)
    call(headrace_work_shard_group, work, c_index, rate_scale, weight_decay)
    return Shard(
        unsafe_string(name[]),
        (offset[] + 1):(offset[] + count[]),
        borrow(work.loan, headrace_work_shard_weights, work, c_index; writable = true),
        borrow(work.loan, headrace_work_shard_gradient, work, c_index; writable = false),
        ask(headrace_work_shard_has_gradient, work, c_index),
        rate_scale[],
        weight_decay[],
        work,
        c_index,
    )
end

Base.show(io::IO, shard::Shard) = print(io, "Shard(", shard.name, '[', shard.indices, "])")

"""
    shards(work) -> Vector{Shard}

What this rank must change in an update.
"""
function shards(work::Work)
    work.kind === :update || throw(HeadraceError(:order, "only an update has shards"))
    return holding(work) do
        count = call(headrace_work_shard_count, work)
        return Shard[read_shard(work, index - 1) for index in 1:count]
    end
end

"""
    update_part(work) -> (; index, count)

Which of the update's items this is, from 1, and their number. That is 1, but under an offload there
is one for each of the stage's trained parameters. See [`allow!`](@ref).
"""
function update_part(work::Work)
    index = Ref{Int32}()
    count = obtain(Int32, headrace_work_update_part, work, index)
    return (index = index[] + 1, count = Int(count))
end

"""
    shard_state(shard, name, T = Float32)

A vector of the shard's length, such as `"exp_avg"`, which is zeros at first and is kept
from update to update. Checkpoints hold it, and share it out anew for another layout.
"""
function shard_state(shard::Shard, name::Key)
    (; work, c_index) = shard
    return borrow(work.loan, headrace_work_shard_state, work, c_index, name; writable = true)
end

function shard_state(shard::Shard, name::Key, type::Type)
    (; work, c_index) = shard
    arguments = (work, c_index, name, dtype_of(type))
    return borrow(work.loan, headrace_work_shard_typed_state, arguments...; writable = true)
end

"""
    parameter_state(shard, name, T, dims = ())

State of any type and size for the shard's whole parameter, such as a count of steps. It too starts
as zeros, is kept, and loads on any layout. Every rank with a shard of the parameter has a copy, and
you must keep those alike.
"""
function parameter_state(shard::Shard, name::Key, type::Type, dims::Dims = ())
    (; work, c_index) = shard
    arguments = (work, c_index, name, dtype_of(type), length(dims), row_major(dims))
    return borrow(work.loan, headrace_work_parameter_state, arguments...; writable = true)
end

"""
    learning_rate(work)

The rate that the config's scheduler, or [`set_learning_rate!`](@ref), gives this update.
"""
learning_rate(work::Work) = call(headrace_work_learning_rate, work)

"""
    report_learning_rate!(work, rate)

For a host with a scheduler of its own: the rate that results and monitors show instead.
"""
function report_learning_rate!(work::Work, rate::Real)
    call(headrace_work_report_learning_rate, work, rate)
    return work
end
