"""
    loss_factor(work)

The gradient of a loss sum or loss term: multiply by this where backpropagation begins. It may
change with each step, and a step whose gradients were made without it fails the job.
"""
loss_factor(work::Work) = call(headrace_work_loss_factor, work)

"""
    add_to_loss!(work, sum)

In the last layer, add to the sum that the forward reported with the whole weight. So the loss and
its gradient can be computed together. The sum may be an array, as for [`report_loss!`](@ref).
"""
add_to_loss!(work::Work, sum::Scalar) = call(headrace_work_add_to_loss, work, to_copy(sum))

"""
    has_output_gradient(work, [name])

Whether a consumer gave the output a gradient. If not, what it was made from may be unused.
"""
function has_output_gradient(work::Work, name::Name = nothing)
    return ask(headrace_work_has_output_gradient, work, or_null(name))
end

"""
    output_gradient(work, [name])

The gradient of a differentiable output, for reading. Zeros if no consumer gave one.
"""
function output_gradient(work::Work, name::Name = nothing)
    return borrow(work.loan, headrace_work_output_gradient, work, or_null(name); writable = false)
end

"""
    allocate_input_gradient!(work, [name])

Uninitialised memory, of the input's type and size, in which to compute its gradient.
"""
function allocate_input_gradient!(work::Work, name::Name = nothing)
    arguments = (work, or_null(name))
    return borrow(work.loan, headrace_work_allocate_input_gradient, arguments...; writable = true)
end

"""
    set_input_gradient!(work, [name], array)

Give an input's gradient by copying any array. A gradient that is not given counts as zero.
"""
function set_input_gradient!(work::Work, name::Name, array::Tensor)
    return call(headrace_work_set_input_gradient, work, or_null(name), to_copy(array))
end

set_input_gradient!(work::Work, array::Tensor) = set_input_gradient!(work, nothing, array)

"""
    attach_input_gradient!(work, [name], array; on_release)

Give an input's gradient without a copy, on the terms of [`attach_output!`](@ref).
"""
function attach_input_gradient!(work::Work, name::Name, array::Tensor; on_release = nothing)
    return hand_over(work.engine, array, on_release) do tensor, ticket
        return call(headrace_work_attach_input_gradient, work, or_null(name), tensor, ticket)
    end
end

function attach_input_gradient!(work::Work, array::Tensor; keywords...)
    return attach_input_gradient!(work, nothing, array; keywords...)
end

"""
    is_frozen(work, name)

Whether a parameter is frozen now, and so takes no gradient.
"""
is_frozen(work::Work, name::Key) = ask(headrace_work_parameter_is_frozen, work, name)

"""
    parameter_gradient(work, name)

The `Float32` accumulator of this layer's use of a parameter. Add to it; do not overwrite it. The
engine's optimizer leaves a parameter alone if no item of the step borrows this or adds a gradient.
"""
function parameter_gradient(work::Work, name::Key)
    return borrow(work.loan, headrace_work_parameter_gradient, work, name; writable = true)
end

"""
    add_parameter_gradient!(work, name, gradient)

Add an array of the parameter's size to that accumulator.
"""
function add_parameter_gradient!(work::Work, name::Key, gradient::Tensor)
    return call(headrace_work_add_parameter_gradient, work, name, to_copy(gradient))
end

"""
    add_sparse_gradient!(work, name, indices, columns)

Add `columns[:, i]` to column `indices[i]` of a parameter's gradient. Indices may repeat. They count
from 1, except in a `DeviceArray`, which is passed on as it is.
"""
function add_sparse_gradient!(
    work::Work,
    name::Key,
    indices::Union{AbstractVector{<:Integer}, DeviceArray},
    columns::Tensor,
)
    from_zero = indices isa DeviceArray ? indices : Int64[index - 1 for index in indices]
    return call(headrace_work_add_sparse_gradient, work, name, to_copy(from_zero), to_copy(columns))
end
