#pragma once

#include <cstdint>
#include <span>

#include "base/thread_pool.hpp"
#include "models/graph/spec.hpp"

namespace headrace::models {

// Each value depends only on the seed, the parameter's name and its own index.
void initialise(const spec::Parameter& parameter, std::uint64_t seed, std::span<float> values,
                ThreadPool& pool);

}  // namespace headrace::models
