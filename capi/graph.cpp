#include <headrace/graph.h>

#include "capi/handles.hpp"

using namespace headrace;
using namespace headrace::capi;

headrace_error* headrace_graph_new(headrace_graph** graph) {
  return guarded([&]() -> Status {
    TRY(check_not_null(graph, "graph"));
    *graph = new headrace_graph;
    return {};
  });
}

void headrace_graph_free(headrace_graph* graph) { free_handle(graph); }

headrace_error* headrace_graph_add_layer(headrace_graph* graph, const char* name, double cost,
                                         int32_t* layer) {
  return change(graph, [&]() -> Status {
    TRY(check_not_null(name, "name"));
    const int index = TRY(graph->graph.add_layer(name, cost));
    if (layer != nullptr) {
      *layer = index;
    }
    return {};
  });
}

headrace_error* headrace_graph_set_layer_costs(headrace_graph* graph, int32_t layer,
                                               double forward_seconds,
                                               double backward_input_seconds,
                                               double backward_weight_seconds,
                                               int64_t activation_bytes) {
  return change(graph, [&] {
    return graph->graph.set_costs(layer, {forward_seconds, backward_input_seconds,
                                          backward_weight_seconds, activation_bytes});
  });
}

headrace_error* headrace_graph_set_layer_memory(headrace_graph* graph, int32_t layer,
                                                int64_t kept_bytes, int64_t output_bytes,
                                                int64_t weight_half_bytes, int64_t scratch_bytes) {
  return change(graph, [&] {
    return graph->graph.set_memory(layer, {.kept = static_cast<double>(kept_bytes),
                                           .output = static_cast<double>(output_bytes),
                                           .weight_half = static_cast<double>(weight_half_bytes),
                                           .scratch = static_cast<double>(scratch_bytes)});
  });
}

headrace_error* headrace_graph_set_layer_copy_bytes(headrace_graph* graph, int32_t layer,
                                                    int64_t bytes) {
  return change(graph, [&] { return graph->graph.set_copies(layer, static_cast<double>(bytes)); });
}

headrace_error* headrace_graph_set_program_memory(headrace_graph* graph, int64_t cpu_bytes,
                                                  int64_t gpu_bytes, int64_t optimizer_bytes,
                                                  int64_t loaded_bytes) {
  return change(graph, [&] {
    return graph->graph.set_program_memory(
        {.cpu = static_cast<double>(cpu_bytes),
         .gpu = static_cast<double>(gpu_bytes),
         .loaded = static_cast<double>(loaded_bytes),
         .optimizer_per_element = static_cast<double>(optimizer_bytes)});
  });
}

headrace_error* headrace_graph_split_backward(headrace_graph* graph, int32_t layer) {
  return change(graph, [&] { return graph->graph.split_backward(layer); });
}

headrace_error* headrace_graph_add_input(headrace_graph* graph, int32_t layer, const char* name) {
  return change(graph, [&] { return graph->graph.add_input(layer, text_or_empty(name)); });
}

headrace_error* headrace_graph_add_output(headrace_graph* graph, int32_t layer, const char* name) {
  return change(graph, [&] { return graph->graph.add_output(layer, text_or_empty(name)); });
}

headrace_error* headrace_graph_add_parameter(headrace_graph* graph, int32_t layer, const char* name,
                                             headrace_dtype dtype, int32_t dimensions,
                                             const int64_t* shape, uint32_t flags) {
  return change(graph, [&]() -> Status {
    TRY(check_flags(
        flags, HEADRACE_PARAMETER_FROZEN | HEADRACE_PARAMETER_SPARSE | HEADRACE_PARAMETER_BASE));
    const Layout layout = TRY(Layout::make(DType{dtype}, dimensions, shape));
    const Graph::Role role = (flags & HEADRACE_PARAMETER_BASE) != 0     ? Graph::Role::base
                             : (flags & HEADRACE_PARAMETER_FROZEN) != 0 ? Graph::Role::frozen
                                                                        : Graph::Role::trained;
    return graph->graph.add_parameter(layer, text_or_empty(name), layout, role,
                                      (flags & HEADRACE_PARAMETER_SPARSE) != 0);
  });
}

headrace_error* headrace_graph_allow(headrace_graph* graph, uint32_t flags) {
  return change(graph, [&]() -> Status {
    TRY(check_flags(flags, HEADRACE_ALLOW_PARAMETER_PAGING | HEADRACE_ALLOW_UPDATE_IN_PARTS |
                               HEADRACE_ALLOW_ACTIVATION_OFFLOAD | HEADRACE_ALLOW_RECOMPUTATION |
                               HEADRACE_ALLOW_MOVES));
    graph->graph.allow(flags);
    return {};
  });
}

headrace_error* headrace_graph_set_attribute(headrace_graph* graph, const char* name,
                                             const char* value) {
  return change(
      graph, [&] { return graph->graph.set_attribute(text_or_empty(name), text_or_empty(value)); });
}

int32_t headrace_graph_layer_count(const headrace_graph* graph) {
  return is_valid(graph) ? static_cast<int32_t>(graph->graph.layers().size()) : -1;
}

const char* headrace_graph_layer_name(const headrace_graph* graph, int32_t layer) {
  const bool exists = layer >= 0 && layer < headrace_graph_layer_count(graph);
  return exists ? graph->graph.layers()[layer].name.c_str() : nullptr;
}
