const REFERENCE = joinpath(CHECKOUT, "tests", "reference")
const REFERENCE_DATA = joinpath(REFERENCE, "data.safetensors")

json_number(text, key) = parse(Float64, match(Regex("\"$key\": ([^,}]+)"), text)[1])

# The flat F32 tensors of a safetensors file, by name.
function read_tensors(path)
    bytes = read(path)
    start = 8 + only(reinterpret(Int64, bytes[1:8]))
    tensors = Dict{String, Vector{Float32}}()
    pattern = r"\"([\w.]+)\":\{[^}]*\"data_offsets\":\[(\d+),(\d+)\]"
    for (name, from, to) in eachmatch(pattern, String(bytes[9:start]))
        data = bytes[(start + parse(Int, from) + 1):(start + parse(Int, to))]
        tensors[name] = read!(IOBuffer(data), Vector{Float32}(undef, length(data) ÷ 4))
    end
    return tensors
end

function largest_difference(left::Vector{Float32}, right::Vector{Float32})
    # The tests may be run with --compile=min, which would take seconds over this.
    Base.Experimental.@force_compile
    return maximum(abs, left - right)
end

function train_one_pass(world, name, stages, out)
    config = read(joinpath(REFERENCE, name, "ds_config.json"), Config)
    config["pipeline.stages"] = stages
    model, queue, results = Model(joinpath(REFERENCE, "model")), Queue(64), Result[]
    Engine(world, config, model) do engine
        if owns_layer(engine, 1)
            data = Dataset(REFERENCE_DATA, model; samples = 2, engine.replica, engine.replicas)
            foreach(batch -> put!(queue, batch), data)
            end_data!(queue)
        end
        while !(result = train!(model, engine, queue)).is_end_of_data
            push!(results, result)
        end
        return save_model(model, engine, out)
    end
    return results
end

@testset "GPT-2 reproduces the reference with $name on $stages stages" for (name, stages) in [
        ("sgd", 2),
        ("adamw", 1),
    ]
    @given HAS_THREADS && isdir(REFERENCE) "there is no reference, or fewer than 4 threads" begin
        out = mktempdir()
        results = first(local_world(world -> train_one_pass(world, name, stages, out), 2))
        lines = readlines(joinpath(REFERENCE, name, "metrics.jsonl"))
        @test length(results) == length(lines) == 6
        for (result, line) in zip(results, lines)
            @test result.weight == json_number(line, "weight")
            @test abs(result.loss - json_number(line, "loss")) <= 1.0e-5
            @test abs(result.gradient_norm / json_number(line, "grad_norm") - 1) <= 1.0e-4
            @test abs(result.learning_rate / json_number(line, "lr") - 1) <= 1.0e-12
            @test result.metrics["Perplexity"].value ≈ exp(result.loss)
        end
        weights = read_tensors(joinpath(out, "model.safetensors"))
        expected = read_tensors(joinpath(REFERENCE, name, "final.safetensors"))
        @test keys(weights) == keys(expected) && length(expected) == 76
        @test maximum(key -> largest_difference(weights[key], expected[key]), keys(expected)) <=
            1.0e-4
    end
end

function composed_gpt2()
    model = add_embedding!(Model(), "transformer.wte", 256 => 32)
    add_dropout!(add_positions!(model, "transformer.wpe", 32 => 32), 0.5)
    for block in ["transformer.h.$index" for index in 0:5]
        add_residual!(model, "$block.attn") do
            add_layer_norm!(model, "$block.ln_1", 32)
            add_attention!(add_linear!(model, "$block.attn.c_attn", 32 => 96), 4)
            return add_linear!(model, "$block.attn.c_proj", 32 => 32)
        end
        add_residual!(model, "$block.mlp") do
            add_layer_norm!(model, "$block.ln_2", 32)
            add_gelu!(add_linear!(model, "$block.mlp.c_fc", 32 => 128))
            return add_linear!(model, "$block.mlp.c_proj", 128 => 32)
        end
    end
    add_layer_norm!(model, "transformer.ln_f", 32)
    return add_cross_entropy!(add_head!(model, "transformer.wte", 32 => 256))
end

@testset "a GPT-2 composed in Julia has the reference's evaluation loss" begin
    @given isdir(REFERENCE) "there is no reference" begin
        model, config = composed_gpt2(), Config("fp16.enabled" => true)
        @test !has_weights(model)
        @test has_weights(set_weights!(model, joinpath(REFERENCE, "model", "model.safetensors")))
        @test parameter_elements(model) == parameter_elements(Model(joinpath(REFERENCE, "model")))

        engine = Engine(
            World(),
            config,
            measure!(Graph(model), model, config; samples = 1, positions = 4),
        )
        attach!(model, engine, config)
        @test engine.expected_seconds > 0
        @test occursin("fp16", only(notices(model)))

        data = Dataset(REFERENCE_DATA, model; samples = 87)
        result = evaluate!(model, engine, put!(Queue(1), read!(data, Batch())))
        expected = read(joinpath(REFERENCE, "eval.json"), String)
        @test result.weight == json_number(expected, "weight")
        @test abs(result.loss - json_number(expected, "loss")) <= 1.0e-5
    end
end

@testset "a built-in linear layer is weight * x .+ bias" begin
    model = set_initial_deviation!(Model(), 100)
    add_mean_squared_error!(add_linear!(model, "map", 3 => 2))
    engine = lone_engine(model)
    weight = Array(parameter(engine, "map.weight"))
    @test size(weight) == (2, 3) && maximum(abs, weight) > 10
    copyto!(parameter(engine, "map.bias"), Float32[1, -2])
    x = Float32[1 0; 2 1; 0 -1]
    result = evaluate!(model, engine, queue_of(x); loss = false, keep_outputs = true)
    @test Array(output(result, 1)) ≈ weight * x .+ Float32[1, -2]
end

@testset "a data set seeks, shuffles and checks" begin
    path = joinpath(mktempdir(), "tokens.txt")
    write(path, UInt8.(0:40))
    engine = lone_engine(chain(1))
    function first_tokens(data)
        queue, firsts = Queue(10), Int[]
        foreach(batch -> put!(queue, batch), data)
        evaluate!(
            work -> push!(firsts, input(work)[1]),
            engine,
            queue;
            loss = false,
            micro_batches = waiting(queue),
        )
        return firsts
    end
    data = Dataset(path; format = :text, vocabulary = 256, positions = 4)
    @test (data.rows, data.predictions, remaining(seek(data, 1, 7))) == (10, 4, 3)
    @test first_tokens(data) == [28, 32, 36] && isempty(data)

    shuffled = Dataset(path; format = :text, vocabulary = 256, positions = 4, seed = 3)
    first_pass = first_tokens(shuffled)
    @test sort(first_pass) == 0:4:36 != first_pass
    @test first_tokens(seek(shuffled, 2)) != first_pass == first_tokens(seek(shuffled, 1))
    @test check_tokens(data) === nothing
    @test_throws "vocabulary" check_tokens(Dataset(
        path;
        format = :text,
        vocabulary = 40,
        positions = 4,
    ))
end

@testset "a data set is read as stated, and known by its bytes" begin
    path = joinpath(mktempdir(), "tokens")
    write(path, UInt32.(1:9))
    data = Dataset(path; format = :uint32, vocabulary = 256, positions = 4, predictions = 2)
    @test (description(data), data.rows, data.predictions) == ("a stream of uint32 tokens", 4, 2)
    @test fingerprint(data) == 11301156274475278522 # By libxxhash's XXH3_64bits.
    @test_throws "uint33" Dataset(path; format = "uint33", vocabulary = 256, positions = 4)
end

@testset "a model is known by its architecture and weights" begin
    @given isdir(REFERENCE) "there is no reference" begin
        folder = joinpath(REFERENCE, "model")
        config = read(joinpath(folder, "config.json"), String)
        model = Model(folder, replace(config, "\"n_head\": 4" => "\"n_head\": 2"))
        @test occursin("\"n_head\":2", architecture(model))
        @test fingerprint(model) == 7945091352428126610 # By a separate program in NumPy.
        @test (architecture(Model()), fingerprint(Model())) == (nothing, 0)
    end
end
