#pragma once

#include "pipeline/layer_work.hpp"
#include "state/pager.hpp"

namespace headrace {

// Every layer's work reaches the host here, once its parameters are on the device. They are in use
// until this ends.
class LayerOffer final : public Future {
 public:
  // `pager` is null unless parameters are paged.
  LayerOffer(LayerWork& work, PendingWork& pending, Pager* pager)
      : work_(work), pending_(pending), pager_(pager) {}

  Result<Progress> poll() override {
    if (!is_offered_) {
      return offer();
    }
    if (pending_.work() != nullptr) {
      return Progress::none;
    }
    if (pager_ != nullptr) {
      pager_->release(work_.layer());
    }
    return Progress::done;
  }

  [[nodiscard]] std::string awaited() const override {
    return is_offered_ ? "the host to finish its work" : "the weights for " + work_.describe();
  }
  void take() {}

 private:
  Result<Progress> offer() {
    if (pager_ != nullptr) {
      if (!pager_->is_ready(work_.layer())) {
        return Progress::none;
      }
      TRY(pager_->acquire(work_.layer()));
    }
    pending_.put(work_);
    is_offered_ = true;
    return Progress::some;
  }

  LayerWork& work_;
  PendingWork& pending_;
  Pager* pager_;
  bool is_offered_ = false;
};

}  // namespace headrace
