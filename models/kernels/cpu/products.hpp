// Matrix products on all of a rank's threads. No side of one may be 0.
//
// A thread takes its share a block of the right factor at a time. It packs the block into memory
// that stays in the second-level cache, widening or rounding it on the way, and fetches the next
// one while it multiplies. So a weight is read where it lies, once, and has no lasting copy.
#pragma once

#include "models/kernels/cpu/host_pass.hpp"

namespace headrace::models::cpu {

// product = activations * weight + addend, unless the addend has no data.
Status multiply_by_weight(Workspace& workspace, ConstMatrix activations, const Weight& weight,
                          ConstMatrix addend, Matrix product, const OnTile& done);

// sums += transpose(left) * right, where both have a row for each token.
Status add_product_over_tokens(Workspace& workspace, ConstMatrix left, ConstMatrix right,
                               Matrix sums);

// The most scratch that either takes.
[[nodiscard]] std::int64_t product_floats_a_thread();

}  // namespace headrace::models::cpu
