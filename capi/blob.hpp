#pragma once

#include <cstdint>
#include <vector>

#include "capi/entry/guard.hpp"

namespace headrace::capi {

// A host's bytes, which may be null if there are none.
inline Result<std::vector<std::uint8_t>> copy_blob(const void* blob, std::int64_t size,
                                                   std::int64_t most) {
  if (size < 0 || size > most) {
    return fail(Code::argument, "a blob of {} bytes is not from 0 to {}", size, most);
  }
  if (size > 0) {
    TRY(check_not_null(blob, "blob"));
  }
  const auto* bytes = static_cast<const std::uint8_t*>(blob);
  return std::vector(bytes, bytes + size);
}

}  // namespace headrace::capi
