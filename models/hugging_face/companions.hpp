// The files that `transformers` needs beside a model's weights, to tokenize and to generate.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/file.hpp"

namespace headrace::models {

// It is held open, so that a long job can still copy it if its folder has gone meanwhile.
struct Companion {
  std::string name;  // Within the model's folder.
  InputFile file;
};

Result<std::vector<Companion>> open_companions(const std::filesystem::path& folder);

// Copies the contents, never a link: those of the hub's cache are relative, and would lead nowhere.
Status copy_companion(const Companion& companion, const std::filesystem::path& folder);

}  // namespace headrace::models
