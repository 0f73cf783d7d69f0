#include "models/kernels/cpu/bf16.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "models/kernels/cpu/amx.hpp"
#endif

namespace headrace::models {

#ifdef __x86_64__
namespace {

struct Features {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;

  explicit Features(unsigned subleaf) { __get_cpuid_count(7, subleaf, &eax, &ebx, &ecx, &edx); }
};

bool has_avx512_bf16() {
  return best_kernels().pairs != nullptr && (Features(1).eax & bit_AVX512BF16) != 0;
}

bool has_amx() {
  constexpr unsigned bf16_and_tiles = 1U << 22U | 1U << 24U;
  return (Features(0).edx & bf16_and_tiles) == bf16_and_tiles;
}

// The registers enlarge a signal's frame, so Linux refuses if a thread's signal stack is too small.
bool may_use_amx() {
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int tile_data = 18;               // XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}

// Written out, since the compilers' macros take no template's argument for a register.
struct AmxInstructions {
  static void configure(const amx::Configuration& shapes) {
    asm volatile("ldtilecfg %0" : : "m"(shapes));
  }

  static void release() { asm volatile("tilerelease"); }

  template <int tile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(tile));
  }

  template <int tile>
  static void load(ConstMatrix from) {
    asm volatile("tileloadd (%1,%2,4), %%tmm%c0"
                 :
                 : "i"(tile), "r"(from.data), "r"(from.stride)
                 : "memory");
  }

  template <int tile>
  static void store(Matrix to) {
    asm volatile("tilestored %%tmm%c0, (%1,%2,4)"
                 :
                 : "i"(tile), "r"(to.data), "r"(to.stride)
                 : "memory");
  }

  template <int sums, int left, int right>
  static void add_product() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(left), "i"(right));
  }
};

PairKernels make_amx_kernels() {
  PairKernels kernels = *best_kernels().pairs;
  kernels.multiply_block = [](const BlockProduct& block, Prefetcher& upcoming) {
    amx::multiply_block<AmxInstructions>(block, upcoming, *best_kernels().pairs);
  };
  return kernels;
}

}  // namespace

const char* bf16_instructions() {
  if (!has_avx512_bf16()) {
    return nullptr;
  }
  return has_amx() ? "AMX" : "AVX-512 BF16";
}

const PairKernels* best_pair_kernels() {
  if (!has_avx512_bf16()) {
    return nullptr;
  }
  if (has_amx() && may_use_amx()) {
    static const PairKernels amx_kernels = make_amx_kernels();
    return &amx_kernels;
  }
  return best_kernels().pairs;
}
#else
const char* bf16_instructions() { return nullptr; }
const PairKernels* best_pair_kernels() { return nullptr; }
#endif

}  // namespace headrace::models
