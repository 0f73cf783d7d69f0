# A program that lifetimes.jl runs. It fails if a view can be used after its array's loan.

using Headrace
using Test

read_unchecked(array) = @inbounds array[1]
write_unchecked!(array) = @inbounds array[1] = 0

# The memory is the test's, so that a missing guard gives a wrong answer and not a crash.
memory, loan = Float32[1 2; 3 4], Headrace.Loan(Graph().handle)
array = LentArray(pointer(memory), size(memory), true, loan)
column, row, flat = first(eachcol(array)), view(array, 1, :), vec(array)
@test map(sum, (column, row, flat)) == (4, 3, 10)
@test array * column == [7, 15]

close(loan)
for part in (array, column, row, flat), use in (first, sum, read_unchecked, write_unchecked!)
    @test_throws "loan has ended" use(part)
end
@test_throws "loan has ended" memory * column
@test memory == [1 2; 3 4]
