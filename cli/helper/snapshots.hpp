// Names on the Hugging Face hub, as folders on this machine.
#pragma once

#include <cstdint>
#include <string>

#include "base/result.hpp"

namespace headrace::cli {

enum class HubFiles : std::uint8_t { model, tokenizer, adapter };

// The folder that holds the files of `name`, which are downloaded if need be. Empty if `name` is
// meant as a folder itself. An empty `commit` means the newest.
Result<std::string> find_snapshot(const std::string& name, HubFiles files,
                                  const std::string& commit);

}  // namespace headrace::cli
