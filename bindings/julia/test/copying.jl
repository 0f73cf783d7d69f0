function through_bytes(value)
    bytes = IOBuffer()
    serialize(bytes, value)
    return deserialize(seekstart(bytes))
end

@testset "$duplicate gives a lent array memory of its own" for duplicate in (
        deepcopy,
        through_bytes,
    )
    engine, home = lone_engine(chain(1)), Float32[1, 2, 3]
    bind_parameter!(engine, "w1", home)
    weight = parameter(engine, "w1")
    snapshot = duplicate((whole = weight, tail = view(weight, 2:3)))
    is_separate = pointer(snapshot.whole) ∉ (C_NULL, pointer(home))
    @test is_separate
    if is_separate
        home .= 0
        close(engine)
        GC.gc(false)
        @test snapshot == (whole = [1, 2, 3], tail = [2, 3])
        @test code_of(() -> duplicate(weight)) === :order

        restored = lone_engine(chain(1))
        bind_parameter!(restored, "w1", snapshot.whole)
        @test parameter(restored, "w1") == [1, 2, 3]
    end
end

@testset "$duplicate refuses all else that holds a pointer" for duplicate in (
        deepcopy,
        through_bytes,
    )
    engine = lone_engine(chain(1))
    result = train!(dot_product, engine, queue_of(Float32[1, 2, 3]))
    on_gpu = DeviceArray(Ptr{Float32}(4096), (3,), Headrace.Device(:cuda, 0), nothing)
    resources = Any[Config(), World(), Graph(), Batch(), Queue(1), Model(), Plan(), engine, result]
    for value in Any[resources..., first_work(engine), on_gpu]
        @test_throws "cannot copy or serialize this $(nameof(typeof(value)))" duplicate([value])
    end
    close(engine)
end
