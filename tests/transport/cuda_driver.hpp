// What a test may ask of the stand-in for the CUDA driver, beside the driver's own functions.
#pragma once

#include <cstddef>
#include <cstdint>

namespace headrace::testing {

// In this process, since it began.
struct DriverCounts {
  std::int64_t exports = 0;        // Of an allocation to other processes.
  std::int64_t bytes_on_gpu = 0;   // Copied from device memory to device memory.
  std::int64_t bytes_via_cpu = 0;  // Copied to or from the CPU's memory.
  std::int64_t pinnings = 0;       // Of the CPU's memory.
  std::int64_t callbacks = 0;      // By which a stream wakes a sleeping UCX.
};

[[gnu::visibility("default")]] DriverCounts driver_counts();

// Where the CPU can read and write device memory, which faults at its own address.
[[gnu::visibility("default")]] std::byte* behind_device_address(const void* address);

}  // namespace headrace::testing
