"Keeps an engine's memory from being reused or freed until it is closed. See [`hold`](@ref)."
struct Hold <: Resource
    handle::Handle
end

"""
    hold(work, array)

Keep the memory of an array that this item lent, for another library that goes on reading through
its `pointer` after the loan. Parameters, their gradients and shards still change in place, and an
array that was attached or bound is kept only while the engine uses it.
"""
function hold(work::Work, array::Tensor)
    return Hold(create(
        headrace_hold,
        headrace_hold_free,
        headrace_work_hold,
        work,
        in_place(array),
    ))
end

"""
    hold(engine, name)

The same for a [`parameter`](@ref), even if its layer moves away.
"""
function hold(engine::Engine, name::Key)
    return Hold(create(
        headrace_hold,
        headrace_hold_free,
        headrace_engine_hold_parameter,
        engine,
        name,
    ))
end
