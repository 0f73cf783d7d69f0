"""
    release_memory!(engine)

Between runs, free the memory that the engine keeps for later ones, which allocate it anew.
"""
release_memory!(engine::Engine) = call(headrace_engine_release_memory, engine)

"""
    await_memory_request(; timeout = Inf) -> Union{NamedTuple, Nothing}

Wait until any engine of the process lacks GPU memory, and return the `device` and the `bytes` that
it wants; or `nothing` after `timeout` seconds. Other tasks run meanwhile. Free what another library
has cached there, and then call [`answer_memory_request`](@ref).

Engines make requests only once this has been called, so call it with `timeout = 0` before making
any. An engine keeps its thread while it waits for the answer, for at most ten seconds. So the one
task that serves requests needs a thread to spare: start it with `Threads.@spawn`.
"""
function await_memory_request(; timeout::Real = Inf)
    gpu, bytes = Ref{Int32}(), Ref{Int64}()
    has_come = wait_in_slices(timeout) do milliseconds
        call(headrace_memory_await_request, milliseconds, gpu, bytes)
        return gpu[] >= 0
    end
    return has_come ? (device = Device(:cuda, gpu[]), bytes = bytes[]) : nothing
end

"""
    answer_memory_request()

Say that all that can be freed for the latest request has been, so that its engine tries again.
Throws if there is none to answer.
"""
answer_memory_request() = call(headrace_memory_answer_request)
