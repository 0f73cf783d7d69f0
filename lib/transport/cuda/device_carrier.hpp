#pragma once

#include <memory>
#include <vector>

#include "device/cuda/context.hpp"
#include "transport/transport.hpp"

namespace headrace::cuda {

// Carries payloads between GPUs over a transport, which must outlive it, by the shortest way that
// `reaches` allows to each rank. Two ranks must give the same for each other, and never
// `within_machine`. For one thread at a time.
//
// A send reads its payloads, and a receive writes the buffers that it was given, after all that was
// on the compute stream when it was posted. A receive without buffers gets memory of the carrier's.
// A transfer that fails is never done: it fails the world instead.
[[nodiscard]] std::shared_ptr<Carrier> make_carrier(std::shared_ptr<Context> context,
                                                    Transport& transport,
                                                    std::vector<Reach> reaches);

}  // namespace headrace::cuda
