# Between Julia's arrays and DLPack's views. A column-major array is a row-major one with its axes
# reversed, so shapes and strides are reversed and no element moves.

const DTYPES = IdDict{DataType, headrace_dtype}(
    Int8 => HEADRACE_DTYPE_I8,
    Int16 => HEADRACE_DTYPE_I16,
    Int32 => HEADRACE_DTYPE_I32,
    Int64 => HEADRACE_DTYPE_I64,
    UInt8 => HEADRACE_DTYPE_U8,
    UInt16 => HEADRACE_DTYPE_U16,
    Float16 => HEADRACE_DTYPE_F16,
    Float32 => HEADRACE_DTYPE_F32,
    Float64 => HEADRACE_DTYPE_F64,
    Core.BFloat16 => HEADRACE_DTYPE_BF16,
    Bool => HEADRACE_DTYPE_BOOL,
    # DLPack has these too, though the headers give them no names.
    UInt32 => 0x00012001,
    UInt64 => 0x00014001,
    ComplexF32 => 0x00014005,
    ComplexF64 => 0x00018005,
)

const ELEMENT_TYPES = Dict{headrace_dtype, DataType}(dtype => type for (type, dtype) in DTYPES)

function dtype_of(@nospecialize(type::Type))
    haskey(DTYPES, type) || throw(ArgumentError("a tensor cannot hold elements of type $type"))
    return DTYPES[type]
end

function element_type(dtype::headrace_dtype)
    haskey(ELEMENT_TYPES, dtype) && return ELEMENT_TYPES[dtype]
    throw(ArgumentError("Julia has no type for the dtype $(repr(dtype))"))
end

row_major(dims::Tuple{Vararg{Integer}}) = Int64[reverse(dims)...]

"An array over memory that the library lends, which is contiguous whether or not it has strides."
function lent(view::DLTensor, loan::Loan, is_writable::Bool)
    data = Ptr{element_type(headrace_tensor_dtype(Ref(view)))}(view.data)
    dims = ntuple(axis -> unsafe_load(view.shape, view.ndim + 1 - axis), view.ndim)
    device = Device(view.device)
    device.kind === :cpu || return DeviceArray(data, dims, device, loan)
    return LentArray(data, dims, is_writable, loan)
end

"Calls a C function that lends a view."
function borrow(loan::Loan, c_function::F, arguments::Vararg{Any, N}; writable::Bool) where {F, N}
    return holding(loan.lender) do
        return lent(obtain(DLTensor, c_function, arguments...), loan, writable)
    end
end

"The host's memory as the library takes it, with all that must live while it is in use."
struct HostTensor
    view::Base.RefValue{DLTensor}
    shape::Vector{Int64}
    strides::Vector{Int64}
    owner::Any
end

Base.unsafe_convert(type::Type{Ptr{DLTensor}}, tensor::HostTensor) = Base.unsafe_convert(
    type,
    tensor.view,
)

function HostTensor(data::Ptr{T}, dims::Dims, steps::Dims, device::Device, owner) where {T}
    if length(dims) > HEADRACE_MAX_DIMENSIONS
        throw(ArgumentError("a tensor has at most $HEADRACE_MAX_DIMENSIONS dimensions"))
    end
    shape, strides = row_major(dims), row_major(steps)
    dtype = reinterpret(DLDataType, dtype_of(T))
    place = dlpack_device(device)
    view = DLTensor(data, place, length(dims), dtype, pointer(shape), pointer(strides), 0)
    return HostTensor(Ref(view), shape, strides, owner)
end

function HostTensor(array::DeviceArray)
    steps = ntuple(axis -> prod(array.dims[1:(axis - 1)]; init = 1), length(array.dims))
    return HostTensor(pointer(array), size(array), steps, array.device, array)
end

function HostTensor(array::AbstractArray{T}) where {T}
    # For an Array this is its memory, which thus outlives a `resize!`.
    owner = Base.cconvert(Ptr{T}, array)
    data = Base.unsafe_convert(Ptr{T}, owner)
    return HostTensor(data, size(array), strides(array), Device(:cpu, 0), owner)
end

"What the host can give as a tensor."
const Tensor = Union{AbstractArray, DeviceArray}

"For a call that copies. Anything but a `StridedArray` is gathered first."
to_copy(array::Union{StridedArray, DeviceArray}) = HostTensor(array)
to_copy(array::AbstractArray) = HostTensor(Array(array))
to_copy(number::Real) = HostTensor(fill(Float64(number)))

"A number, or an array of one element."
const Scalar = Union{Real, Tensor}

"For a call that uses the memory where it is. The library checks that it is contiguous."
function in_place(array::Tensor)
    if !(array isa Union{StridedArray, DeviceArray})
        throw(ArgumentError("a $(typeof(array)) cannot be used in place; `collect` it"))
    end
    return HostTensor(array)
end

"For a call after which the engine goes on using the memory."
function to_hand_over(array::Tensor)
    is_lent(array) && throw(ArgumentError("lent memory cannot be handed over, as its loan may end"))
    return in_place(array)
end

is_lent(array::LentArray) = array.loan.storage === nothing
is_lent(array::DeviceArray) = array.owner isa Loan
is_lent(array::AbstractArray) = parent(array) !== array && is_lent(parent(array))
