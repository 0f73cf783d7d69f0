#include "mesh/driver.hpp"

#include <cstdio>

namespace headrace {

Error Driver::abort(const Error& cause) {
  const Error own = cause.from_rank(transport_.rank());
  transport_.abort(own);
  return transport_.failure().value_or(own);
}

Result<Progress> Driver::poll(Future& future) {
  if (std::optional<Error> failure = transport_.failure()) {
    return abort(*failure);
  }
  Result<Progress> progress = future.poll();
  if (!progress.ok()) {
    return abort(progress.error());
  }
  if (progress.value() != Progress::none) {
    stall_.reset();
  }
  return progress;
}

Status Driver::sleep(const Future& future, std::uint64_t activity,
                     std::optional<Deadline> return_by) {
  if (const Status hopeful = check_stall_ ? check_stall_() : Status(); !hopeful.ok()) {
    return abort(hopeful.error());
  }
  const auto now = transport_.now();
  if (!stall_) {
    stall_ = {.began = now, .next_warning = settings_.wait_warning};
  }
  Deadline wake_by = Deadline::after(settings_.wait_limit, stall_->began);
  if (wake_by.passed(now)) {
    return abort(fail(Code::timeout, "waited {} s (headrace.wait_limit_seconds) for {}",
                      settings_.wait_limit.count(), future.awaited()));
  }
  if (stall_->next_warning > Seconds::zero()) {
    if (Deadline::after(stall_->next_warning, stall_->began).passed(now)) {
      // A peer that was dead would have failed the world by now, or soon will.
      const std::string line =
          fmt::format("warning: rank {} has waited {:.3g} s for {}\n", transport_.rank(),
                      Seconds(now - stall_->began).count(), future.awaited());
      std::fputs(line.c_str(), stderr);
      stall_->next_warning = 2 * (now - stall_->began);
    }
    wake_by = std::min(wake_by, Deadline::after(stall_->next_warning, stall_->began));
  }
  wake_by = std::min(wake_by, return_by.value_or(wake_by));
  transport_.wait(activity, wake_by);
  // To wake this late, the process was suspended, as by Ctrl-Z. So was what it is waiting for.
  constexpr std::chrono::milliseconds far_too_late{500};
  if (wake_by.passed(transport_.now() - far_too_late)) {
    stall_.reset();
  }
  return {};
}

}  // namespace headrace
