#include "tensor/buffer_pool.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <vector>

#include "base/sizes.hpp"
#include "base/working_sizes.hpp"
#include "tensor/allocation.hpp"

namespace headrace {

std::size_t BufferPool::size_class(std::size_t size) {
  constexpr std::size_t smallest = 256;
  return size <= smallest ? smallest : round_up(size, std::bit_floor(size) / 4);
}

struct BufferPool::Shelves {
  struct Shelf {
    std::vector<Buffer> idle;  // Has room for all `blocks`, so that a return cannot fail.
    std::size_t blocks = 0;
  };

  using BySize = std::map<std::size_t, Shelf>;

  // If shapes vary widely, as with packed samples, each size would come to hold as many blocks as
  // are ever lent at once. So beyond a margin, a new block takes the place of one that is idle.
  [[nodiscard]] bool is_crowded_by(std::size_t size, Sizes sizes) const {
    const std::size_t needed = std::max(most_lent, lent + size);
    // Rounded blocks have room to spare already.
    constexpr std::size_t mebibyte = std::size_t{1} << 20U;
    const std::size_t margin =
        sizes == Sizes::rounded ? needed / 16 + 16 * mebibyte : fitted_pool_margin(needed);
    return static_cast<std::size_t>(usage.bytes) + size > needed + margin;
  }

  // The nearest shelf with an idle block, above or below one that has none, or else that one.
  BySize::iterator nearest_larger(BySize::iterator own) {
    const auto end = by_size.upper_bound(own->first * widest_ratio);
    const auto found = std::find_if(own, end, has_idle);
    return found == end ? own : found;
  }

  BySize::iterator nearest_smaller(BySize::iterator own) {
    const auto end = std::reverse_iterator(by_size.lower_bound(own->first / widest_ratio));
    const auto found = std::find_if(std::reverse_iterator(own), end, has_idle);
    return found == end ? own : std::prev(found.base());
  }

  void release_one(BySize::iterator shelf) {
    shelf->second.idle.pop_back();
    --shelf->second.blocks;
    usage.bytes -= static_cast<std::int64_t>(shelf->first);
  }

  static constexpr std::size_t widest_ratio = 16;
  static bool has_idle(const BySize::value_type& shelf) { return !shelf.second.idle.empty(); }

  std::mutex mutex;
  BySize by_size;
  Usage usage;
  std::size_t lent = 0;  // As it was asked for, rounded up to its own size class.
  std::size_t most_lent = 0;
};

// Puts a block back on its shelf when the last buffer that points into it is gone.
class BufferPool::Loan {
 public:
  Loan(std::shared_ptr<Shelves> shelves, Shelves::Shelf& shelf, Buffer block, std::size_t asked)
      : shelves_(std::move(shelves)), shelf_(shelf), block_(std::move(block)), asked_(asked) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  ~Loan() {
    const std::scoped_lock lock(shelves_->mutex);
    shelf_.idle.push_back(std::move(block_));
    shelves_->lent -= asked_;
  }

  [[nodiscard]] std::byte* data() const { return block_.data(); }

 private:
  std::shared_ptr<Shelves> shelves_;
  Shelves::Shelf& shelf_;
  Buffer block_;
  std::size_t asked_;
};

BufferPool::BufferPool(std::shared_ptr<Allocator> source, Sizes sizes)
    : source_(std::move(source)), sizes_(sizes), shelves_(std::make_shared<Shelves>()) {}

Result<Buffer> BufferPool::allocate(std::size_t size) {
  const std::size_t block_size = sizes_ == Sizes::rounded ? size_class(size) : size;
  const std::scoped_lock lock(shelves_->mutex);
  auto chosen = shelves_->by_size.try_emplace(block_size).first;
  if (!Shelves::has_idle(*chosen) && sizes_ != Sizes::exact &&
      shelves_->is_crowded_by(block_size, sizes_)) {
    chosen = shelves_->nearest_larger(chosen);
    if (const auto smaller = shelves_->nearest_smaller(chosen);
        !Shelves::has_idle(*chosen) && smaller != chosen) {
      shelves_->release_one(smaller);
    }
  }
  Shelves::Shelf& shelf = chosen->second;
  if (shelf.idle.empty()) {
    shelf.idle.reserve(std::bit_ceil(shelf.blocks + 1));
    Buffer block = Allocation::track(TRY(source_->allocate(block_size)));
    shelf.idle.push_back(std::move(block));
    ++shelf.blocks;
    ++shelves_->usage.allocations;
    shelves_->usage.bytes += static_cast<std::int64_t>(block_size);
  }
  // The block returned last is the likeliest to be in the cache.
  Allocation* allocation = shelf.idle.back().allocation();
  auto loan = std::make_shared<Loan>(shelves_, shelf, std::move(shelf.idle.back()), block_size);
  shelf.idle.pop_back();
  shelves_->lent += block_size;
  shelves_->most_lent = std::max(shelves_->most_lent, shelves_->lent);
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
