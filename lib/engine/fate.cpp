#include "engine/fate.hpp"

#include <set>

#include "base/immortal.hpp"

namespace headrace {
namespace {

struct ProcessRanks {
  std::mutex mutex;
  std::set<const Fate*> fates;
};

}  // namespace

std::shared_ptr<Fate> Fate::of(const Transport& transport) {
  auto fate = std::make_shared<Fate>(transport);
  auto& ranks = immortal<ProcessRanks>();
  const std::scoped_lock lock(ranks.mutex);
  ranks.fates.insert(fate.get());
  return fate;
}

std::vector<std::shared_ptr<const Fate>> Fate::all_healthy() {
  auto& ranks = immortal<ProcessRanks>();
  const std::scoped_lock lock(ranks.mutex);
  std::vector<std::shared_ptr<const Fate>> healthy;
  for (const Fate* fate : ranks.fates) {
    if (fate->is_healthy()) {
      healthy.push_back(fate->shared_from_this());
    }
  }
  return healthy;
}

void Fate::leave() noexcept {
  auto& ranks = immortal<ProcessRanks>();
  const std::scoped_lock lock(ranks.mutex, mutex_);
  ranks.fates.erase(this);
  try {
    last_failure_ = transport_->failure();
  } catch (const std::bad_alloc&) {
    // These words fit inside the string object.
    last_failure_ = Error{.code = Code::memory, .message = "out of memory"};
  }
  transport_ = nullptr;
}

bool Fate::is_healthy() const {
  const std::scoped_lock lock(mutex_);
  return transport_ != nullptr && !transport_->failure();
}

std::optional<Error> Fate::failure() const {
  const std::scoped_lock lock(mutex_);
  return transport_ != nullptr ? transport_->failure() : last_failure_;
}

}  // namespace headrace
