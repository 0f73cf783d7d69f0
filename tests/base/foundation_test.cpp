#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "base/thread_pool.hpp"
#include "support/testing.hpp"
#include "tensor/buffer_pool.hpp"
#include "tensor/half.hpp"
#include "tensor/host_memory.hpp"
#include "tensor/layout.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

// Counts the bit patterns of a 16-bit float that widen or round other than IEEE 754 defines.
template <typename Half>
int count_conversion_faults(int fraction_bits, int bias) {
  const auto defined_value = [&](int bits) {
    const int exponent = bits >> fraction_bits;
    const int significand = (bits % (1 << fraction_bits)) + (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
  };
  const auto narrowed = [](float value) { return int{std::bit_cast<std::uint16_t>(Half(value))}; };

  int faults = 0;
  const int infinity = (2 * bias + 1) << fraction_bits;
  for (int bits = 0; bits < infinity; ++bits) {
    const auto value = static_cast<float>(defined_value(bits));
    const auto tie = static_cast<float>((defined_value(bits) + defined_value(bits + 1)) / 2);
    const bool right =
        static_cast<float>(std::bit_cast<Half>(static_cast<std::uint16_t>(bits))) == value &&
        narrowed(-value) == bits + 0x8000 && narrowed(tie) == bits + bits % 2 &&
        narrowed(std::nextafter(tie, 0.0F)) == bits &&
        narrowed(std::nextafter(tie, INFINITY)) == bits + 1;
    faults += right ? 0 : 1;
  }
  return faults;
}

}  // namespace

TEST_CASE("16-bit floats convert exactly and round ties to even") {
  CHECK(count_conversion_faults<Float16>(10, 15) == 0);
  CHECK(count_conversion_faults<BFloat16>(7, 127) == 0);
  CHECK(static_cast<float>(Float16(-1e9F)) == -INFINITY);
  CHECK(std::isnan(static_cast<float>(Float16(NAN))));
  CHECK(std::isnan(static_cast<float>(BFloat16(std::bit_cast<float>(0x7f800001U)))));
}

TEST_CASE("a layout refuses shapes whose size cannot be trusted") {
  using Shape = std::vector<std::int64_t>;
  CHECK(unwrap(Layout::make(DType::bf16, Shape{3, 5})).bytes() == 30);
  CHECK(unwrap(Layout::make(DType::i64, Shape{})).bytes() == 8);
  CHECK_THAT(message_of(Layout::make(DType::f32, Shape{2, -1})), mentions("f32[2, -1]"));
  CHECK_THAT(message_of(Layout::make(DType::f32, Shape(9, 1))), mentions("9 dimensions"));
  CHECK_THAT(message_of(Layout::make(DType::f32, Shape{0, 1LL << 40, 1LL << 40})),
             mentions("larger than"));
  CHECK_THAT(message_of(Layout::make(DType{0x10400}, Shape{2})), mentions("whole number"));
}

TEST_CASE("a pool lends a block again only after its last slice is gone") {
  BufferPool pool(std::make_shared<HostMemory>());
  Buffer slice = unwrap(pool.allocate(1000)).slice(100, 10);
  const std::byte* block = slice.data() - 100;
  const Buffer second = unwrap(pool.allocate(1000));
  CHECK(second.data() != block);

  slice = {};
  CHECK(unwrap(pool.allocate(990)).data() == block);
  CHECK(pool.usage().allocations == 2);
}

TEST_CASE("a pool holds little more than it lends at once, however sizes vary, and settles") {
  constexpr std::int64_t unit = 1 << 20;
  constexpr std::int64_t most_units = 16;
  constexpr std::int64_t at_once = 30;
  BufferPool pool(std::make_shared<HostMemory>());
  const auto go_through_sizes = [&] {
    for (std::int64_t round = 0; round < most_units; ++round) {
      std::vector<Buffer> lent;
      while (std::ssize(lent) < at_once) {
        lent.push_back(unwrap(pool.allocate((1 + round * 7 % most_units) * unit)));
      }
    }
    return pool.usage().allocations;
  };
  go_through_sizes();
  const std::int64_t settled = go_through_sizes();
  CHECK(go_through_sizes() == settled);
  CHECK(pool.usage().bytes < 3 * at_once * most_units * unit / 2);
}

TEST_CASE("a fitted pool is exact for sizes that repeat, and bounded for those that do not") {
  BufferPool pool(std::make_shared<HostMemory>(), BufferPool::Sizes::fitted);
  constexpr std::size_t first = (std::size_t{10} << 20U) + 12;
  Buffer last = pool.allocate(first).value();
  last = pool.allocate(first).value();
  CHECK(pool.usage().bytes == 2 * first);
  const auto go_through_layers = [&] {
    for (std::size_t layer = 0; layer < 50; ++layer) {
      last = pool.allocate(first + 4096 * layer).value();
    }
    return pool.usage();
  };
  go_through_layers();
  const BufferPool::Usage warm = go_through_layers();
  CHECK(warm.bytes < 6 * static_cast<std::int64_t>(first));
  CHECK(go_through_layers().allocations == warm.allocations);
}

TEST_CASE("a thread pool runs each task once, round after round") {
  ThreadPool pool(3);
  std::vector<int> runs(101);
  for (int round = 0; round < 200; ++round) {
    pool.run(std::ssize(runs), [&](std::int64_t task, int) { ++runs[task]; });
  }
  CHECK(runs == std::vector<int>(101, 200));
}
