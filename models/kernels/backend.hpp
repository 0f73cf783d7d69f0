// One device: its memory, its queue of work and its kernels.
#pragma once

#include <cstdint>
#include <functional>

#include "models/kernels/kernels.hpp"
#include "tensor/buffer.hpp"

namespace headrace::models {

// What the host cannot see of a GPU's indices without a wait, as numbers whose range the engine
// can check. They are in the device's memory, and last until the next kernel.
class IndexChecks {
 public:
  virtual ~IndexChecks() = default;

  // Of each packed sample. One is negative if the offsets fall, or leave tokens out.
  virtual Result<std::int64_t*> sample_lengths(const Pass& pass) = 0;

  // One for each token. All are 0 if `places` lists, in order, those whose target is not ignored.
  virtual Result<std::int64_t*> misplaced_labels(const Pass& pass, Indices places,
                                                 std::int64_t count) = 0;
};

// How a kind of device lays activations out.
class Geometry {
 public:
  virtual ~Geometry() = default;

  // Whether its memory is the host's, and its work is done when a call returns.
  [[nodiscard]] virtual bool is_host() const = 0;

  // Of activations and their gradients. Kernels also read and write f32, except that both
  // factors of a matrix product must have this dtype.
  [[nodiscard]] virtual DType dtype() const = 0;

  // The distance between rows that suits it, in elements.
  [[nodiscard]] virtual std::int64_t stride(std::int64_t columns, DType dtype) const = 0;
};

// For one thread at a time. It must outlive the layers that use it.
class Backend : public Allocator, public Geometry {
 public:
  using Body = std::function<Status()>;

  // What the factors of its matrix products are rounded to.
  [[nodiscard]] virtual DType product_dtype() const { return dtype(); }

  // Between the host's memory and the device's, either way. Blocks until the copy is done.
  virtual Status copy(void* target, const void* source, std::size_t bytes) = 0;

  // Calls `body`, whose work goes to `stream`, as headrace_work_stream names it, and is not waited
  // for. Parameters are constant within a `run`, and random keys within a body. Scratch and the
  // kernels may be used only in a body.
  virtual Status queue(void* stream, std::int64_t run, const Body& body) = 0;

  // The same on a stream of its own. Waits for the work, and gives the seconds that it took.
  virtual Result<double> time(std::int64_t run, const Body& body) = 0;

  // Memory for one layer's forward or backward. What it held is lost at the next call.
  virtual Result<std::byte*> scratch(std::int64_t bytes) = 0;

  // More of the same, for whoever calls the layer.
  virtual Result<std::byte*> caller_scratch(std::int64_t bytes) = 0;

  // Whether products keep the copies that they make of weights through a run, as they do at first.
  // It changes no bit. The CPU makes none.
  virtual void keep_weight_copies(bool /*keeps*/) {}

  // Frees the copies. Between runs.
  virtual void drop_weight_copies() {}

  virtual Kernels& kernels() = 0;

  // The host has none.
  virtual IndexChecks* index_checks() { return nullptr; }
};

}  // namespace headrace::models
