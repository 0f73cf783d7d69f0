"""
    Config("dotted.key" => value, ...; key = value, ...)
    Config(dictionary_or_named_tuple; key = value, ...)
    read(path, Config)
    parse(Config, text)

Options, made in code or from a DeepSpeed config file. A named tuple or dictionary sets each of its
keys within a section.

`config[key]` reads a value or its default as text, and `config[key, T]` as an `Int`, `Float64` or
`Bool`. `config[key] = value`, `haskey` and `delete!` work as for a dictionary.

```julia
Config("headrace.schedule" => "zb-v"; optimizer = (type = "AdamW", params = (lr = 3e-4,)))
```
"""
struct Config <: Resource
    handle::Handle

    # For `show`, since the library does not list a config's keys.
    sources::Vector{String}
    keys_set::Vector{String}
end

const Key = Union{AbstractString, Symbol}

function new_config(c_function, arguments...; sources = String[], keys_set = String[])
    handle = create(headrace_config, headrace_config_free, c_function, arguments...)
    return Config(handle, sources, keys_set)
end

function Config(@nospecialize(settings::Pair...); @nospecialize(keywords...))
    config = new_config(headrace_config_new)
    for (key, value) in Pair[settings..., keywords...]
        config[key] = value
    end
    return config
end

function Config(settings::Union{NamedTuple, AbstractDict}; keywords...)
    return Config(pairs(settings)...; keywords...)
end

function Base.read(path::AbstractString, ::Type{Config})
    return new_config(headrace_config_load, path; sources = ["read from $path"])
end

function Base.parse(::Type{Config}, text::AbstractString)
    return new_config(headrace_config_parse, text; sources = ["parsed from text"])
end

function brief(config::Config)
    settings = ["$key = $(config[key])" for key in config.keys_set if haskey(config, key)]
    return join([config.sources; settings], ", ")
end

json(::Nothing) = "null"
json(value::Integer) = string(value)
json(value::Union{Float16, Float32}) = string(value)
json(value::Real) = string(Float64(value))
json(values::Union{Tuple, AbstractVector}) = string('[', join(map(json, values), ", "), ']')

function json(text::Key)
    escape(character) = "\\u" * string(codepoint(only(character)); base = 16, pad = 4)
    return string('"', replace(String(text), r"[\x00-\x1f\"\\]" => escape), '"')
end

function set_keys(c_function::Function, config::Config, key::String, @nospecialize(value))
    if value isa Union{NamedTuple, AbstractDict}
        for name in keys(value)
            set_keys(c_function, config, "$key.$name", value[name])
        end
    else
        call(c_function, config, key, json(value)::String)
        key in config.keys_set || push!(config.keys_set, key)
    end
    return config
end

function Base.setindex!(config::Config, @nospecialize(value), key::Key)
    return set_keys(headrace_config_set, config, String(key), value)
end

"""
    set_default!(config, key, value)

Set a key only if it is absent or `"auto"`.
"""
function set_default!(config::Config, key::Key, @nospecialize(value))
    return set_keys(headrace_config_set_default, config, String(key), value)
end

Base.delete!(config::Config, key::Key) = setindex!(config, nothing, key)
Base.haskey(config::Config, key::Key) = ask(headrace_config_has, config, key)

Base.getindex(config::Config, key::Key) = obtain(Cstring, headrace_config_get_text, config, key)

function Base.getindex(config::Config, key::Key, ::Type{T}) where {T <: Integer}
    return T(obtain(Int64, headrace_config_get_integer, config, key))
end

function Base.getindex(config::Config, key::Key, ::Type{T}) where {T <: AbstractFloat}
    return T(obtain(Float64, headrace_config_get_real, config, key))
end

"""
    to_json(config)

The keys that have been given, `"auto"` too, as one flat JSON object. Setting each of its members
gives those values again.
"""
function to_json(config::Config)
    capacity = obtain(Int64, headrace_config_to_json, config, C_NULL, 0) + 1
    text = zeros(UInt8, capacity)
    obtain(Int64, headrace_config_to_json, config, text, capacity)
    return String(text[1:(end - 1)])
end

"""
    resolve(config, ranks)

Check the keys against each other, and make a copy with the stages, replicas and batch sizes filled
in. An engine does this by itself.
"""
function resolve(config::Config, ranks::Integer)
    sources = [config.sources; "resolved for a world of $ranks"]
    keys_set = copy(config.keys_set)
    return new_config(headrace_config_resolve, config, ranks; sources, keys_set)
end

"""
    notices(config)
    notices(model)

Lines to show the user once: keys that are ignored, or that an attached model does not act on.
"""
function notices(config::Config)
    count = call(headrace_config_notice_count, config)
    return String[call(headrace_config_notice, config, index - 1) for index in 1:count]
end
