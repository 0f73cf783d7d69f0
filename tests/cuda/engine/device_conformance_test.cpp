// What every Device must do. Each case runs on the CPU and on the GPU against plain loops, and the
// updates must give the same bits on both.
#include <numeric>
#include <thread>

#include "cuda/engine/backends.hpp"
#include "tensor/half.hpp"

using namespace headrace;
using namespace headrace::gpu_testing;

namespace {

using Values = std::vector<float>;

// Around a warp, a thread block and a block of the norm.
std::int64_t each_ragged_size() { return GENERATE(0, 1, 31, 33, 1023, 1025, 9 * 1024 + 77); }

Post on_each_device() {
  const bool is_cuda = GENERATE(false, true);
  UNSCOPED_INFO((is_cuda ? "on the GPU" : "on the CPU"));
  return post_alone(is_cuda);
}

template <typename Element>
Values rounded_to(Values values) {
  for (float& value : values) {
    value = static_cast<float>(static_cast<Element>(value));
  }
  return values;
}

Values rounded(const Values& values, DType dtype) {
  switch (dtype) {
    case DType::f16: return rounded_to<Float16>(values);
    case DType::bf16: return rounded_to<BFloat16>(values);
    default: return values;
  }
}

Tensor upload_as(Post& post, const Values& values, DType dtype) {
  Tensor tensor = unwrap(Tensor::allocate(post.device, Layout::vector(dtype, std::ssize(values))));
  post.device.convert(tensor, Tensor::vector(DType::f32, post.upload(values)));
  return tensor;
}

Values floats_of(Post& post, const Tensor& tensor) {
  const Tensor wide = unwrap(Tensor::allocate(post.device, tensor.layout.with_dtype(DType::f32)));
  post.device.convert(wide, tensor);
  return post.download<float>(wide.buffer);
}

double squares_of(Post& post, const Values& values) {
  post.device.add_squares(post.upload(values));
  return post.complete(post.device.take_squares()).value();
}

// The weights, their rounded copy and the moments, after three steps.
template <typename Apply>
std::vector<Values> take_steps(bool is_cuda, std::int64_t count, DType narrow, const Apply& apply) {
  Post post = post_alone(is_cuda);
  UpdateOperands operands{.weights = post.upload(wavy(count, 1)),
                          .first_moment = post.upload(Values(count)),
                          .second_moment = post.upload(Values(count)),
                          .narrow = upload_as(post, Values(count), narrow)};
  for (int step = 0; step < 3; ++step) {
    operands.gradient = post.upload(wavy(count, 2 + step));
    apply(post.device, operands);
  }
  return {post.download<float>(operands.weights), floats_of(post, *operands.narrow),
          post.download<float>(operands.first_moment),
          post.download<float>(operands.second_moment)};
}

}  // namespace

TEST_CASE("a device's new memory is zeros, even where it was used before", "[device]") {
  Post post = on_each_device();
  post.upload(wavy(1000, 1));
  const Buffer fresh = unwrap(post.device.allocate(4000));
  CHECK(post.download<float>(fresh) == Values(1000));
  CHECK(reinterpret_cast<std::uintptr_t>(fresh.data()) % post.device.alignment() == 0);
}

TEST_CASE("a device converts and adds between any floating dtypes", "[device]") {
  Post post = on_each_device();
  const std::int64_t count = GENERATE(1, 1025);
  for (const DType to : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    for (const DType from : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
      CAPTURE(count, to_string(to), to_string(from));
      const Values left = rounded(wavy(count, 1), to);
      const Values right = rounded(wavy(count, 2), from);
      Values sums(count);
      std::ranges::transform(left, right, sums.begin(), std::plus());
      const Tensor target = upload_as(post, wavy(count, 1), to);
      post.device.add(target, upload_as(post, wavy(count, 2), from));
      CHECK(floats_of(post, target) == rounded(sums, to));
    }
  }
}

TEST_CASE("a device sums terms from left to right, even into one of them", "[device]") {
  Post post = on_each_device();
  const std::int64_t count = each_ragged_size();
  std::vector<Buffer> terms;
  Values expected(count);
  for (int term = 0; term < 5; ++term) {
    const Values values = wavy(count, term);
    terms.push_back(post.upload(values));
    std::ranges::transform(expected, values, expected.begin(), std::plus());
  }
  post.device.sum(terms[3], terms);
  post.device.scale(terms[3], {.divisor = 3, .clip = 0.7F});
  std::ranges::transform(expected, expected.begin(), [](float sum) { return sum / 3 * 0.7F; });
  CHECK(post.download<float>(terms[3]) == expected);
}

TEST_CASE("a device adds repeated rows in order, and leaves out those that the table lacks",
          "[device]") {
  Post post = on_each_device();
  // The longest list takes a GPU two sorts.
  const auto [count, width] = GENERATE(std::pair(6, 300), std::pair(257, 1), std::pair(8200, 1));
  const DType dtype = width == 1 ? DType::f32 : DType::bf16;
  constexpr std::int64_t height = 40;
  const Values rows = rounded(wavy(std::int64_t{width} * count, 1), dtype);
  Values expected = wavy(width * height, 2);
  const Buffer table = post.upload(expected);
  std::vector<std::int32_t> indices(count);
  for (int row = 0; row < count; ++row) {
    indices[row] = row % 2 == 0 ? 4 : row * row % 43 - 2;
    for (int column = 0; column < width && indices[row] >= 0 && indices[row] < height; ++column) {
      expected[indices[row] * width + column] += rows[row * width + column];
    }
  }
  post.device.add_rows(table, Tensor::vector(DType::i32, post.upload(indices)),
                       upload_as(post, rows, dtype));
  CHECK(post.download<float>(table) == expected);
}

TEST_CASE("a device finds the first index that a range does not allow", "[device]") {
  Post post = on_each_device();
  std::vector<std::int16_t> indices(1000, 9);
  indices[3] = -100;
  const auto found_in = [&](IndexRange range) {
    const Buffer found = unwrap(post.device.allocate(2 * sizeof(std::int64_t)));
    post.device.find_outside(found, Tensor::vector(DType::i16, post.upload(indices)), range);
    return post.download<std::int64_t>(found);
  };
  CHECK(found_in({10, -100}).front() == -1);
  CHECK(found_in({10, 0}) == std::vector<std::int64_t>{3, -100});
  indices[301] = 10;
  indices[557] = indices[600] = -1;
  CHECK(found_in({10, -100}) == std::vector<std::int64_t>{301, 10});
}

TEST_CASE("a device copies ranges", "[device]") {
  Post post = on_each_device();
  const std::int64_t width = GENERATE(1, 300);
  const Values expected = wavy(width * 5, 2);
  const Buffer table = post.upload(expected);
  const std::vector<CopyRange> ranges = {{.target = 1, .source = 4 * width, .count = width}};
  const Buffer copy = post.upload(Values(width + 2));
  post.device.copy_ranges(copy, table, ranges);
  Values last_row(width + 2);
  std::copy_n(expected.end() - width, width, last_row.begin() + 1);
  CHECK(post.download<float>(copy) == last_row);
}

TEST_CASE("a device gathers a view with any strides", "[device]") {
  Post post = on_each_device();
  const int bytes = GENERATE(1, 2, 4);
  std::vector<std::uint8_t> source(std::size_t{60} * bytes);
  std::iota(source.begin(), source.end(), 1);
  const Buffer memory = post.upload(source);
  // Of [3, 4, 5]: the first two axes swapped, one of them reversed, and the last one cut short.
  std::array<std::int64_t, 3> shape = {4, 3, 3};
  std::array<std::int64_t, 3> strides = {-5, 20, 1};
  const DLTensor tensor{memory.data(),
                        post.device.place(),
                        3,
                        {kDLUInt, static_cast<std::uint8_t>(8 * bytes), 1},
                        shape.data(),
                        strides.data(),
                        std::uint64_t{15} * bytes};
  std::vector<std::uint8_t> expected;
  for (int row = 0; row < 12; ++row) {
    const auto start = source.begin() + std::ptrdiff_t{15 - row / 3 * 5 + row % 3 * 20} * bytes;
    expected.insert(expected.end(), start, start + std::ptrdiff_t{3} * bytes);
  }
  const View view = unwrap(View::of(&tensor, post.device.place()));
  CHECK(post.download<std::uint8_t>(unwrap(post.device.copy_of(view, *post.pool)).buffer) ==
        expected);
}

TEST_CASE("the norm has the same bits on every device, and shows what is not finite", "[device]") {
  const std::int64_t count = each_ragged_size();
  const float magnitude = GENERATE(1e-30F, 1.0F, 1e30F);
  Values values = wavy(count, 1);
  long double expected = 0;
  for (float& value : values) {
    value *= magnitude;
    expected += static_cast<long double>(value) * value;
  }
  Post cpu = post_alone(false);
  Post gpu = post_alone(true);
  const double squares = squares_of(gpu, values);
  CHECK(squares == Approx(static_cast<double>(expected)).epsilon(1e-14).scale(0));
  CHECK(squares == squares_of(cpu, values));
  if (count > 0) {
    values.back() = -INFINITY;
    CHECK(std::isinf(squares_of(gpu, values)));
    values.front() = NAN;
    CHECK(std::isnan(squares_of(gpu, values)));
    CHECK(squares_of(gpu, {3}) == 9);
  }
}

// The engine's own tests hold the CPU to each optimizer's formula.
TEST_CASE("an update has the same bits on every device", "[device]") {
  const std::int64_t count = each_ragged_size();
  const DType narrow = GENERATE(DType::f16, DType::bf16);
  const GradientScale scale{.divisor = 3, .clip = 0.9F};
  const auto plain = [&](Device& device, const UpdateOperands& operands) {
    device.sgd(operands, {.scale = scale, .rate = 0.1F, .weight_decay = 0.01F});
  };
  const auto nesterov = [&](Device& device, const UpdateOperands& operands) {
    device.sgd(operands, {.scale = scale, .rate = 0.1F, .momentum = 0.9F, .nesterov = true});
  };
  const auto adam = [&](Device& device, const UpdateOperands& operands) {
    device.adam(operands, {scale, 0.01F, 0.3F, 0.1F, 0.001F, 1e-8F, 0.02F, 0.999F});
  };
  CHECK(take_steps(true, count, narrow, plain) == take_steps(false, count, narrow, plain));
  CHECK(take_steps(true, count, narrow, nesterov) == take_steps(false, count, narrow, nesterov));
  const std::vector<Values> stepped = take_steps(true, count, narrow, adam);
  CHECK(stepped == take_steps(false, count, narrow, adam));
  CHECK(stepped[1] == rounded(stepped[0], narrow));
  CHECK((count == 0 || stepped[0] != wavy(count, 1)));
}

TEST_CASE("what is uploaded on the host's stream is not reused before that stream has read it",
          "[device]") {
  reseed(GENERATE(range(0, 4)));
  Post post = post_alone(true);
  const OwnStream stream;
  unwrap(post.device.adopt_stream(stream));
  std::vector<Buffer> uploaded;
  for (int index = 0; index < 50; ++index) {
    uploaded.push_back(post.upload(wavy(100, index)));
    // Time for the engine's own stream, which is idle, to seem to say that it is safe.
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  post.device.restore_stream();
  for (int index = 0; index < 50; ++index) {
    REQUIRE(post.download<float>(uploaded[index]) == wavy(100, index));
  }
}

TEST_CASE("marks come back in order, between when they were made and when they were read",
          "[device]") {
  Post post = on_each_device();
  const auto now = [] { return Deadline::Clock::now().time_since_epoch().count(); };
  std::vector<std::int64_t> made;
  for (int mark = 0; mark < 5; ++mark) {
    post.upload(wavy(100'000, mark));
    made.push_back(now());
    post.device.mark(made.back());
  }
  post.complete(post.device.finish());
  std::int64_t previous = 0;
  for (const std::int64_t earliest : made) {
    const std::int64_t latest = now();
    const std::int64_t reached = post.device.take_mark(latest).value();
    CHECK((std::max(earliest, previous) <= reached && reached <= latest));
    previous = reached;
  }
}
