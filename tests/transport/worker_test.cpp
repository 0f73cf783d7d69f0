#include "transport/ucx/worker.hpp"

#include <array>
#include <cstdlib>
#include <thread>

#include "base/deadline.hpp"
#include "support/testing.hpp"
#include "tensor/buffer_pool.hpp"
#include "tensor/host_memory.hpp"
#include "transport/system.hpp"
#include "ucx_spy.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): it outlives its workers and their threads.
class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { unsetenv(name_); }

 private:
  const char* name_;
};
// NOLINTEND(concurrency-mt-unsafe)

using Workers = std::vector<std::unique_ptr<ucx::Worker>>;

Workers make_workers(int count) {
  const control::Key key = unwrap(control::Key::make("the user's one secret", ""));
  Workers workers;
  std::vector<ucx::Bytes> addresses;
  for (int index = 0; index < count; ++index) {
    workers.push_back(unwrap(ucx::Worker::open(true, 2, key)));
    addresses.push_back(unwrap(workers.back()->address()));
  }
  for (const std::unique_ptr<ucx::Worker>& worker : workers) {
    worker->set_peers(addresses);
  }
  return workers;
}

// Long enough for UCX's own thread to have its turn too.
void drive_a_while(ucx::Worker& worker) {
  for (int round = 0; round < 20; ++round) {
    worker.progress();
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
  while (worker.take_completion()) {
  }
}

void get_ready_to_sleep(ucx::Worker& worker) {
  while (worker.progress() || !worker.arm()) {
  }
}

constexpr std::size_t large = std::size_t{1} << 20U;

// From the first worker to the second.
void pass(const Workers& workers, const Buffer& source, const Buffer& target) {
  std::ranges::fill(source.as<char>(), 'x');
  std::ranges::fill(target.as<char>(), 0);
  workers[0]->send_part(1, 0, source.as<std::byte>(), 0, {.allocation = source.allocation()});
  workers[1]->receive_part(0, 0, target.as<std::byte>(), 0, {.allocation = target.allocation()});
  const Deadline deadline = Deadline::after(Seconds(60));
  while ((workers[0]->has_requests() || workers[1]->has_requests()) && !deadline.passed()) {
    workers[0]->progress();
    workers[1]->progress();
  }
  for (const std::unique_ptr<ucx::Worker>& worker : workers) {
    const std::optional<ucx::Worker::Completion> completion = worker->take_completion();
    REQUIRE((completion && completion->succeeded));
  }
  REQUIRE(std::ranges::equal(source.as<char>(), target.as<char>()));
}

// Notes how many registrations had been undone as each of its blocks was freed.
class WatchedMemory final : public Allocator {
 public:
  Result<Buffer> allocate(std::size_t size) override {
    const Buffer block = TRY(HostMemory().allocate(size));
    const auto release = [this, block](std::byte*) {
      unregistered_at_frees.push_back(ucx_counts().unregistered);
    };
    return Buffer(std::shared_ptr<std::byte>(block.data(), release), size);
  }

  std::vector<int> unregistered_at_frees;
};

void reset_counts() {
  ucx_counts().registered = 0;
  ucx_counts().unregistered = 0;
  ucx_counts().with_handle = 0;
}

}  // namespace

TEST_CASE("an armed worker wakes for a message after its last endpoint has closed") {
  const Variable medium("UCX_TLS", "sysv");
  const Workers workers = make_workers(3);
  ucx::Worker& sleeper = *workers[0];
  const ucx::Bytes bytes(8);
  const auto send = [&](int from, int to) {
    workers[from]->send_envelope(to, bytes, 0);
    drive_a_while(*workers[from]);
  };
  send(0, 1);
  send(1, 0);
  drive_a_while(sleeper);
  drive_a_while(*workers[1]);

  // Progress reads this message, and leaves the signal that came with it in the socket.
  get_ready_to_sleep(sleeper);
  send(1, 0);
  drive_a_while(sleeper);
  sleeper.disconnect(1);
  while (sleeper.has_requests()) {
    sleeper.progress();
  }

  get_ready_to_sleep(sleeper);
  std::array requests{readable(sleeper.descriptor())};
  REQUIRE_FALSE(poll_until(requests, Deadline::after(Seconds(0.01))));
  send(2, 0);
  CHECK(poll_until(requests, Deadline::after(Seconds(5))));
}

// UCX ignores, without an error, a setting whose name it does not know.
TEST_CASE("the sizes of a large message's pieces reach UCX's transports") {
  const auto piece_kibibytes = [](const char* transport) {
    const Variable medium("UCX_TLS", transport);
    make_workers(1);
    return ucx_counts().piece_bytes / 1024;
  };
  CHECK(piece_kibibytes("sysv") == 32);
  CHECK(piece_kibibytes("tcp") == 512);

  const Variable users_own("UCX_TCP_RX_SEG_SIZE", "128k");
  CHECK(piece_kibibytes("tcp") == 128);
}

TEST_CASE("a pool's block is registered once, and unregistered before it is freed") {
  if (UCP_API_VERSION < UCP_VERSION(1, 13)) {
    SKIP("this UCX takes no handle with a request");
  }
  const Variable network("HEADRACE_SPY_NETWORK", "rdma");
  reset_counts();
  const auto memory = std::make_shared<WatchedMemory>();
  BufferPool pool(memory);
  Workers workers = make_workers(2);
  const auto step = [&](std::size_t offset) {
    const Buffer source = unwrap(pool.allocate(2 * large));
    pass(workers, source.slice(offset, large), unwrap(pool.allocate(large)));
  };
  for (std::size_t offset = 0; offset < 5; ++offset) {
    step(offset);
  }
  CHECK(ucx_counts().registered == 2);
  CHECK(ucx_counts().with_handle == 10);
  CHECK(ucx_counts().unregistered == 0);

  SECTION("by another thread, while the workers are driven") {
    std::jthread releaser([&] { pool.release_idle(); });
    drive_a_while(*workers[0]);
    releaser.join();
    CHECK(memory->unregistered_at_frees == std::vector{1, 2});
    // New blocks are likely to have the same addresses.
    step(0);
    CHECK(ucx_counts().registered == 4);
  }
  SECTION("after the workers have gone") {
    workers.clear();
    pool.release_idle();
    CHECK(memory->unregistered_at_frees == std::vector{2, 2});
  }
}

TEST_CASE("nothing is registered for shared memory, for a small part, or in a host's memory") {
  reset_counts();
  BufferPool pool(std::make_shared<HostMemory>());
  const Buffer source = unwrap(pool.allocate(large));
  const Buffer target = unwrap(pool.allocate(large));
  pass(make_workers(2), source, target);

  const Variable network("HEADRACE_SPY_NETWORK", "rdma");
  const Workers workers = make_workers(2);
  pass(workers, source.slice(0, 100), target.slice(0, 100));
  pass(workers, Buffer::borrow(source.data(), large), Buffer::borrow(target.data(), large));
  CHECK(ucx_counts().registered == 0);
}

TEST_CASE("a message from another world's worker is not taken for a rank's") {
  const Variable medium("UCX_TLS", "tcp");
  const control::Key job = unwrap(control::Key::make("the user's one secret", ""));
  const control::Key own = job.for_world(control::Key::make_nonce());
  const control::Key other = job.for_world(control::Key::make_nonce());
  const auto receiver = unwrap(ucx::Worker::open(true, 2, own));
  const auto rank = unwrap(ucx::Worker::open(true, 2, own));
  const auto stranger = unwrap(ucx::Worker::open(true, 2, other));
  receiver->set_peers({unwrap(rank->address())});

  const auto run_until = [&](auto condition) {
    const Deadline deadline = Deadline::after(Seconds(60));
    while (!condition() && !deadline.passed()) {
      for (ucx::Worker* worker : {receiver.get(), rank.get(), stranger.get()}) {
        worker->progress();
      }
    }
    REQUIRE_FALSE(deadline.passed());
  };
  constexpr std::uint64_t tag = 7;
  const auto send = [&](ucx::Worker& sender, const ucx::Bytes& bytes) {
    sender.set_peers({unwrap(receiver->address())});
    sender.send_envelope(0, bytes, 0);
    sender.send_part(0, tag, std::as_bytes(std::span(bytes)), 1);
    run_until([&] { return !sender.take_completion() && !sender.has_requests(); });
  };

  ucx::Bytes part(2);
  receiver->receive_part(0, tag, std::as_writable_bytes(std::span(part)), 0);
  send(*stranger, {6, 6});
  send(*rank, {1, 2});
  std::optional<ucx::Bytes> envelope;
  run_until([&] { return receiver->take_completion().has_value(); });
  run_until([&] { return (envelope = unwrap(receiver->take_envelope())).has_value(); });

  CHECK(part == ucx::Bytes{1, 2});
  CHECK(envelope == ucx::Bytes{1, 2});
  CHECK_FALSE(unwrap(receiver->take_envelope()));
}
