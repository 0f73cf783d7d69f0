"""
    write_costs!(graph, result) -> graph

After a run with `trial = true`: give each layer of a graph like the engine's its median times.
"""
function write_costs!(graph::Graph, result::Result)
    call(headrace_result_write_costs, result, graph)
    return graph
end

"""
    time_layers!(stage, graph, engine, queue; micro_batches = 3) -> graph

Time your own layers on some micro-batches from `queue`, and write their costs into `graph`. An
engine that is then made of it plans by them. The trial trains nothing. Collective, between windows.
"""
function time_layers!(
    @nospecialize(stage),
    graph::Graph,
    engine::Engine,
    queue::MaybeQueue;
    micro_batches::Integer = 3,
)
    result = train!(stage, engine, queue; micro_batches, trial = true)
    return close_after(trial -> write_costs!(graph, trial), result)
end
