"""
    Dataset(path, model; keywords...)
    Dataset(path; vocabulary, positions, predictions, samples = 1, replica = 0, replicas = 1, seed)

A token file as micro-batches of `samples` rows for the built-in language models. They are dealt to
the replicas in turn. With a `seed`, each pass has an order of its own.

It reads safetensors with `input_ids` and perhaps `labels` and `attention_mask`, NumPy's `.npy`, and
llm.c's and Megatron's `.bin`. Any other `.bin` is a stream of `UInt16`, and any other file is text,
as bytes. What is evidently something else is refused. For a file with no header, the keyword
`format` can state `:text`, or a stream of little-endian integers such as `:uint32` or `:int64`.

JSON Lines has those three keys in a record on each line. A record is a row of any length up to
`predictions`, and micro-batches are packed. Longer ones are an error, unless the keyword
`long_records` says to `:cut` or `:drop` them.

Iterating gives a [`Batch`](@ref) for each micro-batch that is left in the pass, and moves on as
reading a file does; `read!(dataset, batch)` refills one batch instead.

Its fields are the `rows`, `tokens` and `labels` in a pass, the `predictions` in the longest row,
whether it `is_packed`, and the `long_record_count`, whatever is done with those.
"""
struct Dataset <: Resource
    handle::Handle
    rows::Int
    predictions::Int
    tokens::Int
    labels::Int
    is_packed::Bool
    long_record_count::Int
end

const TREATMENTS = (cut = HEADRACE_LONG_RECORDS_CUT, drop = HEADRACE_LONG_RECORDS_DROP)

function read_facts(handle::Handle)
    pointer = Ptr{headrace_dataset}(@atomic handle.pointer)
    return GC.@preserve handle Dataset(
        handle,
        headrace_dataset_rows(pointer),
        headrace_dataset_predictions(pointer),
        headrace_dataset_tokens(pointer),
        headrace_dataset_labels(pointer),
        headrace_dataset_is_packed(pointer) != 0,
        headrace_dataset_long_record_count(pointer),
    )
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
    long_records::Union{Symbol, Nothing} = nothing,
)
    if long_records !== nothing && !haskey(TREATMENTS, long_records)
        throw(ArgumentError("long_records is :cut or :drop, not :$long_records"))
    end
    arguments = (path, or_null(format), vocabulary, positions, predictions)
    handle = create(headrace_dataset, headrace_dataset_free, headrace_dataset_open_as, arguments...)
    if long_records !== nothing
        call(headrace_dataset_set_long_records, read_facts(handle), TREATMENTS[long_records])
    end
    return dealt(handle, samples, replica, replicas, seed)
end

function dealt(handle::Handle, samples::Integer, replica::Integer, replicas::Integer, seed::Count)
    dataset = read_facts(handle)
    call(headrace_dataset_deal, dataset, samples, replica, replicas)
    seed === nothing || call(headrace_dataset_shuffle, dataset, seed)
    return dataset
end

function Dataset(path::AbstractString, model::Model; keywords...)
    return Dataset(path; vocabulary = vocabulary(model), positions = positions(model), keywords...)
end

"""
    share(dataset, world)

On rank 0, while the others call `Dataset(world)`. They can read until this one is closed.
"""
share(dataset::Dataset, world::World) = call(headrace_dataset_share, dataset, world)

"""
    Dataset(world; samples = 1, replica = 0, replicas = 1, seed)

The rows that rank 0 [`share`](@ref)s, whether or not this rank has the file. Collective.
"""
function Dataset(
    world::World;
    samples::Integer = 1,
    replica::Integer = 0,
    replicas::Integer = 1,
    seed::Count = nothing,
)
    handle = create(headrace_dataset, headrace_dataset_free, headrace_dataset_open_shared, world)
    return dealt(handle, samples, replica, replicas, seed)
end

brief(dataset::Dataset) = "$(dataset.rows) rows of $(dataset.predictions) predictions"

"""
    needs_tokenizer(path; vocabulary, format)

Whether the file must go through `headrace tokenize` before it can be opened.
"""
function needs_tokenizer(path::AbstractString; vocabulary::Integer, format::Name = nothing)
    return obtain(Int32, headrace_dataset_needs_tokenizer, path, or_null(format), vocabulary) != 0
end

"""
    read_row(dataset, row) -> (; ids, labels)

A row, from 1 in the file's order: its ids without padding, and a label for each, unshifted.
"""
function read_row(dataset::Dataset, row::Integer)
    1 <= row <= dataset.rows || throw(BoundsError(dataset, row))
    capacity = dataset.predictions + 1
    ids, labels = zeros(Int64, capacity), zeros(Int64, capacity)
    count = obtain(Int64, headrace_dataset_read_row, dataset, row - 1, ids, labels, capacity)
    return (ids = resize!(ids, count), labels = resize!(labels, count))
end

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
    most_tokens(dataset, rows)

The tokens in the largest micro-batch, as they are now dealt and shuffled, among the first `rows`
rows of all passes.
"""
most_tokens(dataset::Dataset, rows::Integer) = obtain(
    Int64,
    headrace_dataset_most_tokens,
    dataset,
    rows,
)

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
