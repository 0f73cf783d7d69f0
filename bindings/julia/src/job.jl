"""
    Job(engine, folder; keywords...)

The training loop around an engine. It resumes from `folder` if it can, and is then an iterator of
[`JobTask`](@ref)s, between which it logs and saves. Collective, after the parameters and buffers
are set. With a `do` block, the job is closed after it.

| Keyword | Default | Means |
|:--|:--|:--|
| `steps`, `epochs` | 0 | Where it ends, whichever is first. With neither, after one epoch |
| `rows`, `shuffle` | `nothing`, `true` | The training rows to deal out, in a new order each epoch |
| `evaluation_rows`, `evaluate_every` | `nothing` | Either asks for evaluations; by default one, at the end |
| `save_every` | 0 | Steps between checkpoints, besides those when it stops or is done |
| `facts` | `()` | Pairs of a name and a value that must be the same for it to resume |
| `resume_from` | `nothing` | The name or path of a checkpoint to go back to |
| `announce_saves` | `false` | Whether there are `:prepare_save` tasks |
| `announce_moves` | `false` | Whether there are `:adopt_layers` tasks |
| `final_checkpoint` | `true` | Whether it saves when it is done |
| `catch_signals` | `!isinteractive()` | Whether SIGINT and SIGTERM stop it, and a second ends the process |

`job.checkpoint` is the [`Checkpoint`](@ref) that it resumed from, or `nothing`. Once the loop has
ended, `job.outcome` is `:done` or `:stopped`.
"""
mutable struct Job <: Resource
    const handle::Handle
    const engine::Engine
    const folder::String
    const deals_rows::@NamedTuple{train::Bool, evaluate::Bool}
    checkpoint::Union{Checkpoint, Nothing}
    outcome::Union{Symbol, Nothing}
end

function Job(
    engine::Engine,
    folder::AbstractString;
    steps::Integer = 0,
    epochs::Integer = 0,
    rows::Count = nothing,
    shuffle::Bool = true,
    evaluation_rows::Count = nothing,
    evaluate_every::Count = nothing,
    save_every::Integer = 0,
    facts = (),
    resume_from::Union{AbstractString, Nothing} = nothing,
    announce_saves::Bool = false,
    announce_moves::Bool = false,
    final_checkpoint::Bool = true,
    catch_signals::Bool = !isinteractive(),
)
    flags = flag(HEADRACE_JOB_CATCH_SIGNALS, catch_signals)
    flags |= flag(HEADRACE_JOB_ANNOUNCE_SAVES, announce_saves)
    flags |= flag(HEADRACE_JOB_ANNOUNCE_MOVES, announce_moves)
    flags |= flag(HEADRACE_JOB_NO_FINAL_CHECKPOINT, !final_checkpoint)
    is_catching = Ref(false)
    handle = new_job_handle(engine, folder, flags, is_catching)
    deals_rows = (train = rows !== nothing, evaluate = something(evaluation_rows, 0) > 0)
    job = Job(handle, engine, folder, deals_rows, nothing, nothing)
    try
        call(headrace_job_set_length, job, steps, epochs)
        call(headrace_job_set_save_interval, job, save_every)
        rows === nothing || call(headrace_job_set_data, job, rows, shuffle)
        if evaluation_rows !== nothing || evaluate_every !== nothing
            schedule = (something(evaluation_rows, 0), something(evaluate_every, 0))
            call(headrace_job_set_evaluation, job, schedule...)
        end
        for (name, value) in (facts isa NamedTuple ? pairs(facts) : facts)
            call(headrace_job_set_fact, job, name, string(value))
        end
        begin_job(job, resume_from)
    catch
        close(job)
        rethrow()
    end
    # Only now are the library's handlers there.
    is_catching[] = catch_signals
    catch_signals && count_catching_jobs(+1)
    return job
end

function Job(@nospecialize(body::Function), engine::Engine, folder::AbstractString; keywords...)
    return run_and_close(body, Job(engine, folder; keywords...))
end

function run_and_close(@nospecialize(body::Function), job::Job)
    try
        return deferring_interrupts(() -> body(job), job.engine)
    finally
        close(job)
    end
end

function new_job_handle(
    engine::Engine,
    folder::AbstractString,
    flags::UInt32,
    is_catching::Ref{Bool},
)
    jobs = engine.jobs
    function free(job)
        is_catching[] && count_catching_jobs(-1)
        Threads.atomic_sub!(jobs, 1)
        return headrace_job_free(job)
    end
    handle = create(headrace_job, free, headrace_job_new, engine, folder, flags)
    Threads.atomic_add!(jobs, 1)
    return handle
end

brief(job::Job) = "$(job.folder), step $(position(job).step) of $(position(job).last_step)"

"Calls a C function that uses the job's engine without being given it."
function obtain_with_engine(::Type{T}, c_function::F, job::Job, arguments...) where {T, F}
    return holding(job.engine) do
        isopen(job.engine) || throw_closed(Engine)
        return obtain(T, c_function, job, arguments...)
    end
end

function begin_job(job::Job, from::Union{AbstractString, Nothing})
    pointer = obtain_with_engine(Ptr{headrace_checkpoint}, headrace_job_begin, job, or_null(from))
    job.outcome = nothing
    return job.checkpoint = pointer == C_NULL ? nothing : take_checkpoint(pointer)
end

"""
    go_back!(job, checkpoint) -> Checkpoint

Between tasks, return to one of the job's checkpoints, by its name or its path. Collective.
"""
go_back!(job::Job, checkpoint::AbstractString) = begin_job(job, checkpoint)

"""
    position(job) -> (; step, last_step, epoch, rows_taken)

As of the present task: the steps that are done, the one after which the job is, the next step's
epoch from 1, and how many rows of that all replicas have taken.
"""
function Base.position(job::Job)
    return (
        step = call(headrace_job_step, job),
        last_step = call(headrace_job_last_step, job),
        epoch = call(headrace_job_epoch, job) + 1,
        rows_taken = call(headrace_job_rows_taken, job),
    )
end

"""
    training_seconds(job)

The time that the job's steps have taken in this process.
"""
training_seconds(job::Job) = call(headrace_job_seconds, job)

"""
    request_save!(job, [name])

Have the job save once the present step and its evaluation are over. A checkpoint with a `name` is
kept. All ranks must call it alike.
"""
request_save!(job::Job, name::Name = nothing) = call(headrace_job_request_save, job, or_null(name))

"""
    set_blob!(job, bytes)

Give state of your own, of up to 32 MiB, for every later checkpoint. Rank 0's counts, and a job that
resumes has it in `job.checkpoint.blob`.
"""
function set_blob!(job::Job, bytes::AbstractVector{UInt8})
    return call(headrace_job_set_blob, job, convert(Vector{UInt8}, bytes), length(bytes))
end

"""
    exit_status(job)

What the process should `exit` with: 128 plus the reason if the job was stopped, or else 0.
"""
function exit_status(job::Job)
    return job.outcome === :stopped ? 128 + call(headrace_job_stop_reason, job) : 0
end

"""
    warnings(job)

On rank 0, the lines that the job printed for its latest task, or would have without `print_log`.
"""
warnings(job::Job) = call(headrace_job_warnings, job)
