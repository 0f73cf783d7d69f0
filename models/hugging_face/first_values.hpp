#pragma once

#include <cstdint>
#include <span>

#include "base/thread_pool.hpp"
#include "models/hugging_face/model.hpp"

namespace headrace::models {

// Of a piece of a weight that is being quantized: about as many floats are held beside `values`.
constexpr std::int64_t values_quantized_at_once = 1 << 20;

// A parameter as the engine holds it, from its file or else from the seed. It is made on the CPU,
// so that it is the same on every device.
Status make_first_values(const Model& model, ParameterId id, std::uint64_t seed,
                         std::span<std::byte> values, ThreadPool& pool);

}  // namespace headrace::models
