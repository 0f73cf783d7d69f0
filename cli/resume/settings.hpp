// What the user has chosen for a job, and what therefore lasts from one run of it to the next.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/resume/entries.hpp"

namespace headrace::cli {

// A field at its initial value has not been given.
struct JobSettings {
  std::string model;
  std::string data;
  std::optional<std::string> data_format;
  std::optional<std::int64_t> sequence_length;
  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> epochs;
  bool in_order = false;
  std::optional<std::string> evaluation_data;
  std::optional<std::int64_t> evaluate_every;
  std::optional<std::int64_t> save_every;
  std::optional<std::int64_t> max_restarts;

  std::string model_config;  // The text of the model's config.json.
  Entries config;            // Without what the command fills in.
  Entries config_file;       // As it was when last given, to tell which keys are edited later.
};

// Calls `visit` with the name and the member of each plain field. Records keep these names.
template <typename Visit>
void for_each_setting(const Visit& visit) {
  visit("--model", &JobSettings::model);
  visit("--data", &JobSettings::data);
  visit("--data-format", &JobSettings::data_format);
  visit("--seq-len", &JobSettings::sequence_length);
  visit("--steps", &JobSettings::steps);
  visit("--epochs", &JobSettings::epochs);
  visit("--no-shuffle", &JobSettings::in_order);
  visit("--eval-data", &JobSettings::evaluation_data);
  visit("--eval-every", &JobSettings::evaluate_every);
  visit("--save-every", &JobSettings::save_every);
  visit("--max-restarts", &JobSettings::max_restarts);
}

// These follow from each other and from the ranks, so a job keeps all five as they were resolved.
constexpr const char* stages_key = "pipeline.stages";
constexpr const char* replicas_key = "headrace.replicas";
constexpr const char* batch_key = "train_batch_size";
constexpr const char* micro_batch_key = "train_micro_batch_size_per_gpu";
constexpr const char* accumulation_key = "gradient_accumulation_steps";

// The settings in the form to keep: with those five keys, and with absolute paths.
Result<JobSettings> settings_to_record(JobSettings settings, const headrace_config& resolved);

// Each as "NAME: OLD -> NEW".
[[nodiscard]] std::vector<std::string> changes_between(const JobSettings& earlier,
                                                       const JobSettings& later);

}  // namespace headrace::cli
