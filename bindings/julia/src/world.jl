"""
    Lobby([host])

Listen on a free port of `host`, or without one for this machine alone. Rank 0 passes
`lobby.address` to the others by its own means, and joins with `World(lobby; size)`.
"""
struct Lobby <: Resource
    handle::Handle
    address::String
end

function Lobby(host::Union{AbstractString, Nothing} = nothing)
    pointer = obtain(Ptr{headrace_lobby}, headrace_lobby_new, or_null(host))
    address = call(headrace_lobby_address, pointer)
    return Lobby(Handle(pointer, headrace_lobby_free), address)
end

brief(lobby::Lobby) = lobby.address

"""
    World([config])
    World(address, [config]; rank, size)
    World(lobby, [config]; size)

Join the other ranks of a job. The first form reads the variables of `headrace launch`, mpiexec, srun
or torchrun, and with none makes a world of one rank. `address` is `"HOST:PORT"` or `"@NAME"`.
Collective. With a `do` block, the world is closed after it.

`world.rank` counts from 0, and `world.size` is the number of ranks.
"""
struct World <: Resource
    handle::Handle
    rank::Int
    size::Int
    engines::Vector{WeakRef} # Their handles. The rank leaves only once these are closed too.

    function World(pointer::Ptr{headrace_world})
        rank, size = headrace_world_rank(pointer), headrace_world_size(pointer)
        return new(Handle(pointer, headrace_world_free), rank, size, WeakRef[])
    end
end

const MaybeConfig = Union{Config, Nothing}

function World(config::MaybeConfig = nothing)
    return World(obtain(Ptr{headrace_world}, headrace_world_join, or_null(config)))
end

function World(address::AbstractString, config::MaybeConfig = nothing; rank::Integer, size::Integer)
    arguments = (or_null(config), rank, size, address)
    return World(obtain(Ptr{headrace_world}, headrace_world_join_at, arguments...))
end

function World(lobby::Lobby, config::MaybeConfig = nothing; size::Integer)
    arguments = (or_null(config), size, lobby)
    return World(obtain(Ptr{headrace_world}, headrace_world_join_from_lobby, arguments...))
end

World(body::Function, arguments...; keywords...) = close_after(
    body,
    World(arguments...; keywords...),
)

brief(world::World) = "rank $(world.rank) of $(world.size)"

function add_engine!(world::World, engine::Handle)
    filter!(reference -> reference.value !== nothing, world.engines)
    return push!(world.engines, WeakRef(engine))
end

"Closes the world and its engines, as the end of a process would. Peers that wait get an error."
function leave_job(world::World)
    for reference in world.engines
        engine = reference.value
        engine === nothing || close(engine)
    end
    return close(world)
end

"""
    barrier(world)

Wait until every rank has called it.
"""
barrier(world::World) = call(headrace_world_barrier, world)

"""
    abort(world, reason)

End the job: every wait on every rank throws `reason`. Safe from any thread at any time.
"""
abort(world::World, reason::AbstractString) = call(headrace_world_abort, world, reason)
