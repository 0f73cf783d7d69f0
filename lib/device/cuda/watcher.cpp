#include "device/cuda/watcher.hpp"

#include <atomic>
#include <mutex>

#include "base/signals_blocked.hpp"

namespace headrace::cuda {
namespace {

constexpr Seconds short_pause(20e-6);
constexpr Seconds long_pause(1);
constexpr Seconds stopping_time(1);

Task<> run_and_announce(Task<> job, std::shared_ptr<std::atomic<bool>> is_done) {
  co_await job;
  *is_done = true;
  co_return {};
}

}  // namespace

// What other threads leave for the watcher. Guarded buffers and wakers keep it alive.
struct Watcher::Inbox {
  std::mutex mutex;
  WakeupSignal* wakeup = nullptr;  // Null once the thread has ended.
  std::list<Task<>> jobs;
  std::list<Buffer> dropped;
  std::optional<Deadline> stop_by;

  // Runs `change` under the lock and wakes the watcher, unless that has gone.
  template <typename Change>
  void post(const Change& change) {
    const std::scoped_lock lock(mutex);
    if (wakeup != nullptr) {
      change();
      wakeup->wake();
    }
  }
};

Watcher::Watcher(int device, cudaStream_t compute, WakeupSignal& wakeup)
    : device_(device), compute_(compute), wakeup_(wakeup), inbox_(std::make_shared<Inbox>()) {
  inbox_->wakeup = &wakeup;
  const SignalsBlocked signals_blocked;
  thread_ = std::thread([this] { run(); });
}

Watcher::~Watcher() { stop(); }

void Watcher::stop() {
  if (!thread_.joinable()) {
    return;
  }
  inbox_->post([&] { inbox_->stop_by = Deadline::after(stopping_time); });
  thread_.join();
  // They may hold guarded buffers, which hold the inbox.
  const std::scoped_lock lock(inbox_->mutex);
  jobs_.splice(jobs_.end(), inbox_->jobs);
  inbox_->wakeup = nullptr;
}

void Watcher::start(Task<> job) {
  std::list<Task<>> node;
  node.push_back(std::move(job));
  inbox_->post([&] { inbox_->jobs.splice(inbox_->jobs.end(), node); });
}

Task<> Watcher::delegate(const char* what, Task<> job) {
  const auto is_done = std::make_shared<std::atomic<bool>>(false);
  start(run_and_announce(std::move(job), is_done));
  co_await Until(what, [&] { return is_done->load(); });
  co_return {};
}

Buffer Watcher::guard(Buffer memory) const {
  std::byte* const data = memory.data();
  const std::size_t size = memory.size();
  Allocation* const allocation = memory.allocation();
  // The list's node is made now, because a deleter must not fail.
  auto drop = [inbox = inbox_, node = std::list{std::move(memory)}](std::byte*) mutable {
    inbox->post([&] { inbox->dropped.splice(inbox->dropped.end(), node); });
  };
  return {std::shared_ptr<std::byte>(data, std::move(drop)), size, allocation};
}

std::function<void()> Watcher::waker() const {
  return [inbox = inbox_] { inbox->post([] {}); };
}

Task<> Watcher::until_polled(std::function<Result<bool>()> condition) {
  Result<bool> holds = false;
  co_await Until("the GPU", [&] {
    holds = condition();
    const bool is_settled = !holds.ok() || holds.value();
    must_poll_soon_ = must_poll_soon_ || !is_settled;
    return is_settled;
  });
  CO_TRY(std::move(holds));
  co_return {};
}

Task<> Watcher::until_happened(Event event) {
  co_return co_await until_polled([&] { return has_happened(event); });
}

Task<> Watcher::until_guarded_are_gone() {
  co_await Until("the GPU", [this] {
    const std::scoped_lock lock(inbox_->mutex);
    return releases_ == 0 && inbox_->dropped.empty();
  });
  co_return {};
}

void Watcher::run() {
  const DeviceScope scope(device_);
  while (true) {
    const std::uint64_t activity = wakeup_.activity();
    try {
      collect();
      if (poll_jobs()) {
        wakeup_.wake();
        continue;
      }
    } catch (const std::bad_alloc&) {
      wakeup_.abort({.code = Code::memory, .message = "out of memory"});
    }
    {
      const std::scoped_lock lock(inbox_->mutex);
      const bool is_idle = jobs_.empty() && inbox_->jobs.empty();
      if (inbox_->stop_by && (is_idle || inbox_->stop_by->passed())) {
        return;
      }
    }
    wakeup_.wait(activity, Deadline::after(must_poll_soon_ ? short_pause : long_pause));
  }
}

void Watcher::collect() {
  std::list<Buffer> dropped;
  {
    const std::scoped_lock lock(inbox_->mutex);
    jobs_.splice(jobs_.end(), inbox_->jobs);
    dropped.swap(inbox_->dropped);
  }
  if (!dropped.empty()) {
    jobs_.push_back(release(std::move(dropped)));
    ++releases_;
  }
}

// Whether any job got further.
bool Watcher::poll_jobs() {
  must_poll_soon_ = false;
  bool advanced = false;
  for (auto job = jobs_.begin(); job != jobs_.end();) {
    const Result<Progress> progress = job->poll();
    if (!progress.ok()) {
      wakeup_.abort(progress.error());
    }
    const bool has_ended = !progress.ok() || progress.value() == Progress::done;
    advanced = advanced || has_ended || progress.value() == Progress::some;
    job = has_ended ? jobs_.erase(job) : std::next(job);
  }
  return advanced;
}

Task<> Watcher::release(std::list<Buffer> dropped) {
  Event last_use = CO_TRY(record(compute_));
  co_await until_happened(std::move(last_use));
  dropped.clear();
  --releases_;
  co_return {};
}

}  // namespace headrace::cuda
