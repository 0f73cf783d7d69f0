@testset "the rate and freezing change between steps, and a named checkpoint holds them" begin
    engine, folder, x = lone_engine(chain(1)), mktempdir(), Float32[2, 4, 8]
    set_learning_rate!(engine, 0.25)
    train!(dot_product, engine, queue_of(x))
    @test parameter(engine, "w1") == -0.25x
    set_frozen!(engine, "w*", true)
    save_checkpoint(engine, folder; name = "cold", blob = [0x07])

    set_frozen!(engine, "w1", false)
    set_learning_rate!(engine, nothing)
    train!(dot_product, engine, queue_of(x))
    @test parameter(engine, "w1") == -0.75x && !is_frozen(engine, "w1")
    save_checkpoint(engine, folder)

    @test load_checkpoint!(engine, folder; name = "cold").blob == [0x07]
    @test parameter(engine, "w1") == -0.25x
    @test is_frozen(engine, "w1") && learning_rate(engine) == 0.25
    @test load_checkpoint!(engine, folder; name = "warm", if_present = true) === nothing
end

@testset "a schedule can be made longer" begin
    decay = ("scheduler.type" => "WarmupDecayLR", "scheduler.params.total_num_steps" => 4)
    warmup = ("scheduler.params.warmup_num_steps" => 2, "scheduler.params.warmup_max_lr" => 0.5)
    engine = lone_engine(chain(1), decay..., warmup...)
    set_scheduler_length!(engine, 10)
    foreach(_ -> train!(dot_product, engine, queue_of(Float32[1, 2, 3])), 1:6)
    # DeepSpeed's scheduler gives the seventh update the rate of its step 5.
    @test learning_rate(engine) == 0.5 * (10 - 5) / (10 - 2)
end

function count_updates(work)
    work.kind === :update || return dot_product(work)
    shard = only(shards(work))
    sums = shard_state(shard, "sums", Float64)
    copyto!(sums, Array(sums) + Array(shard.gradient))
    count = parameter_state(shard, "counts", Int64, (2, 3))[2, 3] += 1
    return report_metric!(work, "seen", sums[3] + count)
end

@testset "an update keeps state of any type across a checkpoint, and reports metrics" begin
    folder, x = mktempdir(), Float32[2, 4, 8]
    engine, resumed = (lone_engine(chain(1), "optimizer.type" => "host") for _ in 1:2)
    @test train!(count_updates, engine, queue_of(x)).metrics["seen"].value == 9
    save_checkpoint(engine, folder)
    await_save(engine)
    load_checkpoint!(resumed, folder)
    @test train!(count_updates, resumed, queue_of(x)).metrics["seen"].value == 18
end

@testset "a trial gives the planner costs, and trains nothing" begin
    graph, x = chain(1), Float32[2, 4, 8]
    engine = lone_engine(graph)
    time_layers!(graph, engine, queue_of(x, x, x)) do work
        Libc.systemsleep(0.01)
        return dot_product(work)
    end
    @test isnan(engine.expected_seconds) && lone_engine(graph).expected_seconds >= 0.02
    @test counter(engine, :steps) == 0 && parameter(engine, "w1") == zeros(3)
end
