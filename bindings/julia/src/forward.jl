output_flags(differentiable::Bool) = flag(HEADRACE_OUTPUT_DIFFERENTIABLE, differentiable)

"""
    allocate_output!(work, [name], T, dims; differentiable = T <: AbstractFloat)

Uninitialised memory from the engine's pool, in which to compute an output without a copy.
"""
function allocate_output!(
    work::Work,
    name::Name,
    type::Type,
    dims::Dims;
    differentiable::Bool = type <: AbstractFloat,
)
    layout = (dtype_of(type), length(dims), row_major(dims))
    arguments = (work, or_null(name), layout..., output_flags(differentiable))
    return borrow(tape_loan(work), headrace_work_allocate_output, arguments...; writable = true)
end

function allocate_output!(work::Work, type::Type, dims::Dims; keywords...)
    return allocate_output!(work, nothing, type, dims; keywords...)
end

"""
    set_output!(work, [name], array; differentiable = eltype(array) <: AbstractFloat)

Give an output by copying any array.
"""
function set_output!(
    work::Work,
    name::Name,
    array::Tensor;
    differentiable::Bool = eltype(array) <: AbstractFloat,
)
    flags = output_flags(differentiable)
    return call(headrace_work_set_output, work, or_null(name), to_copy(array), flags)
end

set_output!(work::Work, array::Tensor; keywords...) = set_output!(work, nothing, array; keywords...)

"""
    attach_output!(work, [name], array; differentiable = eltype(array) <: AbstractFloat, on_release)

Give a contiguous array as an output without a copy. The engine keeps it alive. Leave it unchanged
until the run is done, or until the task that drives the run calls `on_release(array)`.
"""
function attach_output!(
    work::Work,
    name::Name,
    array::Tensor;
    differentiable::Bool = eltype(array) <: AbstractFloat,
    on_release = nothing,
)
    flags = output_flags(differentiable)
    return hand_over(work.engine, array, on_release) do tensor, ticket
        return call(headrace_work_attach_output, work, or_null(name), tensor, flags, ticket)
    end
end

function attach_output!(work::Work, array::Tensor; keywords...)
    return attach_output!(work, nothing, array; keywords...)
end

"""
    report_loss!(work, sum, weight = 1)

Give the last layer's loss as a sum and its weight, such as the labelled tokens. A step divides the
total of the sums, and the gradients, by the total of the weights.

Either may be an array of one element. A `DeviceArray` is read only when the run ends, so nothing
waits for the GPU. A bad weight there fails the job then, before its update.
"""
report_loss!(work::Work, sum::Real, weight::Real = 1) = call(
    headrace_work_report_loss,
    work,
    sum,
    weight,
)

function report_loss!(work::Work, sum::Scalar, weight::Scalar = 1)
    return call(headrace_work_report_loss_tensors, work, to_copy(sum), to_copy(weight))
end

"""
    add_loss_term!(work, name, sum)

Add a named sum to the loss, from any layer. It shares the weight that the last layer reports.
The sum may be an array, as for [`report_loss!`](@ref).
"""
add_loss_term!(work::Work, name::Key, sum::Real) = call(
    headrace_work_add_loss_term,
    work,
    name,
    sum,
)

function add_loss_term!(work::Work, name::Key, sum::Tensor)
    return call(headrace_work_add_loss_term_tensor, work, name, to_copy(sum))
end
