// However many ranks fail, the user gets one message: the first cause.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"

namespace headrace::cli {

// The status of a rank that has lost another, for which a restart may help. It is EX_TEMPFAIL.
constexpr int lost_rank_status = 75;

// The launcher's end of a pipe, on which ranks of this command leave their last words.
class FailureReports {
 public:
  static Result<FailureReports> open();

  // What a rank must inherit: a descriptor, and a NAME=VALUE that says which.
  [[nodiscard]] int descriptor() const { return pipe_.writer.number(); }
  [[nodiscard]] std::string variable() const;

  [[nodiscard]] std::optional<std::string> take_first();

 private:
  explicit FailureReports(Pipe pipe) : pipe_(std::move(pipe)) {}

  Pipe pipe_;
};

// Whether the parent of this process is this command's launcher.
[[nodiscard]] bool has_own_launcher();

// Hands the message to that launcher, or else prints it.
void report_failure(std::string_view message);

}  // namespace headrace::cli
