# Four layers written by hand. It prints the same losses on 1 to 4 ranks:
#
#     headrace launch -n 2 -- julia --project stage.jl
#
# A sample is a column, so what a row-major host writes as tanh(x W) is tanh.(W * x) here, over the
# same memory.
using Headrace
using Headrace: Work, input, keep!, kept, parameter, train!

const LAYERS = 4
const WIDTH = 4
const SAMPLES = 2
const MICRO_BATCHES = 4
const STEPS = 5

struct TanhChain end

weight_name(layer::Int) = "layer$(layer - 1).weight"

function Headrace.forward!(::TanhChain, work::Work)
    y = keep!(work, tanh.(parameter(work, weight_name(work.layer)) * input(work)))
    if work.layer < LAYERS
        attach_output!(work, y)
    else
        report_loss!(work, sum(abs2, y .- input(work, "targets")), length(y))
    end
    return nothing
end

function Headrace.backward!(::TanhChain, work::Work)
    name, y = weight_name(work.layer), kept(work)
    y_gradient = if work.layer < LAYERS
        output_gradient(work)
    else
        Float32(2 * loss_factor(work)) .* (y .- input(work, "targets"))
    end
    product_gradient = y_gradient .* (1 .- y.^2)
    add_parameter_gradient!(work, name, product_gradient * input(work)')
    if is_differentiable(work)
        attach_input_gradient!(work, parameter(work, name)' * product_gradient)
    end
    return nothing
end

# Every rank describes the whole model, and then sets the weights of the layers that it is given.
function describe_model()
    graph = Graph()
    for layer in 1:LAYERS
        add_layer!(graph, "layer$(layer - 1)")
        add_parameter!(graph, layer, weight_name(layer), Float32, (WIDTH, WIDTH))
    end
    add_input!(graph, LAYERS, "targets")
    return graph
end

function initial_weight(layer::Int)
    indices = 0:(WIDTH - 1)
    return Float32[((7 * (layer - 1) + 3i + 5j) % 11 - 5) / 8 for j in indices, i in indices]
end

# Only the first stage is fed. The engine takes the targets to the last.
function feed!(queue::Queue, step::Int)
    features, samples = 0:(WIDTH - 1), 0:(SAMPLES - 1)
    for m in ((step - 1) * MICRO_BATCHES):(step * MICRO_BATCHES - 1)
        x = Float32[((5m + 3r + i) % 7 - 3) / 4 for i in features, r in samples]
        targets = Float32[((3m + r + 2j) % 5 - 2) / 4 for j in features, r in samples]
        put!(queue, x, "targets" => targets)
    end
    return nothing
end

function train(world::World, stage = TanhChain(); io::IO = stdout)
    config = Config(
        "gradient_accumulation_steps" => MICRO_BATCHES,
        "train_micro_batch_size_per_gpu" => SAMPLES,
        "optimizer.type" => "SGD",
        "optimizer.params.lr" => 0.125,
        "pipeline.stages" => world.size,
        "headrace.schedule" => "1f1b",
    )
    queue = Queue(MICRO_BATCHES)
    Engine(world, config, describe_model()) do engine
        for layer in 1:LAYERS
            if owns_layer(engine, layer)
                bind_parameter!(engine, weight_name(layer), initial_weight(layer))
            end
        end
        for step in 1:STEPS
            owns_layer(engine, 1) && feed!(queue, step)
            result = train!(stage, engine, queue)
            world.rank == 0 && println(io, "step $(result.step) loss $(result.loss)")
        end
    end
    return nothing
end

if abspath(PROGRAM_FILE) == @__FILE__
    World(train)
end
