#pragma once

#include "capi/config.hpp"
#include "capi/handles.hpp"

namespace headrace::capi {

// The handles must be valid. What is wrong with their contents is for all ranks to hear.
inline Result<JobDescription> describe_job(const headrace_world& world, const Config& config,
                                           const headrace_graph& graph) {
  return graph.access.read(
      [&] { return JobDescription::make(config, graph.graph, world.world->transport().size()); });
}

}  // namespace headrace::capi
