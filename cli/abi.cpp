#include "cli/abi.hpp"

#include <map>

#include "capi/entry/guard.hpp"

namespace headrace::cli {
namespace {

std::map<std::string, std::string>& users_names() {
  static std::map<std::string, std::string> names;
  return names;
}

}  // namespace

void show_as(const std::string& path, const std::string& name) {
  if (path != name) {
    users_names().try_emplace(path, name);
  }
}

std::string with_users_names(std::string message) {
  for (const auto& [path, name] : users_names()) {
    for (std::size_t at = message.find(path); at != std::string::npos;
         at = message.find(path, at + name.size())) {
      message.replace(at, path.size(), name);
    }
  }
  return message;
}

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
  cause.message = with_users_names(std::move(cause.message));
  return cause;
}

}  // namespace headrace::cli
