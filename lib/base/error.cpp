#include "base/error.hpp"

#include <cerrno>
#include <new>
#include <system_error>

namespace headrace {

Error Error::within(std::string_view context) const {
  return {.code = code, .message = fmt::format("{}: {}", context, message), .rank = rank};
}

Error Error::from_rank(int origin) const {
  // Every failure of a job passes through here, even from a destructor, and must not be lost.
  try {
    if (rank != no_rank) {
      return *this;
    }
    return {.code = code, .message = fmt::format("rank {}: {}", origin, message), .rank = origin};
  } catch (const std::bad_alloc&) {
    // These words fit inside the string object.
    return {.code = code, .message = "out of memory", .rank = rank == no_rank ? origin : rank};
  }
}

std::string describe_errno(int number) {
  return std::generic_category().message(number) + (number == EMFILE ? " (see ulimit -n)" : "");
}

}  // namespace headrace
