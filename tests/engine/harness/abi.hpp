// The C ABI's handles, errors, tensors and work items as C++ values. Nothing in the harness uses
// Catch2, whose assertions may only run on the test's own thread: it throws instead.
#pragma once

#include <headrace/headrace.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <ostream>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace headrace::testing {

template <typename Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

// What a headrace_error said. HEADRACE_OK stands for a call that did not fail.
struct Failure {
  headrace_code code = HEADRACE_OK;
  int rank = -1;
  std::string message = "(no error)";
};

// Throws the error, if there is one.
void expect(headrace_error* error);

// Takes over an error, or catches the one that `action` throws through `expect`.
Failure failure_of(headrace_error* error);
Failure failure_of(const std::function<void()>& action);

using Floats = std::vector<float>;
using Shape = std::vector<std::int64_t>;

// A contiguous tensor in the host's own memory.
struct Tensor {
  Tensor() = default;

  // Rounds to F32, F16 or BF16. Without a shape, it is a vector.
  Tensor(const Floats& values, headrace_dtype element_type = HEADRACE_DTYPE_F32,
         const std::optional<Shape>& lengths = {});
  Tensor(std::initializer_list<float> values) : Tensor(Floats(values)) {}

  // Takes the elements' bytes as they are.
  template <typename Element>
  static Tensor of(headrace_dtype dtype, const Shape& shape, const std::vector<Element>& elements) {
    return copy_of(wrap(elements.data(), dtype, shape));
  }

  static Tensor copy_of(const DLTensor& view);
  static DLTensor wrap(const void* data, headrace_dtype dtype, const Shape& shape);

  [[nodiscard]] DLTensor view() const { return wrap(bytes.data(), dtype, shape); }
  [[nodiscard]] Floats floats() const;
  bool operator==(const Tensor&) const = default;

  headrace_dtype dtype = HEADRACE_DTYPE_F32;
  Shape shape;
  std::vector<char> bytes;
};

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

// Overwrites a lent view with a tensor of the same size.
void overwrite(const DLTensor& view, const Tensor& tensor);

// How the harness's host, which computes on the CPU, reaches an engine's memory. A test program for
// a GPU installs its own. Each thread's calls are in the order of the item that it began last.
class Memory {
 public:
  static Memory& installed();
  static void install(std::unique_ptr<Memory> memory);

  virtual ~Memory() = default;

  // Keys that put an engine there.
  [[nodiscard]] virtual std::map<std::string, std::string> keys() const { return {}; }

  virtual void begin(headrace_engine* /*engine*/, headrace_work* /*work*/) {}
  virtual void end() {}

  virtual void read(const DLTensor& view, std::span<char> bytes);
  virtual void write(const DLTensor& view, std::span<const char> bytes);

  // The tensor where the engine takes it from, until the item ends.
  virtual DLTensor offer(const Tensor& tensor) { return tensor.view(); }
};

// One micro-batch, by name. The empty name is the first layer's unnamed input.
using Batch = std::map<std::string, Tensor>;
Owned<headrace_batch> make_batch(const Batch& tensors);

using Keys = std::map<std::string, std::string>;
Owned<headrace_config> make_config(const Keys& keys);

Owned<headrace_queue> make_queue(std::int64_t capacity);

// A work item. It converts to its handle, for the calls that have no method here.
class Work {
 public:
  Work(headrace_work* handle, int layer_count) : handle_(handle), layer_count_(layer_count) {}
  operator headrace_work*() const { return handle_; }

  [[nodiscard]] int kind() const { return headrace_work_kind(handle_); }
  [[nodiscard]] int layer() const { return headrace_work_layer(handle_); }
  [[nodiscard]] std::int64_t micro_batch() const { return headrace_work_micro_batch(handle_); }
  [[nodiscard]] bool is_last_layer() const { return layer() + 1 == layer_count_; }
  [[nodiscard]] float loss_factor() const;

  [[nodiscard]] Tensor input(const std::string& name = "") const;
  [[nodiscard]] Tensor parameter(const std::string& name) const;
  [[nodiscard]] Tensor output_gradient(const std::string& name = "") const;

  // Stashes of bytes, in the device's memory.
  void* allocate_stash(std::int64_t bytes, const char* name = nullptr) const;
  [[nodiscard]] void* stash(const char* name = nullptr) const;

  void set_output(const std::string& name, const Tensor& tensor,
                  std::uint32_t flags = HEADRACE_OUTPUT_DIFFERENTIABLE) const;

  // These two do nothing where no gradient is wanted.
  void set_input_gradient(const std::string& name, const Tensor& gradient) const;
  void add_parameter_gradient(const std::string& name, const Tensor& gradient) const;

  void add_sparse_gradient(const std::string& name, const std::vector<std::int64_t>& indices,
                           const Tensor& rows) const;

  // A chain's forward: gives the unnamed output. On the last layer each element is also one
  // sample's loss, so the weight is their number.
  void pass_on(const Tensor& output) const;

  // The gradient of what `pass_on` gave.
  [[nodiscard]] Floats passed_on_gradient() const;

 private:
  headrace_work* handle_;
  int layer_count_;
};

}  // namespace headrace::testing
