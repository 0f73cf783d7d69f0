"""
    Model(folder, [config])
    Model()

The built-in layers: a Hugging Face folder of the type gpt2, llama, mistral, qwen2 or qwen3, or an
empty model to which to append operations, ending with a loss. An operation called `name` has the
parameters `name.weight` and `name.bias`, and operations of one name share them. Pass the model to
[`Engine`](@ref), and as the stage to [`train!`](@ref). `config` is text to take the place of the
folder's `config.json`.

A micro-batch's unnamed input is `Float32` of size `(width, ...)`, or with an embedding first, token
ids of size `(positions, samples)`. Its `"targets"` are classes, or values like the predictions.
Token ids and classes are data, and count from 0 as in a tokenizer's files; class -100 is ignored.
"""
struct Model <: Resource
    handle::Handle
end

Model() = Model(create(headrace_model, headrace_model_free, headrace_model_new))

function Model(folder::AbstractString)
    return Model(create(headrace_model, headrace_model_free, headrace_model_open, folder))
end

function Model(folder::AbstractString, config::AbstractString)
    handle = create(
        headrace_model,
        headrace_model_free,
        headrace_model_open_with_config,
        folder,
        config,
    )
    return Model(handle)
end

"""
    Model(world, folder, [config])

The same for a folder that only rank 0 need have; the others may pass `nothing`. They fetch the
weights of their own layers. Collective.
"""
function Model(world::World, folder::MaybeText, config::MaybeText = nothing)
    arguments = (world, or_null(folder), or_null(config))
    handle = create(headrace_model, headrace_model_free, headrace_model_open_shared, arguments...)
    return Model(handle)
end

brief(model::Model) = "$(parameter_elements(model)) parameters"

function compose(c_function, model::Model, arguments...)
    call(c_function, model, arguments...)
    return model
end

const Sizes = Pair{<:Integer, <:Integer}

"""
    add_embedding!(model, name, vocabulary => width)

Look token ids up in a table. Only as the first operation.
"""
add_embedding!(model::Model, name::Key, sizes::Sizes) = compose(
    headrace_model_add_embedding,
    model,
    name,
    sizes...,
)

"""
    add_positions!(model, name, positions => width)

Add a learned vector to the token at each position.
"""
add_positions!(model::Model, name::Key, sizes::Sizes) = compose(
    headrace_model_add_positions,
    model,
    name,
    sizes...,
)

"""
    add_linear!(model, name, inputs => outputs)

`weight * x .+ bias`, where `weight` is `outputs × inputs`.
"""
add_linear!(model::Model, name::Key, sizes::Sizes) = compose(
    headrace_model_add_linear,
    model,
    name,
    sizes...,
)

"""
    add_projection!(model, name, inputs => outputs; bias = false)

`weight' * x`, where `weight` is `inputs × outputs`, which is how PyTorch's files hold it.
"""
function add_projection!(model::Model, name::Key, sizes::Sizes; bias::Bool = false)
    return compose(headrace_model_add_projection, model, name, sizes..., bias)
end

"""
    add_head!(model, name, width => vocabulary)

`weight' * x`, where `weight` is `width × vocabulary`. Give it the embedding's name to tie the two.
"""
function add_head!(model::Model, name::Key, (width, vocabulary)::Sizes)
    return compose(headrace_model_add_head, model, name, vocabulary, width)
end

"""
    add_layer_norm!(model, name, width; epsilon = 1e-5)
"""
function add_layer_norm!(model::Model, name::Key, width::Integer; epsilon::Real = 1.0e-5)
    return compose(headrace_model_add_layer_norm, model, name, width, epsilon)
end

"""
    add_rms_norm!(model, name, width; epsilon = 1e-6)

If `width` is a part of what it reads, such as a head, each part is normalised alone.
"""
function add_rms_norm!(model::Model, name::Key, width::Integer; epsilon::Real = 1.0e-6)
    return compose(headrace_model_add_rms_norm, model, name, width, epsilon)
end

"""
    add_rotary!(model, head_width; theta = 10_000)
    add_rotary!(model, frequencies; scale = 1)

Rotary positions for queries or keys, as in `transformers`. The second form takes a frequency for
each pair of a head's elements, and multiplies the result by `scale`.
"""
function add_rotary!(model::Model, head_width::Integer; theta::Real = 10_000)
    return compose(headrace_model_add_rotary, model, head_width, theta)
end

function add_rotary!(model::Model, frequencies::AbstractVector{<:Real}; scale::Real = 1)
    values = collect(Float64, frequencies)
    return compose(headrace_model_add_scaled_rotary, model, values, length(values), scale)
end

"""
    add_gelu!(model)

GELU in its tanh form.
"""
add_gelu!(model::Model) = compose(headrace_model_add_gelu, model)

"""
    add_attention!(model, heads; scale, dropout = 0)

Causal self-attention, from queries, keys and values stacked along the first axis. Scores are
multiplied by `scale`, by default `1 / sqrt(width / heads)`.
"""
function add_attention!(model::Model, heads::Integer; scale::Real = 0, dropout::Real = 0)
    return compose(headrace_model_add_attention, model, heads, scale, dropout)
end

"""
    add_dropout!(model, probability)
"""
add_dropout!(model::Model, probability::Real) = compose(
    headrace_model_add_dropout,
    model,
    probability,
)

"""
    add_residual!(body, model, name)

`x + f(x)` as one layer, where `f` is the operations that `body()` appends. These do not nest.
"""
function add_residual!(body, model::Model, name::Key)
    compose(headrace_model_begin_residual, model, name)
    body()
    return compose(headrace_model_end_residual, model)
end

"""
    add_cross_entropy!(model)
"""
add_cross_entropy!(model::Model) = compose(headrace_model_add_cross_entropy, model)

"""
    add_mean_squared_error!(model)
"""
add_mean_squared_error!(model::Model) = compose(headrace_model_add_mean_squared_error, model)

"""
    set_initial_deviation!(model, deviation)

Start the weights that are appended from now on from a normal distribution with this deviation.
"""
function set_initial_deviation!(model::Model, deviation::Real)
    return compose(headrace_model_set_initial_deviation, model, deviation)
end

"""
    set_weights!(model, path)

Make a finished model start from a safetensors file, instead of from `headrace.seed`.
"""
set_weights!(model::Model, path::AbstractString) = compose(headrace_model_set_weights, model, path)

"""
    has_weights(model)

Whether the weights come from a file.
"""
has_weights(model::Model) = ask(headrace_model_has_weights, model)

"""
    architecture(model)

A JSON object of the keys of `config.json` that decide what the model computes, or `nothing` for a
model that was not opened. Two configs that mean the same give the same text.
"""
architecture(model::Model) = call(headrace_model_architecture, model)

"""
    fingerprint(model)

Read the weights' files, and give a hash of their values that is the same in every version. It is 0
without files.
"""
fingerprint(model::Model) = obtain(UInt64, headrace_model_fingerprint, model)

"""
    vocabulary(model)

The tokens that the embedding knows, or 0 without one.
"""
vocabulary(model::Model) = call(headrace_model_vocabulary, model)

"""
    positions(model)

The longest sequence, or 0 without such a limit.
"""
positions(model::Model) = call(headrace_model_positions, model)

"""
    parameter_elements(model)

The elements of all parameters, counting tied weights once.
"""
parameter_elements(model::Model) = call(headrace_model_parameter_elements, model)

"""
    trainable_elements(model)

The elements of the parameters that are no base weights.
"""
trainable_elements(model::Model) = call(headrace_model_trainable_elements, model)

Graph(model::Model) = Graph(create(
    headrace_graph,
    headrace_graph_free,
    headrace_model_graph,
    model,
))

"""
    measure!(graph, model, config; samples, positions = 1, labelled_share = 1, speed = 0)

Time the layers on this machine, for micro-batches of that size, and put the costs in the model's
graph. Make the engine from that graph, and then call [`attach!`](@ref). `labelled_share` is the
share of the tokens that have a label. With a `speed`, in floating-point operations a second, it
times nothing and takes products to run at that rate.
"""
function measure!(
    graph::Graph,
    model::Model,
    config::Config;
    samples::Integer,
    positions::Integer = 1,
    labelled_share::Real = 1,
    speed::Real = 0,
)
    call(headrace_model_set_speed, model, speed)
    call(headrace_model_set_labelled_share, model, labelled_share)
    call(headrace_model_measure, model, config, samples, positions, graph)
    return graph
end

"""
    estimate_memory!(graph, model, config; samples, positions = 1)

Put in the model's graph the memory that its layers need for a job's largest micro-batch, in which
packed samples count as one. The engine then plans to fit.
"""
function estimate_memory!(
    graph::Graph,
    model::Model,
    config::Config;
    samples::Integer,
    positions::Integer = 1,
)
    call(headrace_model_estimate_memory, model, config, samples, positions, graph)
    return graph
end

"""
    attach!(model, engine, config)

Read or initialise the parameters of this rank's layers, given an engine made from `Graph(model)`.
"""
attach!(model::Model, engine::Engine, config::Config) = compose(
    headrace_model_attach,
    model,
    engine,
    config,
)

"""
    defer_weights!(model)

For a job that may resume: attaching is to fill only the weights that no checkpoint holds.
"""
defer_weights!(model::Model) = compose(headrace_model_defer_weights, model)

"""
    load_weights!(model, engine, config)

Fill the rest, if no checkpoint has been loaded after all. Collective.
"""
function load_weights!(model::Model, engine::Engine, config::Config)
    return compose(headrace_model_load_weights, model, engine, config)
end

function Engine(world::World, config::Config, model::Model)
    engine = close_after(graph -> Engine(world, config, graph), Graph(model))
    try
        attach!(model, engine, config)
    catch
        close(engine)
        rethrow()
    end
    return engine
end

function notices(model::Model)
    count = call(headrace_model_notice_count, model)
    return String[call(headrace_model_notice, model, index - 1) for index in 1:count]
end

compute!(model::Model, work::Work) = call(headrace_model_compute, model, work)

"""
    save_model(model, engine, folder; eltype, shard_bytes)

Have rank 0 write `model.safetensors`, and for a model that was opened its `config.json` and its
tokenizer and generation files. An adapter is merged into the weights, and weights that are not
finite are refused. Collective, between runs.

By default each parameter keeps the element type of its file, and shards are cut at 5 GB.
"""
function save_model(
    model::Model,
    engine::Engine,
    folder::AbstractString;
    eltype::Union{Type, Nothing} = nothing,
    shard_bytes::Integer = 0,
)
    dtype = eltype === nothing ? 0 : dtype_of(eltype)
    call(headrace_model_set_save_format, model, dtype, shard_bytes)
    return call(headrace_model_save, model, engine, folder)
end
