#include <algorithm>
#include <set>

#include "collective/nccl/nccl_collectives.hpp"
#include "device/cuda/cuda_device.hpp"
#include "device/cuda/memory.hpp"
#include "engine/backend.hpp"
#include "transport/cuda/device_carrier.hpp"

namespace headrace::cuda {
namespace {

Result<Backend> open(int index, Transport& transport, const CudaModule::Survey& survey) {
  const Result<std::shared_ptr<Context>> opened = Context::open(index, transport);
  const std::vector<std::uint64_t> gpus =
      TRY(survey(opened.ok() ? identify_gpu(index) : opened.error()));
  const std::shared_ptr<Context>& context = opened.value();

  const Reach own = transport.reach({index, select_device, restore_context});
  const auto reach = static_cast<Reach>(std::ranges::min(TRY(survey(static_cast<int>(own)))));

  const std::vector<std::uint64_t> indices = TRY(survey(index));

  Backend backend;
  backend.device = TRY(make_device(context));
  backend.carrier = make_carrier(context, transport, reach);
  // NCCL is not for threads of one process, where one's kernel can block another's allocation. Nor
  // is it for ranks that share a GPU.
  if (reach == Reach::hands_over) {
    for (const std::uint64_t peer : indices) {
      context->reach_directly(static_cast<int>(peer));
    }
  } else if (std::set(gpus.begin(), gpus.end()).size() == gpus.size()) {
    backend.collectives = nccl::make_collectives(context, reach == Reach::transfers);
  }
  return backend;
}

}  // namespace
}  // namespace headrace::cuda

const void* headrace_cuda_module(const char* version) {
  static constexpr headrace::CudaModule offered{
      .open = headrace::cuda::open,
      .describe = headrace::cuda::describe,
      .send_shortages_to = headrace::cuda::send_shortages_to};
  return std::string_view(version) == HEADRACE_VERSION ? &offered : nullptr;
}
