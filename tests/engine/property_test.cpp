// Properties of any job: it agrees with a plain loop, and its memory stays level.
#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "engine/cases.hpp"
#include "support/temporary_folder.hpp"

using namespace headrace::testing;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
extern "C" std::size_t __sanitizer_get_current_allocated_bytes();
#endif

namespace {

// A token has a value and an id. Each layer turns the value x into x/2 + table[id]·sin(x), with a
// table that may be tied, sparse or frozen. The token's loss is half the square of what comes out.
struct Table {
  std::string name;
  Floats initial;
  bool frozen = false;
};

struct TableUse {
  int table = 0;
  bool sparse = false;
};

struct MicroBatch {
  Floats values;
  std::vector<std::int64_t> ids;
  float weight = 0;
};

struct Run {
  std::int32_t rule = HEADRACE_BOUNDARY_AUTOMATIC;
  int accumulation_steps = 1;
  int limit = 1;
};

struct Problem {
  std::vector<Table> tables;
  std::vector<TableUse> layers;
  std::vector<std::vector<MicroBatch>> data;  // By replica. The end of data follows.
  std::vector<Run> runs;
  bool sums = false;
  double clipping = 0;
};

constexpr double rate = 1.0 / 32;
constexpr double momentum = 0.5;
constexpr int most_stages = 3;

// The standard's distributions differ between libraries, and a seed must mean one thing.
class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}
  int from(int lowest, int highest) {
    return lowest + static_cast<int>(engine_() % (highest - lowest + 1));
  }
  bool one_in(int count) { return from(1, count) == 1; }

 private:
  std::mt19937 engine_;
};

Problem draw_problem(Dice& dice) {
  Problem problem{.sums = dice.one_in(4), .clipping = dice.one_in(2) ? 0.25 : 0};
  for (const int length : {1, 7, 1030, 3100}) {
    const Floats initial = times(irregular(length, dice.from(0, 999)), 0.75);
    problem.tables.push_back({"table" + std::to_string(length), initial, dice.one_in(6)});
  }
  problem.layers.resize(dice.from(2 * most_stages, 2 * most_stages + 2));
  for (TableUse& use : problem.layers) {
    use = {.table = dice.from(0, 3), .sparse = dice.one_in(2)};
  }
  problem.data.resize(dice.from(1, 3));
  for (std::vector<MicroBatch>& data : problem.data) {
    data.resize(dice.from(0, 30));
    for (MicroBatch& batch : data) {
      batch.values = irregular(dice.from(0, 4), dice.from(0, 999));
      batch.ids.resize(batch.values.size());
      std::ranges::generate(batch.ids, [&] { return dice.from(0, 30) * 101; });
      batch.weight = static_cast<float>(dice.from(0, 6)) / 2;
    }
  }
  problem.runs.resize(10);
  for (Run& run : problem.runs) {
    run = {.rule = dice.one_in(2) ? HEADRACE_BOUNDARY_AUTOMATIC : dice.from(1, 2),
           .accumulation_steps = dice.from(1, 7),
           .limit = dice.from(0, 6)};
  }
  return problem;
}

struct Step {
  std::size_t run = 0;
  double loss = 0;
  double weight = 0;
  double norm = 0;
};

// The same training in one process and in double, with no stages, buckets or loss factor.
class PlainLoop {
 public:
  explicit PlainLoop(const Problem& problem) : problem_(problem) {
    for (const Table& table : problem.tables) {
      weights.emplace_back(table.initial.begin(), table.initial.end());
      gradients_.emplace_back(table.initial.size());
    }
    velocities_ = gradients_;

    std::vector<std::size_t> used(problem.data.size());
    int window_limits = 0;
    for (std::size_t index = 0; index < problem.runs.size(); ++index) {
      const Run& run = problem.runs[index];
      bool has_data = false;
      bool data_ends = true;
      for (std::size_t replica = 0; replica < used.size(); ++replica) {
        const std::vector<MicroBatch>& data = problem.data[replica];
        for (int taken = 0; taken < run.limit && used[replica] < data.size(); ++taken) {
          accumulate(data[used[replica]++]);
          has_data = true;
        }
        data_ends = data_ends && used[replica] == data.size();
      }
      window_limits += has_data ? run.limit : 0;
      const bool is_due = window_limits >= run.accumulation_steps || data_ends;
      const bool closes = run.rule == HEADRACE_BOUNDARY_CLOSE ||
                          (run.rule == HEADRACE_BOUNDARY_AUTOMATIC && is_due);
      if (closes && window_limits > 0) {
        update(index);
        window_limits = 0;
      } else if (!has_data && run.limit > 0) {
        return;
      }
    }
  }

  std::vector<Step> steps;
  std::vector<std::vector<double>> weights;

 private:
  void accumulate(const MicroBatch& batch) {
    weight_ += batch.weight;
    for (std::size_t token = 0; token < batch.ids.size(); ++token) {
      const auto row_of = [&](int table) { return batch.ids[token] % weights[table].size(); };
      std::vector<double> values = {batch.values[token]};
      for (const TableUse& use : problem_.layers) {
        const double value = values.back();
        values.push_back(value / 2 + weights[use.table][row_of(use.table)] * std::sin(value));
      }
      loss_ += values.back() * values.back() / 2;
      double slope = values.back();
      for (std::size_t layer = problem_.layers.size(); layer-- > 0;) {
        const int table = problem_.layers[layer].table;
        if (!problem_.tables[table].frozen) {
          gradients_[table][row_of(table)] += slope * std::sin(values[layer]);
        }
        slope *= 0.5 + weights[table][row_of(table)] * std::cos(values[layer]);
      }
    }
  }

  void update(std::size_t run) {
    const double divisor = problem_.sums ? 1 : weight_;
    double squares = 0;
    for (const std::vector<double>& gradient : gradients_) {
      for (const double slope : gradient) {
        squares += slope * slope;
      }
    }
    const double norm = std::sqrt(squares) / divisor;
    const double clip = problem_.clipping > 0 ? std::min(1.0, problem_.clipping / norm) : 1;
    for (std::size_t table = 0; table < weights.size(); ++table) {
      for (std::size_t row = 0; weight_ > 0 && row < weights[table].size(); ++row) {
        double& velocity = velocities_[table][row];
        velocity = momentum * velocity + gradients_[table][row] / divisor * clip;
        weights[table][row] -= rate * velocity;
      }
      std::ranges::fill(gradients_[table], 0);
    }
    steps.push_back({run, loss_ / weight_, weight_, norm});
    loss_ = weight_ = 0;
  }

  const Problem& problem_;
  std::vector<std::vector<double>> gradients_;
  std::vector<std::vector<double>> velocities_;
  double loss_ = 0;
  double weight_ = 0;
};

std::vector<std::int64_t> rows_of_tokens(const Work& work, std::int64_t height) {
  const Tensor ids = work.input("ids");
  const auto* first = reinterpret_cast<const std::int64_t*>(ids.bytes.data());
  std::vector<std::int64_t> rows(first, first + ids.shape.at(0));
  std::ranges::transform(rows, rows.begin(), [&](std::int64_t id) { return id % height; });
  return rows;
}

Floats outputs_of(const Work& work, const std::string& name) {
  const Floats table = work.parameter(name).floats();
  const std::vector<std::int64_t> rows = rows_of_tokens(work, std::ssize(table));
  Floats values = work.input().floats();
  for (std::size_t token = 0; token < rows.size(); ++token) {
    values[token] = values[token] / 2 + table[rows[token]] * std::sin(values[token]);
  }
  return values;
}

Floats output_slopes(const Work& work, const std::string& name) {
  return work.is_last_layer() ? times(outputs_of(work, name), work.loss_factor())
                              : work.output_gradient().floats();
}

Layer make_layer(const Table& table, bool sparse) {
  const std::uint32_t flags =
      (table.frozen ? HEADRACE_PARAMETER_FROZEN : 0) | (sparse ? HEADRACE_PARAMETER_SPARSE : 0);
  Layer layer{.parameters = {{table.name, table.initial, flags}}, .inputs = {"ids", "weight"}};
  layer.forward = [name = table.name](const Work& work) {
    const Floats outputs = outputs_of(work, name);
    work.set_output("", outputs);
    if (work.is_last_layer()) {
      const double squares =
          std::inner_product(outputs.begin(), outputs.end(), outputs.begin(), 0.0);
      expect(headrace_work_report_loss(work, squares / 2, work.input("weight").floats().at(0)));
    }
  };
  layer.backward = [name = table.name](const Work& work) {
    const Floats factors = work.parameter(name).floats();
    const std::vector<std::int64_t> rows = rows_of_tokens(work, std::ssize(factors));
    const Floats inputs = work.input().floats();
    Floats slopes = output_slopes(work, name);
    for (std::size_t token = 0; token < rows.size(); ++token) {
      slopes[token] *= 0.5F + factors[rows[token]] * std::cos(inputs[token]);
    }
    work.set_input_gradient("", slopes);
  };
  if (!table.frozen) {
    layer.backward_weight = [name = table.name,
                             height = std::ssize(table.initial)](const Work& work) {
      const Floats inputs = work.input().floats();
      Floats slopes = output_slopes(work, name);
      for (std::size_t token = 0; token < inputs.size(); ++token) {
        slopes[token] *= std::sin(inputs[token]);
      }
      work.add_sparse_gradient(name, rows_of_tokens(work, height), slopes);
    };
  }
  return layer;
}

// Each rank's reports, up to the end of the data.
std::vector<std::vector<Report>> solve(const Problem& problem, Job job) {
  for (const TableUse& use : problem.layers) {
    job.model.push_back(make_layer(problem.tables[use.table], use.sparse));
  }
  job.replicas = static_cast<int>(problem.data.size());
  job.keys.insert({{"optimizer.params.lr", std::to_string(rate)},
                   {"optimizer.params.momentum", std::to_string(momentum)},
                   {"gradient_clipping", std::to_string(problem.clipping)},
                   {"headrace.gradient_reduction", problem.sums ? "sum" : "mean"}});
  return job.run([&](Rank& rank) {
    for (const MicroBatch& batch : problem.data[rank.replica()]) {
      const Tensor ids = Tensor::of(HEADRACE_DTYPE_I64, {std::ssize(batch.ids)}, batch.ids);
      rank.push({{{"", batch.values}, {"ids", ids}, {"weight", {batch.weight}}}});
    }
    rank.end_data();
    std::vector<Report> history;
    for (const Run& run : problem.runs) {
      rank.set_boundary(run.rule);
      expect(headrace_engine_set_accumulation_steps(rank.engine(), run.accumulation_steps));
      history.push_back(rank.train(run.limit));
      if (history.back().is_end_of_data) {
        break;
      }
    }
    return history;
  });
}

NamedFloats final_weights(const std::vector<std::vector<Report>>& histories) {
  return merged(reports_of_run(histories, histories[0].size() - 1), &Report::parameters);
}

std::int64_t live_heap_bytes() {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  return static_cast<std::int64_t>(__sanitizer_get_current_allocated_bytes());
#else
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
#endif
}

// Instrumented and unoptimized, a step takes many times as long.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr int long_run = 600;
constexpr int random_jobs = 16;
#else
constexpr int long_run = 10'000;
constexpr int random_jobs = 60;
#endif

// A model whose steps use every kind of buffer: activations, a stash, rows and tied copies.
Model busy_model() {
  const Parameter tied{"tied", {1, 2}};
  const Parameter table{"table", Tensor(Floats(64, 1), HEADRACE_DTYPE_F32, Shape{64, 1}),
                        HEADRACE_PARAMETER_SPARSE};
  Model model = {fed_gradient(tied, "g"), fed_rows(table, "rows"), fed_gradient(tied, "g")};
  model[1].forward = [](const Work& work) {
    work.allocate_stash(1000);
    expect(headrace_work_add_loss_term(work, "balance", 0.5));
    work.pass_on(work.input());
  };
  return model;
}

// One thread drives all the ranks, so that timing has no say in what they allocate.
void take_busy_steps(const std::vector<Rank*>& ranks, int steps) {
  Batch batch = with_gradient({1, -1});
  const auto run = [&](auto begin, int count, std::uint32_t flags) {
    for (Rank* rank : ranks) {
      rank->push(std::vector(count, batch));
      expect(begin(rank->engine(), rank->queue(), count, flags));
    }
    poll_runs(ranks);
  };
  for (int step = 0; step < steps; ++step) {
    set_rows(batch, "rows", {step % 64}, {1}, 1);
    run(headrace_engine_begin_training, step % 10 == 1 ? 4 : 1, HEADRACE_RUN_KEEP_LOSSES);
    if (step % 10 == 0) {
      run(headrace_engine_begin_evaluation, 1, HEADRACE_RUN_KEEP_OUTPUTS);
    }
  }
}

std::vector<std::int64_t> memory_counters(const std::vector<Rank*>& ranks) {
  std::vector<std::int64_t> values;
  for (const char* name : {"pool_allocations", "pool_bytes", "gradient_bytes", "optimizer_bytes"}) {
    for (const Rank* rank : ranks) {
      values.push_back(rank->counter(name));
    }
  }
  return values;
}

// The live bytes of a warm job, before and after some more steps.
std::pair<std::int64_t, std::int64_t> heap_around_busy_steps(const Job& job, int steps) {
  std::int64_t before = 0;
  std::int64_t after = 0;
  job.on_one_thread([&](const std::vector<Rank*>& ranks) {
    take_busy_steps(ranks, long_run / 50);
    before = live_heap_bytes();
    take_busy_steps(ranks, steps);
    after = live_heap_bytes();
  });
  return {before, after};
}

}  // namespace

TEST_CASE("random jobs agree with a plain loop, and with one stage to the bit", "[property]") {
  const int seed = GENERATE(range(0, random_jobs));
  Dice dice(seed);
  const Problem problem = draw_problem(dice);
  const int zero_stage = dice.from(0, 3);
  const TemporaryFolder folder;
  Job job{.medium = seed % 4 == 0 ? Medium::ucx : Medium::local,
          .stages = dice.from(1, most_stages),
          .keys = {{"headrace.schedule", schedules.at(dice.from(0, schedules.size() - 1))},
                   {"zero_optimization.stage", std::to_string(zero_stage)},
                   {"zero_optimization.reduce_bucket_size", std::to_string(dice.from(1, 5000))},
                   {"pipeline.activation_checkpoint_interval", std::to_string(dice.from(0, 2))},
                   {"fp16.enabled", dice.one_in(2) ? "true" : "false"}}};
  for (const std::string state : {"optimizer", "param"}) {
    const std::string section = "zero_optimization.offload_" + state;
    job.keys[section + ".device"] = std::array{"none", "cpu", "nvme"}.at(dice.from(0, 2));
    job.keys[section + ".nvme_path"] = folder.path();
  }
  job.keys["activation_checkpointing.cpu_checkpointing"] = dice.one_in(3) ? "true" : "false";
  if (dice.one_in(2)) {
    job.keys["zero_optimization.stage3_max_live_parameters"] = std::to_string(dice.from(0, 9000));
  }
  CAPTURE(seed, job, problem.data.size());
  const PlainLoop plain(problem);
  const auto histories = solve(problem, job);

  // What f32 can lose over eight layers and ten steps.
  constexpr double rounding = 1e-5;
  for (const std::vector<Report>& history : histories) {
    CHECK(history.back().step == std::ssize(plain.steps));
    for (const Step& step : plain.steps) {
      const Report& report = history.at(step.run);
      CHECK((report.is_step && report.weight == step.weight));
      CHECK(report.is_skipped == (step.weight == 0));
      if (step.weight > 0) {
        CHECK(report.loss == Approx(step.loss).epsilon(rounding));
        CHECK(report.gradient_norm == Approx(step.norm).epsilon(rounding));
      }
    }
  }
  const NamedFloats weights = final_weights(histories);
  double largest_error = 0;
  for (const TableUse& use : problem.layers) {
    const Floats& trained = weights.at(problem.tables[use.table].name);
    for (std::size_t row = 0; row < trained.size(); ++row) {
      const double error = std::abs(trained[row] - plain.weights[use.table][row]);
      largest_error = error <= largest_error ? largest_error : error;
    }
  }
  CHECK(largest_error < rounding);

  // ZeRO 2 adds the replicas after every run, and ZeRO 3 after every micro-batch: other orders.
  const bool has_own_order = zero_stage >= 2 && problem.data.size() > 1;
  const Job simplest{
      .keys = {{"zero_optimization.stage", std::to_string(has_own_order ? zero_stage : 0)}}};
  CHECK((final_weights(solve(problem, simplest)) == weights));
}

TEST_CASE("a steady step allocates no tensor memory", "[property][cpu]") {
  Job job{.model = busy_model(),
          .stages = GENERATE(1, 3),
          .replicas = 2,
          .keys = {{"headrace.schedule", each_schedule()}, {"optimizer.type", "AdamW"}}};
  job.model.resize(6, identity());
  CAPTURE(job);
  std::vector<std::int64_t> warm;
  std::vector<std::int64_t> later;
  job.on_one_thread([&](const std::vector<Rank*>& ranks) {
    take_busy_steps(ranks, 3);
    warm = memory_counters(ranks);
    take_busy_steps(ranks, 20);
    later = memory_counters(ranks);
  });
  CHECK(warm.at(0) > 0);
  CHECK(later == warm);
}

TEST_CASE("ten thousand steps grow no memory", "[property][cpu]") {
  const Job job{.model = busy_model(),
                .medium = each_medium(),
                .stages = 2,
                .replicas = 2,
                .keys = {{"optimizer.type", "AdamW"}, {"fp16.enabled", "true"}}};
  CAPTURE(job);
  // A tenth is enough to show whether UCX leaks with every message, and takes a tenth as long.
  const int steps = job.medium == Medium::local ? long_run : long_run / 10;
  const auto [before, after] = heap_around_busy_steps(job, steps);
  CHECK(before > 0);
  // The allocator's caches settle to within this. A list of one float a step would not.
  CHECK(after - before < 32 * 1024L);
}

TEST_CASE("timers, a trace and monitors grow no memory either", "[property][cpu]") {
  const TemporaryFolder folder;
  const Job job{.model = busy_model(),
                .stages = 2,
                .replicas = 2,
                .keys = {{"wall_clock_breakdown", "true"},
                         {"steps_per_print", "1"},
                         {"headrace.print_log", "false"},
                         {"headrace.timer_ranks", "all"},
                         {"headrace.trace_steps", "1000000"},
                         {"headrace.trace_path", folder / "trace.json"},
                         {"tensorboard.enabled", "true"},
                         {"tensorboard.output_path", folder.path()},
                         {"csv_monitor.enabled", "true"},
                         {"csv_monitor.output_path", folder.path()}}};
  const int steps = long_run / 5;
  const auto [before, after] = heap_around_busy_steps(job, steps);
  CHECK(std::filesystem::file_size(folder / "trace.json") > steps * std::uintmax_t{1000});
  CHECK(after - before < 32 * 1024L);
}
