"""
    Dataset(path, model; keywords...)
    Dataset(path; vocabulary, positions, predictions, samples = 1, replica = 0, replicas = 1, seed)

A token file as micro-batches of `samples` rows for the built-in language models. They are dealt to
the replicas in turn. With a `seed`, each pass has an order of its own.

It reads safetensors with `input_ids` and perhaps `labels` and `attention_mask`, NumPy's `.npy`, and
llm.c's and Megatron's `.bin`. Any other `.bin` is a stream of `UInt16`, and any other file is text,
as bytes. What is evidently something else is refused. For a file with no header, the keyword
`format` can state `:text`, or a stream of little-endian integers such as `:uint32` or `:int64`.

Iterating gives a [`Batch`](@ref) for each micro-batch that is left in the pass, and moves on as
reading a file does; `read!(dataset, batch)` refills one batch instead. `dataset.rows` and
`dataset.predictions` are the rows in a pass and the predictions in a row.
"""
struct Dataset <: Resource
    handle::Handle
    rows::Int
    predictions::Int
end

function Dataset(
    path::AbstractString;
    vocabulary::Integer,
    positions::Integer,
    predictions::Integer = 0,
    samples::Integer = 1,
    replica::Integer = 0,
    replicas::Integer = 1,
    seed::Count = nothing,
    format::Union{Key, Nothing} = nothing,
)
    arguments = (path, or_null(format), vocabulary, positions, predictions)
    pointer = obtain(Ptr{headrace_dataset}, headrace_dataset_open_as, arguments...)
    sizes = (headrace_dataset_rows(pointer), headrace_dataset_predictions(pointer))
    dataset = Dataset(Handle(pointer, headrace_dataset_free), sizes...)
    call(headrace_dataset_deal, dataset, samples, replica, replicas)
    seed === nothing || call(headrace_dataset_shuffle, dataset, seed)
    return dataset
end

function Dataset(path::AbstractString, model::Model; keywords...)
    return Dataset(path; vocabulary = vocabulary(model), positions = positions(model), keywords...)
end

brief(dataset::Dataset) = "$(dataset.rows) rows of $(dataset.predictions) predictions"

"""
    description(dataset)

How the file is read, as a phrase such as `"a stream of uint32 tokens"`.
"""
description(dataset::Dataset) = call(headrace_dataset_description, dataset)

"""
    fingerprint(dataset)

A hash of every byte of the file, which is the same in every version. The first call may read them.
"""
fingerprint(dataset::Dataset) = obtain(UInt64, headrace_dataset_fingerprint, dataset)

"""
    check_tokens(dataset)

Read the whole file, and throw if a token is outside the vocabulary.
"""
check_tokens(dataset::Dataset) = call(headrace_dataset_check, dataset)

"""
    remaining(dataset)

The micro-batches that this replica has left in the pass.
"""
remaining(dataset::Dataset) = call(headrace_dataset_remaining, dataset)

"""
    seek(dataset, pass, rows = 0)

Go to the place in a pass, from 1, at which the replicas together have taken `rows` rows.
"""
function Base.seek(dataset::Dataset, pass::Integer, rows::Integer = 0)
    pass >= 1 || throw(ArgumentError("passes count from 1, so there is no pass $pass"))
    call(headrace_dataset_seek, dataset, pass - 1, rows)
    return dataset
end

function Base.read!(dataset::Dataset, batch::Batch)
    call(headrace_dataset_next, dataset, batch)
    empty!(batch.contents)
    batch.contents[nothing] = lazy"$(dataset.rows) rows of a dataset"
    return batch
end

Base.eltype(::Type{Dataset}) = Batch
Base.IteratorSize(::Type{Dataset}) = Base.SizeUnknown()
Base.isdone(dataset::Dataset, ::Nothing = nothing) = remaining(dataset) == 0

function Base.iterate(dataset::Dataset, ::Nothing = nothing)
    return Base.isdone(dataset) ? nothing : (read!(dataset, Batch()), nothing)
end
