// Puts the engine's own tests on a GPU. All ranks share GPU 0, unless HEADRACE_TEST_OWN_GPUS is
// set, in which case each has its own and NCCL reduces. Sparse gradients stay rows only in the
// first.
#include <map>
#include <mutex>
#include <optional>

#include "cuda/engine/gpu.hpp"
#include "engine/harness/abi.hpp"

namespace headrace::gpu_testing {
namespace {

// Memory that is used again but never freed, since freeing waits for the whole GPU.
class Shelves {
 public:
  void* take(int device, std::size_t size) {
    const std::scoped_lock lock(mutex_);
    const auto idle = idle_.extract({device, size});
    void* block = idle ? idle.mapped() : nullptr;
    if (block == nullptr) {
      expect_cuda(cudaMalloc(&block, size + 1));
    }
    return block;
  }

  void give_back(int device, std::size_t size, void* block) {
    const std::scoped_lock lock(mutex_);
    idle_.emplace(std::pair(device, size), block);
  }

 private:
  std::mutex mutex_;
  std::multimap<std::pair<int, std::size_t>, void*> idle_;
};

struct Item {
  DLDevice device{};
  cudaStream_t stream = nullptr;
  std::vector<std::pair<std::size_t, void*>> offered;
};

class GpuMemory final : public testing::Memory {
 public:
  [[nodiscard]] std::map<std::string, std::string> keys() const override {
    if (secure_getenv("HEADRACE_TEST_OWN_GPUS") != nullptr) {
      return {{"headrace.device", "cuda"}};
    }
    return {
        {"headrace.device", "cuda"}, {"headrace.device_index", "0"}, {"sparse_gradients", "true"}};
  }

  // Every other layer brings a stream of its own.
  void begin(headrace_engine* engine, headrace_work* work) override {
    item().emplace();
    testing::expect(headrace_engine_device(engine, &item()->device));
    expect_cuda(cudaSetDevice(item()->device.device_id));
    if (headrace_work_layer(work) % 2 == 1) {
      cudaStream_t& stream = streams()[item()->device.device_id];
      if (stream == nullptr) {
        expect_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
      }
      testing::expect(headrace_work_set_stream(work, stream));
    }
    item()->stream = static_cast<cudaStream_t>(headrace_work_stream(work));
  }

  void end() override {
    if (!item()->offered.empty()) {
      expect_cuda(cudaStreamSynchronize(item()->stream));
    }
    for (const auto& [size, block] : item()->offered) {
      shelves_.give_back(item()->device.device_id, size, block);
    }
    item().reset();
  }

  void read(const DLTensor& view, std::span<char> bytes) override {
    if (view.device.device_type == kDLCPU) {
      return Memory::read(view, bytes);
    }
    copy(view.device, bytes.data(), view.data, bytes.size());
  }

  void write(const DLTensor& view, std::span<const char> bytes) override {
    copy(view.device, view.data, bytes.data(), bytes.size());
  }

  DLTensor offer(const testing::Tensor& tensor) override {
    DLTensor view = tensor.view();
    view.device = item()->device;
    view.data = shelves_.take(view.device.device_id, tensor.bytes.size());
    item()->offered.emplace_back(tensor.bytes.size(), view.data);
    write(view, tensor.bytes);
    return view;
  }

 private:
  static std::optional<Item>& item() {
    thread_local std::optional<Item> current;
    return current;
  }

  static std::map<int, cudaStream_t>& streams() {
    thread_local std::map<int, cudaStream_t> by_device;
    return by_device;
  }

  // Between runs, the engine promises that any stream will do.
  static void copy(DLDevice device, void* target, const void* source, std::size_t size) {
    if (!item()) {
      expect_cuda(cudaSetDevice(device.device_id));
      OwnStream().copy_now(target, source, size);
    } else if (size > 0) {
      expect_cuda(cudaMemcpyAsync(target, source, size, cudaMemcpyDefault, item()->stream));
      expect_cuda(cudaStreamSynchronize(item()->stream));
    }
  }

  Shelves shelves_;
};

const bool is_installed = (testing::Memory::install(std::make_unique<GpuMemory>()), true);

}  // namespace
}  // namespace headrace::gpu_testing
