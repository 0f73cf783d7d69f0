"""
    local_world(size, [config]) -> Vector{World}
    local_world(body, size, [config]) -> Vector

Make all ranks of a world inside this process. The second form runs `body(world)` for each in a task
of its own, and returns the values.

A rank leaves when its body ends: its world and its engines are closed, so `copy` any lent array
that it is to return. If a body throws, the job is aborted, and the exception that began the failure
is thrown here. Its task, with the backtrace, is shown as the cause.

A collective call keeps its thread until all ranks have made it, so Julia needs a thread a rank.
"""
function local_world(size::Integer, config::MaybeConfig = nothing)
    pointers = Vector{Ptr{headrace_world}}(undef, max(size, 1))
    call(headrace_world_new_local, or_null(config), size, pointers)
    return map(World, pointers)
end

function local_world(@nospecialize(body::Function), size::Integer, config::MaybeConfig = nothing)
    if size > Threads.nthreads(:default)
        throw(ArgumentError("$size ranks need as many threads; start Julia with --threads=$size"))
    end
    failures = Channel{RankFailure}(size)
    tasks = map(local_world(size, config)) do world
        return Threads.@spawn :default run_rank(body, world, failures)
    end
    waitall(tasks; failfast = false, throw = false)
    close(failures)
    isready(failures) && throw_from_task(original_failure(collect(failures)))
    return map(fetch, tasks)
end

struct RankFailure
    rank::Int
    exception::Any
    task::Task
end

function run_rank(@nospecialize(body::Function), world::World, failures::Channel{RankFailure})
    try
        return body(world)
    catch exception
        put!(failures, RankFailure(world.rank, exception, current_task()))
        isopen(world) && abort(world, reason_from(exception))
        rethrow()
    finally
        leave_job(world)
    end
end

# The earliest is only the fallback, as a peer can hear of an exception that is still unwinding.
function original_failure(failures::Vector{RankFailure})
    exceptions = [failure.exception for failure in failures]
    blamed_ranks = [exception.rank for exception in exceptions if exception isa HeadraceError]
    index = findfirst(failure -> failure.rank in blamed_ranks, failures)
    return failures[something(index, 1)]
end

# A backtrace cannot move to another task, but an exception thrown in a `catch` keeps it as a cause.
function throw_from_task(failure::RankFailure)
    try
        wait(failure.task)
    catch
        throw(failure.exception)
    end
end
