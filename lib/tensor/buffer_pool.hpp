#pragma once

#include <cstdint>
#include <memory>

#include "tensor/buffer.hpp"

namespace headrace {

// Reuses buffers, so that a step like the last one allocates no tensor memory. Buffers are not
// cleared, and may outlive the pool.
class BufferPool final : public Allocator {
 public:
  struct Usage {
    std::int64_t allocations = 0;  // Requests that reached the source.
    std::int64_t bytes = 0;        // Lent or idle.
  };

  enum class Sizes : std::uint8_t {
    rounded,  // Up by a quarter, or more where that saves memory, so that varying shapes share it.
    exact,
    fitted,  // Exact while few shapes repeat. Where many would crowd it, they share larger blocks.
  };

  // What a request takes when sizes are rounded.
  [[nodiscard]] static std::size_t size_class(std::size_t size);

  explicit BufferPool(std::shared_ptr<Allocator> source, Sizes sizes = Sizes::rounded);

  Result<Buffer> allocate(std::size_t size) override;

  // Gives the blocks that are not lent back to the source.
  void release_idle();

  [[nodiscard]] Usage usage() const;

 private:
  struct Shelves;
  class Loan;

  std::shared_ptr<Allocator> source_;
  Sizes sizes_;
  std::shared_ptr<Shelves> shelves_;
};

}  // namespace headrace
