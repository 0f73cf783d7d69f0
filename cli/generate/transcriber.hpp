#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/abi.hpp"
#include "cli/train/options.hpp"

namespace headrace::cli {

// Turns a prompt into tokens, and the tokens that continue it into what the user reads.
class Transcriber {
 public:
  // By the model's tokenizer; or with no Python, for --prompt-ids and for a model of bytes.
  static Result<std::unique_ptr<Transcriber>> open(const JobOptions& options,
                                                   const headrace_model& model);

  virtual ~Transcriber() = default;

  // Only once, and first.
  virtual Result<std::vector<std::int64_t>> prompt() = 0;

  // The text that this token completes, and at the end whatever has been held back.
  virtual Result<std::string> add(std::int64_t token) = 0;
  virtual Result<std::string> finish() { return std::string(); }
};

}  // namespace headrace::cli
