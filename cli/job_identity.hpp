// A count of samples is a place only in the same rows, taken in the same order. Checkpoints keep
// what those were in their blob, as lines of a name, a space and a value:
//
//   headrace-train 1
//   rows 87
//   predictions 31
//   shuffled 1
//   fingerprint 5873046114350921102
//   batch 32
//   model 1181783497276652981
//
// Readers pass over names that they do not know, so the version rises only if a meaning changes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "cli/job_plan.hpp"

namespace headrace::cli {

struct JobIdentity {
  std::uint64_t rows = 0;
  std::uint64_t predictions = 0;
  std::uint64_t shuffled = 0;     // 0 or 1.
  std::uint64_t fingerprint = 0;  // Of the file's size and a sample of its bytes, not its name.

  // A resumed job may change these, and is told so.
  std::uint64_t batch = 0;  // Rows a step.
  std::uint64_t model = 0;  // A fingerprint of its config.json, or 0 if the blob has none.

  static Result<JobIdentity> of(const JobOptions& options, const JobPlan& plan);

  static Result<JobIdentity> decode(std::string_view blob);
  [[nodiscard]] std::string encode() const;

  // Fails unless this data, from the file `path`, can go on where `saved` stopped.
  Status check_continues(const JobIdentity& saved, const std::string& path) const;

  // Lines for the user on what has changed since `saved`, and is no reason to refuse.
  [[nodiscard]] std::string notes_since(const JobIdentity& saved, const JobOptions& options) const;
};

}  // namespace headrace::cli
