const PACKAGE = dirname(@__DIR__)

# A package that Pkg has installed has no checkout around it.
const CHECKOUT = dirname(dirname(PACKAGE))

const JULIA = `$(Base.julia_cmd()) --project=$(Base.active_project())`
const TRAINER = joinpath(PACKAGE, "examples", "trainer.jl")

# Runs the rest of a test set only if `condition` holds.
macro given(condition, reason, body)
    return esc(:($condition ? $body : (println("skipped: ", $reason); @test_skip false)))
end

const HAS_THREADS = Threads.nthreads() >= 4

function thrown(body)
    try
        body()
    catch exception
        return exception
    end
    return nothing
end

# The code of the HeadraceError that `body` throws, or else whatever it throws.
function code_of(body)
    exception = thrown(body)
    return exception isa HeadraceError ? exception.code : exception
end

function sgd_config(@nospecialize(settings::Pair...))
    config = Config("optimizer.type" => "SGD", "optimizer.params.lr" => 0.5)
    config["headrace.wait_limit_seconds"] = 300
    config["headrace.print_log"] = false
    foreach(((key, value),) -> config[key] = value, settings)
    return config
end

# A chain whose layer l has the parameter "wl", of three elements.
function chain(layers; split_backward = false)
    graph = Graph()
    for layer in 1:layers
        add_layer!(graph, "layer$layer"; split_backward)
        add_parameter!(graph, layer, "w$layer", Float32, (3,))
    end
    return graph
end

lone_engine(graph, settings::Pair...) = Engine(World(), sgd_config(settings...), graph)

function queue_of(inputs...)
    queue = Queue(length(inputs))
    foreach(x -> put!(queue, x), inputs)
    return queue
end

# One layer whose loss is the dot product of "w1" and the input, which is thus the gradient.
function dot_product(work)
    x = Array(input(work))
    if work.kind === :forward
        work.wants_loss && report_loss!(work, sum(Array(parameter(work, "w1")) .* x))
    else
        add_parameter_gradient!(work, "w1", Float32(loss_factor(work)) .* x)
    end
    return nothing
end

# The first item of a training run on `x`.
function first_work(engine, x = Float32[1, 2, 3])
    begin_training!(engine, queue_of(x); micro_batches = 1)
    return next_work!(engine)
end
