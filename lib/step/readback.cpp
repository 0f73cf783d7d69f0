#include "step/readback.hpp"

#include <algorithm>
#include <bit>

namespace headrace {

Status Readback::defer(std::span<const Scalar> scalars, Use use) {
  const std::size_t first = slots_.size();
  TRY(make_room(first + scalars.size()));
  for (const Scalar& scalar : scalars) {
    if (scalar.is_known()) {
      slots_.push_back({scalar.value});
      continue;
    }
    device_.copy(buffer_.slice(slots_.size() * slot_bytes, scalar.on_device.size()),
                 scalar.on_device);
    slots_.push_back({0, scalar.dtype});
  }
  deferred_.push_back({first, scalars.size(), std::move(use)});
  return {};
}

Task<> Readback::settle() {
  if (deferred_.empty()) {
    co_return {};
  }
  // Unlike the copy's own wait, this one has a deadline and sees a peer fail.
  co_await device_.finish();
  const Buffer arrived = CO_TRY(device_.download(buffer_.slice(0, slots_.size() * slot_bytes)));
  std::vector<double> values;
  for (const Slot& slot : std::exchange(slots_, {})) {
    const std::byte* element = arrived.data() + values.size() * slot_bytes;
    values.push_back(slot.dtype ? read_number(element, *slot.dtype) : slot.value);
  }
  const std::vector<Deferred> due = std::exchange(deferred_, {});
  for (const Deferred& deferred : due) {
    CO_TRY(deferred.use(std::span(values).subspan(deferred.first_slot, deferred.count)));
  }
  co_return {};
}

Status Readback::make_room(std::size_t slots) {
  if (slots * slot_bytes <= buffer_.size()) {
    return {};
  }
  constexpr std::size_t fewest = 512;
  Buffer larger = TRY(pool_.allocate(std::bit_ceil(std::max(slots, fewest)) * slot_bytes));
  device_.copy(larger.slice(0, buffer_.size()), buffer_);
  buffer_ = std::move(larger);
  return {};
}

}  // namespace headrace
