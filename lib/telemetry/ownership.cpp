#include "telemetry/ownership.hpp"

#include <algorithm>
#include <tuple>

#include "base/directory.hpp"
#include "base/file.hpp"
#include "base/growing_file.hpp"
#include "telemetry/monitor.hpp"

namespace headrace {
namespace {

constexpr const char* list_heading = "# Checkpoints of the job whose curves these are\n";
constexpr const char* shared_line = "# Several jobs have written here";

}  // namespace

CurveOwnership::CurveOwnership(std::filesystem::path folder)
    : folder_(std::move(folder)),
      list_path_(folder_.parent_path() / fmt::format(".{}.headrace", folder_.filename().string())) {
}

void CurveOwnership::note_checkpoints(const std::filesystem::path& checkpoints) {
  const std::string line = resolve_path(checkpoints).lexically_relative(folder_);
  if (checkpoints_.insert(line).second && has_entered_) {
    // If this fails, a resume takes the curves for another job's, and keeps them all.
    std::ignore = list(line);
  }
}

Status CurveOwnership::enter() {
  if (has_entered_) {
    return {};
  }
  const auto is_own = [this](const std::string& line) { return is_listed(line); };
  if (files_in(folder_).empty()) {
    std::error_code ignored;
    std::filesystem::remove(list_path_, ignored);
  } else if (std::ranges::none_of(checkpoints_, is_own)) {
    TRY(list(shared_line));
  }
  for (const std::string& line : checkpoints_) {
    TRY(list(line));
  }
  has_entered_ = true;
  return {};
}

bool CurveOwnership::is_sole_owner() const { return !is_listed(shared_line); }

bool CurveOwnership::is_listed(const std::string& line) const {
  constexpr std::uint64_t longest_list = std::uint64_t{64} << 20U;
  const Result<std::string> lines = read_whole_file(list_path_, longest_list);
  return lines.ok() && lines.value().find(fmt::format("\n{}\n", line)) != std::string::npos;
}

Status CurveOwnership::list(const std::string& line) const {
  if (is_listed(line)) {
    return {};
  }
  return GrowingFile(list_path_, GrowingFile::IfPresent::append, list_heading).append(line + '\n');
}

}  // namespace headrace
