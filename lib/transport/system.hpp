// The little of the operating system that the transport needs.
#pragma once

#include <poll.h>

#include <csignal>
#include <functional>
#include <span>
#include <utility>

#include "base/deadline.hpp"
#include "base/descriptor.hpp"
#include "base/result.hpp"

namespace headrace {

// Gives an environment variable's value, or null.
using Environment = std::function<const char*(const char* name)>;

inline pollfd readable(int descriptor) { return {.fd = descriptor, .events = POLLIN}; }

// Sleeps until a request is met, which gives true, or the deadline passes. Signals do not end it.
bool poll_until(std::span<pollfd> requests, Deadline deadline);

// A process's namespaces, as numbers that no other machine's have.
struct Namespaces {
  static Namespaces own();

  std::uint64_t ipc = 0;
  std::uint64_t network = 0;
};

// Wakes a thread from polling. It stays rung until it is silenced.
class Bell {
 public:
  static Result<Bell> make();

  void ring() const;
  void silence() const;
  [[nodiscard]] pollfd request() const { return readable(descriptor_.number()); }

 private:
  explicit Bell(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

  Descriptor descriptor_;
};

}  // namespace headrace
