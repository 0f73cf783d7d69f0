#include "tensor/buffer_pool.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <vector>

#include "base/sizes.hpp"
#include "tensor/allocation.hpp"

namespace headrace {
namespace {

std::size_t size_class(std::size_t size) {
  constexpr std::size_t smallest = 256;
  return size <= smallest ? smallest : round_up(size, std::bit_floor(size) / 4);
}

}  // namespace

struct BufferPool::Shelves {
  struct Shelf {
    std::vector<Buffer> idle;  // Has room for all `blocks`, so that a return cannot fail.
    std::size_t blocks = 0;
  };

  std::mutex mutex;
  std::map<std::size_t, Shelf> by_size;
  Usage usage;
};

// Puts a block back on its shelf when the last buffer that points into it is gone.
class BufferPool::Loan {
 public:
  Loan(std::shared_ptr<Shelves> shelves, Shelves::Shelf& shelf, Buffer block)
      : shelves_(std::move(shelves)), shelf_(shelf), block_(std::move(block)) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  ~Loan() {
    const std::scoped_lock lock(shelves_->mutex);
    shelf_.idle.push_back(std::move(block_));
  }

  [[nodiscard]] std::byte* data() const { return block_.data(); }

 private:
  std::shared_ptr<Shelves> shelves_;
  Shelves::Shelf& shelf_;
  Buffer block_;
};

BufferPool::BufferPool(std::shared_ptr<Allocator> source, Sizes sizes)
    : source_(std::move(source)), sizes_(sizes), shelves_(std::make_shared<Shelves>()) {}

Result<Buffer> BufferPool::allocate(std::size_t size) {
  const std::size_t block_size = sizes_ == Sizes::exact ? size : size_class(size);
  const std::scoped_lock lock(shelves_->mutex);
  Shelves::Shelf& shelf = shelves_->by_size[block_size];
  if (shelf.idle.empty()) {
    shelf.idle.reserve(std::bit_ceil(shelf.blocks + 1));
    Buffer block = Allocation::track(TRY(source_->allocate(block_size)));
    shelf.idle.push_back(std::move(block));
    ++shelf.blocks;
    ++shelves_->usage.allocations;
    shelves_->usage.bytes += static_cast<std::int64_t>(block_size);
  }
  // The block returned last is the likeliest to be in the cache.
  auto loan = std::make_shared<Loan>(shelves_, shelf, shelf.idle.back());
  Allocation* allocation = shelf.idle.back().allocation();
  shelf.idle.pop_back();
  std::byte* data = loan->data();
  return Buffer(std::shared_ptr<std::byte>(std::move(loan), data), size, allocation);
}

void BufferPool::release_idle() {
  const std::scoped_lock lock(shelves_->mutex);
  for (auto& [size, shelf] : shelves_->by_size) {
    shelf.blocks -= shelf.idle.size();
    shelves_->usage.bytes -= static_cast<std::int64_t>(size * shelf.idle.size());
    shelf.idle.clear();
  }
}

BufferPool::Usage BufferPool::usage() const {
  const std::scoped_lock lock(shelves_->mutex);
  return shelves_->usage;
}

}  // namespace headrace
