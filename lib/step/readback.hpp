#pragma once

#include <functional>
#include <span>
#include <vector>

#include "device/device.hpp"
#include "tensor/scalar.hpp"

namespace headrace {

// Puts off what depends on numbers that a GPU has yet to compute. They gather in one buffer there,
// which is read once. So they get the same checks and the same exact sums as numbers that were
// known all along.
class Readback {
 public:
  using Use = std::function<Status(std::span<const double> values)>;

  Readback(Device& device, Allocator& pool) : device_(device), pool_(pool) {}

  // Copies the scalars in the order of the device's stream. `use` gets their values in settle().
  Status defer(std::span<const Scalar> scalars, Use use);

  // Waits for the device if anything has been put off, and does all that, in order.
  Task<> settle();

  // Whether to settle before the run ends, so that a long one's memory stays flat.
  [[nodiscard]] bool is_full() const { return slots_.size() >= most_slots; }

 private:
  static constexpr std::size_t most_slots = std::size_t{1} << 16U;
  static constexpr std::size_t slot_bytes = sizeof(double);

  struct Slot {
    double value;
    std::optional<DType> dtype;  // If the value is in the buffer instead.
  };

  struct Deferred {
    std::size_t first_slot;
    std::size_t count;
    Use use;
  };

  Status make_room(std::size_t slots);

  Device& device_;
  Allocator& pool_;
  Buffer buffer_;
  std::vector<Slot> slots_;
  std::vector<Deferred> deferred_;
};

}  // namespace headrace
