// Matrix products on all of a rank's threads, with their factors laid out as oneDNN likes them.
//
// At the size of a block oneDNN reads factors in place. It is then fastest if neither is
// transposed and the right one has a padded stride, and can be half as fast otherwise.
#pragma once

#include <optional>

#include "models/kernels/cpu/host_pass.hpp"
#include "models/kernels/cpu/onednn.hpp"
#include "models/kernels/footprint.hpp"

namespace headrace::models::cpu {

// Multiplies activations by one weight, which always has the same orientation.
class WeightProduct {
 public:
  // product = activations * weight.
  Status compute(const HostPass& pass, ConstMatrix activations, const Factor& weight,
                 Matrix product, const OnTile& done);

 private:
  Result<ConstMatrix> packed(const HostPass& pass, const Factor& weight);

  // A small weight is copied once a run. A copy of every large one would take too much memory.
  Scratch copy_;
  std::optional<std::int64_t> copied_in_run_;
};

// The same for a weight in fewer bits, which is widened a piece at a time.
Status multiply_by_narrow(const HostPass& pass, ConstMatrix activations, const Weight& weight,
                          Matrix product, const OnTile& done);

// sums += transpose(left) * right, where both have a row for each token.
Status add_product_over_tokens(const HostPass& pass, ConstMatrix left, ConstMatrix right,
                               Matrix sums);

// Whether a product copies its whole weight, and the scratch that it takes beside that.
[[nodiscard]] bool copies_weight(const ProductShape& shape);
[[nodiscard]] std::int64_t product_floats_a_thread(const ProductShape& shape);

}  // namespace headrace::models::cpu
