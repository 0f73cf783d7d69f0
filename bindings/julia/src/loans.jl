"The span for which memory is lent. It keeps the lender from being collected."
mutable struct Loan
    const lender::Handle
    const storage::Any # Julia's own memory, where an array is a copy.
    @atomic is_ended::Bool
end

Loan(lender::Handle, storage = nothing) = Loan(lender, storage, false)

Base.isopen(loan::Loan) = !(@atomic loan.is_ended) && isopen(loan.lender)

function Base.close(loan::Loan)
    @atomic loan.is_ended = true
    return nothing
end

# This runs for every element. Unordered reads, with no branch between them, let the compiler move
# it out of a loop, which can then be vectorized.
function check_loan(loan::Loan)
    is_ended = getfield(loan, :is_ended, :unordered)
    lender_state = getfield(loan.lender, :state, :unordered)
    return (is_ended | is_closed(lender_state)) && throw_loan_ended()
end

@noinline function throw_loan_ended()
    throw(HeadraceError(:order, "the array's loan has ended; `copy` an array to keep it longer"))
end

# A compiled loop may hold nothing of an array but its `Memory`, which has no field for an owner. So
# each lender is rooted here, with the number of those it has out. Finalizers may take a spin lock.
const LENDERS = Base.Lockable(IdDict{Handle, Int}(), Threads.SpinLock())

function keep_lender_alive(lender::Handle, memory::Memory)
    count_memories(lender, +1)
    return finalizer(_ -> count_memories(lender, -1), memory)
end

function count_memories(lender::Handle, change::Int)
    @lock LENDERS begin
        counts = LENDERS[]
        counts[lender] = get(counts, lender, 0) + change
        counts[lender] == 0 && delete!(counts, lender)
    end
    return nothing
end
