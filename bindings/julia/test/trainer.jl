@testset "the guide's trainer resumes to the same bits after 20 interrupts" begin
    driver = joinpath(CHECKOUT, "bindings", "together", "interrupt.py")
    @given isfile(driver) && Sys.which("headrace") !== nothing "there is no driver or command" begin
        @test occursin("the same bits", read(`python3 $driver -- $JULIA $TRAINER`, String))
    end
end
