#pragma once

#include <cstdint>
#include <span>

#include "base/thread_pool.hpp"
#include "models/graph/spec.hpp"

namespace headrace::models {

// Each value depends only on the seed, the parameter's name and its own index, counted from
// `first`.
void initialise(const spec::Parameter& parameter, std::uint64_t seed, std::span<float> values,
                ThreadPool& pool, std::size_t first = 0);

}  // namespace headrace::models
