// What an operation is written against. It is a plain struct in operations/, listed in spec.hpp,
// with `Traits traits() const` and one of two sets of methods.
//
// Most call kernels:
//
//   Status forward(const Context&, const Output&) const;
//   Status backward_inputs(const Context&, const Rows& gradient, std::span<const Output>) const;
//   Status backward_weights(const Context&, const Rows& gradient) const;
//
// `gradient` is that of the result. backward_inputs writes each input's, in order, except those
// that have no data; at least one has. backward_weights adds to the gradients of the parameters
// that are trained; at least one is. Neither half may depend on the other.
//
// A pointwise one only names its part in the epilogue of another's kernel:
//
//   Pointwise forward() const;
//   Pointwise backward() const;
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "models/kernels/kernels.hpp"

namespace headrace::models {

// An estimate of the work, forward and backward, for each value of an operation's result.
struct Cost {
  double sweeps = 1;        // The work that memory limits, where a copy's is 1.
  double per_input = 0;     // Floating-point operations for each column of the first input.
  double per_position = 0;  // And for each token of a sample.
};

// When a backward reads the values of an operation's inputs, so that the forward must keep them.
enum class InputsRead : std::uint8_t { never, for_weights, always };

// All that planning needs to know of an operation.
struct Traits {
  std::vector<ParameterId> parameters;
  std::int64_t saved_columns = 0;  // Of f32, which the forward leaves for the backward.
  InputsRead inputs_read = InputsRead::never;
  bool defers_weights = false;     // A split backward calls backward_weights in its second half.
  bool overwrites_inputs = false;  // Each input's gradient may be written over that input.
  bool needs_positions = false;    // Its result depends on where in its sample a token is.
  bool is_cheap = false;  // Its forward is one sweep over inputs that its backward reads anyway.
  Cost cost;
  std::vector<std::int64_t> settings;  // Those that change its time, beside the widths.
};

// What an operation has at hand, alike in its forward and its backward.
struct Context {
  Kernels& kernels;
  const Pass& pass;
  std::span<const Rows> inputs;  // In a backward that does not read them, they may have no data.
  Rows saved;
  Rows result;             // For the backward. It has no data if anything may have written over it.
  std::uint64_t salt = 0;  // Tells its random numbers from those of the layer's other operations.
};

}  // namespace headrace::models
