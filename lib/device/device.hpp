#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "base/exact_sum.hpp"
#include "device/formulas.hpp"
#include "device/streams.hpp"
#include "tensor/view.hpp"

namespace headrace {

// What one pass of an optimizer reads and writes.
struct UpdateOperands {
  Buffer weights;
  Buffer gradient;
  Buffer first_moment;  // Or SGD's velocity, which is not used without momentum.
  Buffer second_moment;
  std::optional<Tensor> narrow;  // Where the weights are masters: gets them, rounded.
};

// Memory, and the arithmetic that the engine does on it. allocate() gives zeros. Operands have
// equal numbers of elements, and a Buffer that is computed on holds f32. Each element of a result
// depends only on the same element of the operands, so how a tensor is sliced changes no bit.
//
// Operations take effect in order, but perhaps after they return. One that fails then fails the
// world.
class Device : public Allocator, public Streams {
 public:
  [[nodiscard]] virtual DLDevice place() const = 0;

  // How many elements to work on at a time, where a whole parameter's worth would waste memory.
  [[nodiscard]] virtual std::int64_t piece_elements() const = 0;

  // A GPU keeps what is dropped for the next allocation, since freeing it stalls every stream.
  virtual void release_idle_memory() {}

  // Between the device's memory and the CPU's. Where they are one, the first two copy nothing.
  virtual Result<Buffer> upload(Buffer source, Allocator& pool) = 0;
  virtual Result<Buffer> download(Buffer source) = 0;

  // Between any memories, and done on return.
  virtual Status copy_now(const Buffer& target, const Buffer& source) = 0;

  // CPU memory that the device can copy to and from while it computes. It may not be cleared.
  [[nodiscard]] virtual std::shared_ptr<Allocator> host_memory() const = 0;

  // Copies between that memory and the device's, beside the device's other work but after all that
  // is queued when it is prepared. Any thread may call it, and waits until the copy is done. It is
  // null where the CPU reaches the device's memory itself.
  using SideCopy = std::function<Status(const Buffer& target, const Buffer& source)>;
  virtual Result<SideCopy> prepare_side_copy() { return SideCopy(); }

  virtual void zero(const Buffer& target) = 0;
  virtual void copy(const Buffer& target, const Buffer& source) = 0;
  virtual void copy_ranges(const Buffer& target, const Buffer& source,
                           std::span<const CopyRange> ranges) = 0;
  virtual void gather(const Buffer& target, const View& source) = 0;

  // Between any two floating dtypes.
  virtual void convert(const Tensor& target, const Tensor& source) = 0;
  virtual void add(const Tensor& target, const Tensor& addend) = 0;

  // Adds row i of `rows` to row `indices[i]` of `table`, in order. It leaves out those that the
  // table lacks.
  virtual void add_rows(const Buffer& table, const Tensor& indices, const Tensor& rows) = 0;

  // Writes two i64: the place of the first index that the range does not allow, or else -1, and
  // that index.
  virtual void find_outside(const Buffer& found, const Tensor& indices, IndexRange range) = 0;

  // Adds the terms from left to right. `target` may be one of them.
  virtual void sum(const Buffer& target, std::span<const Buffer> terms) = 0;

  // Adds to a running sum of squares; and gives that sum, which starts again from zero. `values`
  // must start on a block of the norm.
  virtual void add_squares(const Buffer& values) = 0;
  virtual Task<ExactSum> take_squares() = 0;

  virtual void scale(const Buffer& gradient, GradientScale scale) = 0;
  virtual void sgd(const UpdateOperands& operands, const SgdStep& step) = 0;
  virtual void adam(const UpdateOperands& operands, const AdamStep& step) = 0;

  // A host's tensor, made contiguous.
  Result<Tensor> copy_of(const View& view, Allocator& pool) {
    Tensor tensor = TRY(Tensor::allocate(pool, view.layout()));
    gather(tensor.buffer, view);
    return tensor;
  }

  // For reading at once: the host's memory itself if that is contiguous.
  Result<Tensor> borrow_or_copy(const View& view, Allocator& pool) {
    return view.is_contiguous() ? view.borrow() : copy_of(view, pool);
  }
};

}  // namespace headrace
