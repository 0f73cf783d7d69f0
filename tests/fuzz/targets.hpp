// The decoders of bytes from outside, each as a function for a fuzzer to call.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <span>
#include <string_view>
#include <vector>

namespace headrace::fuzz {

using Bytes = std::vector<std::uint8_t>;
using Input = std::span<const std::uint8_t>;

struct Target {
  std::string_view name;

  // Whether the input was accepted. Whatever it is, this must return soon, in little memory.
  bool (*run)(Input input);

  // Sound inputs in a binary format, made anew so that they follow it. Text is in seeds/NAME/.
  std::vector<Bytes> (*make_seeds)() = [] { return std::vector<Bytes>(); };
};

Target config_target();
Target safetensors_target();
Target tokens_target();
Target model_target();
Target schedule_target();
Target manifest_target();
Target job_target();
Target report_target();
Target wire_target();
Target rendezvous_target();

inline std::vector<Target> all_targets() {
  return {config_target(),   safetensors_target(), tokens_target(), model_target(),
          schedule_target(), manifest_target(),    job_target(),    report_target(),
          wire_target(),     rendezvous_target()};
}

inline std::string_view as_text(Input input) {
  return {reinterpret_cast<const char*>(input.data()), input.size()};
}

// For what must hold of all that a decoder accepts. A fuzzer keeps the input that aborts.
inline void insist(bool promise) {
  if (!promise) {
    std::abort();
  }
}

}  // namespace headrace::fuzz
