const Metric = @NamedTuple{value::Float64, weight::Float64}
const Record = @NamedTuple{tag::String, value::Float64, position::Int}

"""
What one run did. It outlives its engine.

| Field | Holds |
|:--|:--|
| `is_end_of_data` | Whether every replica was at the end of its data, so that nothing ran |
| `is_step`, `is_skipped` | Whether the run closed a window, and whether its update was skipped |
| `step`, `micro_batches` | The steps so far, and the micro-batches that this replica ran |
| `stop_reason` | The largest that any rank has given to [`request_stop!`](@ref), or 0 |
| `loss`, `weight` | The mean loss and its total weight; `nothing` and `NaN` if not known here |
| `loss_terms` | The named parts of the loss, each divided by the weight |
| `gradient_norm`, `learning_rate`, `loss_scale` | A step's figures, or else `NaN` |
| `metrics` | A `(; value, weight)` for each name |
| `records` | On rank 0, a `(; tag, value, position)` for each point that monitors get |
| `log`, `warnings` | On rank 0, the lines for standard output and standard error |

See also [`output`](@ref), [`micro_batch_loss`](@ref) and [`timer`](@ref).
"""
struct Result <: Resource
    handle::Handle
    is_end_of_data::Bool
    is_step::Bool
    is_skipped::Bool
    step::Int
    micro_batches::Int
    stop_reason::Int
    loss::Union{Float64, Nothing}
    weight::Float64
    loss_terms::Dict{String, Float64}
    gradient_norm::Float64
    learning_rate::Float64
    loss_scale::Float64
    metrics::Dict{String, Metric}
    records::Vector{Record}
    log::String
    warnings::String
end

function Result(pointer::Ptr{headrace_result})
    handle = Handle(pointer, headrace_result_free)
    return GC.@preserve handle Result(
        handle,
        headrace_result_is_end_of_data(pointer) != 0,
        headrace_result_is_step(pointer) != 0,
        headrace_result_is_skipped(pointer) != 0,
        headrace_result_step(pointer),
        headrace_result_micro_batches(pointer),
        headrace_result_stop_reason(pointer),
        headrace_result_has_loss(pointer) != 0 ? headrace_result_loss(pointer) : nothing,
        headrace_result_weight(pointer),
        read_loss_terms(pointer),
        headrace_result_gradient_norm(pointer),
        headrace_result_learning_rate(pointer),
        headrace_result_loss_scale(pointer),
        read_metrics(pointer),
        read_records(pointer),
        unsafe_string(headrace_result_log(pointer)),
        unsafe_string(headrace_result_warnings(pointer)),
    )
end

function read_loss_terms(pointer::Ptr{headrace_result})
    terms = Dict{String, Float64}()
    name, mean = Ref{Cstring}(), Ref{Float64}()
    for index in 1:headrace_result_loss_term_count(pointer)
        received(headrace_result_loss_term(pointer, index - 1, name, mean))
        terms[unsafe_string(name[])] = mean[]
    end
    return terms
end

function read_metrics(pointer::Ptr{headrace_result})
    metrics = Dict{String, Metric}()
    name, value, weight = Ref{Cstring}(), Ref{Float64}(), Ref{Float64}()
    for index in 1:headrace_result_metric_count(pointer)
        received(headrace_result_metric(pointer, index - 1, name, value, weight))
        metrics[unsafe_string(name[])] = (value = value[], weight = weight[])
    end
    return metrics
end

function read_records(pointer::Ptr{headrace_result})
    records = Record[]
    tag, value, position = Ref{Cstring}(), Ref{Float64}(), Ref{Int64}()
    for index in 1:headrace_result_record_count(pointer)
        received(headrace_result_record(pointer, index - 1, tag, value, position))
        push!(records, (tag = unsafe_string(tag[]), value = value[], position = position[]))
    end
    return records
end

brief(result::Result) = result.is_end_of_data ?
    "end of data" :
    "step $(result.step), loss $(result.loss)"

# The library's own message would count from 0.
function check_micro_batch(result::Result, micro_batch::Integer)
    return 1 <= micro_batch <= result.micro_batches || throw(BoundsError(result, micro_batch))
end

"""
    micro_batch_loss(result, micro_batch) -> (; sum, weight)

On the last stage, after a run with `keep_losses = true`: one micro-batch's loss.
"""
function micro_batch_loss(result::Result, micro_batch::Integer)
    check_micro_batch(result, micro_batch)
    sum, weight = Ref{Float64}(), Ref{Float64}()
    call(headrace_result_micro_batch_loss, result, micro_batch - 1, sum, weight)
    return (sum = sum[], weight = weight[])
end

"""
    output(result, micro_batch, [name])

On the last stage, after an evaluation with `keep_outputs = true`: an output of the last layer, lent
until the result is closed.
"""
function output(result::Result, micro_batch::Integer, name::Name = nothing)
    check_micro_batch(result, micro_batch)
    arguments = (result, micro_batch - 1, or_null(name))
    return borrow(Loan(result.handle), headrace_result_output, arguments...; writable = false)
end

"""
    timer(result, rank, name)

On rank 0: the seconds on a rank's timer since timers were last reported. `NaN` unless they are
reported at this step and `headrace.timer_ranks` chooses that rank.
"""
timer(result::Result, rank::Integer, name::Key) = call(headrace_result_timer, result, rank, name) /
    1000
