#pragma once

#include <mutex>
#include <thread>

#include "config/settings.hpp"
#include "transport/activity.hpp"
#include "transport/control/watch.hpp"
#include "transport/first_cause.hpp"
#include "transport/spinning.hpp"
#include "transport/ucx/alarm.hpp"
#include "transport/ucx/exchange.hpp"

namespace headrace::ucx {

Result<std::unique_ptr<Transport>> join(const RankInfo& rank_info, const Secret& secret,
                                        const WorldSettings& settings, std::optional<Lobby> lobby);

// The transport between processes. UCX moves nothing unless it is driven. A caller in wait() drives
// it; when nobody has for a millisecond, or for far less if a large transfer is under way, a
// progress thread does. That thread never spins, and while callers keep driving it does not listen
// for messages, so that a quick exchange wakes no thread.
class UcxTransport final : public Transport {
 public:
  struct Bells {
    Bell waiter;
    Bell progress;
    Bell watch;
    Alarm handover;
  };

  UcxTransport(control::Membership membership, std::unique_ptr<Worker> worker, Bells bells,
               Seconds peer_timeout, int ranks_on_machine);
  ~UcxTransport() override;

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  GpuDirect enable_gpu_direct(const DeviceAccess& access) override;

  std::shared_ptr<Transfer> send(int peer, Channel channel, Message message) override;
  std::shared_ptr<Transfer> receive(int peer, Channel channel, Destination destination) override;

  [[nodiscard]] std::uint64_t activity() const override { return activity_.count(); }
  void wait(std::uint64_t seen_activity, Deadline deadline) override;
  void wake() override;

  void abort(const Error& cause) override;
  [[nodiscard]] std::optional<Error> failure() const override { return failure_.get(); }

 private:
  using Lock = std::unique_lock<std::mutex>;

  enum class ProgressState : std::uint8_t {
    awake,      // It will look at everything before it sleeps again.
    napping,    // It will look again within a millisecond.
    listening,  // It sleeps until UCX has an event, which holds only while nobody else arms UCX.
    parked,     // It sleeps until it is called.
  };

  template <typename Start>
  std::shared_ptr<Transfer> begin(const Status& valid, Start start);
  template <typename Action>
  void guarded(Action action);
  bool drive();
  bool arm(int& refusals, Deadline& wake_up);
  void drive_until(Lock& lock, std::uint64_t seen_activity, Deadline deadline);
  void sleep(Lock& lock, std::uint64_t seen_activity, Deadline wake_up, int& refusals);
  void wake_progress_thread_if_needed();
  void make_progress();
  void rest(Lock& lock, Deadline wake_up);
  void hear_of_departure(int peer);
  void hear_of_failure(const Error& cause);
  void fail_world(const Error& cause);
  void close(const Error& reason);
  void flush();
  [[nodiscard]] bool needs_driving();
  [[nodiscard]] bool is_closed() const { return is_closed_; }

  const int rank_;
  const int size_;
  // UCX wakes a rank that it reaches through shared memory by an abstract socket, which cannot be
  // called from another network namespace. A rank with such a peer never sleeps beyond a nap.
  const bool may_miss_wake_ups_;
  Spinning spinning_;
  const Bell waiter_bell_;
  const Bell progress_bell_;
  Activity activity_;
  FirstCause failure_;  // Set by the time that the exchange is closed for any reason.
  std::atomic<bool> waiter_sleeps_ = false;

  std::mutex mutex_;  // Guards what follows.
  Exchange exchange_;
  Alarm handover_alarm_;  // Calls the progress thread to a transfer that the callers have left.
  bool is_closed_ = false;
  bool waiter_drives_ = false;
  std::uint64_t waits_ = 0;
  ProgressState progress_state_ = ProgressState::awake;

  std::unique_ptr<control::Watch> watch_;
  std::thread progress_thread_;
};

}  // namespace headrace::ucx
