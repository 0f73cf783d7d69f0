// A thread works on eight neighbouring values at a time, which move in 16-byte words if they can.
//
// A matrix's dtype is a branch that all threads take alike, not a template's parameter. Memory
// limits these kernels, so that costs them little, and each is compiled once.
#pragma once

#include <bit>
#include <cstdint>
#include <numbers>

#include "base/cuda/instructions.cuh"
#include "base/cuda/launch.cuh"
#include "base/hash.hpp"
#include "models/kernels/cuda/device/launches.hpp"

namespace headrace::models::gpu {

constexpr int pack_size = 8;

struct Pack {
  float at[pack_size];
};

struct alignas(16) Words {
  std::uint32_t at[4];
};

// A loop over an array must be unrolled, or the array could not live in registers.
template <int Count, typename Body>
__device__ __forceinline__ void unrolled(const Body& body) {
#ifdef __CUDACC__
#pragma unroll
#endif
  for (int index = 0; index < Count; ++index) {
    body(index);
  }
}

template <typename Body>
__device__ __forceinline__ void for_pack(const Body& body) {
  unrolled<pack_size>(body);
}

__device__ __forceinline__ float from_bf16(std::uint32_t bits) {
  return std::bit_cast<float>(bits << 16U);
}

// The rounding of the exponent costs accuracy only where the result is far from 1.
__device__ __forceinline__ float quick_exp(float value) {
  return cuda::quick_exp2(value * std::numbers::log2e_v<float>);
}

struct Sigmoid {
  float value;
  float slope;
};

// From the sigmoids of |x| and of -|x|, neither of which can overflow or cancel.
__device__ __forceinline__ Sigmoid sigmoid_of(float x) {
  const float odds = quick_exp(-fabsf(x));
  const float upper = cuda::quick_reciprocal(1 + odds);
  const float lower = odds * upper;
  return {x < 0 ? lower : upper, lower * upper};
}

__device__ __forceinline__ bool moves_in_words(const void* address, std::int64_t count) {
  return count >= pack_size && reinterpret_cast<std::uintptr_t>(address) % sizeof(Words) == 0;
}

__device__ __forceinline__ float load_one(const void* address, DType dtype, int index) {
  return dtype == DType::f32 ? static_cast<const float*>(address)[index]
                             : from_bf16(static_cast<const std::uint16_t*>(address)[index]);
}

// Gives `filler` for what lies beyond the matrix's columns.
__device__ __forceinline__ Pack load(const Rows& matrix, std::int64_t row, std::int64_t column,
                                     float filler = 0) {
  const void* address = matrix.at(row, column);
  const std::int64_t count = matrix.columns - column;
  Pack pack;
  if (!moves_in_words(address, count)) {
    for_pack([&](int index) {
      pack.at[index] = index < count ? load_one(address, matrix.dtype, index) : filler;
    });
  } else if (matrix.dtype == DType::f32) {
    const Words low = static_cast<const Words*>(address)[0];
    const Words high = static_cast<const Words*>(address)[1];
    for_pack([&](int index) {
      pack.at[index] = std::bit_cast<float>(index < 4 ? low.at[index % 4] : high.at[index % 4]);
    });
  } else {
    const Words words = *static_cast<const Words*>(address);
    for_pack([&](int index) {
      pack.at[index] = from_bf16(words.at[index / 2] >> (index % 2 == 0 ? 0U : 16U));
    });
  }
  return pack;
}

// Leaves out what lies beyond the matrix's columns.
__device__ __forceinline__ void store(const Pack& pack, const Rows& matrix, std::int64_t row,
                                      std::int64_t column) {
  void* address = matrix.at(row, column);
  const std::int64_t count = matrix.columns - column;
  if (!moves_in_words(address, count)) {
    for_pack([&](int index) {
      if (index < count && matrix.dtype == DType::f32) {
        static_cast<float*>(address)[index] = pack.at[index];
      } else if (index < count) {
        static_cast<std::uint16_t*>(address)[index] =
            static_cast<std::uint16_t>(cuda::to_bf16_pair(pack.at[index], 0));
      }
    });
  } else if (matrix.dtype == DType::f32) {
    Words halves[2];
    for_pack([&](int index) {
      halves[index / 4].at[index % 4] = std::bit_cast<std::uint32_t>(pack.at[index]);
    });
    static_cast<Words*>(address)[0] = halves[0];
    static_cast<Words*>(address)[1] = halves[1];
  } else {
    Words words;
    unrolled<pack_size / 2>([&](int pair) {
      words.at[pair] = cuda::to_bf16_pair(pack.at[2 * pair], pack.at[2 * pair + 1]);
    });
    *static_cast<Words*>(address) = words;
  }
}

__device__ __forceinline__ void add(const Pack& addend, Pack& sum) {
  for_pack([&](int index) { sum.at[index] += addend.at[index]; });
}

// One value of an f32 matrix.
__device__ __forceinline__ float& element(const Rows& matrix, std::int64_t row,
                                          std::int64_t column) {
  return *static_cast<float*>(matrix.at(row, column));
}

// Draws the mask that the CPU's dropout kernel does, for a row with this key.
__device__ __forceinline__ float dropout_factor(std::uint64_t key, std::int64_t column,
                                                float probability) {
  auto bits = static_cast<std::uint32_t>(key + static_cast<std::uint64_t>(column));
  bits = (bits ^ (bits >> 16U)) * 0x85ebca6bU;
  bits ^= static_cast<std::uint32_t>(key >> 32U);
  bits = (bits ^ (bits >> 13U)) * 0xc2b2ae35U;
  const auto threshold = static_cast<std::uint32_t>(probability * 0x1p32F);
  return (bits ^ (bits >> 16U)) < threshold ? 0 : 1 / (1 - probability);
}

__device__ __forceinline__ void drop(Pack& pack, std::int64_t column, std::uint64_t key,
                                     float probability) {
  for_pack([&](int index) { pack.at[index] *= dropout_factor(key, column + index, probability); });
}

}  // namespace headrace::models::gpu
