#pragma once

#include <memory>
#include <vector>

#include "device/cuda/context.hpp"
#include "transport/transport.hpp"

namespace headrace::cuda {

// Carries payloads between GPUs over a transport, which must outlive it, by the shortest way that
// `gpu_direct` allows to each rank. Two ranks must give the same for each other, and never
// `within_machine`. For one thread at a time.
//
// A send reads its payloads, and a receive writes the buffers that it was given, after all that was
// on the compute stream when it was posted. A receive without buffers gets the transport's own
// memory. A transfer that fails is never done: it fails the world instead.
[[nodiscard]] std::shared_ptr<PointToPoint> make_device_transport(
    std::shared_ptr<Context> context, Transport& transport, std::vector<GpuDirect> gpu_direct);

}  // namespace headrace::cuda
