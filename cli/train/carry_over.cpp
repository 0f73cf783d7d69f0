#include "cli/train/carry_over.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <type_traits>

namespace headrace::cli {
namespace {

// In the order in which a resume holds on to them: the batch decides the mathematics, and the
// micro-batch the memory.
constexpr std::array batch_keys{batch_key, micro_batch_key, accumulation_key};

}  // namespace

CarryOver::CarryOver(JobSettings earlier, JobSettings given, const ConfigEdits& edits)
    : earlier_(std::move(earlier)), settings_(std::move(given)) {
  merge_fields();
  merge_config(edits);
}

void CarryOver::merge_fields() {
  JobSettings carried = earlier_;
  // The two flags are one setting, the job's end.
  if (settings_.steps || settings_.epochs) {
    carried.steps = carried.epochs = std::nullopt;
  }
  if (settings_.evaluation_data == "") {
    carried.evaluate_every.reset();
  }
  if (settings_.model.empty()) {
    settings_.model_config = carried.model_config;
  }
  if (!carried.template_date.empty()) {
    settings_.template_date = carried.template_date;
  }
  for_each_setting([&](const char* /*name*/, auto member) {
    auto& field = settings_.*member;
    if (field == std::remove_cvref_t<decltype(field)>()) {
      field = carried.*member;
    }
  });
}

// A file gives anew only the keys that were edited. Otherwise naming it again would undo whatever
// had been set over it.
void CarryOver::merge_config(const ConfigEdits& edits) {
  const Entries given = with_absolute_paths(settings_.config);
  settings_.config_file = edits.file.value_or(earlier_.config_file);
  anew_ = edits.set;
  for (const auto& [key, value] : settings_.config_file) {
    if (value != value_of(earlier_.config_file, key) && given.contains(key)) {
      anew_.try_emplace(key, value);
    }
  }
  // A file's batch sizes mean something only together, so an edit to one gives the others too,
  // unless they were set over it.
  const auto is_edited = [&](const char* key) {
    return anew_.contains(key) && !edits.set.contains(key);
  };
  if (std::ranges::any_of(batch_keys, is_edited)) {
    for (const char* key : batch_keys) {
      if (given.contains(key) && given.at(key) == value_of(earlier_.config, key)) {
        anew_.try_emplace(key, given.at(key));
      }
    }
  }
  settings_.config = anew_;
  settings_.config.insert(edits.remaining.begin(), edits.remaining.end());

  for (const std::string& key : differing_keys(given, with_absolute_paths(settings_.config))) {
    const std::optional<std::string> kept = value_of(settings_.config, key);
    if (given.contains(key) && given.at(key) != R"("auto")") {
      notes_.push_back(fmt::format("{} stays {}, as set earlier over the config file's {}", key,
                                   kept.value_or("unset"), given.at(key)));
    } else if (kept && earlier_.config_file.contains(key) && !settings_.config_file.contains(key)) {
      notes_.push_back(fmt::format(
          "{0} stays {1}, though the config file has it no more; --set {0}=null removes it", key,
          *kept));
    }
  }
}

Status CarryOver::fit_layout(std::optional<int> ranks) {
  if (ranks) {
    fit_ranks(*ranks);
  }
  drop_stale_plans();
  return fit_batch();
}

// Other stages change no bit, so they give way first.
void CarryOver::fit_ranks(int ranks) {
  const std::int64_t stages = count(stages_key).value_or(1);
  const std::int64_t replicas = count(replicas_key).value_or(1);
  const bool stages_may_change = !anew_.contains(stages_key) || !count(stages_key);
  const bool replicas_may_change = !anew_.contains(replicas_key) || !count(replicas_key);
  const auto choose = [&](std::int64_t new_stages) {
    settings_.config[stages_key] = std::to_string(new_stages);
    settings_.config[replicas_key] = std::to_string(ranks / new_stages);
  };
  if (stages_may_change && ranks % replicas == 0) {
    choose(ranks / replicas);
  } else if (replicas_may_change && ranks % stages == 0) {
    choose(stages);
  } else if (stages_may_change && replicas_may_change) {
    choose(ranks);
  }
}

// These keys spell out a plan for one layout, and win over the keys that ask for another.
void CarryOver::drop_stale_plans() {
  const auto drop_after = [&](const char* key, std::initializer_list<const char*> causes) {
    const auto changed = [&](const char* cause) { return has_changed(cause); };
    if (!anew_.contains(key) && std::ranges::any_of(causes, changed)) {
      settings_.config.erase(key);
    }
  };
  drop_after("headrace.schedule_file", {stages_key, "headrace.schedule"});
  drop_after("headrace.partition", {stages_key, "headrace.schedule", "headrace.schedule_file",
                                    "headrace.chunks_per_stage", "headrace.partition_by"});
  constexpr const char* timers_key = "headrace.timer_ranks";
  const std::string timed = value_of(settings_.config, timers_key).value_or("");
  if (timed.find_first_of("123456789") != std::string::npos) {
    drop_after(timers_key, {stages_key, replicas_key});
  }
}

// Any two of the three sizes fix the third. Those given come first.
Status CarryOver::fit_batch() {
  const auto is_given = [&](const char* key) { return anew_.contains(key) && count(key); };
  std::ptrdiff_t known = std::ranges::count_if(batch_keys, is_given);
  for (const char* key : batch_keys) {
    if (!is_given(key) && count(key) && ++known > 2) {
      settings_.config.erase(key);
    }
  }

  const std::optional<std::int64_t> batch = count(batch_key);
  const std::optional<std::int64_t> micro_batch = count(micro_batch_key);
  if (!batch) {
    return {};
  }
  const std::int64_t replicas = count(replicas_key).value_or(1);
  if (*batch % replicas != 0 && !is_given(batch_key)) {
    return fail(Code::config,
                "the job's {0} is {1}, which {2} replicas cannot share evenly; choose other "
                "replicas, or change it with --set {0}=N",
                batch_key, *batch, replicas);
  }
  for (const char* key : {micro_batch_key, accumulation_key}) {
    const std::int64_t size = count(key).value_or(1);
    if (is_given(key) && !is_given(batch_key) && *batch / replicas % size != 0) {
      return fail(Code::config,
                  "the job's {0} is {1}, which a {2} of {3} does not fit; choose another, or "
                  "change the batch too with --set {0}=N",
                  batch_key, *batch, key, size);
    }
  }
  if (micro_batch && !is_given(micro_batch_key) && *batch % replicas == 0) {
    std::int64_t rows = std::min(*micro_batch, *batch / replicas);
    while (*batch / replicas % rows != 0) {
      --rows;
    }
    settings_.config[micro_batch_key] = std::to_string(rows);
  }
  return {};
}

// Empty if the key is absent or "auto".
std::optional<std::int64_t> CarryOver::count(const char* key) const {
  const std::string text = value_of(settings_.config, key).value_or("");
  std::int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number > 0 ? std::optional(number) : std::nullopt;
}

bool CarryOver::has_changed(const char* key) const {
  return value_of(with_absolute_paths(settings_.config), key) != value_of(earlier_.config, key);
}

}  // namespace headrace::cli
