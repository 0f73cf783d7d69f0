// A job whose checkpoints travel between rank 0 and the ranks that lack its folder.
#pragma once

#include "engine/harness/checkpoints.hpp"
#include "engine/harness/job.hpp"
#include "simulation/folders.hpp"
#include "simulation/random_job.hpp"
#include "simulation/shortage.hpp"
#include "support/testing.hpp"

namespace travel {

using namespace std::chrono_literals;
using namespace headrace::simulation;
using namespace headrace::testing;
namespace fs = std::filesystem;

// By checkpoint and then by file, the bytes.
using Files = std::map<std::string, std::map<std::string, std::string>>;

inline Files committed_in(const std::string& folder) {
  Files files;
  for (const auto& checkpoint : fs::directory_iterator(folder)) {
    if (checkpoint.path().extension() == ".partial") {
      continue;
    }
    auto& own = files[checkpoint.path().filename()];
    for (const auto& file : fs::directory_iterator(checkpoint)) {
      own[file.path().filename()] = headrace::read_whole_file(file.path(), 1U << 30U).value();
    }
  }
  return files;
}

// What a job runs on.
struct Bench {
  Shortage files;
  Network network;
};

struct TravelJob {
  static constexpr int widest = 1'000'000;

  [[nodiscard]] int ranks() const { return stages * replicas; }

  [[nodiscard]] Keys keys() const {
    Keys all = {{"pipeline.stages", std::to_string(stages)},
                {"train_micro_batch_size_per_gpu", "1"},
                {"gradient_accumulation_steps", "1"},
                {"optimizer.type", "AdamW"},
                {"optimizer.params.lr", "0.01"},
                {"zero_optimization.stage", std::to_string(zero_stage)},
                {"headrace.schedule", "1f1b"},
                {"headrace.checkpoints_kept", "1"},
                {"headrace.host_memory", "1TiB"},
                {"headrace.print_log", "false"}};
    if (offloads) {
      all["zero_optimization.offload_optimizer.device"] = "nvme";
      all["zero_optimization.offload_optimizer.nvme_path"] = fs::temp_directory_path();
    }
    all.insert(more.begin(), more.end());
    return all;
  }

  // Working them out anew would take a tenth of a soak's time.
  [[nodiscard]] Floats values(std::int64_t seed) const {
    static const Floats all = irregular(widest + 100, 1);
    return {all.begin() + seed, all.begin() + seed + width};
  }

  [[nodiscard]] Model model() const {
    Model layers;
    for (int stage = 0; stage < stages; ++stage) {
      layers.push_back(fed_gradient({fmt::format("w{}", stage), values(stage)}, "g"));
    }
    return layers;
  }

  // Calls `body` on each rank.
  void run(const Conditions& conditions, const std::function<void(Rank&, Bench&)>& body) const {
    Bench bench{{Resource::system, -1, false}, {ranks(), conditions}};
    bench.network.run([&](headrace_world* world) {
      Rank rank(world, keys(), model());
      body(rank, bench);
    });
  }

  [[nodiscard]] std::string describe() const {
    return fmt::format("{} stages, {} replicas, width {}, ZeRO {}{}, ranks {:b} lacking", stages,
                       replicas, width, zero_stage, offloads ? " with offload" : "", lacking);
  }

  int stages = 2;
  int replicas = 1;
  int width = 16;
  int zero_stage = 0;
  bool offloads = false;
  std::uint64_t lacking = ~std::uint64_t{0};
  Keys more;
};

inline Report take_step(const TravelJob& job, Rank& rank) {
  const std::int64_t seed = 10 + 2 * rank.counter("steps") + rank.replica();
  return rank.train_on({with_gradient(job.values(seed))});
}

inline void save_and_await(Rank& rank, const std::string& folder) {
  save(rank, folder);
  expect(headrace_engine_await_save(rank.engine()));
}

inline void add_statistics(const Rank& rank, const Tensor& memory) {
  const DLTensor view = memory.view();
  expect(headrace_engine_add_buffer(rank.engine(), "statistics", &view));
}

}  // namespace travel
