"""
    set_learning_rate!(engine, rate)

Make `rate` that of every later update, or with `nothing` go back to the config's rate and
scheduler. All ranks must call it alike, between windows, and checkpoints hold it.
"""
function set_learning_rate!(engine::Engine, rate::Real)
    return call(headrace_engine_set_learning_rate, engine, rate)
end

set_learning_rate!(engine::Engine, ::Nothing) = call(headrace_engine_unset_learning_rate, engine)

"""
    learning_rate(engine)

The rate that the next update will have.
"""
learning_rate(engine::Engine) = call(headrace_engine_learning_rate, engine)

"""
    set_scheduler_length!(engine, steps)

Replace `scheduler.params.total_num_steps`. All ranks must call it alike, between windows, and
checkpoints hold it.
"""
function set_scheduler_length!(engine::Engine, steps::Integer)
    return call(headrace_engine_set_scheduler_length, engine, steps)
end

"""
    set_frozen!(engine, name, frozen)

Freeze or unfreeze a parameter of any stage, or all that match `name` as a shell wildcard. All ranks
must call it alike, between windows, and checkpoints hold it.
"""
function set_frozen!(engine::Engine, name::Key, frozen::Bool)
    return call(headrace_engine_set_frozen, engine, name, frozen)
end

"""
    is_frozen(engine, name)

Whether a parameter of any stage is frozen.
"""
is_frozen(engine::Engine, name::Key) = obtain(Int32, headrace_engine_is_frozen, engine, name) != 0
