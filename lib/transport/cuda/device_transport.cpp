#include "transport/cuda/device_transport.hpp"

#include <cstring>

#include "device/cuda/memory.hpp"
#include "transport/delivery.hpp"

namespace headrace::cuda {
namespace {

// Device memory that no stream is using when it is lent, so that a message can land in it without
// waiting for the computing that is queued.
class LandingPool final : public Allocator {
 public:
  explicit LandingPool(Context& context)
      : watcher_(context.watcher), pool_(std::make_shared<DeviceMemory>(context.device)) {}

  Result<Buffer> allocate(std::size_t size) override {
    return watcher_.guard(TRY(pool_.allocate(size)));
  }

  void release_idle() { pool_.release_idle(); }

 private:
  Watcher& watcher_;
  BufferPool pool_;
};

// Payloads that another rank of this process copies from. It says when they are back.
struct Loan {
  ~Loan() {
    payloads.clear();
    *is_back = true;
    wake();
  }

  std::vector<Buffer> payloads;
  std::shared_ptr<std::atomic<bool>> is_back = std::make_shared<std::atomic<bool>>(false);
  std::function<void()> wake;
};

// The timers tell a wait for the sender's GPU from a transfer by a number at the header's end.
void append_held_time(Message& message, std::int64_t nanoseconds) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(&nanoseconds);
  message.header.insert(message.header.end(), bytes, bytes + sizeof nanoseconds);
}

Status take_held_time(Message& message, int source) {
  constexpr std::size_t size = sizeof message.held_nanoseconds;
  if (message.header.size() < size) {
    return fail(Code::peer, "rank {} sent a message that is not from a GPU", source);
  }
  std::memcpy(&message.held_nanoseconds, &*(message.header.end() - size), size);
  message.header.resize(message.header.size() - size);
  return {};
}

Task<Message> outcome_of(std::shared_ptr<Transfer> transfer) {
  co_await Until("a peer", [&] { return transfer->done(); });
  co_return transfer->take();
}

// The transfers themselves, as jobs for the watcher, which keep this alive.
class Routes {
 public:
  struct Send {
    int peer;
    Channel channel;
    Message message;
    Event ready;
    std::uint64_t turn;
    Deadline::Clock::time_point posted;
    std::shared_ptr<Transfer> transfer;
  };

  struct Receive {
    int peer;
    std::shared_ptr<Transfer> arrival;
    Destination destination;
    Event vacant;  // Only if the destination has buffers.
    std::shared_ptr<Transfer> transfer;
  };

  Routes(Context& context, Transport& transport, std::vector<GpuDirect> gpu_direct)
      : context_(context),
        transport_(transport),
        gpu_direct_(std::move(gpu_direct)),
        landing_(std::make_shared<LandingPool>(context)) {}

  // Where the transport is to put a message from `peer`.
  [[nodiscard]] Destination first_stop(int peer) const {
    if (gpu_direct_to(peer) == GpuDirect::transfers) {
      return {.allocator = landing_, .on_device = true};
    }
    return {.allocator = context_.pinned};
  }

  void release_idle_memory() { landing_->release_idle(); }

  Task<> carry_out(Send send) {
    Message& message = send.message;
    co_await context_.watcher.until_happened(std::move(send.ready));
    append_held_time(message, std::chrono::nanoseconds(transport_.now() - send.posted).count());

    std::shared_ptr<std::atomic<bool>> is_back;
    const GpuDirect gpu_direct = gpu_direct_to(send.peer);
    message.on_device = gpu_direct != GpuDirect::none;
    if (gpu_direct == GpuDirect::none) {
      co_await stage(message);
    } else if (gpu_direct == GpuDirect::hands_over) {
      is_back = lend(message);
    }
    co_await Until("earlier sends", [&] { return next_turn_ == send.turn; });
    std::shared_ptr<Transfer> departure =
        transport_.send(send.peer, send.channel, std::move(message));
    ++next_turn_;
    co_await outcome_of(std::move(departure));
    co_await Until("a peer's copy", [&] { return !is_back || *is_back; });
    send.transfer->complete(Message());
    co_return {};
  }

  Task<> carry_in(Receive receive) {
    Message message = co_await outcome_of(std::move(receive.arrival));
    CO_TRY(take_held_time(message, receive.peer));
    if (receive.vacant) {
      CO_TRY(wait_for(context_.incoming.get(), receive.vacant));
    } else {
      receive.destination.allocator = landing_;
    }
    const bool has_landed = !receive.vacant && gpu_direct_to(receive.peer) == GpuDirect::transfers;
    if (!has_landed) {
      co_await move_payloads(message, std::move(receive.destination), receive.peer,
                             context_.incoming.get());
    }
    receive.transfer->complete(std::move(message));
    co_return {};
  }

 private:
  [[nodiscard]] GpuDirect gpu_direct_to(int peer) const {
    return peer == transport_.rank() ? GpuDirect::hands_over : gpu_direct_[peer];
  }

  Task<> stage(Message& message) {
    return move_payloads(message, {.allocator = context_.pinned}, transport_.rank(),
                         context_.outgoing.get());
  }

  // Copies the payloads to a destination, and puts the copies in their place.
  Task<> move_payloads(Message& message, Destination destination, int source, cudaStream_t stream) {
    const std::vector<std::uint64_t> sizes = payload_sizes(message);
    std::vector<Buffer> room = CO_TRY(make_room(std::move(destination), source, sizes));
    for (std::size_t index = 0; index < room.size(); ++index) {
      if (sizes[index] > 0) {
        CO_TRY(check(cudaMemcpyAsync(room[index].data(), message.payloads[index].data(),
                                     sizes[index], cudaMemcpyDefault, stream),
                     "copy a message"));
      }
    }
    Event copied = CO_TRY(record(stream));
    co_await context_.watcher.until_happened(std::move(copied));
    message.payloads = std::move(room);
    co_return {};
  }

  // Gives what says that the receiver has let go of the payloads.
  std::shared_ptr<std::atomic<bool>> lend(Message& message) const {
    const auto loan = std::make_shared<Loan>();
    loan->wake = context_.watcher.waker();
    loan->payloads = message.payloads;
    for (Buffer& payload : message.payloads) {
      payload = Buffer(std::shared_ptr<std::byte>(loan, payload.data()), payload.size());
    }
    return loan->is_back;
  }

  Context& context_;
  Transport& transport_;
  std::vector<GpuDirect> gpu_direct_;
  std::shared_ptr<LandingPool> landing_;
  std::uint64_t next_turn_ = 0;  // Messages must reach the transport in order.
};

class DeviceTransport final : public PointToPoint {
 public:
  DeviceTransport(std::shared_ptr<Context> context, Transport& transport,
                  std::vector<GpuDirect> gpu_direct)
      : context_(std::move(context)),
        transport_(transport),
        routes_(std::make_shared<Routes>(*context_, transport, std::move(gpu_direct))) {}

  std::shared_ptr<Transfer> send(int peer, Channel channel, Message message) override {
    auto transfer = std::make_shared<Transfer>();
    start(routes_->carry_out({.peer = peer,
                              .channel = channel,
                              .message = std::move(message),
                              .ready = end_of_computing(),
                              .turn = sends_++,
                              .posted = transport_.now(),
                              .transfer = transfer}));
    return transfer;
  }

  std::shared_ptr<Transfer> receive(int peer, Channel channel, Destination destination) override {
    auto transfer = std::make_shared<Transfer>();
    Event vacant = destination.allocator ? Event() : end_of_computing();
    destination.allocator = nullptr;
    start(
        routes_->carry_in({.peer = peer,
                           .arrival = transport_.receive(peer, channel, routes_->first_stop(peer)),
                           .destination = std::move(destination),
                           .vacant = std::move(vacant),
                           .transfer = transfer}));
    return transfer;
  }

  void release_idle_memory() override { routes_->release_idle_memory(); }

 private:
  static Task<> keeping(std::shared_ptr<Routes> /*routes*/, Task<> job) { co_return co_await job; }

  void start(Task<> job) { context_->watcher.start(keeping(routes_, std::move(job))); }

  // Null only if the world has failed.
  Event end_of_computing() {
    const DeviceScope scope(context_->device);
    Result<Event> event = record(context_->compute.get());
    context_->fail_world_unless(event.ok() ? Status() : event.error());
    return event.ok() ? std::move(event).value() : Event();
  }

  std::shared_ptr<Context> context_;
  Transport& transport_;
  std::shared_ptr<Routes> routes_;
  std::uint64_t sends_ = 0;
};

}  // namespace

std::shared_ptr<PointToPoint> make_device_transport(std::shared_ptr<Context> context,
                                                    Transport& transport,
                                                    std::vector<GpuDirect> gpu_direct) {
  return std::make_shared<DeviceTransport>(std::move(context), transport, std::move(gpu_direct));
}

}  // namespace headrace::cuda
