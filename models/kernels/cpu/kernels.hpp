#pragma once

#include <memory>

#include "models/kernels/cpu/workspace.hpp"
#include "models/kernels/kernels.hpp"

namespace headrace::models::cpu {

std::unique_ptr<Kernels> make_kernels(Workspace& workspace);

}  // namespace headrace::models::cpu
