#pragma once

#include <headrace/config.h>

#include "capi/entry/guard.hpp"
#include "config/config.hpp"

struct headrace_config : headrace::capi::Handle<headrace_config> {
  static constexpr std::string_view type_name = "headrace_config";

  explicit headrace_config(headrace::Config initial) : config(std::move(initial)) {}

  template <typename Body>
  auto read(const Body& body) const {
    return access.read([&] { return body(config); });
  }

  template <typename Body>
  headrace::Status change(const Body& body) {
    return access.run([&] { return body(config); });
  }

  headrace::Config config;
  headrace::capi::Exclusive access;
};

namespace headrace::capi {

// Checks the handle, and copies its config.
Result<Config> copy_config(const headrace_config* config);

}  // namespace headrace::capi
