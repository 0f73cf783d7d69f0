#include "cli/launch/members.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>

namespace headrace::cli {
namespace {

// The fields of /proc/PID/stat, by their numbers in proc(5).
class StatFile {
 public:
  static constexpr std::size_t state = 3;
  static constexpr std::size_t parent = 4;
  static constexpr std::size_t flags = 9;
  static constexpr std::size_t user_time = 14;
  static constexpr std::size_t system_time = 15;
  static constexpr std::size_t ignored_signals = 33;

  explicit StatFile(const std::filesystem::path& folder) {
    std::string text;
    std::getline(std::ifstream(folder / "stat"), text, '\0');
    // The name before the state is in brackets, and may hold anything.
    std::istringstream rest(text.substr(text.rfind(')') + 1));
    fields_.assign(std::istream_iterator<std::string>(rest), {});
  }

  [[nodiscard]] std::string_view word(std::size_t field) const {
    return field - state < fields_.size() ? fields_[field - state] : std::string_view();
  }

  [[nodiscard]] std::uint64_t number(std::size_t field) const {
    const std::string_view text = word(field);
    std::uint64_t value = 0;
    std::from_chars(text.data(), text.data() + text.size(), value);
    return value;
  }

 private:
  std::vector<std::string> fields_;
};

std::optional<Member> read_member(const std::filesystem::path& folder, const Ranks& ranks) {
  const std::string name = folder.filename();
  pid_t id = 0;
  if (std::from_chars(name.data(), name.data() + name.size(), id).ec != std::errc()) {
    return std::nullopt;
  }
  const auto group = std::ranges::find(ranks, getpgid(id), &ProcessGroup::id);
  if (group == ranks.end()) {
    return std::nullopt;
  }
  const StatFile facts(folder);
  const std::string_view state = facts.word(StatFile::state);
  if (state.empty() || state == "Z" || state == "X") {
    return std::nullopt;
  }
  constexpr std::uint64_t forked_without_exec = 0x40;  // PF_FORKNOEXEC
  const std::uint64_t ticks =
      facts.number(StatFile::user_time) + facts.number(StatFile::system_time);
  return Member{.rank = static_cast<std::size_t>(group - ranks.begin()),
                .id = id,
                .parent = static_cast<pid_t>(facts.number(StatFile::parent)),
                .is_stopped = state == "T",
                .is_fork = (facts.number(StatFile::flags) & forked_without_exec) != 0,
                .processor_time = Seconds(ticks) / sysconf(_SC_CLK_TCK),
                .ignored_signals = facts.number(StatFile::ignored_signals)};
}

}  // namespace

std::vector<Member> living_members(const Ranks& ranks) {
  std::vector<Member> members;
  std::error_code error;
  std::filesystem::directory_iterator entry("/proc", error);
  for (; !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
    if (const std::optional<Member> member = read_member(entry->path(), ranks)) {
      members.push_back(*member);
    }
  }
  return members;
}

}  // namespace headrace::cli
