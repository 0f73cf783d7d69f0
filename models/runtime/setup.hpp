// What comes before a model's first work item, through the public ABI alone.
#pragma once

#include <headrace/engine.h>

#include <cstdint>

#include "models/hugging_face/model.hpp"
#include "models/runtime/measure.hpp"

namespace headrace::models {

Status describe_graph(const Description& model, headrace_graph* graph);

// Times the layers, and puts their costs in the model's graph.
Status measure_graph(const Description& model, MicroBatchSize size, Backend& backend, int threads,
                     headrace_graph* graph);

// Gives the parameters of the engine's own layers their first values.
Status load_parameters(const Model& model, headrace_engine* engine, Backend& backend,
                       std::uint64_t seed, int threads);

}  // namespace headrace::models
