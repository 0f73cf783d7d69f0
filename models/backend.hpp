// The seam between what all devices share (memory plans, the order of operations, the engine's
// items) and how one device computes. Every pointer is to that device's memory, unless it says not.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "models/description.hpp"
#include "models/rows.hpp"
#include "tensor/buffer.hpp"

namespace headrace::models {

// A parameter as one layer sees it.
struct Binding {
  const float* values = nullptr;
  bool is_trained = false;
  float* gradient = nullptr;  // In a backward, if it is trained and its gradient is dense.
};

// One micro-batch on its way through one layer, forward or backward.
struct Pass {
  std::span<const Binding> parameters;  // By ParameterId.
  std::int64_t samples = 0;
  std::int64_t length = 0;   // The tokens in each sample.
  bool keeps_state = false;  // Whether a backward will read what this forward stashes.

  // One a sample, in training, in the host's memory. Empty means no dropout.
  std::span<const std::uint64_t> random_keys;

  // The CPU gets i64 that are known to be in range. A GPU gets any integers before they have been
  // checked, and must only stay within its memory if one is not.
  Indices token_ids;
  Indices target_classes;
  Rows target_values;

  // Adds to a table's gradient a row for each of `token_ids`.
  std::function<Status(ParameterId table, const Rows& rows)> add_rows;

  [[nodiscard]] std::int64_t tokens() const { return samples * length; }
};

// What an operation's forward leaves for its backward.
struct Tape {
  Rows input;
  Rows saved;   // In f32: a layer norm's two moments, or the log of each attention head's sum.
  Rows result;  // The operation's own. It has no data if anything may have written over it.
};

// What is done to an operation's result, in place, before the next one reads it. A back end fuses
// it with the operation as it can.
struct Epilogue {
  std::span<const Rider> riders;
  Rows addend;  // Added last, if it has data.
};

// The two halves of a backward are independent. Attention's `input_gradient` may be its input.
class Operation {
 public:
  virtual ~Operation() = default;

  virtual Status forward(const Pass& pass, const Tape& tape, const Rows& output,
                         const Epilogue& epilogue) = 0;
  virtual Status backward_input(const Pass& pass, const Tape& tape, const Rows& output_gradient,
                                const Rows& input_gradient, const Epilogue& epilogue) = 0;
  virtual Status backward_weights(const Pass& pass, const Tape& tape,
                                  const Rows& output_gradient) = 0;
};

// For one thread at a time. It must outlive all that it makes.
class Backend : public Allocator {
 public:
  using Body = std::function<Status()>;

  // Whether its memory is the host's, and its work is done when a call returns.
  [[nodiscard]] virtual bool is_host() const = 0;

  // Of activations and their gradients. Operations also read and write f32, except that both
  // factors of a matrix product must have this dtype.
  [[nodiscard]] virtual DType dtype() const = 0;

  // The distance between rows that suits it, in elements.
  [[nodiscard]] virtual std::int64_t stride(std::int64_t columns, DType dtype) const = 0;

  // For any kind but those that are riders.
  virtual std::unique_ptr<Operation> make(const spec::Kind& kind, std::uint64_t stream) = 0;

  // Between the host's memory and the device's, either way. Blocks until the copy is done.
  virtual Status copy(void* target, const void* source, std::size_t bytes) = 0;

  // Calls `body`, whose work goes to `stream`, as headrace_work_stream names it, and is not waited
  // for. Parameters are constant within a `run`, and random keys within a body. Operations, and all
  // that follows here, may be used only in a body.
  virtual Status queue(void* stream, std::int64_t run, const Body& body) = 0;

  // The same on a stream of its own. Waits for the work, and gives the seconds that it took.
  virtual Result<double> time(std::int64_t run, const Body& body) = 0;

  // Memory for one layer's forward or backward. What it held is lost at the next call.
  virtual Result<std::byte*> scratch(std::int64_t bytes) = 0;

  // `saved` has one f32 column, which it fills for the backward. The total lasts until the next
  // operation.
  virtual Result<const LossSum*> loss_forward(spec::Loss loss, const Pass& pass,
                                              const Rows& predictions, const Rows& saved) = 0;

  // Turns the predictions into `factor` times their gradient, in place: a language model's logits
  // are its largest tensor, and are never held twice.
  virtual Status loss_backward(spec::Loss loss, const Pass& pass, const Tape& predictions,
                               float factor, const Epilogue& epilogue) = 0;
};

}  // namespace headrace::models
