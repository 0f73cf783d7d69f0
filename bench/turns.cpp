// One rank of several jobs that train the same GPT-2. They take steps in turn, in the same
// processes, so that a machine whose speed drifts slows them all alike.
// Usage: turns MODEL ROUNDS JOB [versus JOB]..., where a JOB is RANKS [KEY=VALUE...], and RANKS is
//   all    for one job on all the ranks,
//   each   for a job of one rank on each of them, or
//   first  for such a job on rank 0, while the others sleep.
// Rank 0 prints each job's times as JSON.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <vector>

#include "bench/client.hpp"

namespace {

using namespace headrace;
using namespace headrace::cli;

using Words = std::span<const std::string>;

struct Job {
  Owned<headrace_model> model;
  Owned<headrace_engine> engine;  // Null on a rank that takes no part.
  std::int64_t rows = 0;
};

std::vector<Words> split_jobs(Words words) {
  std::vector<Words> jobs;
  auto begin = words.begin();
  while (true) {
    const auto end = std::find(begin, words.end(), "versus");
    jobs.emplace_back(begin, end);
    if (end == words.end()) {
      return jobs;
    }
    begin = end + 1;
  }
}

Result<std::int64_t> rows_of(const headrace_config* config) {
  return get<std::int64_t>(headrace_config_get_integer, config, "train_micro_batch_size_per_gpu");
}

// Timed once, so that all jobs are planned from the same costs.
Result<Owned<headrace_graph>> measure(headrace_world* world, const std::string& folder,
                                      Words settings) {
  const auto config = TRY(bench::make_config(settings));
  const auto model = TRY(make<headrace_model>(headrace_model_open, folder.c_str()));
  auto graph = TRY(make<headrace_graph>(headrace_model_graph, model.get()));
  if (headrace_world_rank(world) == 0) {
    const std::int64_t rows = TRY(rows_of(config.get()));
    TRY(check(headrace_model_measure(model.get(), config.get(), rows,
                                     headrace_model_positions(model.get()), graph.get())));
  }
  return graph;
}

Result<Job> make_job(headrace_world* world, const std::string& folder, const headrace_graph* graph,
                     Words words) {
  const std::string& ranks = words.front();
  if (ranks == "first" && headrace_world_rank(world) != 0) {
    return Job{};
  }
  Owned<headrace_world> alone;
  if (ranks == "first" || ranks == "each") {
    alone = TRY(make<headrace_world>(headrace_world_new_local, nullptr, 1));
  } else if (ranks != "all") {
    return fail(Code::argument, "a job's ranks are all, each or first, not {}", ranks);
  }
  const auto config = TRY(bench::make_config(words.subspan(1)));
  auto model = TRY(make<headrace_model>(headrace_model_open, folder.c_str()));
  auto engine = TRY(
      make<headrace_engine>(headrace_engine_new, alone ? alone.get() : world, config.get(), graph));
  TRY(check(headrace_model_attach(model.get(), engine.get(), config.get())));
  return Job{std::move(model), std::move(engine), TRY(rows_of(config.get()))};
}

// The same random rows every time, as long as the model allows.
Status feed(const Job& job, headrace_queue* queue, std::int64_t micro_batches) {
  const std::array shape{job.rows, headrace_model_positions(job.model.get())};
  std::mt19937 random;
  std::uniform_int_distribution<std::int64_t> any_token(
      0, headrace_model_vocabulary(job.model.get()) - 1);
  std::vector<std::int64_t> tokens(shape[0] * shape[1]);
  const auto batch = TRY(make<headrace_batch>(headrace_batch_new));
  for (std::int64_t index = 0; index < micro_batches; ++index) {
    for (const char* name : std::array<const char*, 2>{nullptr, "targets"}) {
      std::ranges::generate(tokens, [&] { return any_token(random); });
      DLTensor view{};
      headrace_tensor_wrap(tokens.data(), HEADRACE_DTYPE_I64, 2, shape.data(), &view);
      TRY(check(headrace_batch_set(batch.get(), name, &view)));
    }
    TRY(check(headrace_queue_push(queue, batch.get(), 0)));
  }
  return {};
}

Result<double> time_step(const Job& job, headrace_world* world) {
  if (!job.engine) {
    return bench::time_on_all_ranks(world, [] { return Status(); });
  }
  const std::int64_t micro_batches = headrace_engine_accumulation_steps(job.engine.get());
  const auto queue = TRY(make<headrace_queue>(headrace_queue_new, micro_batches));
  TRY(feed(job, queue.get(), micro_batches));
  return bench::time_on_all_ranks(world, [&] {
    return check(headrace_engine_train(job.engine.get(), queue.get(), micro_batches, 0,
                                       headrace_model_compute, job.model.get(), nullptr));
  });
}

Status run(Words arguments) {
  const std::vector<Words> described =
      split_jobs(arguments.size() < 2 ? Words() : arguments.subspan(2));
  if (std::ranges::any_of(described, &Words::empty)) {
    return fail(Code::argument,
                "usage: turns MODEL ROUNDS all|each|first [KEY=VALUE...] [versus ...]");
  }
  const std::string& folder = arguments[0];
  const auto world = TRY(make<headrace_world>(headrace_world_join, nullptr));
  bench::take_own_core(world.get());
  const auto graph = TRY(measure(world.get(), folder, described.front().subspan(1)));
  std::vector<Job> jobs;
  jobs.reserve(described.size());
  for (const Words words : described) {
    jobs.push_back(TRY(make_job(world.get(), folder, graph.get(), words)));
  }

  std::vector<std::vector<double>> seconds(jobs.size());
  std::vector<std::size_t> order(jobs.size());
  std::iota(order.begin(), order.end(), 0);
  for (int round = std::stoi(arguments[1]); round > 0; --round) {
    for (const std::size_t index : order) {
      seconds[index].push_back(TRY(time_step(jobs[index], world.get())));
    }
    std::ranges::reverse(order);
  }
  if (headrace_world_rank(world.get()) == 0) {
    fmt::print("{}\n", seconds);
  }
  return {};
}

}  // namespace

int main(int argc, char** argv) { return bench::run_main(argc, argv, run); }
