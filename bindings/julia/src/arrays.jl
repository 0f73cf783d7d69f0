@noinline throw_read_only() = throw(ArgumentError("the array is lent for reading only"))

"""
    LentArray{T, N} <: DenseArray{T, N}

The engine's CPU memory, without a copy. It is strided, so BLAS takes it as it is. It keeps its
lender alive. Once its loan has ended, which `isopen` tells, using it or a view of it throws.

`copy` makes an `Array` to keep. `deepcopy` and `deserialize`, which must keep the type, make a
`LentArray` with memory of its own. `unsafe_wrap(Array, lent)` makes an `Array` over the same
memory, for code that takes nothing else, and gives up those guards.
"""
struct LentArray{T, N} <: DenseArray{T, N}
    # Not a pointer: a store through one, or a `GC.@preserve`, would keep `check_loan` in the loop.
    memory::Memory{T}
    dims::Dims{N}
    is_writable::Bool
    loan::Loan
end

function LentArray(pointer::Ptr{T}, dims::Dims, is_writable::Bool, loan::Loan) where {T}
    memory = unsafe_wrap(Memory{T}, pointer, prod(dims))
    keep_lender_alive(loan.lender, memory)
    return LentArray(memory, dims, is_writable, loan)
end

"A copy in Julia's own memory, as a `LentArray` whose loan never ends."
function owned_copy(array::AbstractArray{T}) where {T}
    storage = copyto!(Memory{T}(undef, length(array)), array)
    nobody = Handle(C_NULL, identity)
    return LentArray(storage, size(array), true, Loan(nobody, storage))
end

Base.isopen(array::LentArray) = isopen(array.loan)
Base.size(array::LentArray) = array.dims
Base.IndexStyle(::Type{<:LentArray}) = IndexLinear()
Base.elsize(::Type{<:LentArray{T}}) where {T} = Base.elsize(Vector{T})
Base.dataids(array::LentArray) = (UInt(pointer(array.memory)),)

function Base.unsafe_convert(::Type{Ptr{T}}, array::LentArray{T}) where {T}
    check_loan(array.loan)
    return pointer(array.memory)
end

# The loan's check cannot be a bounds check, since a view skips those of its parent.
Base.@propagate_inbounds function Base.getindex(array::LentArray, index::Int)
    check_loan(array.loan)
    @boundscheck checkbounds(array, index)
    return @inbounds array.memory[index]
end

Base.@propagate_inbounds function Base.setindex!(array::LentArray, value, index::Int)
    check_loan(array.loan)
    array.is_writable || throw_read_only()
    @boundscheck checkbounds(array, index)
    @inbounds array.memory[index] = value
    return array
end

# Broadcasting copies a source that overlaps its destination, and needs the same type back.
Base.unaliascopy(array::LentArray) = owned_copy(array)

Base.unsafe_wrap(::Type{Array}, array::LentArray) = unsafe_wrap(Array, pointer(array), size(array))

function show_ended(io::IO, array::LentArray)
    return print(io, typeof(array), " of size ", array.dims, ", whose loan has ended")
end

function Base.show(io::IO, array::LentArray)
    return isopen(array) ? show(io, Array(array)) : show_ended(io, array)
end

function Base.show(io::IO, mime::MIME"text/plain", array::LentArray)
    isopen(array) || return show_ended(io, array)
    return @invoke show(io::IO, mime::MIME"text/plain", array::AbstractArray)
end

const DEVICE_KINDS = (cpu = kDLCPU, cuda = kDLCUDA)

"""
    Device(kind, index)

Where memory is: `Device(:cpu, 0)`, or `Device(:cuda, index)` with CUDA's own index.
"""
struct Device
    kind::Symbol
    index::Int
end

Device(device::DLDevice) = Device(name_of(DEVICE_KINDS, device.device_type), device.device_id)
dlpack_device(device::Device) = DLDevice(constant_of(DEVICE_KINDS, device.kind), device.index)

"""
    DeviceArray(pointer::Ptr{T}, dims, device, owner)

Contiguous GPU memory. An engine on a GPU lends these in place of `LentArray`s, and takes them in
place of arrays; `owner` is whatever keeps the memory alive. It has `pointer`, `size` and `eltype`,
but is no `AbstractArray`, since the CPU cannot read it.
"""
struct DeviceArray{T, N}
    pointer::Ptr{T}
    dims::Dims{N}
    device::Device
    owner::Any
end

Base.eltype(::Type{<:DeviceArray{T}}) where {T} = T
Base.size(array::DeviceArray) = array.dims
Base.length(array::DeviceArray) = prod(array.dims)

function Base.pointer(array::DeviceArray)
    array.owner isa Loan && check_loan(array.owner)
    return array.pointer
end

function throw_not_on_cpu(array::DeviceArray)
    throw(ArgumentError("the CPU cannot read memory on $(array.device); use its `pointer`"))
end

Base.Array(array::DeviceArray) = throw_not_on_cpu(array)
Base.getindex(array::DeviceArray, ::Any...) = throw_not_on_cpu(array)
Base.iterate(array::DeviceArray) = throw_not_on_cpu(array)
Base.unsafe_wrap(::Type{Array}, array::DeviceArray) = throw_not_on_cpu(array)
