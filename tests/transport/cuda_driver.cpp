// Stands in for libcuda and NVML under a real CUDA-aware UCX. There is one GPU. Its memory is files
// that other processes can open, and all its streams are one slow queue. Whatever needs a context
// fails without one. UCX binds lazily, so a call that is missing here ends the process.
#include "cuda_driver.hpp"

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

struct CUctx_st {};
struct CUstream_st {};
struct CUevent_st {
  std::uint64_t after = 0;  // It has happened once the queue has done this many jobs.
};

namespace {

using headrace::testing::DriverCounts;

// Long enough for whoever waits for a large copy to fall asleep.
constexpr std::chrono::milliseconds copy_time(5);
constexpr std::size_t largest_quick_copy = std::size_t{64} << 10U;

std::byte* as_pointer(CUdeviceptr address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
  return reinterpret_cast<std::byte*>(address);
}

struct Block {
  CUdeviceptr start;
  std::size_t size;
  std::byte* contents;
  int file;
  unsigned long long id;
};

struct IpcHandle {
  pid_t process;
  int file;
  std::size_t size;
};

class Gpu {
 public:
  CUresult map(int file, std::size_t size, CUdeviceptr* address) {
    void* start = mmap(nullptr, size, PROT_NONE, MAP_SHARED, file, 0);
    void* contents = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (start == MAP_FAILED || contents == MAP_FAILED) {
      return CUDA_ERROR_MAP_FAILED;
    }
    *address = reinterpret_cast<CUdeviceptr>(start);
    const std::scoped_lock lock(mutex_);
    blocks_[*address] = {*address, size, static_cast<std::byte*>(contents), file, ++last_id_};
    return CUDA_SUCCESS;
  }

  CUresult unmap(CUdeviceptr address) {
    drain();
    const std::scoped_lock lock(mutex_);
    const auto node = blocks_.extract(address);
    if (!node) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    munmap(as_pointer(address), node.mapped().size);
    munmap(node.mapped().contents, node.mapped().size);
    close(node.mapped().file);
    return CUDA_SUCCESS;
  }

  std::optional<Block> find(CUdeviceptr address) {
    const std::scoped_lock lock(mutex_);
    const auto next = blocks_.upper_bound(address);
    if (next == blocks_.begin()) {
      return std::nullopt;
    }
    const Block& block = std::prev(next)->second;
    return address < block.start + block.size ? std::optional(block) : std::nullopt;
  }

  std::byte* contents_of(CUdeviceptr address) {
    const std::optional<Block> block = find(address);
    return block ? block->contents + (address - block->start) : as_pointer(address);
  }

  void queue(std::function<void()> job) {
    std::call_once(started_, [this] { std::thread([this] { run(); }).detach(); });
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(job));
    ++queued;
    changed_.notify_all();
  }

  void drain() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return done == queued; });
  }

  DriverCounts count(std::int64_t DriverCounts::* counter, std::size_t amount = 1) {
    const std::scoped_lock lock(mutex_);
    counts_.*counter += static_cast<std::int64_t>(amount);
    return counts_;
  }

  CUctx_st primary;
  std::atomic<int> retainers = 0;
  std::atomic<bool> is_initialized = false;
  std::atomic<std::uint64_t> queued = 0;
  std::atomic<std::uint64_t> done = 0;

 private:
  [[noreturn]] void run() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return !jobs_.empty(); });
      const std::function<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      job();
      lock.lock();
      ++done;
      changed_.notify_all();
    }
  }

  std::once_flag started_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;
  std::map<CUdeviceptr, Block> blocks_;
  unsigned long long last_id_ = 0;
  DriverCounts counts_;
};

Gpu& gpu() {
  static auto* const never_destroyed = new Gpu;
  return *never_destroyed;
}

// The last is current. It outlives the thread, for UCX's destructors.
std::vector<CUcontext>& contexts() {
  thread_local auto* const stack = new std::vector<CUcontext>{nullptr};
  return *stack;
}

CUresult need_context() {
  return contexts().back() == nullptr ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

template <typename T>
CUresult answer(void* place, T value) {
  *static_cast<T*>(place) = value;
  return CUDA_SUCCESS;
}

CUresult describe_pointer(void* place, CUpointer_attribute attribute, CUdeviceptr address) {
  const std::optional<Block> block = gpu().find(address);
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return answer<int>(place, block ? CU_MEMORYTYPE_DEVICE : 0);
    case CU_POINTER_ATTRIBUTE_CONTEXT: return answer(place, block ? &gpu().primary : nullptr);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return answer(place, block ? block->id : 0);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: return answer<int>(place, block ? 1 : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return answer<int>(place, 0);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: return answer<std::uint64_t>(place, 0);
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
}

}  // namespace

namespace headrace::testing {

DriverCounts driver_counts() { return gpu().count(&DriverCounts::exports, 0); }

std::byte* behind_device_address(const void* address) {
  return gpu().contents_of(reinterpret_cast<CUdeviceptr>(address));
}

}  // namespace headrace::testing

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the header's are not our style.

// ---- The device ----

CUresult cuInit(unsigned /*flags*/) {
  gpu().is_initialized = true;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  return answer(static_cast<void*>(text), "the stand-in refuses");
}

CUresult cuGetProcAddress(const char* /*name*/, void** function, int /*version*/,
                          cuuint64_t /*flags*/, CUdriverProcAddressQueryResult* result) {
  *function = nullptr;
  // The CUDA runtime, which `headrace info` loads too, asks for no result.
  return result == nullptr ? CUDA_SUCCESS : answer(result, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}

CUresult cuDeviceGetCount(int* count) {
  return gpu().is_initialized ? answer(count, 1) : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) { return answer(device, ordinal); }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  return answer(value, attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0);
}

CUresult cuDeviceGetName(char* name, int capacity, CUdevice /*device*/) {
  std::strncpy(name, "stand-in", capacity);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice /*device*/) { return answer(uuid, CUuuid{"GPU"}); }

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice /*device*/) {
  return answer(bytes, std::size_t{80} << 30U);
}

// ---- Contexts ----

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  ++gpu().retainers;
  return answer(static_cast<void*>(context), &gpu().primary);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) {
  --gpu().retainers;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice /*device*/, unsigned* flags, int* is_active) {
  *flags = 0;
  return answer(is_active, gpu().retainers > 0 ? 1 : 0);
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return answer(static_cast<void*>(context), contexts().back());
}

CUresult cuCtxPushCurrent(CUcontext context) {
  contexts().push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (context != nullptr) {
    *context = contexts().back();
  }
  contexts().pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  *device = 0;
  return need_context();
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  *id = 1;
  return context == nullptr ? need_context() : CUDA_SUCCESS;
}

// ---- Memory ----

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t size) {
  if (need_context() != CUDA_SUCCESS) {
    return need_context();
  }
  const int file = memfd_create("device memory", MFD_CLOEXEC);
  if (ftruncate(file, static_cast<off_t>(size)) != 0) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  return gpu().map(file, size, address);
}

CUresult cuMemFree(CUdeviceptr address) { return gpu().unmap(address); }

CUresult cuMemGetAddressRange(CUdeviceptr* start, std::size_t* size, CUdeviceptr address) {
  const std::optional<Block> block = gpu().find(address);
  if (!block) {
    return CUDA_ERROR_NOT_FOUND;
  }
  *start = block->start;
  *size = block->size;
  return need_context();
}

// No memory here is made of such handles.
CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* /*handle*/, void* /*address*/) {
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetAllocationGranularity(std::size_t* /*granularity*/,
                                       const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemHostRegister(void* /*address*/, std::size_t /*size*/, unsigned /*flags*/) {
  gpu().count(&DriverCounts::pinnings);
  return need_context();
}

CUresult cuMemHostUnregister(void* /*address*/) { return need_context(); }

CUresult cuPointerGetAttribute(void* place, CUpointer_attribute attribute, CUdeviceptr address) {
  return gpu().find(address) ? describe_pointer(place, attribute, address)
                             : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** places,
                                CUdeviceptr address) {
  CUresult result = CUDA_SUCCESS;
  for (unsigned index = 0; index < count && result == CUDA_SUCCESS; ++index) {
    result = describe_pointer(places[index], attributes[index], address);
  }
  return result;
}

CUresult cuPointerSetAttribute(const void* /*value*/, CUpointer_attribute /*attribute*/,
                               CUdeviceptr /*address*/) {
  return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  const std::optional<Block> block = gpu().find(address);
  if (!block) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  gpu().count(&DriverCounts::exports);
  const IpcHandle own{getpid(), block->file, block->size};
  *handle = {};
  std::memcpy(handle, &own, sizeof own);
  return need_context();
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned /*flags*/) {
  if (need_context() != CUDA_SUCCESS) {
    return need_context();
  }
  IpcHandle theirs{};
  std::memcpy(&theirs, &handle, sizeof theirs);
  const std::string path =
      "/proc/" + std::to_string(theirs.process) + "/fd/" + std::to_string(theirs.file);
  return gpu().map(open(path.c_str(), O_RDWR | O_CLOEXEC), theirs.size, address);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return gpu().unmap(address); }

// ---- Streams and events ----

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  static CUstream_st only;
  *stream = &only;
  return need_context();
}

CUresult cuStreamDestroy(CUstream /*stream*/) { return CUDA_SUCCESS; }

CUresult cuStreamSynchronize(CUstream /*stream*/) {
  gpu().drain();
  return CUDA_SUCCESS;
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void* data,
                             unsigned /*flags*/) {
  gpu().count(&DriverCounts::callbacks);
  gpu().queue([=] { callback(stream, CUDA_SUCCESS, data); });
  return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, std::size_t size,
                       CUstream /*stream*/) {
  const bool is_on_gpu = gpu().find(target) && gpu().find(source);
  gpu().count(is_on_gpu ? &DriverCounts::bytes_on_gpu : &DriverCounts::bytes_via_cpu, size);
  gpu().queue([size, to = gpu().contents_of(target), from = gpu().contents_of(source)] {
    if (size > largest_quick_copy) {
      std::this_thread::sleep_for(copy_time);
    }
    std::copy_n(from, size, to);
  });
  return need_context();
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, std::size_t size,
                           CUstream stream) {
  return cuMemcpyAsync(target, source, size, stream);
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return need_context();
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream /*stream*/) {
  event->after = gpu().queued;
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  return gpu().done >= event->after ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

// ---- NVML, which starts and then knows nothing ----

#pragma GCC visibility push(default)
extern "C" {

constexpr int nvml_not_supported = 3;

int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
const char* nvmlErrorString() { return "the stand-in does not know"; }
int nvmlDeviceGetCount_v2() { return nvml_not_supported; }
int nvmlDeviceGetHandleByIndex_v2() { return nvml_not_supported; }
int nvmlDeviceGetFieldValues() { return nvml_not_supported; }
int nvmlDeviceGetGpuFabricInfo() { return nvml_not_supported; }
int nvmlDeviceGetGpuFabricInfoV() { return nvml_not_supported; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return nvml_not_supported; }
int nvmlDeviceGetPciInfo_v3() { return nvml_not_supported; }
}
#pragma GCC visibility pop

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
