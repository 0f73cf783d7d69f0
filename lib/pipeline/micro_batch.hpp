#pragma once

#include <optional>
#include <vector>

#include "tensor/tensor.hpp"

namespace headrace {

struct MicroBatch {
  void set(std::string_view name, Tensor tensor);
  Status set_samples(std::int64_t count);
  Status set_tokens(std::int64_t count);

  std::vector<NamedTensor> tensors;
  std::optional<std::int64_t> samples;
  std::int64_t tokens = 0;
};

// Where the first stage takes its micro-batches from. It never blocks.
class MicroBatchSource {
 public:
  virtual ~MicroBatchSource() = default;

  [[nodiscard]] virtual bool can_pop() const = 0;
  virtual Result<MicroBatch> pop() = 0;
};

}  // namespace headrace
