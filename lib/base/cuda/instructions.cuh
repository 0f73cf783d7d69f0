// Instructions of compute capability 8.0 that CUDA C++ has no word for. Tests replace this header
// with one that does the same on the CPU.
//
// A warp holds an 8 x 8 matrix of bf16 in one register a lane: lane i has row i / 4, and columns
// 2 * (i % 4) and the next. In the same way it holds one of fp32 in two registers a lane.
#pragma once

#include <cstdint>

namespace headrace::cuda {

struct FourMatrices {
  std::uint32_t at[4];
};

// Starts to copy 16 bytes to shared memory, or to write zeros there if they are not present.
__device__ __forceinline__ void start_copy(void* shared, const void* global, bool is_present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                   static_cast<std::uint32_t>(__cvta_generic_to_shared(shared))),
               "l"(global), "r"(is_present ? 16 : 0)
               : "memory");
}

// Waits for this thread's copies. Other threads see them after a barrier.
__device__ __forceinline__ void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Lane i gives the address, in shared memory, of row i % 8 of matrix i / 8.
template <bool Transposes>
__device__ __forceinline__ FourMatrices load_matrices(const void* row) {
  const auto address = static_cast<std::uint32_t>(__cvta_generic_to_shared(row));
  FourMatrices loaded;
  if constexpr (Transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(loaded.at[0]), "=r"(loaded.at[1]), "=r"(loaded.at[2]), "=r"(loaded.at[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(loaded.at[0]), "=r"(loaded.at[1]), "=r"(loaded.at[2]), "=r"(loaded.at[3])
                 : "r"(address)
                 : "memory");
  }
  return loaded;
}

// Adds to 16 x 8 sums (upper matrix, then lower) the product of a 16 x 16 factor (upper left, lower
// left, upper right, lower right) and the transpose of an 8 x 16 one (left, right).
__device__ __forceinline__ void multiply_add(float (&sums)[4], const FourMatrices& square,
                                             std::uint32_t left, std::uint32_t right) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(square.at[0]), "r"(square.at[1]), "r"(square.at[2]), "r"(square.at[3]), "r"(left),
        "r"(right));
}

// Rounds each to the nearest, and ties to even. The first takes the low half.
__device__ __forceinline__ std::uint32_t to_bf16_pair(float first, float second) {
  std::uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// Each is within two units in the last place, and gives zero for a subnormal result.
__device__ __forceinline__ float quick_exp2(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}
__device__ __forceinline__ float quick_reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

}  // namespace headrace::cuda
