#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cli/launch/process.hpp"

namespace headrace::cli {

// The Python program of cli/hub, at one task. It ends with this object.
class Helper {
 public:
  // `task` is the task's name and then its arguments.
  static Result<Helper> start(const std::vector<std::string>& task);

  // Changes whenever the program does.
  [[nodiscard]] static std::uint64_t version();

  // Waits for the next answer. A refusal is a failure, with the helper's message.
  Result<std::string> answer();

  Result<std::string> ask(std::string_view request);

 private:
  Helper(std::string python, Descriptor socket, ProcessGroup process)
      : python_(std::move(python)), socket_(std::move(socket)), process_(std::move(process)) {}

  Status receive(void* destination, std::size_t bytes);
  [[nodiscard]] Error early_end() const;

  std::string python_;
  Descriptor socket_;
  ProcessGroup process_;
};

}  // namespace headrace::cli
