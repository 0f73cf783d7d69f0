#pragma once

#include <thread>

#include "cli/abi.hpp"

namespace headrace::cli {

// Feeds the rest of a data set's pass to a queue of its own, from a thread, and then the end of
// data. If it cannot, it ends the job with the reason.
class Loader {
 public:
  // Without `data` it feeds nothing, as on any stage but the first.
  static Result<Loader> start(headrace_world& world, headrace_dataset* data);

  [[nodiscard]] headrace_queue* queue() const { return queue_.get(); }

 private:
  Owned<headrace_queue> queue_;
  std::jthread thread_;  // Last, so that it ends first.
};

}  // namespace headrace::cli
