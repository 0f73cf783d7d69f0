"""
    Graph()
    Graph(model)

A model's layers in order, their parameters and the tensors between them. Every rank describes the
whole model, which takes no tensor memory. `length` counts the layers.

A layer's unnamed output is the next one's unnamed input. Any other tensor has a name, and comes
from an earlier layer or else from the queue.
"""
struct Graph <: Resource
    handle::Handle
end

Graph() = Graph(create(headrace_graph, headrace_graph_free, headrace_graph_new))

Base.length(graph::Graph) = call(headrace_graph_layer_count, graph)
brief(graph::Graph) = "$(length(graph)) layers"

"""
    add_layer!(graph, name; cost = 1, split_backward = false) -> layer

Append a layer and return its index. `cost` estimates its time in any unit. With `split_backward` it
may also be asked for its backward in two halves.
"""
function add_layer!(graph::Graph, name::Key; cost::Real = 1, split_backward::Bool = false)
    index = obtain(Int32, headrace_graph_add_layer, graph, name, cost)
    split_backward && call(headrace_graph_split_backward, graph, index)
    return index + 1
end

"""
    layer_name(graph, layer)
"""
function layer_name(graph::Graph, layer::Integer)
    return @something call(headrace_graph_layer_name, graph, layer - 1) throw(BoundsError(
        graph,
        layer,
    ))
end

function change_layer(c_function, graph::Graph, layer::Integer, arguments...)
    1 <= layer <= length(graph) || throw(BoundsError(graph, layer))
    call(c_function, graph, layer - 1, arguments...)
    return graph
end

"""
    add_input!(graph, layer, name)

Declare that a layer reads the tensor `name`.
"""
add_input!(graph::Graph, layer::Integer, name::Key) = change_layer(
    headrace_graph_add_input,
    graph,
    layer,
    name,
)

"""
    add_output!(graph, layer, name)

Declare that a layer produces the tensor `name`.
"""
add_output!(graph::Graph, layer::Integer, name::Key) = change_layer(
    headrace_graph_add_output,
    graph,
    layer,
    name,
)

"""
    add_parameter!(graph, layer, name, T, dims; frozen = false, sparse = false, base = false)

Declare that a layer uses a parameter of `Float32`, `Float16` or `Core.BFloat16`. Layers that
declare the same name share one tied weight. A `sparse` one gets its gradient from
[`add_sparse_gradient!`](@ref). A `base` one is frozen, and loaded by you on every rank before any
checkpoint, which holds only its checksum. It may be of integers.
"""
function add_parameter!(
    graph::Graph,
    layer::Integer,
    name::Key,
    type::Type,
    dims::Tuple{Vararg{Integer}};
    frozen::Bool = false,
    sparse::Bool = false,
    base::Bool = false,
)
    flags = flag(HEADRACE_PARAMETER_FROZEN, frozen) | flag(HEADRACE_PARAMETER_SPARSE, sparse)
    flags |= flag(HEADRACE_PARAMETER_BASE, base)
    layout = (dtype_of(type), length(dims), row_major(dims))
    return change_layer(headrace_graph_add_parameter, graph, layer, name, layout..., flags)
end

"""
    set_attribute!(graph, name, value)

Set a fact about the model that its parameters' sizes do not show, such as the number of attention
heads. Checkpoints record `string(value)`, and one that has another value for it is refused.
"""
function set_attribute!(graph::Graph, name::Key, value)
    call(headrace_graph_set_attribute, graph, name, string(value))
    return graph
end

const ALLOWANCES = (
    parameter_paging = HEADRACE_ALLOW_PARAMETER_PAGING,
    update_in_parts = HEADRACE_ALLOW_UPDATE_IN_PARTS,
    activation_offload = HEADRACE_ALLOW_ACTIVATION_OFFLOAD,
    recomputation = HEADRACE_ALLOW_RECOMPUTATION,
    moves = HEADRACE_ALLOW_MOVES,
)

"""
    allow!(graph, features...)

Turn on features that the stage must be written for. A config that needs one that is not allowed is
refused.

| Feature | Is for | The stage then |
|:--|:--|:--|
| `:parameter_paging` | ZeRO 3 | Uses [`set_parameter!`](@ref), and asks each item for parameters |
| `:update_in_parts` | Offload with your own optimizer | Heeds [`update_part`](@ref) |
| `:activation_offload` | `cpu_checkpointing` | Asks each item for inputs, outputs and stashes |
| `:recomputation` | Forwards that the planner repeats | Draws by [`random_key`](@ref) alone |
| `:moves` | [`rebalance_layers!`](@ref) | Can compute any layer |
"""
function allow!(graph::Graph, features::Symbol...)
    for feature in features
        call(headrace_graph_allow, graph, constant_of(ALLOWANCES, feature))
    end
    return graph
end

"""
    set_costs!(graph, layer; forward, backward_input, backward_weight = 0, activation_bytes = 0)

Replace a layer's estimate with the seconds that one micro-batch was measured to take. Measure every
layer or none. Rank 0's costs count, unless others' show them to be faster.
"""
function set_costs!(
    graph::Graph,
    layer::Integer;
    forward::Real,
    backward_input::Real,
    backward_weight::Real = 0,
    activation_bytes::Integer = 0,
)
    costs = (forward, backward_input, backward_weight, activation_bytes)
    return change_layer(headrace_graph_set_layer_costs, graph, layer, costs...)
end

"""
    set_layer_memory!(graph, layer; kept = 0, output = 0, weight_half = 0, scratch = 0, copies = 0)

Tell the planner the bytes that a layer needs on the device for one micro-batch: those `kept` from
its forward to its backward besides inputs and outputs, those of its outputs, those that an input
half keeps for the weight half, and the most that an item needs only while it runs. `copies` are
your own of its weights, whatever the micro-batches. Only rank 0's figures count.
"""
function set_layer_memory!(
    graph::Graph,
    layer::Integer;
    kept::Integer = 0,
    output::Integer = 0,
    weight_half::Integer = 0,
    scratch::Integer = 0,
    copies::Integer = 0,
)
    change_layer(headrace_graph_set_layer_copy_bytes, graph, layer, copies)
    bytes = (kept, output, weight_half, scratch)
    return change_layer(headrace_graph_set_layer_memory, graph, layer, bytes...)
end

"""
    set_program_memory!(graph; cpu = 0, gpu = 0, optimizer = 0, loaded = 0)

Tell the planner the bytes that each rank needs besides its layers': for the program, its libraries
and its data; for each trained element, under an `optimizer` of your own; and for the weights that
this process has `loaded` on the device already, and will bind or free.
"""
function set_program_memory!(
    graph::Graph;
    cpu::Integer = 0,
    gpu::Integer = 0,
    optimizer::Integer = 0,
    loaded::Integer = 0,
)
    call(headrace_graph_set_program_memory, graph, cpu, gpu, optimizer, loaded)
    return graph
end
