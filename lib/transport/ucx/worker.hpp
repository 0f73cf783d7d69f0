#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "transport/control/key.hpp"
#include "transport/transport.hpp"
#include "transport/ucx/context.hpp"
#include "transport/ucx/registry.hpp"
#include "transport/ucx/sockets.hpp"

namespace headrace::ucx {

using Bytes = std::vector<std::uint8_t>;

// Names the operation that a request belongs to.
using Ticket = std::uint64_t;

// What is known of the memory that a part's bytes lie in.
struct PartMemory {
  bool on_device = false;
  Allocation* allocation = nullptr;
};

// A UCP worker and its endpoints, which are made on first use. UCX's callbacks only queue events,
// so nothing above this class is ever re-entered. For one thread at a time.
//
// UCX takes messages from anyone. So every tag is mixed with 64 bits that come from the world's
// key, and a message from a worker without them matches no receive.
class Worker {
 public:
  // The end of one send_envelope, send_part or receive_part, whose bytes UCX has now let go of.
  struct Completion {
    Ticket ticket;
    bool succeeded;
  };

  // What UCX says of a peer that it cannot reach.
  struct Trouble {
    int peer;
    Error error;
  };

  static Result<std::unique_ptr<Worker>> open(bool on_one_machine, int ranks,
                                              const control::Key& key);
  Worker(Context context, ucp_tag_t disguise);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  [[nodiscard]] Result<Bytes> address() const;
  void set_peers(std::vector<Bytes> addresses);

  // Fails unless all peers have this version of UCX. Over shared memory, 1.13 and 1.22 can lose
  // each other's messages without an error.
  [[nodiscard]] Status check_versions() const;

  [[nodiscard]] bool uses_rdma() const { return uses_rdma_; }

  // How far UCX can move parts in that GPU's memory. A worker serves only one.
  GpuDirect use_device(const DeviceAccess& access);

  void send_envelope(int peer, std::span<const std::uint8_t> bytes, Ticket ticket);

  // Parts with one tag match in order. One that is longer than its receive is thrown away.
  void send_part(int peer, std::uint64_t tag, std::span<const std::byte> bytes, Ticket ticket,
                 PartMemory memory = {});
  void receive_part(int peer, std::uint64_t tag, std::span<std::byte> bytes, Ticket ticket,
                    PartMemory memory = {});

  // Makes the requests with a peer end soon. No more may be made.
  void disconnect(int peer);

  // For the end, before disconnecting from all. UCX says goodbye on a TCP socket by trying until
  // there is room, which is for ever if the peer is frozen or cut off.
  void stop_sending() const { shut_watched_sockets(descriptor_); }

  // Whether anything happened.
  bool progress();

  [[nodiscard]] bool has_requests() const { return !running_.empty(); }
  [[nodiscard]] bool has_requests_with(int peer) const { return peers_[peer].requests > 0; }

  Result<std::optional<Bytes>> take_envelope();
  std::optional<Completion> take_completion();
  std::optional<Trouble> take_trouble();

  // If this gives true, the descriptor becomes readable when there is progress to make.
  bool arm();
  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  struct Peer {
    Bytes address;
    ucp_ep_h endpoint = nullptr;
    ucs_status_t status = UCS_OK;  // Its first error.
    int requests = 0;
  };

  struct Request {
    Worker* worker;
    int peer;
    std::optional<Ticket> ticket;  // None for closing an endpoint.
    std::list<Request>::iterator place{};
    void* handle = nullptr;
    bool is_receive = false;
    bool succeeded = false;
  };

  // An envelope that has begun to arrive.
  struct Incoming {
    Bytes bytes;
    void* handle = nullptr;
  };

  Status start();
  ucp_ep_h endpoint(int peer);
  template <typename Call>
  void submit(Request request, ucp_request_param_t parameters, Call call);
  ucp_request_param_t parameters_for(std::size_t size, PartMemory memory);
  void finish(Request& request, ucs_status_t status) noexcept;
  void note_error(int peer, ucs_status_t status) noexcept;

  static void on_sent(void* handle, ucs_status_t status, void* request);
  static void on_received(void* handle, ucs_status_t status, const ucp_tag_recv_info_t* info,
                          void* request);
  static void on_endpoint_error(void* worker, ucp_ep_h endpoint, ucs_status_t status);

  Context context_;
  ucp_tag_t disguise_;
  bool uses_rdma_;
  std::shared_ptr<Registry> registry_;
  ucp_worker_h worker_ = nullptr;
  int descriptor_ = -1;
  std::optional<DeviceAccess> device_;
  GpuDirect gpu_direct_ = GpuDirect::none;
  std::vector<Peer> peers_;
  std::list<Incoming> incoming_;

  // Callbacks cannot throw, so they move requests between lists, and fill room reserved before.
  std::list<Request> running_;
  std::list<Request> finished_;
  std::vector<int> troubled_;
};

}  // namespace headrace::ucx
