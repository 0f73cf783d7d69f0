#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>

#include "base/cuda/launch.cuh"
#include "device/cuda/kernels.hpp"

namespace headrace::cuda::kernels {
namespace {

constexpr int block_threads = 256;
constexpr int warp_threads = 32;
constexpr int thread_elements = 4;
constexpr unsigned whole_warp = 0xffffffffU;

unsigned blocks_for(std::int64_t count, std::int64_t per_block) {
  return static_cast<unsigned>((count + per_block - 1) / per_block);
}

// ---- Elements of any width ----

// Calls `body` with a typed pointer.
template <typename Body>
cudaError_t with_elements(Elements elements, const Body& body) {
  switch (elements.dtype) {
    case DType::f16: return body(static_cast<__half*>(elements.data));
    case DType::bf16: return body(static_cast<__nv_bfloat16*>(elements.data));
    case DType::f64: return body(static_cast<double*>(elements.data));
    default: return body(static_cast<float*>(elements.data));
  }
}

__device__ float widen(__half value) { return __half2float(value); }
__device__ float widen(__nv_bfloat16 value) { return __bfloat162float(value); }
__device__ float widen(float value) { return value; }
__device__ double widen(double value) { return value; }

__device__ void put(__half* place, float value) { *place = __float2half_rn(value); }
__device__ void put(__nv_bfloat16* place, float value) { *place = __float2bfloat16_rn(value); }
__device__ void put(float* place, float value) { *place = value; }
__device__ void put(double* place, double value) { *place = value; }

// ---- Operations on each element alone ----

// A thread loads all its elements before it stores any, which keeps enough loads in flight to fill
// the memory's bandwidth and, unlike wide loads, needs no alignment.
template <typename Operation>
__global__ void __launch_bounds__(block_threads)
    each_element(Operation operation, std::int64_t count) {
  const std::int64_t first =
      std::int64_t{blockIdx.x} * (block_threads * thread_elements) + threadIdx.x;
  decltype(operation.load(0)) loaded[thread_elements] = {};
#pragma unroll
  for (int turn = 0; turn < thread_elements; ++turn) {
    if (first + turn * block_threads < count) {
      loaded[turn] = operation.load(first + turn * block_threads);
    }
  }
#pragma unroll
  for (int turn = 0; turn < thread_elements; ++turn) {
    if (first + turn * block_threads < count) {
      operation.store(first + turn * block_threads, loaded[turn]);
    }
  }
}

template <typename Operation>
cudaError_t for_each(cudaStream_t stream, const Operation& operation, std::int64_t count) {
  return launch(each_element<Operation>, blocks_for(count, block_threads * thread_elements),
                block_threads, stream, operation, count);
}

template <typename Target, typename Source>
struct Assign {
  Target* target;
  const Source* source;
  bool adds;

  __device__ auto load(std::int64_t index) const {
    const auto value = widen(source[index]);
    return adds ? widen(target[index]) + value : value;
  }

  template <typename Wide>
  __device__ void store(std::int64_t index, Wide value) const {
    put(target + index, value);
  }
};

template <typename Target, typename Source>
cudaError_t assign_typed(cudaStream_t stream, Target* target, const Source* source, bool adds,
                         std::int64_t count) {
  return for_each(stream, Assign<Target, Source>{target, source, adds}, count);
}

cudaError_t assign(cudaStream_t stream, Elements target, Elements source, bool adds,
                   std::int64_t count) {
  return with_elements(target, [&](auto* to) {
    return with_elements(source,
                         [&](auto* from) { return assign_typed(stream, to, from, adds, count); });
  });
}

struct Sum {
  float* target;
  const float* const* terms;
  int term_count;

  __device__ float load(std::int64_t index) const {
    float total = terms[0][index];
    for (int term = 1; term < term_count; ++term) {
      total += terms[term][index];
    }
    return total;
  }
  __device__ void store(std::int64_t index, float total) const { target[index] = total; }
};

struct Scale {
  float* gradient;
  GradientScale scale;

  __device__ float load(std::int64_t index) const { return gradient[index]; }
  __device__ void store(std::int64_t index, float sum) const {
    gradient[index] = scale.applied_to(sum);
  }
};

struct Weight {
  float value;
  float gradient;
  float first_moment;
  float second_moment;
};

__device__ void advance(const SgdStep& step, Weight& weight) {
  weight.value = step.momentum == 0
                     ? step.plain(weight.value, weight.gradient)
                     : step.with_momentum(weight.value, weight.gradient, weight.first_moment);
}

__device__ void advance(const AdamStep& step, Weight& weight) {
  weight.value =
      step.apply(weight.value, weight.gradient, weight.first_moment, weight.second_moment);
}

// Unscales, clips, steps and rounds. A moment that the optimizer does not keep is null.
template <typename Step>
struct Optimize {
  Update update;
  Step step;

  __device__ Weight load(std::int64_t index) const {
    return {update.weights[index], update.gradient[index],
            update.first_moment == nullptr ? 0 : update.first_moment[index],
            update.second_moment == nullptr ? 0 : update.second_moment[index]};
  }

  __device__ void store(std::int64_t index, Weight weight) const {
    advance(step, weight);
    update.weights[index] = weight.value;
    if (update.first_moment != nullptr) {
      update.first_moment[index] = weight.first_moment;
    }
    if (update.second_moment != nullptr) {
      update.second_moment[index] = weight.second_moment;
    }
    if (update.narrow.dtype == DType::bf16) {
      put(static_cast<__nv_bfloat16*>(update.narrow.data) + index, weight.value);
    } else if (update.narrow.dtype == DType::f16) {
      put(static_cast<__half*>(update.narrow.data) + index, weight.value);
    }
  }
};

// Copies in units that divide every address.
template <typename Unit>
struct Gather {
  Unit* target;
  const char* source;
  Strides strides;

  __device__ Unit load(std::int64_t index) const {
    const std::int64_t byte = index * static_cast<std::int64_t>(sizeof(Unit));
    std::int64_t run = byte / strides.run_bytes;
    const char* place = source + byte % strides.run_bytes;
    for (int axis = strides.axes - 1; axis >= 0; --axis) {
      place += run % strides.lengths[axis] * strides.byte_steps[axis];
      run /= strides.lengths[axis];
    }
    return *reinterpret_cast<const Unit*>(place);
  }
  __device__ void store(std::int64_t index, Unit unit) const { target[index] = unit; }
};

template <typename Unit>
cudaError_t gather_units(cudaStream_t stream, void* target, const void* source,
                         const Strides& strides, std::int64_t bytes) {
  const Gather<Unit> operation{static_cast<Unit*>(target), static_cast<const char*>(source),
                               strides};
  return for_each(stream, operation, bytes / static_cast<std::int64_t>(sizeof(Unit)));
}

// ---- The norm ----

// Adds a square, which is never negative, as ExactSum would. Integers add up alike in any order.
__device__ void add_exactly(unsigned long long* slots, double term) {
  constexpr int fraction_bits = 52;
  constexpr int not_finite = 0x7ff;
  constexpr unsigned long long hidden_bit = 1ULL << fraction_bits;
  constexpr unsigned long long digit_mask = 0xffffffffULL;
  const auto bits = static_cast<unsigned long long>(__double_as_longlong(term));
  const int exponent = static_cast<int>(bits >> fraction_bits) & not_finite;
  const unsigned long long fraction = bits % hidden_bit;
  if (exponent == not_finite) {
    atomicAdd(slots + (fraction == 0 ? infinities_slot : nans_slot), 1ULL);
    return;
  }
  const unsigned long long significand = exponent > 0 ? fraction + hidden_bit : fraction;
  const int position = exponent > 0 ? exponent - 1 : 0;
  const int shift = position % 32;
  const unsigned long long upper = significand >> (32 - shift);
  unsigned long long* digits = slots + position / 32;
  atomicAdd(digits, (significand << shift) & digit_mask);
  atomicAdd(digits + 1, upper & digit_mask);
  atomicAdd(digits + 2, upper >> 32);
}

// One warp sums one block of the norm, in the CPU's order. All its lanes get the sum.
__device__ double sum_block(const float* values, int count, int lane) {
  const int whole = count / norm_lanes * norm_lanes;
  double partial = 0;
#pragma unroll 8
  for (int index = lane; index < whole; index += norm_lanes) {
    const double value = values[index];
    partial += value * value;
  }
  double sum = 0;
  for (int index = whole; index < count; ++index) {
    const double value = values[index];
    sum += value * value;
  }
  for (int other = 0; other < norm_lanes; ++other) {
    sum += __shfl_sync(whole_warp, partial, other);
  }
  return sum;
}

constexpr int block_warps = block_threads / norm_lanes;

__global__ void __launch_bounds__(block_threads)
    add_squares_kernel(unsigned long long* slots, const float* values, std::int64_t count) {
  __shared__ unsigned long long own[sum_slots];
  if (threadIdx.x < sum_slots) {
    own[threadIdx.x] = 0;
  }
  __syncthreads();

  const int lane = static_cast<int>(threadIdx.x) % norm_lanes;
  const std::int64_t warp = std::int64_t{blockIdx.x} * block_warps + threadIdx.x / norm_lanes;
  const std::int64_t stride = std::int64_t{gridDim.x} * block_warps * norm_block;
  for (std::int64_t begin = warp * norm_block; begin < count; begin += stride) {
    const std::int64_t length = count - begin < norm_block ? count - begin : norm_block;
    const double sum = sum_block(values + begin, static_cast<int>(length), lane);
    if (lane == 0) {
      add_exactly(own, sum);
    }
  }
  __syncthreads();

  if (threadIdx.x < sum_slots && own[threadIdx.x] != 0) {
    atomicAdd(slots + threadIdx.x, own[threadIdx.x]);
  }
}

// ---- Rows ----

// A stable sort by counting: a row's place is the number of rows that go before it. Each block
// takes a warp's worth of rows, and each of its warps compares them with a share of all the
// indices.
__global__ void __launch_bounds__(block_threads)
    sort_moves_kernel(RowMove* moves, Indices indices, int count, std::int64_t height) {
  __shared__ std::int64_t others[block_threads];
  __shared__ int smaller[warp_threads];
  __shared__ int equal[warp_threads];
  __shared__ int equal_before[warp_threads];
  const int thread = static_cast<int>(threadIdx.x);
  const int lane = thread % warp_threads;
  const int row = static_cast<int>(blockIdx.x) * warp_threads + lane;
  const std::int64_t own = row < count ? indices[row] : 0;
  if (thread < warp_threads) {
    smaller[lane] = equal[lane] = equal_before[lane] = 0;
  }

  int own_smaller = 0;
  int own_equal = 0;
  int own_equal_before = 0;
  for (int first = 0; first < count; first += block_threads) {
    others[thread] = first + thread < count ? indices[first + thread] : 0;
    __syncthreads();
    const int end = min(thread - lane + warp_threads, count - first);
    for (int other = thread - lane; other < end; ++other) {
      own_smaller += others[other] < own;
      own_equal += others[other] == own;
      own_equal_before += others[other] == own && first + other < row;
    }
    __syncthreads();
  }
  atomicAdd(&smaller[lane], own_smaller);
  atomicAdd(&equal[lane], own_equal);
  atomicAdd(&equal_before[lane], own_equal_before);
  __syncthreads();

  if (thread < warp_threads && row < count) {
    const bool leads = equal_before[lane] == 0 && own >= 0 && own < height;
    moves[smaller[lane] + equal_before[lane]] = {own, row, leads ? equal[lane] : 0};
  }
}

// The blocks of a position's first move make all of them, so that no two threads share an element.
template <typename Source>
__global__ void __launch_bounds__(block_threads)
    add_rows_kernel(Table table, const Source* rows, const RowMove* moves) {
  const RowMove* own = moves + blockIdx.x;
  const std::int64_t repeats = own->repeats;
  for (std::int64_t column = std::int64_t{blockIdx.y} * block_threads + threadIdx.x;
       repeats > 0 && column < table.width; column += std::int64_t{gridDim.y} * block_threads) {
    float& target = table.data[own->position * table.width + column];
    float total = target;
    // A common token has thousands of moves, whose loads should not wait for one another.
#pragma unroll 8
    for (std::int64_t move = 0; move < repeats; ++move) {
      put(&total, total + widen(rows[own[move].row * table.width + column]));
    }
    target = total;
  }
}

template <typename Source>
cudaError_t add_rows_typed(cudaStream_t stream, Table table, const Source* rows,
                           const RowMove* moves, std::int64_t count) {
  constexpr unsigned most_blocks_a_row = 64;
  const dim3 grid(blocks_for(count, 1),
                  std::min(blocks_for(table.width, block_threads), most_blocks_a_row));
  return launch(add_rows_kernel<Source>, grid, block_threads, stream, table, rows, moves);
}

// One block, since there are few indices beside what is done with them.
__global__ void __launch_bounds__(block_threads)
    find_outside_kernel(std::int64_t* found, Indices indices, std::int64_t count,
                        IndexRange range) {
  constexpr unsigned long long nowhere = ~0ULL;
  __shared__ unsigned long long first;
  if (threadIdx.x == 0) {
    first = nowhere;
  }
  __syncthreads();
  unsigned long long own = nowhere;
  // Backwards, so that the loads need not wait for the comparisons.
#pragma unroll 8
  for (std::int64_t place = count - 1 - threadIdx.x; place >= 0; place -= block_threads) {
    own = range.allows(indices[place]) ? own : place;
  }
  if (own != nowhere) {
    atomicMin(&first, own);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    found[0] = static_cast<std::int64_t>(first);
    found[1] = first == nowhere ? 0 : indices[found[0]];
  }
}

__global__ void __launch_bounds__(block_threads)
    copy_ranges_kernel(float* target, const float* source, const CopyRange* ranges) {
  const CopyRange range = ranges[blockIdx.x];
  for (std::int64_t index = threadIdx.x; index < range.count; index += block_threads) {
    target[range.target + index] = source[range.source + index];
  }
}

}  // namespace

cudaError_t convert(cudaStream_t stream, Elements target, Elements source, std::int64_t count) {
  return assign(stream, target, source, false, count);
}

cudaError_t add(cudaStream_t stream, Elements target, Elements addend, std::int64_t count) {
  return assign(stream, target, addend, true, count);
}

cudaError_t sum(cudaStream_t stream, float* target, const float* const* terms, int term_count,
                std::int64_t count) {
  return for_each(stream, Sum{target, terms, term_count}, count);
}

cudaError_t scale(cudaStream_t stream, float* gradient, GradientScale scale, std::int64_t count) {
  return for_each(stream, Scale{gradient, scale}, count);
}

cudaError_t sgd(cudaStream_t stream, const Update& update, const SgdStep& step,
                std::int64_t count) {
  return for_each(stream, Optimize<SgdStep>{update, step}, count);
}

cudaError_t adam(cudaStream_t stream, const Update& update, const AdamStep& step,
                 std::int64_t count) {
  return for_each(stream, Optimize<AdamStep>{update, step}, count);
}

cudaError_t add_squares(cudaStream_t stream, unsigned long long* slots, const float* values,
                        std::int64_t count) {
  // Enough to fill a large GPU. More would only contend for the same few digits.
  constexpr unsigned most_blocks = 1024;
  const unsigned blocks = std::min(blocks_for(count, block_warps * norm_block), most_blocks);
  return launch(add_squares_kernel, blocks, block_threads, stream, slots, values, count);
}

cudaError_t add_rows(cudaStream_t stream, Table table, Indices indices, Elements rows,
                     std::int64_t count, RowMove* moves) {
  const cudaError_t error =
      launch(sort_moves_kernel, blocks_for(count, warp_threads), block_threads, stream, moves,
             indices, static_cast<int>(count), table.height);
  if (error != cudaSuccess) {
    return error;
  }
  return with_elements(
      rows, [&](auto* source) { return add_rows_typed(stream, table, source, moves, count); });
}

cudaError_t find_outside(cudaStream_t stream, std::int64_t* found, Indices indices,
                         std::int64_t count, IndexRange range) {
  return launch(find_outside_kernel, 1, block_threads, stream, found, indices, count, range);
}

cudaError_t copy_ranges(cudaStream_t stream, float* target, const float* source,
                        const CopyRange* ranges, std::int64_t range_count) {
  return launch(copy_ranges_kernel, blocks_for(range_count, 1), block_threads, stream, target,
                source, ranges);
}

cudaError_t gather(cudaStream_t stream, void* target, const void* source, const Strides& strides,
                   std::int64_t bytes) {
  std::int64_t offsets = strides.run_bytes | reinterpret_cast<std::intptr_t>(source);
  for (int axis = 0; axis < strides.axes; ++axis) {
    offsets |= strides.byte_steps[axis];
  }
  if (offsets % 4 == 0) {
    return gather_units<std::uint32_t>(stream, target, source, strides, bytes);
  }
  if (offsets % 2 == 0) {
    return gather_units<std::uint16_t>(stream, target, source, strides, bytes);
  }
  return gather_units<std::uint8_t>(stream, target, source, strides, bytes);
}

}  // namespace headrace::cuda::kernels
