using Headrace: run!

job_engine() = lone_engine(
    chain(1),
    "train_micro_batch_size_per_gpu" => 2,
    "gradient_accumulation_steps" => 2,
)

load_sum(rows, _) = Batch(Float32[sum(rows), 0, 0])

@testset "a job deals out rows, evaluates, stops, resumes and goes back" begin
    folder, engine, seen = mktempdir(), job_engine(), Any[]
    settings = (epochs = 2, rows = 5, shuffle = false, evaluation_rows = 11, facts = (data = 7,))
    Job(engine, folder; settings..., announce_saves = true) do job
        for task in job
            push!(seen, (task.kind, task.step, task.rows))
            task.kind === :prepare_save && set_blob!(job, codeunits("mine"))
            task.step == 1 && request_stop!(engine, 15)
            run!(load_sum, dot_product, job, task)
            task.step == 0 && request_save!(job, "first")
        end
        @test (job.checkpoint, job.outcome, exit_status(job)) == (nothing, :stopped, 143)
        @test position(job) == (step = 2, last_step = 4, epoch = 2, rows_taken = 0)
    end
    @test first.(seen) == [:train, :prepare_save, :train, :prepare_save]
    @test seen[[1, 3]] == [(:train, 0, [[1, 2], [3, 4]]), (:train, 1, [[5]])]

    engine = job_engine()
    @test_throws "data" Job(engine, folder; settings..., facts = ["data" => 8])
    Job(engine, folder; settings...) do job
        @test String(job.checkpoint.blob) == "mine"
        losses = [run!(load_sum, dot_product, job, task).loss for task in job]
        # Each epoch's mean gradients are 5 and 5. The evaluation is longer than the queue.
        @test parameter(engine, "w1") == [-10, 0, 0]
        @test last(losses) == -10 * sum(1:11) / 6
        @test (job.outcome, exit_status(job), Headrace.warnings(job)) == (:done, 0, "")
        @test training_seconds(job) > 0
    end
    Job(engine, folder; settings...) do job
        go_back!(job, "first")
        @test parameter(engine, "w1") == [-2.5, 0, 0]
        @test position(run!(load_sum, dot_product, job)).step == 4
        @test parameter(engine, "w1") == [-10, 0, 0]
    end
    Job(engine, folder; settings..., resume_from = "first") do job
        @test (position(job).step, parameter(engine, "w1")) == (1, [-2.5, 0, 0])
    end
end

@testset "interrupts and signals stop a run or a job, and lose nothing" begin
    script = joinpath(@__DIR__, "signalled.jl")
    @test success(pipeline(`$JULIA --threads=2 $script`; stdout, stderr))
end
