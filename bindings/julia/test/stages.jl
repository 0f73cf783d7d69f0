# Four layers that each multiply by their weight, element by element. The first also sends its
# result straight to the last, and adds a penalty on it to the loss. Between them the layers use
# every way to give a tensor and to keep state.
struct Scales
    kinds::Set{Symbol}
    released::Vector{Any}
end

function Headrace.forward!(stage::Scales, work::Work)
    push!(stage.kinds, work.is_recomputation ? :recomputation : :forward)
    x = Array(input(work))
    y = Array(parameter(work, "w$(work.layer)")) .* x
    copyto!(allocate_stash!(work, Float32, size(x)), x)
    keep!(work, y)
    if work.layer == 1
        set_output!(work, y)
        set_output!(work, "skip", y)
        add_loss_term!(work, "penalty", sum(y))
    elseif work.layer == 2
        copyto!(allocate_output!(work, Float32, size(y)), y)
    elseif work.layer == 3
        attach_output!(work, y; on_release = array -> push!(stage.released, array))
    else
        report_loss!(work, sum(y .* Array(input(work, "skip"))), 2)
        report_metric!(work, "first", x[1], 1; combine = :sum)
    end
    return nothing
end

function pass_gradient_back(work)
    factor = Float32(loss_factor(work))
    if work.layer == 4
        set_input_gradient!(work, "skip", factor .* kept(work))
        gradient = factor .* Array(input(work, "skip"))
    else
        gradient = Array(output_gradient(work))
    end
    if work.layer == 1
        gradient += Array(output_gradient(work, "skip")) .+ factor
    end
    passed = gradient .* Array(parameter(work, "w$(work.layer)"))
    if work.layer == 2
        copyto!(allocate_input_gradient!(work), passed)
    elseif is_differentiable(work)
        attach_input_gradient!(work, passed)
    end
    return gradient
end

function add_weight_gradient(work, gradient)
    return parameter_gradient(work, "w$(work.layer)") .+= gradient .* Array(stash(work))
end

Headrace.backward!(::Scales, work::Work) = add_weight_gradient(work, pass_gradient_back(work))

function Headrace.backward_input!(::Scales, work::Work)
    return copyto!(allocate_stash!(work, "gradient", Float32, (3,)), pass_gradient_back(work))
end

function Headrace.backward_weight!(stage::Scales, work::Work)
    push!(stage.kinds, work.kind)
    return add_weight_gradient(work, Array(stash(work, "gradient")))
end

const SCALES = [Float32[1, 2, -1] ./ 2, Float32[2, 1, 3], Float32[-1, 2, 1] ./ 4, Float32[3, 1, 2]]
const SCALED_INPUTS = [Float32[m, 1 - m, 2] ./ 2 for m in 1:4]

function train_scales(world, setting)
    graph = chain(4; split_backward = true)
    add_output!(graph, 1, "skip")
    add_input!(graph, 4, "skip")
    Engine(world, sgd_config(setting), graph) do engine
        for layer in filter(layer -> owns_layer(engine, layer), 1:4)
            copyto!(parameter(engine, "w$layer"), SCALES[layer])
        end
        stage = Scales(Set(), [])
        result = train!(stage, engine, queue_of(SCALED_INPUTS...); micro_batches = 4)
        weights = [fetch_parameter!(zeros(Float32, 3), engine, "w$layer") for layer in 1:4]
        return (; stage, result, weights, is_drained = isempty(engine.handed_over))
    end
end

# The loss is the sum of w1² w2 w3 w4 x² + w1 x, over a weight of 8. All figures are exact.
function test_scales(ranks)
    product = SCALES[1] .* reduce(.*, SCALES) .* sum(x -> x .* x, SCALED_INPUTS)
    penalty = SCALES[1] .* sum(SCALED_INPUTS)
    gradients = [(layer == 1 ? 2 .* product .+ penalty : product) ./ SCALES[layer] for layer in 1:4]
    (; result, weights) = ranks[1]
    @test result.loss == sum(product + penalty) / 8
    @test result.loss_terms == Dict("penalty" => sum(penalty) / 8)
    @test result.metrics["first"] == (value = -1.25, weight = 4.0)
    @test weights == SCALES - 0.5 * gradients / 8
    @test (result.step, result.micro_batches, result.weight, result.learning_rate) == (1, 4, 8, 0.5)
    @test result.gradient_norm ≈ sqrt(sum(g -> sum(abs2, g), gradients)) / 8 rtol = 1.0e-6
    @test all(rank -> rank.is_drained, ranks)
end

@testset "a stage with a skip connection has the gradients of calculus" begin
    ranks = [train_scales(World(), "headrace.schedule" => "gpipe")]
    test_scales(ranks)
    @test length(ranks[1].stage.released) == 4
end

@testset "so it has with recomputation" begin
    ranks = [train_scales(World(), "pipeline.activation_checkpoint_interval" => 2)]
    test_scales(ranks)
    @test :recomputation in ranks[1].stage.kinds
end

@testset "so it has on two stages with its backwards split" begin
    @given HAS_THREADS "Julia has fewer than 4 threads" begin
        ranks = local_world(world -> train_scales(world, "headrace.schedule" => "zb-v"), 2)
        test_scales(ranks)
        @test any(rank -> :backward_weight in rank.stage.kinds, ranks)
    end
end

@testset "stashes keep their names, types and sizes until the backward is finished" begin
    engine, table = lone_engine(chain(1)), Int16[1 2 3; 4 5 6]
    forward = first_work(engine)
    copyto!(allocate_stash!(forward, :table, Int16, (2, 3)), table)
    copyto!(allocate_stash!(forward, Float64, (1,)), [2.5])
    @test code_of(() -> allocate_stash!(forward, "table", Int8, (1,))) === :order
    @test_throws ArgumentError allocate_stash!(forward, "text", String, (1,))
    report_loss!(forward, 1)
    finish!(forward)

    backward = next_work!(engine)
    stashed = stash(backward, "table")
    @test stashed isa LentArray{Int16, 2} && stashed == table && stash(backward) == [2.5]
    @test has_stash(backward, :table) && !has_stash(backward, "text")
    finish!(backward)
    @test !isopen(stashed)
    close(engine)
end

@testset "losses, terms and metrics can be arrays of one element" begin
    engine = lone_engine(chain(1))
    result = evaluate!(engine, queue_of(Float32[6], Float32[3]); micro_batches = 2) do work
        @test_throws "weight: the tensor is f32[2]" report_loss!(work, 1, Float32[1, 2])
        report_loss!(work, input(work), fill(4))
        add_loss_term!(work, "penalty", view([9, 0.5], 2:2))
        report_metric!(work, "total", input(work); combine = :sum)
        return report_metric!(work, "mean", 0.1, Int32[2])
    end
    @test (result.loss, result.weight) == ((6 + 3 + 2 * 0.5) / 8, 8)
    @test result.loss_terms == Dict("penalty" => 2 * 0.5 / 8)
    @test result.metrics["total"] == (value = 9, weight = 2)
    @test result.metrics["mean"] == (value = 0.05, weight = 4)
end

@testset "a wrong index is named with its place" begin
    engine, ids = lone_engine(chain(1)), Int16[0 1; 4 2; -100 5]
    work = first_work(engine)
    check(size; keywords...) = check_indices(work, ids, size, "no such class"; keywords...)
    @test check(6; ignored = -100) === nothing
    @test_throws "no such class: 5, at [1, 2], is not from 0 to 4" check(5; ignored = -100)
    @test_throws "-100, at [0, 2]" check(6)
    close(engine)
end

@testset "a sparse gradient's indices are columns, from 1" begin
    graph = Graph()
    add_layer!(graph, "lookup")
    add_parameter!(graph, 1, "table", Float32, (2, 4); sparse = true)
    add_parameter!(graph, 1, "fixed", Float32, (); frozen = true)
    engine = lone_engine(graph)
    train!(engine, queue_of([4, 1, 4])) do work
        work.kind === :forward && return report_loss!(work, 1)
        @test is_frozen(work, "fixed") && !is_frozen(work, "table")
        @test has_input(work) && !has_input(work, "absent") && !is_differentiable(work)
        @test !has_stash(work) && code_of(() -> stash(work)) === :order
        columns = Float32(loss_factor(work)) .* Float32[2 4 6; 8 10 12]
        return add_sparse_gradient!(work, "table", input(work), columns)
    end
    @test parameter(engine, "table") == [-2 0 0 -4; -5 0 0 -10]
end

@testset "the host's optimizer updates shards and keeps state" begin
    group = (match = "w1", lr_scale = 2, weight_decay = 0.25)
    engine = lone_engine(
        chain(1),
        "optimizer.type" => "host",
        "headrace.parameter_groups.g" => group,
    )
    weight = bind_parameter!(engine, "w1", Float32[1, 1, 1])
    for x in (Float32[1, 2, 3], Float32[4, 0, 1])
        result = train!(engine, queue_of(x)) do work
            work.kind === :update || return dot_product(work)
            report_learning_rate!(work, 0.375)
            shard = only(shards(work))
            @test (shard.name, shard.indices, shard.weight_decay) == ("w1", 1:3, 0.25)
            total = shard_state(shard, "total")
            total .+= Array(shard.gradient)
            return shard.weights .+= Float32(-learning_rate(work) * shard.rate_scale) .*
                Array(total)
        end
        @test result.learning_rate == 0.375
    end
    @test weight == [1, 1, 1] - [1, 2, 3] - [5, 2, 4]
end

@testset "a gradient reaches the first layer if it is given: $is_given" for is_given in (
        false,
        true,
    )
    has_gradient = Dict{String, Bool}()
    train!(lone_engine(chain(2), "optimizer.type" => "host"), queue_of(Float32[1, 2, 3])) do work
        if work.kind === :update
            foreach(shard -> has_gradient[shard.name] = shard.has_gradient, shards(work))
        elseif work.kind === :forward
            work.layer == 1 ? set_output!(work, input(work)) : report_loss!(work, 1)
        elseif work.layer == 2
            add_parameter_gradient!(work, "w2", fill(Float32(loss_factor(work)), 3))
            is_given && set_input_gradient!(work, ones(Float32, 3))
        elseif has_output_gradient(work)
            add_parameter_gradient!(work, "w1", output_gradient(work))
        end
        return nothing
    end
    @test has_gradient == Dict("w1" => is_given, "w2" => true)
end

@testset "random keys are the same in forward and backward" begin
    keys = Dict{Symbol, Vector{UInt64}}()
    engine = lone_engine(chain(1), "train_micro_batch_size_per_gpu" => 2)
    train!(engine, queue_of(Float32[1, 2, 3])) do work
        keys[work.kind] = [random_key(work, 1), random_key(work, 2)]
        @test (work.layer, work.chunk, work.micro_batch, work.slot) == (1, 1, 1, 1)
        return dot_product(work)
    end
    @test keys[:forward] == keys[:backward] && allunique(keys[:forward])
end
