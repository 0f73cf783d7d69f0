#pragma once

#include "models/kernels/cpu/host_pass.hpp"

namespace headrace::models::cpu {

// Applies an output's epilogue to one tile of it.
struct FinishTile {
  const HostPass& pass;
  const Output& output;

  void operator()(const Tile& tile) const;
};

}  // namespace headrace::models::cpu
