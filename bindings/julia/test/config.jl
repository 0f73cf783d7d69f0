@testset "Julia values become settings" begin
    odd_path = "a \"b\", \\c\n# é"
    config = Config(
        "headrace.trace_path" => odd_path,
        "headrace" => Dict("seed" => 12, "partition" => [1, 3]);
        optimizer = (type = :AdamW, params = (lr = 3.0f-4, betas = (0.5, 3 // 4))),
        wall_clock_breakdown = true,
    )
    @test config["headrace.trace_path"] == odd_path
    @test config["headrace.seed", Int] === 12
    @test config["optimizer.params.lr", Float64] === 3.0e-4
    @test config[:wall_clock_breakdown, Bool] === true
    @test occursin(r"^\[0.5, ?0.75\]$", config["optimizer.params.betas"])

    set_default!(config, "headrace.seed", 99)
    set_default!(config, "headrace.threads", 3)
    @test (config["headrace.seed", Int], config["headrace.threads", Int]) == (12, 3)
    @test haskey(config, "headrace.seed")
    @test !haskey(delete!(config, "headrace.seed"), "headrace.seed")
end

@testset "a config is parsed and resolved" begin
    text = "{train_batch_size: 24, train_micro_batch_size_per_gpu: 2, memory_breakdown: true}"
    config = parse(Config, text)
    config["pipeline.stages"] = 2
    @test resolve(config, 6)["gradient_accumulation_steps", Int] == 4
    @test occursin("memory_breakdown", only(notices(config)))
end

@testset "a dictionary or named tuple makes a config" begin
    config = Config(Dict("optimizer" => Dict("type" => "SGD")); train_batch_size = 8)
    @test (config["optimizer.type"], config["train_batch_size", Int]) == ("SGD", 8)
    @test Config((train_batch_size = 4,))["train_batch_size", Int] == 4
end

@testset "a config shows where it came from and what was set" begin
    config = Config("optimizer.type" => "SGD", "headrace.seed" => 1, "train_batch_size" => 2)
    config["headrace.seed"] = 7
    delete!(config, "optimizer")
    @test repr(config) == "Config(headrace.seed = 7, train_batch_size = 2)"
    parsed = parse(Config, "{train_batch_size: 24}")
    parsed["headrace.seed"] = 3
    @test repr(resolve(parsed, 2)) ==
        "Config(parsed from text, resolved for a world of 2, headrace.seed = 3)"
end

@testset "errors are exceptions that name the cause" begin
    failure = thrown(() -> Config("headrace.shedule" => "gpipe"))
    @test (failure.code, failure.rank) == (:config, nothing)
    @test occursin(r"^HeadraceError \(config\): .*headrace.schedule", sprint(showerror, failure))
    @test code_of(() -> read(joinpath(PACKAGE, "absent.json"), Config)) === :file
    @test_throws ArgumentError Config("head\0race" => 1)
    @test_throws BoundsError add_input!(chain(2), 0, "x")
    @test_throws BoundsError layer_name(chain(2), 3)
    @test layer_name(chain(2), 2) == "layer2"
    @test_throws "String" add_parameter!(chain(1), 1, "text", String, (1,))
    @test_throws ":sometimes" set_boundary!(lone_engine(chain(1)), :sometimes)
end

@testset "a config is written as JSON" begin
    config = parse(Config, """{"optimizer": {"params": {"lr": 0.5}}}""")
    @test to_json(config) == """{"optimizer.params.lr": 0.5}"""
end
