# It has no weights, so a parameter's name and the seed decide its values.
const TINY_LLAMA = joinpath(CHECKOUT, "bindings", "tiny-llama")

function composed_llama()
    model, block = set_initial_deviation!(Model(), 0.5), "model.layers.0"
    function project!(source, name, outputs)
        return add_projection!(branch_from!(model, source), "$block.$(name)_proj", 16 => outputs)
    end
    add_embedding!(model, "model.embed_tokens", 32 => 16)
    add_residual!(model, "$block.self_attn") do
        x = current_value(add_rms_norm!(model, "$block.input_layernorm", 16))
        half = current_value(add_rotary!(project!(x, "self_attn.q", 16), 4))
        queries = current_value(add_sum!(model, half)) # Half the usual scale makes up for this.
        keys = current_value(add_rotary!(project!(x, "self_attn.k", 8), [1, 0.01]))
        values = current_value(project!(x, "self_attn.v", 8))
        add_attention!(model, queries, keys, values; head_width = 4, scale = 0.25)
        return add_projection!(model, "$block.self_attn.o_proj", 16 => 16)
    end
    add_residual!(model, "$block.mlp") do
        x = current_value(add_rms_norm!(model, "$block.post_attention_layernorm", 16))
        gate = current_value(project!(x, "mlp.gate", 24))
        add_swiglu!(model, gate, current_value(project!(x, "mlp.up", 24)))
        return add_projection!(model, "$block.mlp.down_proj", 24 => 16)
    end
    add_rms_norm!(model, "model.norm", 16)
    return add_cross_entropy!(add_head!(model, "lm_head", 16 => 32))
end

# One sample, in which each of the tokens 1 to 8 is followed by the next.
counting() = put!(Queue(1), reshape(1:8, 8, 1), "targets" => reshape(2:9, 8, 1))

@testset "a Llama is composed, adapted, and generates" begin
    @given isdir(TINY_LLAMA) "there is no checkout" begin
        config = sgd_config("optimizer.type" => "AdamW", "optimizer.params.lr" => 0.03)
        loss_of(model, engine) = evaluate!(model, engine, counting()).loss
        composed = freeze!(composed_llama())
        model = add_lora!(Model(TINY_LLAMA), 4; targets = ["v_proj", "down_proj"])
        @test trainable_elements.((composed, model)) == (0, 4 * 64)
        engine = Engine(World(), config, model)
        composed_loss = loss_of(composed, Engine(World(), config, composed))
        @test abs(composed_loss - loss_of(model, engine)) < 1.0e-5

        foreach(_ -> train!(model, engine, counting()), 1:100)
        trained_loss, adapter, merged = loss_of(model, engine), mktempdir(), mktempdir()
        save_adapter(model, engine, adapter; base = "some/base")
        @test occursin("some/base", read(joinpath(adapter, "adapter_config.json"), String))
        save_model(model, engine, merged; eltype = Core.BFloat16)
        @test occursin("BF16", read(joinpath(merged, "model.safetensors"), String))

        model = load_adapter!(Model(TINY_LLAMA), adapter)
        engine = Engine(World(), config, model)
        @test loss_of(model, engine) == trained_loss
        @test collect(generate(model, engine, 1:2; max_new_tokens = 20)) == 3:7
        from_one(; keywords...) = generate(model, engine, [1]; max_new_tokens = 8, keywords...)
        @test collect(from_one(end_tokens = [])) == 2:9
        drawn = [collect(from_one(; temperature = 9, seed)) for seed in (1, 1, 2)]
        @test drawn[1] == drawn[2] != drawn[3]

        orphan = from_one()
        close(engine)
        @test_throws "the Engine is closed" first(orphan)
    end
end

@testset "fewer bits move the loss further" begin
    @given isdir(TINY_LLAMA) "there is no checkout" begin
        loss_of(model) = evaluate!(model, Engine(World(), sgd_config(), model), counting()).loss
        exact = loss_of(Model(TINY_LLAMA))
        error_of(format) = abs(loss_of(Headrace.quantize!(Model(TINY_LLAMA), format)) / exact - 1)
        @test 0 < error_of(:int8) < 0.005 < error_of(:nf4) < 0.1
    end
end

@testset "a forecast follows the samples and the stated speed" begin
    @given isdir(TINY_LLAMA) "there is no checkout" begin
        model, config = Model(TINY_LLAMA), sgd_config()
        small, large = map([(10, 1000), (30, 2000)]) do (samples, speed)
            graph = measure!(Graph(model), model, config; samples = 1, positions = 32, speed)
            return Plan(estimate_memory!(graph, model, config; samples, positions = 32), config)
        end
        @test round(forecast_bytes(large, :activations) / forecast_bytes(small, :activations)) == 3
        @test round(small.step_seconds / large.step_seconds) == 2
    end
end

@testset "a backward adds to the loss, and a base weight is frozen" begin
    graph = chain(1)
    add_parameter!(graph, 1, "base", Float32, (1,); base = true)
    result = train!(lone_engine(graph), counting()) do work
        work.kind === :forward && return report_loss!(work, 1, 2)
        @test is_frozen(work, "base")
        add_to_loss!(work, 6)
        return add_parameter_gradient!(work, "w1", fill(Float32(loss_factor(work)), 3))
    end
    @test result.loss == 3.5
end

@testset "long records are counted, and cut or dropped" begin
    @given isdir(TINY_LLAMA) "there is no checkout" begin
        path, text = joinpath(TINY_LLAMA, "records.jsonl"), joinpath(mktempdir(), "text.jsonl")
        treated(long_records) = Dataset(path; vocabulary = 32, positions = 4, long_records)
        cut = treated(:cut)
        @test (cut.is_packed, cut.long_record_count, cut.tokens, cut.labels) == (true, 1, 6, 5)
        @test Headrace.read_row(cut, 1) == (ids = [1, 2, 3], labels = [-100, -100, 3])
        @test Headrace.read_row(cut, 2).ids == 4:8
        @test (most_tokens(cut, 1), most_tokens(cut, 2)) == (2, 4)
        @test treated(:drop).rows == 1
        write(text, """{"text": "Hello"}""")
        @test needs_tokenizer.([path, text]; vocabulary = 32) == [false, true]
    end
end
