@testset "loans end when the engine takes its memory back" begin
    engine = lone_engine(chain(2))
    unbound = parameter(engine, "w1")
    bind_parameter!(engine, "w1", Float32[1, 2, 3])
    @test code_of(() -> sum(unbound)) === :order

    forward = first_work(engine, Float32[4, 5, 6])
    x, weight = input(forward), parameter(forward, "w1")
    set_output!(forward, x)
    finish!(forward)
    second = next_work!(engine)
    @test code_of(() -> report_loss!(forward, 1)) === :order
    report_loss!(second, 1)
    finish!(second)
    finish!(next_work!(engine))

    backward = next_work!(engine)
    gradient = output_gradient(backward)
    @test (backward.layer, x) == (1, [4, 5, 6])
    finish!(backward)
    @test !isopen(x) && !isopen(gradient) && isopen(weight)
    for use in (copy, pointer, array -> array[1], array -> array .+ 1)
        @test code_of(() -> use(x)) === :order
    end
    @test occursin("loan has ended", repr(x))

    close(engine)
    close(engine)
    @test !isopen(weight)
    @test_throws "the Engine is closed" counter(engine, :steps)
    @test repr(engine) == "Engine(closed)"
end

@testset "a view ends with its array's loan" begin
    # Only compiled code leaves out bounds checks, and these tests may be interpreted.
    julia = `$(Base.julia_cmd()) --startup-file=no --compile=yes --check-bounds=auto`
    @test success(pipeline(`$julia $(joinpath(@__DIR__, "compiled_views.jl"))`; stdout, stderr))
end

@testset "a run that fails ends its loans" begin
    engine = lone_engine(chain(1))
    forward = first_work(engine)
    x = input(forward)
    report_loss!(forward, 1)
    finish!(forward)
    cancel!(engine)
    @test code_of(() -> train!(dot_product, engine, nothing)) === :cancelled
    @test code_of(
        () -> while true
            finish!(next_work!(engine))
        end,
    ) ===
        :cancelled
    @test !isopen(x)
end

@noinline function orphaned_weight()
    engine = lone_engine(chain(1))
    return copyto!(parameter(engine, "w1"), Float32[1, 2, 3]), WeakRef(engine.handle)
end

@noinline function hold_only_memory!(holder)
    weight, handle = orphaned_weight()
    holder[] = weight.memory
    return handle
end

# In a function, so that no temporary of the test's holds the handle.
@noinline is_alive(handle::WeakRef) = handle.value !== nothing && isopen(handle.value)

@testset "an array's bare memory, as a compiled loop holds it, keeps its engine alive" begin
    holder = Ref{Any}()
    handle = hold_only_memory!(holder)
    GC.gc()
    @test is_alive(handle)
    holder[] = nothing
    foreach(_ -> GC.gc(), 1:2)
    @test !is_alive(handle)
end

@noinline function bind_and_abandon(world, events)
    engine = Engine(world, sgd_config(), chain(1))
    home = Float32[1, 2, 3]
    finalizer(_ -> push!(events, :memory), home.ref.mem)
    bind_parameter!(engine, "w1", home)
    finalizer(_ -> push!(events, :engine), engine.handle)
    return first_work(engine).layer
end

@testset "the collector frees an engine after its arrays, and before the host's" begin
    weight, handle = orphaned_weight()
    world, events = World(), Symbol[]
    bind_and_abandon(world, events)
    GC.gc()
    @test handle.value !== nothing && weight == [1, 2, 3]
    @test events == [:engine]
    @test_throws "freed during a run" barrier(world)
    GC.gc()
    @test events == [:engine, :memory]
end

@testset "finalizers run in any order, even during a run" begin
    orders(items) = isempty(items) ?
        [Int[]] :
        [[i; rest] for i in items for rest in orders(setdiff(items, i))]
    for order in orders([1, 2, 3, 4])
        world, config, graph, queue = World(), sgd_config(), chain(1), Queue(2)
        engine = Engine(world, config, graph)
        foreach(finalize, (config.handle, graph.handle))
        copyto!(parameter(engine, "w1"), Float32[1, 1, 1])
        foreach(_ -> put!(queue, Float32[1, 2, 3]), 1:2)
        result = train!(dot_product, engine, queue)
        begin_training!(engine, queue)
        work = next_work!(engine)
        x = input(work)
        for resource in Any[world, engine, queue, result][order]
            finalize(resource.handle)
            @test isopen(engine) ? x == [1, 2, 3] : code_of(() -> input(work)) === :order
        end
        @test result.loss == 6
    end
end

@testset "held memory outlives its engine" begin
    engine = lone_engine(chain(2))
    forward = first_work(engine, Float32[4, 5, 6])
    x = input(forward)
    held, address = Headrace.hold(forward, x), pointer(x)
    @test_throws "not one that this item has lent" Headrace.hold(forward, copy(x))
    close(engine)
    @test unsafe_wrap(Array, address, 3) == [4, 5, 6]
    close(held)
end
