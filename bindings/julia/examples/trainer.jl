# headrace launch -n 2 -- julia --project trainer.jl OUT STEPS
using Headrace
using Headrace: input, keep!, kept, parameter, run!

struct Linear end # Two layers, each a 2 × 2 matrix

function Headrace.forward!(::Linear, work)
    y = parameter(work, "w$(work.layer)") * input(work)
    work.layer == 1 && return set_output!(work, y)
    miss = keep!(work, y - input(work, "targets")) # Or a pullback: any value will do
    return report_loss!(work, sum(abs2, miss), length(miss))
end

function Headrace.backward!(::Linear, work)
    name = "w$(work.layer)"
    slope = work.layer == 1 ? output_gradient(work) : Float32(2 * loss_factor(work)) * kept(work)
    add_parameter_gradient!(work, name, slope * input(work)')
    return is_differentiable(work) && set_input_gradient!(work, parameter(work, name)' * slope)
end

# A sample is a column, and y = 3x with some noise.
function load(rows, task)
    x = Float32[sin(feature * row) for feature in 1:2, row in rows]
    noise = Float32[task.kind === :train ? cos(7row) / 8 : 0 for _ in 1:2, row in rows]
    return Batch(x, "targets" => 3x + noise)
end

function train(world, folder, steps)
    graph = Graph() # Every rank describes the whole model
    for layer in 1:2
        add_layer!(graph, "linear$layer")
        add_parameter!(graph, layer, "w$layer", Float32, (2, 2))
    end
    add_input!(graph, 2, "targets")

    config = Config("optimizer.type" => "AdamW", "optimizer.params.lr" => 0.02)
    config["train_micro_batch_size_per_gpu"] = 4
    config["gradient_accumulation_steps"] = 2
    return Engine(world, config, graph) do engine
        for layer in 1:2
            owns_layer(engine, layer) && bind_parameter!(engine, "w$layer", Float32[1 0; 0 1])
        end
        settings = (rows = 102, evaluation_rows = 18, evaluate_every = 5, save_every = 20)
        return Job(engine, folder; steps, settings...) do job
            for task in job
                result = run!(load, Linear(), job, task)
                if task.kind === :evaluate && world.rank == 0
                    println("step $(task.step) loss $(result.loss)")
                end
            end
            return exit_status(job)
        end
    end
end

@main(arguments) = World(world -> train(world, arguments[1], parse(Int, arguments[2])))
