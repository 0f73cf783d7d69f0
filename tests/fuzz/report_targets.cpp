// The logs in a job's folder, from which the report is made.
#include <array>
#include <filesystem>
#include <fstream>

#include "base/file.hpp"
#include "base/out_folder.hpp"
#include "folder_input.hpp"
#include "report/report.hpp"
#include "targets.hpp"

namespace headrace::fuzz {
namespace {

class LogFolder {
 public:
  explicit LogFolder(const Files& files) {
    using namespace out_folder;
    std::filesystem::create_directory(path_);
    for (const char* name : {metrics_name, evaluations_name, timers_name, all_timers_name,
                             links_name, events_name, trace_name}) {
      if (const auto file = files.find(name); file != files.end()) {
        std::ofstream(path_ / name, std::ios::binary) << file->second;
      }
    }
  }
  LogFolder(const LogFolder&) = delete;
  LogFolder& operator=(const LogFolder&) = delete;
  ~LogFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_ = temporary_name(std::filesystem::temp_directory_path() / "logs");
};

// The seeds have tags in all their texts, so one that reaches the page unescaped is never closed.
bool has_nested_tags(std::string_view page) {
  std::vector<std::string_view> open;
  for (std::size_t begin = page.find("<html"); begin != std::string_view::npos;
       begin = page.find('<', begin + 1)) {
    const std::string_view tag = page.substr(begin + 1, page.find('>', begin) - begin - 1);
    if (tag.starts_with('/')) {
      if (open.empty() || open.back() != tag.substr(1)) {
        return false;
      }
      open.pop_back();
    } else if (!tag.ends_with('/')) {
      open.push_back(tag.substr(0, tag.find(' ')));
    }
  }
  return open.empty();
}

// A log's own texts have their quotes escaped, so these can only be numbers.
bool has_finite_positions(std::string_view page) {
  constexpr std::array faults{"=\"nan", "=\"-nan", "=\"inf%", "=\"-inf%"};
  return std::ranges::none_of(
      faults, [&](const char* fault) { return page.find(fault) != std::string_view::npos; });
}

bool make_report(Input input) {
  const LogFolder folder(files_in(input));
  const Result<std::filesystem::path> written = report::write_report(folder.path());
  if (!written.ok()) {
    insist(written.error().message.find(folder.path()) != std::string::npos);
    return false;
  }
  // A few lines must not make a huge page, whatever numbers they hold.
  constexpr std::uint64_t largest_page = 1U << 20U;
  const Result<std::string> page = read_whole_file(written.value(), largest_page);
  insist(page.ok());
  insist(has_nested_tags(page.value()));
  insist(has_finite_positions(page.value()));
  return true;
}

}  // namespace

Target report_target() { return {"report", make_report}; }

}  // namespace headrace::fuzz
