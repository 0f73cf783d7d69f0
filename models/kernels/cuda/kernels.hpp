#pragma once

#include <memory>

#include "models/kernels/cuda/workspace.hpp"

namespace headrace::models::gpu {

std::unique_ptr<Kernels> make_kernels(Workspace& workspace);

}  // namespace headrace::models::gpu
