// The layers' mathematics, written plainly and in double precision, to check the real ones against.
#pragma once

#include <cstdint>
#include <vector>

#include "models/graph/description.hpp"

namespace headrace::testing {

using Reals = std::vector<double>;

// A micro-batch. A model reads whichever input and targets suit it.
struct Example {
  std::int64_t samples = 0;
  std::int64_t length = 0;
  std::vector<std::int64_t> token_ids;
  std::vector<std::int64_t> target_classes;
  Reals target_values;
  std::vector<std::int64_t> offsets;  // If there are any, they pack samples into the one row.

  struct Place {
    std::int64_t sample;
    std::int64_t position;
  };
  [[nodiscard]] Place place_of(std::int64_t token) const;
};

// All that a loss can be differentiated by: each parameter, and last the input's values.
using Variables = std::vector<Reals>;

struct Answer {
  Reals predictions;
  double loss = 0;
  double weight = 0;
};

// `dropout_key` is a Chain's, or 0 for none. Attention's own dropout is always left out.
Answer by_formula(const models::Description& model, const Example& example,
                  const Variables& variables, std::uint64_t dropout_key = 0);

}  // namespace headrace::testing
