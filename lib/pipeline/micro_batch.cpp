#include "pipeline/micro_batch.hpp"

namespace headrace {
namespace {

Result<std::int64_t> checked_count(std::int64_t count, std::string_view things) {
  constexpr std::int64_t most = std::int64_t{1} << 31;
  if (count < 0 || count > most) {
    return fail(Code::argument, "{} {} are not from 0 to {}", count, things, most);
  }
  return count;
}

}  // namespace

void MicroBatch::set(std::string_view name, Tensor tensor) {
  std::erase_if(tensors, [&](const NamedTensor& earlier) { return earlier.name == name; });
  tensors.push_back({std::string(name), std::move(tensor)});
}

Status MicroBatch::set_samples(std::int64_t count) {
  samples = TRY(checked_count(count, "samples"));
  return {};
}

Status MicroBatch::set_tokens(std::int64_t count) {
  tokens = TRY(checked_count(count, "tokens"));
  return {};
}

}  // namespace headrace
