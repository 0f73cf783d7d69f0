function engine_with_statistics(statistics, settings::Pair...)
    engine = lone_engine(chain(1), "optimizer.params.momentum" => 0.5, settings...)
    add_buffer!(engine, "statistics", statistics)
    return engine
end

@testset "a checkpoint restores weights, momentum, buffers and the blob" begin
    folder, x = mktempdir(), Float32[2, 4, 8]
    engine = engine_with_statistics([3.0, 4.0], "headrace.seed" => 11)
    @test load_checkpoint!(engine, folder; if_present = true) === nothing
    @test code_of(() -> load_checkpoint!(engine, folder)) === :file
    train!(dot_product, engine, queue_of(x))
    save_checkpoint(engine, folder; blob = codeunits("epoch\0one"))
    await_save(engine)

    statistics = zeros(2)
    resumed = engine_with_statistics(statistics)
    checkpoint = load_checkpoint!(resumed, folder)
    @test (checkpoint.seed, String(checkpoint.blob), checkpoint.warnings) == (11, "epoch\0one", "")
    @test dirname(checkpoint.path) == folder
    @test statistics == [3, 4]
    @test train!(dot_product, resumed, queue_of(x)).step == 2
    @test parameter(resumed, "w1") == -0.5 * (x + 1.5 * x)

    fresh = engine_with_statistics(zeros(2))
    load_checkpoint!(fresh, folder; weights_only = true)
    @test counter(fresh, :steps) == 0 && parameter(fresh, "w1") == -0.5 * x
end

@testset "a checkpoint with another attribute is refused" begin
    with_heads(heads) = lone_engine(set_attribute!(chain(1), :heads, heads))
    folder, engine = mktempdir(), with_heads(4)
    save_checkpoint(engine, folder)
    await_save(engine)
    @test dirname(load_checkpoint!(with_heads(4), folder).path) == folder
    @test_throws r"mismatch.*heads" load_checkpoint!(with_heads(2), folder)
end

# The blob is large enough that the process would end long before it was written.
const SAVING = """
using Headrace
graph = Graph()
add_layer!(graph, "layer1")
add_parameter!(graph, 1, "w1", Float32, (3,))
engine = Engine(World(), Config(), graph)
bind_parameter!(engine, "w1", Float32[1, 2, 3])
save_checkpoint(engine, ARGS[1]; blob = zeros(UInt8, 2^24))
"""

@testset "a save outlasts a process that ends with $ending" for (ending, status) in [
        ("nothing", 0),
        ("exit(3)", 3),
        ("error()", 1),
    ]
    folder, engine = mktempdir(), lone_engine(chain(1))
    julia = `$JULIA -e $(SAVING * ending) $folder`
    @test run(pipeline(ignorestatus(julia); stderr = devnull)).exitcode == status
    @test length(load_checkpoint!(engine, folder; weights_only = true).blob) == 2^24
    @test parameter(engine, "w1") == [1, 2, 3]
end
