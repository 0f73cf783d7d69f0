// The public ABI, with owners for its handles and its errors as values.
#pragma once

#include <headrace/dataset.h>
#include <headrace/generator.h>
#include <headrace/headrace.h>
#include <headrace/model.h>

#include <memory>
#include <string>

#include "base/result.hpp"

namespace headrace::cli {

struct Free {
  void operator()(headrace_batch* handle) const { headrace_batch_free(handle); }
  void operator()(headrace_checkpoint* handle) const { headrace_checkpoint_free(handle); }
  void operator()(headrace_config* handle) const { headrace_config_free(handle); }
  void operator()(headrace_dataset* handle) const { headrace_dataset_free(handle); }
  void operator()(headrace_engine* handle) const { headrace_engine_free(handle); }
  void operator()(headrace_generator* handle) const { headrace_generator_free(handle); }
  void operator()(headrace_graph* handle) const { headrace_graph_free(handle); }
  void operator()(headrace_job* handle) const { headrace_job_free(handle); }
  void operator()(headrace_model* handle) const { headrace_model_free(handle); }
  void operator()(headrace_plan* handle) const { headrace_plan_free(handle); }
  void operator()(headrace_planner* handle) const { headrace_planner_free(handle); }
  void operator()(headrace_queue* handle) const { headrace_queue_free(handle); }
  void operator()(headrace_result* handle) const { headrace_result_free(handle); }
  void operator()(headrace_world* handle) const { headrace_world_free(handle); }
};

template <typename Handle>
using Owned = std::unique_ptr<Handle, Free>;

// Has messages say `name`, which the user gave, in place of `path`, which is in a cache. Only
// before threads are started.
void show_as(const std::string& path, const std::string& name);
[[nodiscard]] std::string with_users_names(std::string message);

// Takes over an error, with the user's names and without that of the C function, which the
// command's user never called.
Status check(headrace_error* error);

// Call a function whose last parameter receives a value, or a handle.
template <typename Value, typename Function, typename... Arguments>
Result<Value> get(Function function, Arguments... arguments) {
  Value value{};
  TRY(check(function(arguments..., &value)));
  return value;
}

template <typename Handle, typename Function, typename... Arguments>
Result<Owned<Handle>> make(Function function, Arguments... arguments) {
  return Owned<Handle>(TRY(get<Handle*>(function, arguments...)));
}

}  // namespace headrace::cli
