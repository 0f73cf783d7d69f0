using Headrace.LibHeadrace

@testset "the package is documented and unambiguous" begin
    @test Docs.undocumented_names(Headrace) == Symbol[]
    @test detect_ambiguities(Headrace) == []
    @test all(name -> isdefined(Headrace, name), names(Headrace))
end

@testset "no function with a name of one word is exported" begin
    exported = String.(filter(name -> Base.isexported(Headrace, name), names(Headrace)))
    @test "add_layer!" in exported
    @test filter(contains(r"^[a-z]+!?$"), exported) == String[]
end

@testset "the codes, kinds and devices of a later library are :unknown" begin
    failure = Headrace.take_error(headrace_error_new(99, 2, "something new"))
    @test sprint(showerror, failure) == "HeadraceError (unknown): something new"
    @test Headrace.name_of(Headrace.WORK_KINDS, 99) === :unknown
    @test Headrace.Device(DLDevice(99, 1)) == Headrace.Device(:unknown, 1)
end

@testset "the library describes itself" begin
    @test Headrace.version() == pkgversion(Headrace)
    @test "forward" in Headrace.timer_names()
    @test !isempty(Headrace.describe_backend("cpu"))
    @test_throws "abacus" Headrace.describe_backend("abacus")
    @test startswith(Headrace.describe_kernels(), "fp32 with ")
end

function report_seven(::Ptr{Cvoid}, work::Ptr{headrace_work})
    if headrace_work_kind(work) == HEADRACE_WORK_FORWARD
        return headrace_work_report_loss(work, 7, 2)
    end
    return headrace_error_new(HEADRACE_ERROR_HOST, -1, "no backward here")
end

@testset "what only LibHeadrace offers works" begin
    @test headrace_get_api(HEADRACE_API_VERSION) != C_NULL

    shape, view = [2, 3], Ref{DLTensor}()
    GC.@preserve shape begin
        headrace_tensor_wrap(Ptr{Cvoid}(64), HEADRACE_DTYPE_BF16, 2, shape, view)
        cpu, bf16 = DLDevice(kDLCPU, 0), DLDataType(4, 16, 1)
        @test view[] == DLTensor(Ptr{Cvoid}(64), cpu, 2, bf16, pointer(shape), C_NULL, 0)
        @test headrace_tensor_elements(view) == 6
    end

    path, dataset = joinpath(mktempdir(), "text"), Ref{Ptr{headrace_dataset}}()
    write(path, "abcdefg")
    @test headrace_dataset_open(path, 256, 2, 0, dataset) == C_NULL
    @test headrace_dataset_rows(dataset[]) == 3
    headrace_dataset_free(dataset[])

    engine, queue = lone_engine(chain(1)), queue_of(Float32[1], Float32[2])
    callback = @cfunction(report_seven, Ptr{headrace_error}, (Ptr{Cvoid}, Ptr{headrace_work}))
    @test headrace_engine_evaluate(engine, queue, 1, 0, callback, C_NULL, C_NULL) == C_NULL
    @test last_result(engine).loss == 3.5
    failure = headrace_engine_train(engine, queue, 1, 0, callback, C_NULL, C_NULL)
    @test endswith(Headrace.take_error(failure).message, "no backward here")
end
