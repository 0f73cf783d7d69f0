// The CPU's memory and clock.
#include <ctime>

#include "models/kernels/cpu/bf16.hpp"
#include "models/kernels/cpu/kernels.hpp"
#include "models/kernels/devices.hpp"

namespace headrace::models::cpu {
namespace {

double seconds_on(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

// One thread's CPU time leaves out what other processes take from it, such as ranks that are still
// starting. Some sandboxes count it only in ticks of milliseconds, and are then no use.
clockid_t steadiest_clock(int threads) {
  const double before = seconds_on(CLOCK_THREAD_CPUTIME_ID);
  const double advance = seconds_on(CLOCK_THREAD_CPUTIME_ID) - before;
  const bool is_fine = advance > 0 && advance < 1e-4;
  return threads == 1 && is_fine ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC;
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, DType products)
      : workspace_(threads, products == DType::bf16 ? best_pair_kernels() : nullptr),
        clock_(steadiest_clock(threads)) {}

  [[nodiscard]] bool is_host() const override { return true; }
  [[nodiscard]] DType dtype() const override { return DType::f32; }
  [[nodiscard]] DType product_dtype() const override {
    return workspace_.pairs != nullptr ? DType::bf16 : DType::f32;
  }

  [[nodiscard]] std::int64_t stride(std::int64_t columns, DType /*dtype*/) const override {
    return padded_stride(columns);
  }

  Result<Buffer> allocate(std::size_t size) override { return HostMemory().allocate(size); }

  Status copy(void* target, const void* source, std::size_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(source), bytes, static_cast<std::byte*>(target));
    return {};
  }

  Status queue(void* /*stream*/, std::int64_t /*run*/, const Body& body) override { return body(); }

  Result<double> time(std::int64_t run, const Body& body) override {
    const double start = seconds_on(clock_);
    TRY(queue(nullptr, run, body));
    return seconds_on(clock_) - start;
  }

  Result<std::byte*> scratch(std::int64_t bytes) override { return reserve(for_layer_, bytes); }

  Result<std::byte*> caller_scratch(std::int64_t bytes) override {
    return reserve(for_caller_, bytes);
  }

  Kernels& kernels() override { return *kernels_; }

 private:
  static Result<std::byte*> reserve(Scratch& scratch, std::int64_t bytes) {
    const std::int64_t floats = divide_rounding_up(bytes, std::int64_t{sizeof(float)});
    return reinterpret_cast<std::byte*>(TRY(scratch.reserve(floats)));
  }

  Workspace workspace_;
  std::unique_ptr<Kernels> kernels_ = make_kernels(workspace_);
  Scratch for_layer_;
  Scratch for_caller_;
  clockid_t clock_;
};

}  // namespace
}  // namespace headrace::models::cpu

namespace headrace::models {

std::unique_ptr<Backend> make_cpu_backend(int threads, DType products) {
  return std::make_unique<cpu::CpuBackend>(threads, products);
}

}  // namespace headrace::models
