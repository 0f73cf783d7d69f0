#include "transport/ucx/ucx_transport.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>

#include "base/signals_blocked.hpp"
#include "transport/ucx/exit.hpp"
#include "transport/ucx_loader.hpp"

namespace headrace::ucx {
namespace {

constexpr Seconds nap(0.001);
constexpr Seconds long_sleep = std::chrono::hours(1);

// How long a caller may leave a large transfer before the progress thread takes it over. Most come
// straight back to wait, and that thread would only take the lock and a core from them.
constexpr Seconds handover_delay(50e-6);

// How long a leaving rank waits to hear that its messages have arrived. The peers' own threads
// answer at once, so only a frozen process makes it wait this long.
constexpr Seconds flush_time(1);

// A waiter stays awake this many times as long while UCX holds a request. UCX reports no progress
// as it sends, and a peer's queue is soon full: each end would fall asleep before the other woke.
constexpr int spins_in_a_transfer = 10;

// UCX refuses to sleep while a peer's queue is full, and spinning would keep that peer off a core.
constexpr int most_refusals = 3;
constexpr Seconds refusal_pause(50e-6);

// The UCX on PyPI has no RDMA, and would use TCP on a cluster whose own UCX does better.
void warn_of_unused_rdma(const Worker& worker) {
  const std::optional<std::string> folder = chosen_ucx_folder();
  std::error_code no_folder;
  const bool has_adapters =
      !std::filesystem::is_empty("/sys/class/infiniband", no_folder) && !no_folder;
  if (folder && has_adapters && !worker.uses_rdma()) {
    const std::string line = fmt::format(
        "warning: this machine has InfiniBand or RoCE, which the UCX in {} is not using. For the "
        "system's UCX, set HEADRACE_UCX=system on every machine\n",
        *folder);
    std::fputs(line.c_str(), stderr);
  }
}

}  // namespace

Result<std::unique_ptr<Transport>> join(const RankInfo& rank_info, const Secret& secret,
                                        const WorldSettings& settings, std::optional<Lobby> lobby) {
  UcxTransport::Bells bells{TRY(Bell::make()), TRY(Bell::make()), TRY(Bell::make()),
                            TRY(Alarm::make())};
  control::Rendezvous rendezvous =
      TRY(control::Rendezvous::meet(rank_info, secret, settings.join_timeout, std::move(lobby)));
  const bool on_one_machine = rendezvous.on_one_machine();

  Result<std::unique_ptr<Worker>> worker =
      Worker::open(on_one_machine, rank_info.size, rendezvous.key());
  control::Membership membership =
      TRY(std::move(rendezvous).finish(worker.ok() ? worker.value()->address() : worker.error()));
  worker.value()->set_peers(std::exchange(membership.shares, {}));
  if (on_one_machine) {
    TRY(worker.value()->check_versions());
  } else if (membership.rank == 0) {
    warn_of_unused_rdma(*worker.value());
  }

  return std::make_unique<UcxTransport>(std::move(membership), std::move(worker).value(),
                                        std::move(bells), settings.peer_timeout,
                                        on_one_machine ? rank_info.size : 1);
}

UcxTransport::UcxTransport(control::Membership membership, std::unique_ptr<Worker> worker,
                           Bells bells, Seconds peer_timeout, int ranks_on_machine)
    : rank_(membership.rank),
      size_(static_cast<int>(membership.addresses.size())),
      may_miss_wake_ups_(membership.shares_memory_across_networks),
      spinning_(ranks_on_machine),
      waiter_bell_(std::move(bells.waiter)),
      progress_bell_(std::move(bells.progress)),
      exchange_(rank_, size_, std::move(worker), [this] { UcxTransport::wake(); }),
      handover_alarm_(std::move(bells.handover)) {
  control::Watch::Observer observer{
      .on_departure = [this](int peer) { hear_of_departure(peer); },
      .on_failure = [this](const Error& cause) { hear_of_failure(cause); }};
  {
    // The observer may need the watch before it has been stored.
    const Lock lock(mutex_);
    watch_ = std::make_unique<control::Watch>(std::move(membership), peer_timeout,
                                              std::move(bells.watch), std::move(observer));
  }
  const SignalsBlocked signals_blocked;
  progress_thread_ = std::thread([this] { make_progress(); });
}

UcxTransport::~UcxTransport() {
  flush();
  {
    const Lock lock(mutex_);
    close(world_was_left());
  }
  progress_thread_.join();
  watch_.reset();
}

void UcxTransport::hear_of_departure(int peer) {
  if (const ExitHold hold = hold_exit()) {
    const Lock lock(mutex_);
    guarded([&] { return exchange_.remove_peer(peer); });
    wake_progress_thread_if_needed();
  }
}

void UcxTransport::hear_of_failure(const Error& cause) {
  // First, since the lock's holder may be allocating on a GPU that is stuck until this is known.
  failure_.offer(cause);
  if (const ExitHold hold = hold_exit()) {
    const Lock lock(mutex_);
    close(cause);
  }
}

GpuDirect UcxTransport::enable_gpu_direct(const DeviceAccess& access) {
  const Lock lock(mutex_);
  return exchange_.worker().use_device(access);
}

std::shared_ptr<Transfer> UcxTransport::send(int peer, Channel channel, Message message) {
  const Status valid = check_send(peer, size_, message);
  return begin(valid, [&, owned = std::move(message)](std::shared_ptr<Transfer> transfer) mutable {
    exchange_.send(peer, channel, {std::move(transfer), std::move(owned)});
  });
}

std::shared_ptr<Transfer> UcxTransport::receive(int peer, Channel channel,
                                                Destination destination) {
  return begin(check_peer(peer, size_),
               [&, owned = std::move(destination)](std::shared_ptr<Transfer> transfer) mutable {
                 exchange_.receive(peer, channel, {std::move(transfer), std::move(owned)});
               });
}

template <typename Start>
std::shared_ptr<Transfer> UcxTransport::begin(const Status& valid, Start start) {
  auto transfer = std::make_shared<Transfer>();
  const Lock lock(mutex_);
  guarded([&]() -> Status {
    if (valid.ok()) {
      start(transfer);
    }
    return {};
  });
  if (!transfer->done() && (is_closed() || !valid.ok())) {
    transfer->complete(is_closed() ? *failure() : valid.error());
    wake();
  }
  wake_progress_thread_if_needed();
  return transfer;
}

// Runs an action on the exchange, if that is still open. An exception may have left a message half
// sent, so it fails the world as an error does.
template <typename Action>
void UcxTransport::guarded(Action action) {
  if (is_closed()) {
    return;
  }
  try {
    if (const Status status = action(); !status.ok()) {
      fail_world(status.error());
    }
  } catch (const std::bad_alloc&) {
    fail_world(fail(Code::memory, "the transport ran out of memory"));
  } catch (const std::exception& problem) {
    fail_world(fail(Code::internal, "the transport failed: {}", problem.what()));
  }
}

void UcxTransport::wait(std::uint64_t seen_activity, Deadline deadline) {
  if (activity() != seen_activity) {
    return;
  }
  Lock lock(mutex_);
  if (!waiter_drives_) {
    waiter_drives_ = true;
    ++waits_;
    handover_alarm_.cancel();
    drive_until(lock, seen_activity, deadline);
    waiter_drives_ = false;
    wake_progress_thread_if_needed();
    if (!is_closed()) {
      return;
    }
  }
  lock.unlock();
  activity_.sleep(seen_activity, deadline);
}

void UcxTransport::drive_until(Lock& lock, std::uint64_t seen_activity, Deadline deadline) {
  const Seconds spin = spinning_.for_next_wait();
  std::optional<Deadline::Clock::time_point> last_news;
  int refusals = 0;
  bool has_spun = false;
  bool has_slept = false;
  while (true) {
    const bool advanced = drive();
    if (advanced && has_spun) {
      spinning_.note_found();
    }
    if (is_closed() || activity() != seen_activity) {
      return;
    }
    const auto now = Deadline::Clock::now();
    if (deadline.passed(now)) {
      return;
    }
    if (advanced || !last_news) {
      last_news = now;
      refusals = 0;
    }
    const Seconds quiet = now - *last_news;
    has_spun = !advanced && quiet < spin;
    const bool is_in_transfer =
        quiet < spins_in_a_transfer * spinning_.longest() && exchange_.worker().has_requests();
    if (advanced || has_spun) {
      lock.unlock();  // Lets other threads' calls in.
      lock.lock();
    } else if (is_in_transfer) {
      lock.unlock();
      std::this_thread::yield();  // The peer may be waiting for this core.
      lock.lock();
    } else {
      if (!std::exchange(has_slept, true)) {
        spinning_.note_slept();
      }
      sleep(lock, seen_activity, deadline, refusals);
    }
  }
}

void UcxTransport::sleep(Lock& lock, std::uint64_t seen_activity, Deadline wake_up, int& refusals) {
  if (progress_state_ == ProgressState::listening) {
    progress_state_ = ProgressState::awake;
    progress_bell_.ring();
  }
  const bool armed = arm(refusals, wake_up);
  std::array requests{waiter_bell_.request(),
                      readable(armed ? exchange_.worker().descriptor() : -1)};
  waiter_sleeps_ = true;
  lock.unlock();
  if (activity() == seen_activity && !wake_up.passed()) {
    poll_until(requests, wake_up);
  }
  waiter_sleeps_ = false;
  if (requests.front().revents != 0) {
    waiter_bell_.silence();
  }
  lock.lock();
}

void UcxTransport::wake() {
  activity_.note();
  if (waiter_sleeps_) {
    waiter_bell_.ring();
  }
}

void UcxTransport::abort(const Error& cause) {
  const Lock lock(mutex_);
  fail_world(cause);
}

// Whether anything happened.
bool UcxTransport::drive() {
  bool advanced = false;
  guarded([&]() -> Status {
    advanced = TRY(exchange_.progress());
    return {};
  });
  return advanced;
}

// Gets ready to sleep, and brings `wake_up` forward as far as is needed. Gives whether UCX's
// descriptor will tell of events meanwhile.
bool UcxTransport::arm(int& refusals, Deadline& wake_up) {
  if (exchange_.has_suspicions()) {
    wake_up = std::min(wake_up, exchange_.first_verdict());
  }
  if (may_miss_wake_ups_) {
    wake_up = std::min(wake_up, Deadline::after(nap));
  }
  if (exchange_.worker().arm()) {
    refusals = 0;
    return true;
  }
  const Seconds pause = ++refusals < most_refusals ? Seconds::zero() : refusal_pause;
  wake_up = std::min(wake_up, Deadline::after(pause));
  return false;
}

bool UcxTransport::needs_driving() {
  return exchange_.worker().has_requests() || exchange_.has_suspicions();
}

// For whoever has used the exchange, and is about to leave it.
void UcxTransport::wake_progress_thread_if_needed() {
  if (waiter_drives_) {
    if (waiter_sleeps_ && needs_driving()) {
      waiter_bell_.ring();
    }
  } else if (progress_state_ != ProgressState::awake && needs_driving()) {
    handover_alarm_.set(handover_delay);
  } else if (progress_state_ == ProgressState::parked) {
    progress_state_ = ProgressState::awake;
    progress_bell_.ring();
  }
}

void UcxTransport::make_progress() {
  std::uint64_t waits_seen = 0;
  int refusals = 0;
  Lock lock(mutex_);
  while (!is_closed()) {
    ExitHold hold = hold_exit();
    const bool callers_are_about = std::exchange(waits_seen, waits_) != waits_;
    Deadline wake_up = Deadline::after(long_sleep);

    if (callers_are_about && (waiter_drives_ || !needs_driving())) {
      progress_state_ = ProgressState::napping;
      wake_up = Deadline::after(nap);
    } else if (waiter_drives_ || !hold) {
      // Without a hold the process is exiting, and to return would leave a thread unjoined.
      progress_state_ = ProgressState::parked;
    } else if (drive() || is_closed()) {
      refusals = 0;
      wake_up = Deadline::after(Seconds::zero());
    } else if (arm(refusals, wake_up)) {
      progress_state_ = ProgressState::listening;
    }

    hold = {};
    rest(lock, wake_up);
    progress_state_ = ProgressState::awake;
    handover_alarm_.cancel();
  }
}

// The progress thread's sleep, without the lock.
void UcxTransport::rest(Lock& lock, Deadline wake_up) {
  const bool is_napping = progress_state_ == ProgressState::napping;
  const bool is_listening = progress_state_ == ProgressState::listening;
  std::array requests{progress_bell_.request(), handover_alarm_.request(),
                      readable(is_listening ? exchange_.worker().descriptor() : -1)};
  lock.unlock();
  bool is_called = !wake_up.passed() && poll_until(requests, wake_up);
  // Blocking on the lock would be costly: a caller that drives would wake this at every release.
  while (is_napping && !is_called) {
    if (lock.try_lock()) {
      return;
    }
    is_called = poll_until(requests, Deadline::after(nap));
  }
  if (requests.front().revents != 0) {
    progress_bell_.silence();
  }
  lock.lock();
}

void UcxTransport::fail_world(const Error& cause) {
  if (!is_closed()) {
    close(watch_->announce(cause.from_rank(rank_)));
  }
}

void UcxTransport::close(const Error& reason) {
  if (!is_closed()) {
    failure_.offer(reason);
    is_closed_ = true;
    exchange_.close(reason);
    progress_bell_.ring();
  }
}

// UCX calls a small send done once it is in a queue or a socket, which closing could still lose.
void UcxTransport::flush() {
  const Deadline patience = Deadline::after(flush_time);
  Lock lock(mutex_);
  guarded([&]() -> Status {
    exchange_.flush();
    return {};
  });
  waiter_drives_ = true;
  while (!is_closed() && !exchange_.is_flushed() && !patience.passed()) {
    drive_until(lock, activity(), patience);
  }
}

}  // namespace headrace::ucx
