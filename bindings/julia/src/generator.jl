"What [`generate`](@ref) gives. It keeps its model and engine from being collected."
struct Generator <: Resource
    handle::Handle
    model::Model
    engine::Engine
end

"""
    generate(model, engine, prompt; max_new_tokens, temperature = 0, top_p = 1, seed = 0, end_tokens)

An iterator over the token ids that follow `prompt`, which moves on as reading a file does. Taking
one is collective, so all ranks must take the same ones.

A temperature of 0 takes the likeliest token. It stops after any of `end_tokens`, which by default
are the `eos_token_id` of the model's folder.
"""
function generate(
    model::Model,
    engine::Engine,
    prompt::AbstractVector{<:Integer};
    max_new_tokens::Integer,
    temperature::Real = 0,
    top_p::Real = 1,
    seed::Integer = 0,
    end_tokens::Union{AbstractVector, Nothing} = nothing,
)
    arguments = (model, engine, collect(Int64, prompt), length(prompt), max_new_tokens)
    handle = create(
        headrace_generator,
        headrace_generator_free,
        headrace_generator_new,
        arguments...,
    )
    generator = Generator(handle, model, engine)
    call(headrace_generator_set_sampling, generator, temperature, top_p, seed)
    if end_tokens !== nothing
        tokens = collect(Int64, end_tokens)
        call(headrace_generator_set_end_tokens, generator, tokens, length(tokens))
    end
    return generator
end

Base.eltype(::Type{Generator}) = Int64
Base.IteratorSize(::Type{Generator}) = Base.SizeUnknown()
Base.isdone(generator::Generator, ::Nothing = nothing) = ask(headrace_generator_is_done, generator)

function Base.iterate(generator::Generator, ::Nothing = nothing)
    Base.isdone(generator) && return nothing
    (; model, engine) = generator
    # The call uses these without being given them.
    token = holding(model, engine) do
        isopen(model) || throw_closed(Model)
        isopen(engine) || throw_closed(Engine)
        return obtain(Int64, headrace_generator_next, generator)
    end
    return token, nothing
end
