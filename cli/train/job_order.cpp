#include "cli/train/job_order.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "base/advice.hpp"
#include "cli/train/config_entries.hpp"
#include "cli/train/settings.hpp"
#include "report/text.hpp"

namespace headrace::cli {
namespace {

std::string flag_that_sets(std::string_view key, std::string_view value) {
  if (key == stages_key) {
    return fmt::format("--stages {}", value);
  }
  if (key == replicas_key) {
    return fmt::format("--replicas {}", value);
  }
  if (key == "headrace.schedule") {
    return fmt::format("--schedule {}", value);
  }
  return fmt::format("--set {}={}", key, value);
}

}  // namespace

Result<std::string> describe_layout(const headrace_config& config) {
  using report::counted;
  const bool is_on_gpu = TRY(uses_gpu(config));
  const std::string threads = counted(TRY(integer_of(config, "headrace.threads")), "thread");
  return fmt::format("{} x {}, {}", counted(TRY(integer_of(config, stages_key)), "stage"),
                     counted(TRY(integer_of(config, replicas_key)), "replica"),
                     is_on_gpu ? "on CUDA" : threads + " a rank");
}

std::string describe_order(const headrace_plan& plan) {
  std::vector<std::string> stages(headrace_plan_stages(&plan));
  for (int chunk = 0, first = 0; chunk < headrace_plan_chunk_count(&plan); ++chunk) {
    const int last = first + headrace_plan_chunk_layer_count(&plan, chunk) - 1;
    std::string& own = stages[headrace_plan_chunk_stage(&plan, chunk)];
    own += fmt::format("{}{}", own.empty() ? "" : " and ", first);
    own += last > first ? fmt::format("-{}", last) : "";
    first = last + 1;
  }
  std::vector<int> places;
  std::vector<std::string> holders;
  for (const std::vector<int>& ranks : ranks_by_stage(plan)) {
    places.insert(places.end(), ranks.begin(), ranks.end());
    holders.push_back(list_ranks(ranks));
  }
  const std::string moved =
      std::ranges::is_sorted(places) ? "" : fmt::format(", on ranks {}", fmt::join(holders, " | "));
  return fmt::format("{}, layers {}{}", headrace_plan_name(&plan), fmt::join(stages, " | "), moved);
}

std::vector<std::vector<int>> ranks_by_stage(const headrace_plan& plan) {
  std::vector<std::vector<int>> stages(headrace_plan_stages(&plan));
  for (int stage = 0; stage < std::ssize(stages); ++stage) {
    for (int replica = 0; headrace_plan_rank(&plan, stage, replica) >= 0; ++replica) {
      stages[stage].push_back(headrace_plan_rank(&plan, stage, replica));
    }
  }
  return stages;
}

std::string list_ranks(const std::vector<int>& ranks) {
  constexpr std::size_t most_listed = 4;
  const int stride = ranks.size() > 1 ? ranks[1] - ranks[0] : 0;
  const auto breaks_stride = [&](int rank, int next) { return next - rank != stride; };
  const bool is_regular = std::ranges::adjacent_find(ranks, breaks_stride) == ranks.end();
  if (is_regular && stride == 1) {
    return fmt::format("{}-{}", ranks.front(), ranks.back());
  }
  if (is_regular && ranks.size() > most_listed) {
    return fmt::format("{}, {}, ..., {}", ranks[0], ranks[1], ranks.back());
  }
  return fmt::format("{}", fmt::join(ranks, ", "));
}

std::string memory_text(std::int64_t bytes) {
  auto size = static_cast<double>(bytes) / (1 << 20);
  const char* unit = "MiB";
  for (const char* larger : {"GiB", "TiB"}) {
    if (size >= 1000) {
      size /= 1024;
      unit = larger;
    }
  }
  return fmt::format("{:.{}f} {}", size, size < 10 ? 2 : size < 100 ? 1 : 0, unit);
}

Result<std::string> describe_memory(const headrace_plan& plan) {
  std::vector<std::string> peaks;
  peaks.reserve(headrace_plan_stages(&plan));
  for (int stage = 0; stage < headrace_plan_stages(&plan); ++stage) {
    peaks.push_back(memory_text(TRY(get<std::int64_t>(
        headrace_plan_bytes, &plan, headrace_plan_rank(&plan, stage, 0), "peak"))));
  }
  return fmt::format("expecting at most {} a rank", fmt::join(peaks, " | "));
}

Result<std::string> advised_in_flags(const std::string& refusal, const headrace_config& config) {
  const std::optional<Advice> advice = Advice::read(refusal);
  if (!advice) {
    return refusal;
  }
  const std::string present_replicas = std::to_string(TRY(integer_of(config, replicas_key)));
  std::vector<std::string> flags;
  bool changes_replicas = false;
  bool changes_micro_batch = false;
  for (const auto& [key, value] : advice->settings) {
    if (key != replicas_key || value != present_replicas) {
      flags.push_back(flag_that_sets(key, value));
      changes_replicas |= key == replicas_key;
      changes_micro_batch |= key == micro_batch_key;
    }
  }
  // One batch size alone would mean one micro-batch a step.
  if (changes_replicas || changes_micro_batch) {
    if (!changes_micro_batch) {
      flags.push_back(flag_that_sets(micro_batch_key,
                                     std::to_string(TRY(integer_of(config, micro_batch_key)))));
    }
    flags.push_back(flag_that_sets(batch_key, std::to_string(TRY(integer_of(config, batch_key)))));
    flags.push_back(flag_that_sets(accumulation_key, "null"));
  }
  return fmt::format("{}{}{}", advice->refusal, Advice::opening, fmt::join(flags, " "));
}

}  // namespace headrace::cli
