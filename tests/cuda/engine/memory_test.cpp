// A host with a cache of its own, on a GPU that is too small for both that and the engine's.
#include <atomic>
#include <thread>

#include "cuda/engine/gpu.hpp"
#include "engine/cases.hpp"

using namespace headrace::testing;
using namespace headrace::gpu_testing;

namespace {

std::int64_t free_bytes() {
  std::size_t available = 0;
  std::size_t total = 0;
  expect_cuda(cudaMemGetInfo(&available, &total));
  return static_cast<std::int64_t>(available);
}

class CachingHost {
 public:
  explicit CachingHost(std::int64_t bytes) { expect_cuda(cudaMalloc(&cache_, bytes)); }
  CachingHost(const CachingHost&) = delete;
  CachingHost& operator=(const CachingHost&) = delete;

  void listen() {
    serve(0);
    thread_ = std::jthread([this](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        serve(10);
      }
    });
  }

  std::atomic<std::int64_t> asked_for = 0;

 private:
  void serve(std::int64_t timeout_ms) {
    std::int32_t device = 0;
    std::int64_t bytes = 0;
    expect(headrace_memory_await_request(timeout_ms, &device, &bytes));
    if (device == 0) {
      asked_for = bytes;
      expect_cuda(cudaFree(std::exchange(cache_, nullptr)));
      expect(headrace_memory_answer_request());
    }
  }

  void* cache_ = nullptr;
  std::jthread thread_;
};

// Its forward stashes as many bytes as `bytes` says at the time.
Job stashing_job(const std::int64_t& bytes) {
  Job job{.model = {multiply({"w", {2}})}};
  job.model[0].forward = [&bytes, rest = job.model[0].forward](const Work& work) {
    work.allocate_stash(bytes);
    rest(work);
  };
  return job;
}

}  // namespace

// Hidden, since it fills the GPU.
TEST_CASE("an engine and its host lend each other memory", "[.][memory]") {
  const std::int64_t room = free_bytes();
  std::int64_t bytes = room / 2;
  const Job job = stashing_job(bytes);
  CachingHost host(room / 4 * 3);
  CHECK(failure_of([&] { (void)job.train_on({samples({1})}); }).code == HEADRACE_ERROR_MEMORY);
  CHECK(failure_of(headrace_memory_answer_request()).code == HEADRACE_ERROR_ORDER);

  host.listen();
  std::vector<bool> has_room;
  Floats weight;
  job.for_each_rank([&](Rank& rank) {
    const auto note_room = [&] { has_room.push_back(free_bytes() > room / 4 * 3); };
    rank.train_on({samples({1})});
    note_room();
    weight = rank.train_on({samples({0.5})}).parameters.at("w");
    note_room();
    expect(headrace_engine_release_memory(rank.engine()));
    note_room();
  });
  CHECK(host.asked_for >= bytes);
  CHECK(weight == Floats{0.5});
  // It keeps its memory only after the run in which there was no shortage.
  CHECK(has_room == std::vector{true, false, true});

  bytes = 2 * room;
  CHECK(failure_of([&] { (void)job.train_on({samples({1})}); }).code == HEADRACE_ERROR_MEMORY);
}

TEST_CASE("an engine releases the blocks that activations have landed in", "[streams]") {
  if (headrace::stand_in::controls() == nullptr) {
    SKIP("on hardware, others take and free memory too");
  }
  constexpr std::int64_t activation_bytes = 1 << 20;
  const Job job{.model = {identity(), identity()}, .stages = 2};
  const auto held = job.run([&](Rank& rank) {
    rank.train_on({samples(Floats(activation_bytes / sizeof(float), 1))});
    expect(headrace_engine_release_memory(rank.engine()));
    expect(headrace_world_barrier(rank.world()));
    const std::int64_t while_it_lives = headrace::stand_in::controls()->counts().device_bytes;
    expect(headrace_world_barrier(rank.world()));
    return while_it_lives;
  });
  CHECK(held[0] - headrace::stand_in::controls()->counts().device_bytes < activation_bytes);
}
