#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "base/result.hpp"

namespace headrace {

// Owns a file descriptor, or nothing if the number is negative. Polling passes over such a number.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) {
      close(number_);
    }
  }

  [[nodiscard]] bool is_open() const { return number_ >= 0; }
  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

struct Pipe {
  Descriptor reader;
  Descriptor writer;

  static Result<Pipe> open(int flags = 0) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC | flags) != 0) {
      return fail(Code::unavailable, "cannot make a pipe: {}", describe_errno(errno));
    }
    return Pipe{.reader = Descriptor(ends[0]), .writer = Descriptor(ends[1])};
  }
};

}  // namespace headrace
