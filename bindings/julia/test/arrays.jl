using Headrace.LibHeadrace

# What a layer gets when `array` is queued.
function delivered(engine, @nospecialize(array))
    seen = Ref{Any}()
    evaluate!(work -> seen[] = Array(input(work)), engine, queue_of(array); loss = false)
    return seen[]
end

@testset "C sees a matrix as its row-major transpose" begin
    matrix = Float32[1 3 5; 2 4 6]
    work, view = first_work(lone_engine(chain(1)), matrix), Ref{DLTensor}()
    @test headrace_work_input(work, C_NULL, view) == C_NULL
    @test unsafe_wrap(Array, view[].shape, view[].ndim) == [3, 2]
    @test unsafe_wrap(Array, Ptr{Float32}(view[].data), 6) == 1:6
    @test input(work) isa LentArray{Float32, 2}
    @test input(work) == matrix
    @test pointer(input(work)) == view[].data
    close(work.engine)
end

@testset "arrays of any layout and type arrive unchanged" begin
    engine, cube = lone_engine(chain(1)), reshape(collect(Float32, 1:24), 2, 3, 4)
    matrix = cube[:, :, 2]
    layouts = Any[cube, view(cube, :, 3:-2:1, 2), matrix', fill(2.5f0), zeros(Float32, 3, 0), 3:5]
    for array in layouts
        @test delivered(engine, array) == collect(array)
    end
    for array in Any[[true, false], UInt8[7, 250], Float16[0.5, -3], ComplexF32[1 + 2im]]
        arrived = delivered(engine, array)
        @test typeof(arrived) == typeof(array) && arrived == array
    end
    bits = UInt16[0x3f80, 0xc040]
    @test reinterpret(UInt16, delivered(engine, reinterpret(Core.BFloat16, bits))) == bits
end

@testset "a lent array acts as any other" begin
    graph = Graph()
    add_parameter!(graph, add_layer!(graph, "only"), "w", Float32, (2, 3))
    engine = lone_engine(graph)
    weight = parameter(engine, "w")
    weight .= Float32[1 2 3; 4 5 6]
    weight[2, 1] = 7
    @test fetch_parameter!(zeros(Float32, 2, 3), engine, "w") == [1 2 3; 7 5 6]
    @test weight isa StridedMatrix{Float32}
    @test weight * Float32[1, 0, 2] == [7, 19]
    @test weight[:, end] == [3, 6]
    @test pointer(unsafe_wrap(Array, weight)) == pointer(weight)
    @test_throws BoundsError weight[3, 1]

    weight .= view(weight, 2:-1:1, :)
    @test weight == [7 5 6; 1 2 3]
    @test_throws "reading only" input(first_work(engine)) .= 0
    close(engine)
end

@testset "memory that is used in place is never copied instead" begin
    engine = lone_engine(chain(2))
    @test_throws "contiguous" bind_parameter!(engine, "w1", view(zeros(Float32, 6), 1:2:6))
    @test_throws "in place" bind_parameter!(engine, "w1", 1.0f0:3.0f0)
    @test_throws "loan" bind_parameter!(engine, "w1", view(parameter(engine, "w2"), :))
    home = zeros(Float32, 5)
    bind_parameter!(engine, "w1", view(home, 2:4))
    @test pointer(parameter(engine, "w1")) == pointer(home, 2)
end

@testset "a lent view may spell out its strides" begin
    matrix, loan = Float32[1 3 5; 2 4 6], Headrace.Loan(Graph().handle)
    tensor = Headrace.to_copy(matrix)
    @test tensor.view[].strides != C_NULL
    GC.@preserve tensor @test Headrace.lent(tensor.view[], loan, false) == matrix
end

# A made-up view stands in for a GPU's: the address is never read.
@testset "GPU memory gives a pointer and no array" begin
    engine, shape = lone_engine(chain(1)), [2, 3]
    address, gpu, f32 = Ptr{Float32}(4096), DLDevice(kDLCUDA, 1), DLDataType(2, 32, 1)
    view = DLTensor(address, gpu, 2, f32, pointer(shape), C_NULL, 0)
    array = GC.@preserve shape Headrace.lent(view, Headrace.Loan(engine.handle), true)
    @test array isa DeviceArray{Float32, 2}
    @test (pointer(array), size(array), array.device) ==
        (address, (3, 2), Headrace.Device(:cuda, 1))
    @test_throws "cannot read" Array(array)
    @test_throws "cannot read" array[1]

    own = DeviceArray(address, (3,), Headrace.Device(:cuda, 0), nothing)
    @test_throws "on GPU 0, not on the CPU" bind_parameter!(engine, "w1", own)
    @test engine.device == Headrace.Device(:cpu, 0)
    work = first_work(engine)
    @test stream(work) == C_NULL
    @test_throws "CPU" set_stream!(work, C_NULL)
    close(engine)
end

@testset "a batch shows what it holds until a queue takes that" begin
    batch = Batch(zeros(Float32, 2, 3), "targets" => [1, 2]; samples = 3)
    batch[:targets] = [1, 2, 3]
    @test repr(batch) == "Batch(Float32 (2, 3), samples = 3, targets => Int64 (3,))"
    put!(Queue(1), batch)
    @test repr(batch) == "Batch()"
end
