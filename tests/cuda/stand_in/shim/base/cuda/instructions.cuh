// Takes the place of lib/base/cuda/instructions.cuh, whose comments say what each function does.
#pragma once

#include <cmath>
#include <cstring>
#include <vector>

#include "cuda/stand_in/shim/language.cuh"
#include "tensor/half.hpp"

namespace headrace::stand_in {

constexpr unsigned lanes = 32;
constexpr std::size_t copy_bytes = 16;

inline unsigned thread_in_block() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

struct PendingCopy {
  void* shared;
  const void* global;  // Null for zeros.
};

inline std::vector<PendingCopy>& pending_copies() {
  static auto* const of_threads = new std::vector<PendingCopy>[1024];  // Outlives exit().
  return of_threads[thread_in_block()];
}

// What every lane of the warp gave, until this lane's next call but one. No lane can be further
// ahead than that, so two sets of places spare a second meeting.
template <typename Value>
const Value* share_in_warp(const Value& own) {
  static Value shared[lanes][2][lanes];
  static bool turns[lanes][lanes];
  const unsigned warp = thread_in_block() / lanes;
  bool& turn = turns[warp][position.lane];
  turn = !turn;
  Value* const of_lanes = shared[warp][turn ? 1 : 0];
  of_lanes[position.lane] = own;
  __syncwarp();
  return of_lanes;
}

inline void check_aligned(const void* address) {
  if (reinterpret_cast<std::uintptr_t>(address) % copy_bytes != 0) {
    die("a row of 16 bytes is misaligned");
  }
}

}  // namespace headrace::stand_in

namespace headrace::cuda {

struct FourMatrices {
  std::uint32_t at[4];
};

// The bytes are NaN from the copy's start until it is awaited.
inline void start_copy(void* shared, const void* global, bool is_present) {
  stand_in::check_aligned(shared);
  stand_in::check_aligned(global);
  std::memset(shared, 0xff, stand_in::copy_bytes);
  stand_in::pending_copies().push_back({shared, is_present ? global : nullptr});
}

inline void await_copies() {
  constexpr char zeros[stand_in::copy_bytes] = {};
  for (const auto& [shared, global] : stand_in::pending_copies()) {
    std::memcpy(shared, global != nullptr ? global : zeros, stand_in::copy_bytes);
  }
  stand_in::pending_copies().clear();
}

template <bool Transposes>
FourMatrices load_matrices(const void* row) {
  struct Row {
    std::uint16_t at[8];
  };
  stand_in::check_aligned(row);
  const Row* rows = stand_in::share_in_warp(*static_cast<const Row*>(row));
  const unsigned own_row = stand_in::position.lane / 4;
  FourMatrices loaded{};
  for (unsigned matrix = 0; matrix < 4; ++matrix) {
    for (unsigned half = 0; half < 2; ++half) {
      const unsigned column = stand_in::position.lane % 4 * 2 + half;
      const std::uint32_t bits = Transposes ? rows[matrix * 8 + column].at[own_row]
                                            : rows[matrix * 8 + own_row].at[column];
      loaded.at[matrix] |= bits << (16 * half);
    }
  }
  return loaded;
}

inline void multiply_add(float (&sums)[4], const FourMatrices& square, std::uint32_t left,
                         std::uint32_t right) {
  struct Factors {
    FourMatrices square;
    std::uint32_t oblong[2];
  };
  const auto widen = [](std::uint32_t pair, unsigned depth) {
    return __uint_as_float(pair >> (depth % 2 * 16) << 16);
  };
  const Factors* of_lanes = stand_in::share_in_warp(Factors{square, {left, right}});
  const unsigned row = stand_in::position.lane / 4;
  for (unsigned sum = 0; sum < 4; ++sum) {
    const unsigned column = stand_in::position.lane % 4 * 2 + sum % 2;
    for (unsigned depth = 0; depth < 16; ++depth) {
      const unsigned side = depth / 8;
      const unsigned holder = depth % 8 / 2;
      sums[sum] += widen(of_lanes[row * 4 + holder].square.at[side * 2 + sum / 2], depth) *
                   widen(of_lanes[column * 4 + holder].oblong[side], depth);
    }
  }
}

inline std::uint32_t to_bf16_pair(float first, float second) {
  return __float_as_uint(static_cast<float>(BFloat16(first))) >> 16 |
         __float_as_uint(static_cast<float>(BFloat16(second)));
}

inline float quick_exp2(float value) { return exp2f(value); }
inline float quick_reciprocal(float value) { return 1 / value; }

}  // namespace headrace::cuda
