// A GPU's side of the seam, and the module's entry.
#include "base/cuda/usable.hpp"
#include "models/cuda/operations.hpp"
#include "models/devices.hpp"

namespace headrace::models::gpu {
namespace {

LossJob loss_job(spec::Loss loss, const Pass& pass, const Rows& predictions, const Rows& saved) {
  return {predictions, saved, loss == spec::Loss::cross_entropy ? pass.target_classes : Indices{},
          pass.target_values};
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(int device, DType dtype, cuda::Stream own_stream, Multiplier multiplier)
      : device_(device),
        own_stream_(std::move(own_stream)),
        workspace_(device, dtype, std::move(multiplier)) {}

  ~CudaBackend() override { closing_.emplace(device_); }

  [[nodiscard]] bool is_host() const override { return false; }
  [[nodiscard]] DType dtype() const override { return workspace_.dtype(); }

  [[nodiscard]] std::int64_t stride(std::int64_t columns, DType dtype) const override {
    return aligned_stride(columns, dtype);
  }

  std::unique_ptr<Operation> make(const spec::Kind& kind, std::uint64_t stream) override {
    return make_operation(workspace_, kind, stream);
  }

  Result<Buffer> allocate(std::size_t size) override { return allocate_on(device_, size); }

  Status copy(void* target, const void* source, std::size_t bytes) override {
    const cuda::DeviceScope scope(device_);
    TRY(cuda::check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, own_stream_.get()),
                    "copy a tensor"));
    return cuda::check(cudaStreamSynchronize(own_stream_.get()), "copy a tensor");
  }

  Status queue(void* stream, std::int64_t run, const Body& body) override {
    const cuda::DeviceScope scope(device_);
    TRY(workspace_.begin(static_cast<cudaStream_t>(stream), run));
    return body();
  }

  Result<double> time(std::int64_t run, const Body& body) override {
    const cuda::DeviceScope scope(device_);
    TRY(workspace_.begin(own_stream_.get(), run));
    const cuda::Event start = TRY(cuda::record(own_stream_.get(), cudaEventDefault));
    TRY(body());
    const cuda::Event end = TRY(cuda::record(own_stream_.get(), cudaEventDefault));
    TRY(cuda::check(cudaEventSynchronize(end.get()), "finish its work"));
    float milliseconds = 0;
    TRY(cuda::check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "time its work"));
    return milliseconds / 1e3;
  }

  Result<std::byte*> scratch(std::int64_t bytes) override { return workspace_.for_layer(bytes); }

  Result<const LossSum*> loss_forward(spec::Loss loss, const Pass& pass, const Rows& predictions,
                                      const Rows& saved) override {
    Rows room = Rows::dense(nullptr, pass.tokens(), sizeof(LossSum) / sizeof(float));
    TRY(workspace_.for_operation({&room}));
    auto* const losses = static_cast<LossSum*>(room.data);
    TRY(launched(
        loss_of_rows(loss_job(loss, pass, predictions, saved), losses, workspace_.stream())));
    TRY(launched(total_loss(losses, pass.tokens(), workspace_.stream())));
    return losses;
  }

  Status loss_backward(spec::Loss loss, const Pass& pass, const Tape& predictions, float factor,
                       const Epilogue& epilogue) override {
    const LossJob job = loss_job(loss, pass, predictions.input, predictions.saved);
    TRY(launched(loss_gradient(job, factor, workspace_.stream())));
    return workspace_.finish(pass, predictions.input, epilogue);
  }

 private:
  int device_;
  // Outlasts the rest: destroying a stream on a thread with no device would take memory on GPU 0.
  std::optional<cuda::DeviceScope> closing_;
  cuda::Stream own_stream_;
  Workspace workspace_;  // Goes first: freeing its memory waits for all that uses the rest.
};

Result<std::unique_ptr<Backend>> make_backend(int device, DType dtype) {
  TRY(cuda::check_usable(device));
  const cuda::DeviceScope scope(device);
  cuda::Stream stream = TRY(cuda::make_stream());
  Multiplier multiplier = TRY(Multiplier::make(device));
  return std::make_unique<CudaBackend>(device, dtype, std::move(stream), std::move(multiplier));
}

}  // namespace
}  // namespace headrace::models::gpu

const void* headrace_models_cuda_module(const char* version) {
  static constexpr headrace::models::CudaModule offered{headrace::models::gpu::make_backend};
  return std::string_view(version) == HEADRACE_VERSION ? &offered : nullptr;
}
