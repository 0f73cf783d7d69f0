"What an operation gives, for later ones of the same residual connection to read."
struct Value
    number::Int64
end

"""
    current_value(model)

The value that the next operation would read. It holds until the residual connection ends.
"""
current_value(model::Model) = Value(call(headrace_model_current_value, model))

"""
    branch_from!(model, value)

Make the next operation read `value`. Every branch must be read in the end.
"""
branch_from!(model::Model, value::Value) = compose(headrace_model_branch_from, model, value.number)

"""
    add_sum!(model, other)

The current value plus another.
"""
add_sum!(model::Model, other::Value) = compose(headrace_model_add_sum, model, other.number)

"""
    add_swiglu!(model, gate, up)

`silu.(gate) .* up`.
"""
function add_swiglu!(model::Model, gate::Value, up::Value)
    return compose(headrace_model_add_swiglu, model, gate.number, up.number)
end

"""
    add_attention!(model, queries, keys, values; head_width, window, scale, dropout = 0)

Causal self-attention over three values, of which the keys and values may have fewer heads. With a
`window`, a token sees only that many, up to itself.
"""
function add_attention!(
    model::Model,
    queries::Value,
    keys::Value,
    values::Value;
    head_width::Integer,
    window::Integer = 0,
    scale::Real = 0,
    dropout::Real = 0,
)
    inputs = (queries.number, keys.number, values.number)
    settings = (head_width, window, scale, dropout)
    return compose(headrace_model_add_grouped_attention, model, inputs..., settings...)
end
