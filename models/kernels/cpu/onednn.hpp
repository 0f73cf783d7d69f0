// Matrix products, by oneDNN unless they are tiny.
#pragma once

#include <string>

#include "base/result.hpp"
#include "models/kernels/cpu/cut.hpp"

namespace headrace::models {

// product = left * right, and product += left * right. They run on the calling thread alone, a
// block at a time, so `product` must be made of whole blocks of the cut.
Status multiply(const Cut& cut, const Factor& left, const Factor& right, Matrix product);
Status add_product(const Cut& cut, const Factor& left, const Factor& right, Matrix product);

// For example "oneDNN 2.6.3".
[[nodiscard]] std::string describe_products();

}  // namespace headrace::models
