# Julia blocks SIGINT and SIGTERM on every thread, and takes them on a listener thread that exits on
# SIGTERM whatever the handler is. Linux offers a signal to the main thread first, so while a job
# catches them they are unblocked there.

const SIG_BLOCK = 0
const SIG_UNBLOCK = 1
const SIGSET_BYTES = 128

const CATCHING_JOBS = Threads.Atomic{Int}(0)

function update_signal_mask()
    signals = zeros(UInt8, SIGSET_BYTES)
    for number in (Base.SIGINT, Base.SIGTERM)
        @ccall sigaddset(signals::Ptr{UInt8}, number::Cint)::Cint
    end
    how = CATCHING_JOBS[] > 0 ? SIG_UNBLOCK : SIG_BLOCK
    @ccall pthread_sigmask(how::Cint, signals::Ptr{UInt8}, C_NULL::Ptr{Cvoid})::Cint
    return nothing
end

"A finalizer may call this, so it does not wait for the main thread."
function count_catching_jobs(change::Int)
    Threads.atomic_add!(CATCHING_JOBS, change)
    Threads.threadid() == 1 && return update_signal_mask()
    task = Task(update_signal_mask)
    @ccall jl_set_task_tid(task::Any, 0::Cint)::Cint
    schedule(task)
    return nothing
end
