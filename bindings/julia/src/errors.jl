const ERROR_CODES = (
    argument = HEADRACE_ERROR_ARGUMENT,
    order = HEADRACE_ERROR_ORDER,
    busy = HEADRACE_ERROR_BUSY,
    config = HEADRACE_ERROR_CONFIG,
    file = HEADRACE_ERROR_FILE,
    mismatch = HEADRACE_ERROR_MISMATCH,
    timeout = HEADRACE_ERROR_TIMEOUT,
    cancelled = HEADRACE_ERROR_CANCELLED,
    peer = HEADRACE_ERROR_PEER,
    host = HEADRACE_ERROR_HOST,
    memory = HEADRACE_ERROR_MEMORY,
    unavailable = HEADRACE_ERROR_UNAVAILABLE,
    overflow = HEADRACE_ERROR_OVERFLOW,
    internal = HEADRACE_ERROR_INTERNAL,
)

"""
    HeadraceError <: Exception

A failure with a `message`, the `rank` where it began (`nothing` if it concerns only this call), and
a `code`, which is one of $(join(("`:$code`" for code in keys(ERROR_CODES)), ", ", " and ")).
A code that only a later library has is `:unknown`.
"""
struct HeadraceError <: Exception
    code::Symbol
    message::String
    rank::Union{Int, Nothing}
end

HeadraceError(code::Symbol, message::AbstractString) = HeadraceError(code, message, nothing)

function Base.showerror(io::IO, failure::HeadraceError)
    return print(io, "HeadraceError (", failure.code, "): ", failure.message)
end

"Frees an error of the library's, and returns it as an exception; or `nothing` for null."
function take_error(pointer::Ptr{headrace_error})
    code = headrace_error_code(pointer)
    code == HEADRACE_OK && return nothing
    message = unsafe_string(headrace_error_message(pointer))
    rank = headrace_error_rank(pointer)
    headrace_error_free(pointer)
    return HeadraceError(name_of(ERROR_CODES, code), message, rank < 0 ? nothing : rank)
end

message_of(@nospecialize(exception)) = invokelatest(sprint, showerror, exception)
message_of(failure::HeadraceError) = failure.message # It will be quoted in another.

"An exception's message, as the UTF-8 without zero bytes that the library takes."
function reason_from(@nospecialize(exception))
    message = message_of(exception)::String
    return map(character -> isvalid(character) && character != '\0' ? character : '?', message)
end

"The name that a table gives to a constant. A later library may have more than the table."
function name_of(table::NamedTuple, constant::Integer)
    index = findfirst(==(constant), values(table))
    return index === nothing ? :unknown : keys(table)[index]
end

function constant_of(table::NamedTuple, name::Symbol)
    haskey(table, name) || throw(ArgumentError(":$name is not one of $(keys(table))"))
    return table[name]
end

flag(constant::Integer, is_set::Bool) = is_set ? UInt32(constant) : UInt32(0)
