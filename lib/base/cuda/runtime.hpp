// What both CUDA modules, the engine's and the built-in layers', need of the runtime.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string_view>

#include "base/result.hpp"

namespace headrace::cuda {

// `doing` completes "CUDA cannot ...".
inline Status check(cudaError_t error, std::string_view doing) {
  if (error == cudaSuccess) {
    return {};
  }
  // Or a later launch would be blamed for it.
  cudaGetLastError();
  return fail(error == cudaErrorMemoryAllocation ? Code::memory : Code::unavailable,
              "CUDA cannot {}: {}", doing, cudaGetErrorString(error));
}

// A function of the driver, which is not linked; null if there is no driver.
template <typename Function>
Function* driver_function(const char* name) {
  constexpr unsigned version = 12000;
  void* address = nullptr;
  cudaGetDriverEntryPointByVersion(name, &address, version, cudaEnableDefault, nullptr);
  return reinterpret_cast<Function*>(address);
}

// Makes a device the calling thread's, and gives what restore_context() needs to undo that. A
// failure shows in the calls that follow.
inline void* select_device(int device) {
  static auto* const get_context = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  CUcontext previous = nullptr;
  if (get_context != nullptr) {
    get_context(&previous);
  }
  cudaSetDevice(device);
  return previous;
}

// Selecting the earlier device instead would take memory on GPU 0 for a thread that had none.
inline void restore_context(void* previous) {
  static auto* const set_context = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  if (set_context != nullptr) {
    set_context(static_cast<CUcontext>(previous));
  }
}

class DeviceScope {
 public:
  explicit DeviceScope(int device) : previous_(select_device(device)) {}
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() { restore_context(previous_); }

 private:
  void* previous_;
};

struct DestroyStream {
  void operator()(cudaStream_t stream) const { cudaStreamDestroy(stream); }
};
struct DestroyEvent {
  void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
};
using Stream = std::unique_ptr<CUstream_st, DestroyStream>;
using Event = std::unique_ptr<CUevent_st, DestroyEvent>;

// On the calling thread's device. It does not wait for the default stream, which is the host's.
inline Result<Stream> make_stream() {
  cudaStream_t stream = nullptr;
  TRY(check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream"));
  return Stream(stream);
}

// An event that happens once all that is on `stream` now is done.
inline Result<Event> record(cudaStream_t stream, unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t handle = nullptr;
  TRY(check(cudaEventCreateWithFlags(&handle, flags), "make an event"));
  Event event(handle);
  TRY(check(cudaEventRecord(handle, stream), "record an event"));
  return event;
}

inline Result<bool> has_happened(const Event& event) {
  const cudaError_t state = cudaEventQuery(event.get());
  if (state == cudaErrorNotReady) {
    return false;
  }
  TRY(check(state, "finish its work"));
  return true;
}

// What is queued on `later` from now on waits for the event.
inline Status wait_for(cudaStream_t later, const Event& event) {
  return check(cudaStreamWaitEvent(later, event.get(), 0), "make a stream wait");
}

// The same, for all that is on `earlier` now.
inline Status wait_for(cudaStream_t later, cudaStream_t earlier) {
  return wait_for(later, TRY(record(earlier)));
}

}  // namespace headrace::cuda
