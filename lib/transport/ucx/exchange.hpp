#pragma once

#include <functional>
#include <map>
#include <unordered_map>
#include <variant>

#include "transport/channel_queues.hpp"
#include "transport/delivery.hpp"
#include "transport/ucx/envelope.hpp"
#include "transport/ucx/worker.hpp"

namespace headrace::ucx {

// Turns sends and receives into UCX requests. For one thread at a time.
//
// A small message travels inside its envelope. A large one's envelope is an offer: its header and
// payloads wait at the sender as tagged parts until the receiver has found them a place, and the
// send is done when a receipt comes back.
//
// A request that UCX fails does not fail its transfer, since UCX cannot say whether the peer left,
// aborted or died. The transfer waits for remove_peer() or close() to give the reason.
class Exchange {
 public:
  Exchange(int rank, int size, std::unique_ptr<Worker> worker, std::function<void()> on_completion);

  void send(int peer, Channel channel, PostedSend send);
  void receive(int peer, Channel channel, PostedReceive receive);

  // Whether anything happened. An error here is one for the whole world.
  Result<bool> progress();

  // Whether UCX could not reach some peer. Unless that is explained in time, progress() fails.
  [[nodiscard]] bool has_suspicions() const { return !suspicions_.empty(); }
  [[nodiscard]] Deadline first_verdict() const { return suspicions_.front().verdict; }

  // Asks every peer to confirm that it has all that was sent to it.
  void flush();
  [[nodiscard]] bool is_flushed() const { return flushes_ == 0; }

  // For a peer that has left. Its small messages can still be received.
  Status remove_peer(int peer);

  // Fails every transfer. Nothing else may be called afterwards.
  void close(const Error& reason);

  Worker& worker() { return *worker_; }

 private:
  struct Peer {
    std::uint64_t envelopes_sent = 0;
    std::uint64_t envelopes_opened = 0;
    std::map<std::uint64_t, Envelope> early;  // A short envelope may finish before a long one.
    std::vector<Ticket> held_offers;          // Their parts wait for the peer's first envelope.
    bool is_gone = false;
  };

  // Requests that end together, and the memory that they use.
  struct Operation {
    int peer = 0;
    std::shared_ptr<Transfer> transfer;  // None for a flush or a receipt.
    Message message;
    Bytes envelope;
    int requests = 0;
    bool is_broken = false;
    bool is_flush = false;
    bool awaits_receipt = false;
    std::optional<Ticket> offer;   // For a receive: what it answers.
    std::optional<Error> refusal;  // For a receive: why the payloads are thrown away.
  };
  using Operations = std::unordered_map<Ticket, Operation>;

  struct Suspicion {
    Worker::Trouble trouble;
    Deadline verdict;
  };

  // A message that waits for its receive: here already, or on offer.
  using Arrival = std::variant<PostedSend, Envelope>;

  void send_to_self(Channel channel, PostedSend send);
  void send_offer(int peer, Channel channel, PostedSend send);
  void send_parts(Ticket ticket);
  void send_flush(int peer);
  void send_receipt(int peer, Ticket answered);
  Ticket post(Envelope envelope, Operation operation);
  Status sort(Envelope envelope);
  void open(Envelope envelope);
  void arrive(int peer, Channel channel, Arrival arrival);
  void meet(int peer, Arrival arrival, PostedReceive receive);
  void accept_offer(const Envelope& offer, PostedReceive receive);
  void collect_completions();
  void finish_if_done(Operations::iterator place);
  void abandon_gone_peers(const Error& reason);
  void complete(Transfer& transfer, Result<Message> outcome);

  int rank_;
  std::function<void()> on_completion_;
  std::vector<Peer> peers_;
  ChannelQueues<Arrival> arrivals_;
  ChannelQueues<PostedReceive> receives_;
  Operations operations_;
  Ticket next_ticket_ = 0;
  int flushes_ = 0;
  std::vector<Suspicion> suspicions_;
  flatbuffers::FlatBufferBuilder builder_;
  std::unique_ptr<Worker> worker_;  // Last, so that it goes before the memory that it may use.
};

}  // namespace headrace::ucx
