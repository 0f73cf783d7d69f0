#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "base/result.hpp"

namespace headrace {

// Whether all the curves in a monitor's folder are one job's, which is known by where it keeps its
// checkpoints. Only then may a resume set points aside.
//
// A hidden file beside the folder lists those places, so the folder itself holds only curves.
class CurveOwnership {
 public:
  // `folder` is a resolved path.
  explicit CurveOwnership(std::filesystem::path folder);

  // The job loads from this folder, or saves in it.
  void note_checkpoints(const std::filesystem::path& checkpoints);

  // To call before each write.
  Status enter();

  // Once it has entered.
  [[nodiscard]] bool is_sole_owner() const;

 private:
  [[nodiscard]] bool is_listed(const std::string& line) const;
  Status list(const std::string& line) const;

  std::filesystem::path folder_;
  std::filesystem::path list_path_;
  std::set<std::string> checkpoints_;  // From the folder, so that the two can move together.
  bool has_entered_ = false;
};

}  // namespace headrace
