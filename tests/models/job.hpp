// Runs built-in models through the C ABI, on the threads of an in-process world.
#pragma once

#include <headrace/headrace.h>
#include <headrace/model.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"

namespace headrace::testing {

template <typename Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

// Throws the error's message, if there is one.
void expect(headrace_error* error);

// Takes over an error that should be one.
std::string message_of(headrace_error* error);

Owned<headrace_model> new_model();
Owned<headrace_model> open_model(const std::string& folder);

// Throws if the result has no such metric.
double metric_of(const headrace_result* result, std::string_view name);

struct HostTensor {
  template <typename Element>
  HostTensor(headrace_dtype element_type, std::vector<std::int64_t> lengths,
             const std::vector<Element>& values)
      : dtype(element_type),
        shape(std::move(lengths)),
        bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Element)) {}

  headrace_dtype dtype;
  std::vector<std::int64_t> shape;
  std::string bytes;
};

struct MicroBatch {
  HostTensor input;
  std::optional<HostTensor> targets;
  std::map<std::string, HostTensor> others;  // By name.
};

struct Rank {
  [[nodiscard]] Owned<headrace_result> train(const std::vector<MicroBatch>& data) const;
  [[nodiscard]] Owned<headrace_result> train(headrace_queue* queue, std::int64_t limit) const;
  [[nodiscard]] Owned<headrace_result> evaluate(const std::vector<MicroBatch>& data,
                                                std::uint32_t flags = 0) const;

  int index;
  headrace_model* model;
  headrace_engine* engine;
  std::function<void(const headrace_work*)> watch;  // Sees each item of training, if it is set.
};

struct Job {
  // Calls `body` on each rank, once its model is attached. Fails as the lowest failing rank did.
  Status run(const std::function<void(const Rank&)>& body) const;

  std::function<Owned<headrace_model>()> make_model;
  int stages = 1;
  std::map<std::string, std::string> keys;
  std::function<void(const headrace_model*, const headrace_config*, headrace_graph*)> edit_graph;
};

}  // namespace headrace::testing
