// SGD and Adam, over the state that the store keeps for them.
#pragma once

#include <vector>

#include "state/store.hpp"

namespace headrace {

// What is the same for all parameters in one update.
struct OptimizerStep {
  std::int64_t number = 1;  // Counted from 1.
  double rate = 0;
  std::optional<Betas> betas;
  GradientScale scale;
  std::vector<bool> unused;  // By parameter. These neither decay nor move.
};

// Divides, clips and updates in one pass over the parameters and any master weights.
Task<> apply_update(const Settings& settings, const OptimizerStep& update, ParameterStore& store,
                    const DeviceContext& compute);

}  // namespace headrace
