// Keeping a finished model or adapter when a later run of its job writes another.
#pragma once

#include <filesystem>
#include <optional>

#include "base/result.hpp"

namespace headrace::cli {

class SupersededModel {
 public:
  // Copies the folder `model`, if there is one and `shelf` does not have it yet, to shelf/model or
  // shelf/model-2 and so on. The copy appears whole or not at all.
  static Result<SupersededModel> keep(const std::filesystem::path& model,
                                      const std::filesystem::path& shelf);

  // Once `model` has been written, or has failed to be: where its earlier contents are. Empty if it
  // has lost nothing, and then the new copy is removed.
  [[nodiscard]] std::optional<std::filesystem::path> settle() const;

 private:
  std::filesystem::path model_;
  std::optional<std::filesystem::path> copy_;
  bool copy_is_new_ = false;
};

}  // namespace headrace::cli
