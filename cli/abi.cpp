#include "cli/abi.hpp"

#include "capi/entry/guard.hpp"

namespace headrace::cli {

Status check(headrace_error* error) {
  const Status status = capi::adopt(error);
  if (status.ok()) {
    return {};
  }
  Error cause = status.error();
  const std::string origin = fmt::format("rank {}: ", cause.rank);
  const std::size_t start = cause.message.starts_with(origin) ? origin.size() : 0;
  const std::string_view rest = std::string_view(cause.message).substr(start);
  const std::size_t length = rest.find(": ");
  if (rest.starts_with("headrace_") && length != std::string_view::npos) {
    cause.message.erase(start, length + 2);
  }
  return cause;
}

}  // namespace headrace::cli
