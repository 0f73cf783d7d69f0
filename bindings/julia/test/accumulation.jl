@testset "the boundary can be held and closed" begin
    engine, x = lone_engine(chain(1)), Float32[2, 4, 8]
    set_accumulation_steps!(engine, 2)
    @test accumulation_steps(engine) == 2 && !is_boundary(engine)

    set_boundary!(engine, :hold)
    held = train!(dot_product, engine, queue_of(x, x))
    @test (held.is_step, held.loss) == (false, nothing)
    @test parameter(engine, "w1") == [0, 0, 0]

    set_boundary!(engine, :close)
    @test is_boundary(engine)
    closed = train!(engine, queue_of(4 .* x); micro_batches = 1) do work
        @test work.is_boundary && work.is_training
        return dot_product(work)
    end
    @test closed.is_step && !closed.is_skipped
    @test parameter(engine, "w1") == -x

    copyto!(parameter(engine, "w1"), Float32[1, 0, 1])
    reload_parameters!(engine)
    set_boundary!(engine, :automatic)
    @test train!(dot_product, engine, queue_of(x, x)).loss == 10
end

@testset "a queue counts, fills, ends and closes" begin
    engine, queue, x = lone_engine(chain(1)), Queue(1), Float32[1, 2, 3]
    batch = Batch(x; samples = 5, tokens = 40)
    put!(queue, batch)
    batch[] = x
    @test code_of(() -> put!(queue, batch; timeout = 0.02)) === :timeout
    @test (waiting(queue), consumed(queue)) == (1, 0)

    end_data!(queue)
    @test train!(dot_product, engine, queue; micro_batches = 3).micro_batches == 1
    @test (counter(engine, :samples), counter(engine, :tokens), consumed(queue)) == (5, 40, 1)
    @test train!(dot_product, engine, queue).is_end_of_data

    put!(queue, batch)
    close(queue)
    @test !isopen(queue)
    @test code_of(() -> put!(queue, x)) === :cancelled
    @test train!(dot_product, engine, queue).loss == -7
end

@testset "a promise lets a run start early" begin
    engine, queue = lone_engine(chain(1)), queue_of(Float32[1, 2, 3])
    begin_evaluation!(engine, queue; micro_batches = 2)
    @test next_work!(engine; timeout = 0.02) === nothing && !is_done(engine)
    promise!(queue, 1)
    @test next_work!(engine).micro_batch == 1
    close(engine)
end

@testset "an evaluation keeps losses and outputs" begin
    engine, queue = lone_engine(chain(1)), queue_of(Float32[1, 2, 3], Float32[4, 5, 6])
    result = evaluate!(
        engine,
        queue;
        micro_batches = 2,
        keep_losses = true,
        keep_outputs = true,
    ) do work
        @test work.wants_outputs && !work.is_training && !work.keeps_state
        set_output!(work, 2 .* Array(input(work)))
        return report_loss!(work, output(work)[1], 4)
    end
    close(engine)
    @test result.loss == 10 / 8
    @test micro_batch_loss(result, 2) == (sum = 8.0, weight = 4.0)
    @test output(result, 2) == [8, 10, 12]
    @test_throws BoundsError output(result, 0)
end

@testset "timers, records and the log reach the host" begin
    engine = lone_engine(chain(1), "wall_clock_breakdown" => true, "steps_per_print" => 1)
    copyto!(parameter(engine, "w1"), Float32[1, 1, 1])
    result = train!(dot_product, engine, queue_of(Float32[1, 2, 3]))
    @test timer(engine, :forward) > 0
    @test timer(result, 0, :forward) ≈ timer(engine, :forward) rtol = 1.0e-3
    @test (tag = "Train/Samples/train_loss", value = 6.0, position = 1) in result.records
    @test occursin("forward", result.log) && result.warnings == ""
end

@testset "a step tells of a request to stop" begin
    engine = lone_engine(chain(1))
    step() = Headrace.train!(dot_product, engine, queue_of(Float32[1, 2, 3]))
    @test step().stop_reason == 0
    request_stop!(engine, 15)
    @test step().stop_reason == 15
end
