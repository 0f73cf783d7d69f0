#pragma once

#include "transport/system.hpp"

namespace headrace::ucx {

// Wakes a thread from polling after a delay, unless it is cancelled first. Once it has gone off, it
// rings until it is cancelled. For one thread at a time, but any may poll it.
class Alarm {
 public:
  static Result<Alarm> make();

  // Changes nothing if it is set already.
  void set(Seconds delay);
  void cancel();
  [[nodiscard]] pollfd request() const { return readable(descriptor_.number()); }

 private:
  explicit Alarm(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

  Descriptor descriptor_;
  bool is_set_ = false;
};

}  // namespace headrace::ucx
