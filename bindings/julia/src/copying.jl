# By default `deepcopy` keeps a pointer as it is and `serialize` makes it null, so that a copy would
# share memory that it does not keep alive, or crash. Lent arrays are copied, and the rest refused.

function Base.deepcopy_internal(array::LentArray, copies::IdDict)
    return get!(() -> owned_copy(array), copies, array)::typeof(array)
end

function Serialization.serialize(serializer::AbstractSerializer, array::LentArray)
    elements = Array(array)
    Serialization.serialize_type(serializer, typeof(array))
    return Serialization.serialize(serializer, elements)
end

function Serialization.deserialize(serializer::AbstractSerializer, ::Type{<:LentArray})
    return owned_copy(Serialization.deserialize(serializer))
end

const Uncopyable = Union{Handle, Resource, Work, Group, DeviceArray, HostTensor}

function refuse_copy(value::Uncopyable)
    name = nameof(typeof(value))
    throw(ArgumentError(
        "cannot copy or serialize this $name, as it points to memory outside Julia",
    ))
end

Base.deepcopy_internal(value::Uncopyable, ::IdDict) = refuse_copy(value)
Serialization.serialize(::AbstractSerializer, value::Uncopyable) = refuse_copy(value)
