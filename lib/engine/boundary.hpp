#pragma once

#include "engine/readback.hpp"
#include "engine/stage.hpp"
#include "engine/work.hpp"

namespace headrace {

// Makes a step of a window whose gradients are reduced: takes the norm, agrees whether to skip,
// clips, updates, zeroes, counts and reports. Every rank takes part, and comes to the same
// decisions.
Task<> close_window(Stage& stage, Desk& desk, Readback& readback, const RunRequest& request,
                    const RunPlan& plan, RunResult& result);

}  // namespace headrace
