// The transport between threads of one process. Whichever of a send and its receive comes second
// does the copying, so it needs no thread of its own.
#include <algorithm>
#include <mutex>

#include "transport/activity.hpp"
#include "transport/channel_queues.hpp"
#include "transport/delivery.hpp"
#include "transport/first_cause.hpp"
#include "transport/join.hpp"
#include "transport/spinning.hpp"

namespace headrace {
namespace {

// A rank, and the transfers towards it that have not met their other half.
struct Mailbox {
  Activity activity;
  std::atomic<bool> has_left = false;

  std::mutex mutex;  // Held while copying too, so that taking it waits out any use of a buffer.
  ChannelQueues<PostedSend> sends;
  ChannelQueues<PostedReceive> receives;
};

class LocalWorld {
 public:
  explicit LocalWorld(int size) : mailboxes_(size) {}

  [[nodiscard]] int size() const { return static_cast<int>(mailboxes_.size()); }
  [[nodiscard]] std::optional<Error> failure() const { return failure_.get(); }
  Activity& activity(int rank) { return mailboxes_[rank].activity; }

  void complete(int rank, Transfer& transfer, Result<Message> outcome) {
    transfer.complete(std::move(outcome));
    activity(rank).note();
  }

  void send(int source, int target, Channel channel, PostedSend send) {
    Mailbox& mailbox = mailboxes_[target];
    const std::scoped_lock lock(mailbox.mutex);
    if (failure_.known() || mailbox.has_left) {
      refuse(source, send, failure().value_or(peer_has_left(target)));
    } else if (auto receive = mailbox.receives.pop(source, channel)) {
      meet(source, std::move(send), target, std::move(*receive));
    } else if (is_small(send.message)) {
      mailbox.sends.push(source, channel, {.message = copy_aside(std::move(send.message))});
      complete(source, *send.transfer, Message{});
    } else {
      mailbox.sends.push(source, channel, std::move(send));
    }
  }

  void receive(int source, int target, Channel channel, PostedReceive receive) {
    Mailbox& mailbox = mailboxes_[target];
    const std::scoped_lock lock(mailbox.mutex);
    if (failure_.known()) {
      refuse(target, receive, *failure());
    } else if (auto send = mailbox.sends.pop(source, channel)) {
      meet(source, std::move(*send), target, std::move(receive));
    } else if (mailboxes_[source].has_left) {
      refuse(target, receive, peer_has_left(source));
    } else {
      mailbox.receives.push(source, channel, std::move(receive));
    }
  }

  void abort(const Error& cause) {
    failure_.offer(cause);
    refuse_pending([&](int /*owner*/, int /*peer*/) { return failure(); });
    for (Mailbox& mailbox : mailboxes_) {
      mailbox.activity.note();
    }
  }

  void leave(int rank) {
    mailboxes_[rank].has_left = true;
    refuse_pending([&](int owner, int peer) -> std::optional<Error> {
      if (owner != rank && peer != rank) {
        return std::nullopt;
      }
      return failure().value_or(owner == rank ? world_was_left() : peer_has_left(rank));
    });
  }

 private:
  void meet(int source, PostedSend send, int target, PostedReceive receive) {
    Result<Message> received =
        deliver(std::move(send.message), source, std::move(receive.destination));
    if (send.transfer) {
      complete(source, *send.transfer, Message{});
    }
    complete(target, *receive.transfer, std::move(received));
  }

  void refuse(int owner, PostedSend& send, const Error& reason) {
    send.message = {};
    complete(owner, *send.transfer, reason);
  }

  void refuse(int owner, PostedReceive& receive, const Error& reason) {
    receive.destination = {};
    complete(owner, *receive.transfer, reason);
  }

  // Fails each pending transfer for which `reason_for(owner, peer)` gives a reason.
  template <typename ReasonFor>
  void refuse_pending(ReasonFor reason_for) {
    const auto judge = [&](int owner, int peer, auto& posted) {
      const std::optional<Error> reason = posted.transfer ? reason_for(owner, peer) : std::nullopt;
      if (reason) {
        refuse(owner, posted, *reason);
      }
      return reason.has_value();
    };
    for (int target = 0; target < size(); ++target) {
      Mailbox& mailbox = mailboxes_[target];
      const std::scoped_lock lock(mailbox.mutex);
      mailbox.sends.sweep([&](int source, auto& send) { return judge(source, target, send); });
      mailbox.receives.sweep(
          [&](int source, auto& receive) { return judge(target, source, receive); });
    }
  }

  std::vector<Mailbox> mailboxes_;
  FirstCause failure_;
};

class LocalTransport final : public Transport {
 public:
  LocalTransport(std::shared_ptr<LocalWorld> world, int rank)
      : world_(std::move(world)), rank_(rank), spinning_(world_->size()) {}
  ~LocalTransport() override { world_->leave(rank_); }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return world_->size(); }

  GpuDirect enable_gpu_direct(const DeviceAccess& /*access*/) override {
    return GpuDirect::hands_over;
  }

  std::shared_ptr<Transfer> send(int peer, Channel channel, Message message) override {
    auto transfer = std::make_shared<Transfer>();
    if (const Status valid = check_send(peer, size(), message); !valid.ok()) {
      world_->complete(rank_, *transfer, valid.error());
    } else {
      world_->send(rank_, peer, channel, {transfer, std::move(message)});
    }
    return transfer;
  }

  std::shared_ptr<Transfer> receive(int peer, Channel channel, Destination destination) override {
    auto transfer = std::make_shared<Transfer>();
    if (const Status valid = check_peer(peer, size()); !valid.ok()) {
      world_->complete(rank_, *transfer, valid.error());
    } else {
      world_->receive(peer, rank_, channel, {transfer, std::move(destination)});
    }
    return transfer;
  }

  [[nodiscard]] std::uint64_t activity() const override { return world_->activity(rank_).count(); }

  void wait(std::uint64_t seen_activity, Deadline deadline) override {
    if (activity() != seen_activity) {
      return;
    }
    const Deadline spin_end = std::min(deadline, Deadline::after(spinning_.for_next_wait()));
    while (activity() == seen_activity) {
      if (spin_end.passed()) {
        spinning_.note_slept();
        world_->activity(rank_).sleep(seen_activity, deadline);
        return;
      }
    }
    spinning_.note_found();
  }

  void wake() override { world_->activity(rank_).note(); }
  void abort(const Error& cause) override { world_->abort(cause.from_rank(rank_)); }
  [[nodiscard]] std::optional<Error> failure() const override { return world_->failure(); }

 private:
  std::shared_ptr<LocalWorld> world_;
  int rank_;
  Spinning spinning_;
};

}  // namespace

Result<std::vector<std::unique_ptr<Transport>>> make_local_world(int size) {
  TRY(check_world_size(size));
  const auto world = std::make_shared<LocalWorld>(size);
  std::vector<std::unique_ptr<Transport>> ranks;
  ranks.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    ranks.push_back(std::make_unique<LocalTransport>(world, rank));
  }
  return ranks;
}

}  // namespace headrace
