#pragma once

#include <cstdint>
#include <vector>

#include "base/descriptor.hpp"
#include "base/result.hpp"

namespace headrace::models {

// Where a record's bytes are, and the line that the user knows it by.
struct RecordPlace {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  std::int64_t line = 0;
};

// A list of records that keeps all but its last few thousand entries in a file with no name, so
// that memory does not grow with it. Any threads may read at once.
class RecordIndex {
 public:
  struct Entry {
    RecordPlace place;
    std::int64_t length = 0;  // In tokens.
  };

  Status append(const Entry& entry);
  Result<Entry> at(std::int64_t index) const;

 private:
  Status spill();

  Descriptor file_;
  std::int64_t spilled_ = 0;
  std::vector<Entry> latest_;
};

}  // namespace headrace::models
