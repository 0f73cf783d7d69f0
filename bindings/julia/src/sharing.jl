const MOST_QUESTION_BYTES = 64 << 10

const SharedFile = @NamedTuple{name::String, size::Int, local_path::Union{String, Nothing}}

"""
    SharedFiles(world, path)

Rank 0's file at `path`, or the files in that folder, which every rank can read. The other ranks may
pass `nothing`. They read a file directly if they have the very same one, as on a shared disk, and
otherwise get it from rank 0, which must stay in the world until they have what they need.
Collective.

`files.path` is rank 0's. `files.entries` has a `(; name, size, local_path)` for each file, where
the last is `nothing` unless this rank has the very same one. `read(files, name)` gives a file's
bytes, and `read!(files, name, bytes; offset)` some of them. Any tasks may read at once.
"""
struct SharedFiles <: Resource
    handle::Handle
    path::String
    entries::Vector{SharedFile}
end

function SharedFiles(world::World, path::MaybeText)
    pointer = obtain(Ptr{headrace_files}, headrace_files_share, world, or_null(path))
    entries = map(0:(headrace_files_count(pointer) - 1)) do index
        name = call(headrace_files_name, pointer, index)
        local_path = call(headrace_files_local_path, pointer, index)
        return SharedFile((name, headrace_files_size(pointer, index), local_path))
    end
    shared_path = call(headrace_files_path, pointer)
    return SharedFiles(Handle(pointer, headrace_files_free), shared_path, entries)
end

brief(files::SharedFiles) = files.path

function index_of(files::SharedFiles, name::AbstractString)
    index = findfirst(entry -> entry.name == name, files.entries)
    return index === nothing ? throw(KeyError(name)) : index
end

function Base.read!(files::SharedFiles, name::AbstractString, bytes::Vector{UInt8}; offset = 0)
    call(headrace_files_read, files, index_of(files, name) - 1, offset, bytes, length(bytes))
    return bytes
end

function Base.read(files::SharedFiles, name::AbstractString)
    return read!(files, name, Vector{UInt8}(undef, files.entries[index_of(files, name)].size))
end

"""
    fetched_bytes(world)

The bytes of files and of answers that this rank has had from rank 0.
"""
fetched_bytes(world::World) = call(headrace_world_fetched_bytes, world)

"""
    Service(world)

Rank 0 [`serve`](@ref)s what the other ranks [`query`](@ref). Collective.
"""
struct Service <: Resource
    handle::Handle
end

function Service(world::World)
    return Service(create(headrace_service, headrace_service_free, headrace_service_new, world))
end

"""
    query(service, question; capacity)

On any rank but 0: ask a question of at most 64 KiB, for an answer of at most `capacity` bytes.
"""
function query(service::Service, question::AbstractVector{UInt8}; capacity::Integer)
    asked, answer = collect(question), Vector{UInt8}(undef, capacity)
    size = obtain(Int64, headrace_service_ask, service, asked, length(asked), answer, capacity)
    return resize!(answer, size)
end

"""
    serve(answer, service)

On rank 0: give the bytes of `answer(question)` until [`stop_serving!`](@ref), or until all others
have closed theirs. It keeps its thread. If `answer` throws, so does the rank that asked, and the job
goes on.
"""
function serve(@nospecialize(answer::Function), service::Service)
    question = Vector{UInt8}(undef, MOST_QUESTION_BYTES)
    while (size = obtain(Int64, headrace_service_next, service, question, length(question))) >= 0
        bytes = try
            collect(UInt8, answer(question[1:size]))
        catch exception
            reason = replace(sprint(showerror, exception), '\0' => ' ')
            call(headrace_service_refuse, service, reason)
            exception isa InterruptException ? rethrow() : continue
        end
        call(headrace_service_answer, service, bytes, length(bytes))
    end
    return nothing
end

"""
    stop_serving!(service)

End [`serve`](@ref). Safe from any thread.
"""
stop_serving!(service::Service) = call(headrace_service_close, service)
