// Gradients across replicas: buckets, sparse rows and ZeRO.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/cases.hpp"

using namespace headrace::testing;

namespace {

constexpr const char* zero_stage = "zero_optimization.stage";
constexpr const char* bucket_size = "zero_optimization.reduce_bucket_size";

Parameter table_of(std::int64_t rows, std::int64_t columns, std::uint32_t flags) {
  return {"table", Tensor(irregular(rows * columns, 3), HEADRACE_DTYPE_F32, Shape{rows, columns}),
          flags};
}

// Six layers with all that makes a layout matter: lengths that straddle buckets and shards, a tied
// weight, one with a dense and a sparse use, a table, a narrow parameter and a frozen one.
Model awkward_model() {
  const Parameter tied{"tied", Tensor(irregular(2100, 1), HEADRACE_DTYPE_F32, Shape{700, 3})};
  Parameter tied_by_rows = tied;
  tied_by_rows.flags = HEADRACE_PARAMETER_SPARSE;
  Model model = {fed_rows(tied_by_rows, "rows"),
                 fed_gradient({"long", irregular(5000, 2)}, "for long"),
                 fed_rows(table_of(700, 3, HEADRACE_PARAMETER_SPARSE), "rows"),
                 multiply({"scalar", {0.7F}}),
                 fed_gradient({"narrow", Tensor(irregular(1025, 4), HEADRACE_DTYPE_BF16)}, "g"),
                 fed_gradient(tied, "for tied")};
  model[3].parameters.push_back({"frozen", irregular(3000, 5), HEADRACE_PARAMETER_FROZEN});
  return model;
}

std::vector<Batch> awkward_data(int count, int seed) {
  std::vector<Batch> batches;
  for (int index = 0; index < count; ++index) {
    const int own = 16 * seed + index;
    Batch batch = {
        {"", irregular(1 + own % 3, own)},
        {"for long", irregular(5000, own)},
        {"g", irregular(1025, own + 1)},
        {"for tied", Tensor(irregular(2100, own + 2), HEADRACE_DTYPE_F32, Shape{700, 3})}};
    set_rows(batch, "rows", {341, own * 37 % 700, 699, 341}, irregular(12, own), 3);
    batches.push_back(batch);
  }
  return batches;
}

struct Training {
  std::vector<double> losses_and_norms;
  NamedFloats weights;
  bool operator==(const Training&) const = default;
};

// Three steps of four micro-batches on each of three replicas: two would hide the order of adding.
Training train_awkward_model(Job job, int runs_a_step = 1) {
  job.model = awkward_model();
  job.replicas = 3;
  job.accumulation_steps = 4;
  job.keys.insert(
      {{"optimizer.type", "AdamW"}, {"optimizer.params.lr", "0.01"}, {"gradient_clipping", "1"}});
  Training training;
  const std::vector<Report> reports = job.run([&](Rank& rank) {
    Report report;
    for (int step = 0; step < 3; ++step) {
      if (rank.owns(0)) {
        rank.push(awkward_data(4, 3 * step + rank.replica()));
      }
      for (int run = 0; run < runs_a_step; ++run) {
        report = rank.train(4 / runs_a_step);
      }
      if (rank.index() == 0) {
        training.losses_and_norms.push_back(report.loss);
        training.losses_and_norms.push_back(report.gradient_norm);
      }
    }
    return report;
  });
  training.weights = merged(reports, &Report::parameters);
  return training;
}

const Training& on_one_stage() {
  static const Training training = train_awkward_model({});
  return training;
}

using Counters = std::map<std::string, std::int64_t>;

Counters read_counters(const Rank& rank) {
  Counters counters;
  for (const char* name : {"gradient_bytes", "optimizer_bytes", "pool_bytes",
                           "sent_bytes.reduction", "sent_bytes.tied_gradients"}) {
    counters[name] = rank.counter(name);
  }
  return counters;
}

}  // namespace

TEST_CASE("one stage with many replicas gives each the mean", "[reduction]") {
  constexpr int length = 9001;
  const Job job{.model = {fed_gradient({"w", Floats(length, 1)}, "g")},
                .medium = each_medium(),
                .replicas = GENERATE(5, 8),
                .keys = {{zero_stage, each_zero_stage()}, {bucket_size, "3000"}}};
  CAPTURE(job);
  Floats ramp(length);
  std::iota(ramp.begin(), ramp.end(), 1.0F);
  const std::vector<Report> reports = job.run([&](Rank& rank) {
    return rank.train_on({with_gradient(times(ramp, static_cast<float>(2 * rank.replica() + 1)))});
  });
  // The mean of the first n odd numbers is n.
  Floats expected = times(ramp, static_cast<float>(-job.replicas));
  std::ranges::transform(expected, expected.begin(), [](float step) { return 1 + step; });
  CHECK((merged(reports, &Report::parameters).at("w") == expected));
  const double sum_of_squares = length * (length + 1.0) * (2 * length + 1) / 6;
  CHECK(reports.back().gradient_norm == nearly(job.replicas * std::sqrt(sum_of_squares)));
}

TEST_CASE("a bucket is sent while earlier layers still do their backward",
          "[reduction][messages]") {
  Job job{.medium = each_medium(), .replicas = 2, .keys = {{bucket_size, "2048"}}};
  for (const char* name : {"first", "second", "third"}) {
    job.model.push_back(fed_gradient({name, Floats(2048, 1)}, "g"));
  }
  CAPTURE(job);
  const auto sent = job.run([](Rank& rank) {
    std::vector<std::int64_t> at_each_backward;
    rank.observer = [&](const Work& work) {
      if (work.kind() == HEADRACE_WORK_BACKWARD) {
        at_each_backward.push_back(rank.counter("sent_bytes.reduction"));
      }
    };
    rank.train_on(std::vector(2, with_gradient(Floats(2048, 3))));
    return at_each_backward;
  });
  constexpr std::int64_t half_a_bucket = 1024 * sizeof(float);
  for (const std::vector<std::int64_t>& bytes : sent) {
    REQUIRE(bytes.size() == 6);
    CHECK(bytes[3] == 0);
    CHECK(bytes[4] >= half_a_bucket);
    CHECK(bytes[5] >= bytes[4] + half_a_bucket);
  }
}

TEST_CASE("replicas are added in ascending order, in every element", "[reduction][messages]") {
  constexpr int length = 7000;
  const Job job{.model = {fed_gradient({"w", Floats(length, 1)}, "g")},
                .medium = each_medium(),
                .replicas = 3,
                .keys = {{"optimizer.type", "host"}, {"headrace.gradient_reduction", "sum"}}};
  const std::vector<Report> reports = job.run([&](Rank& rank) {
    return rank.train_on({with_gradient(irregular(length, rank.replica()))});
  });
  Floats expected(length);
  for (int replica = 0; replica < 3; ++replica) {
    std::ranges::transform(expected, irregular(length, replica), expected.begin(), std::plus());
  }
  CHECK((merged(reports, &Report::gradients).at("w") == expected));
}

TEST_CASE("stages, schedule, transport and buckets change no bit", "[reduction][messages]") {
  const Job job{.medium = each_medium(),
                .stages = GENERATE(2, 3),
                .keys = {{"headrace.schedule", each_schedule()}, {bucket_size, "2000"}}};
  CAPTURE(job);
  CHECK(train_awkward_model(job) == on_one_stage());
  CHECK(on_one_stage().weights.at("long") != irregular(5000, 2));
}

TEST_CASE("the partition and the runs of a window change no bit", "[reduction]") {
  const Job job{.stages = 3, .keys = {{"headrace.partition", GENERATE("[1, 1, 4]", "[4, 1, 1]")}}};
  CAPTURE(job);
  CHECK(train_awkward_model(job, GENERATE(1, 4)) == on_one_stage());
}

TEST_CASE("ZeRO in a pipeline changes no bit of a window of one run", "[reduction][messages]") {
  const Job job{.medium = each_medium(),
                .stages = GENERATE(1, 3),
                .keys = {{zero_stage, GENERATE("1", "2")},
                         {bucket_size, "3000"},
                         {"headrace.shard_whole_parameters", GENERATE("false", "true")}}};
  CAPTURE(job);
  CHECK(train_awkward_model(job) == on_one_stage());
}

TEST_CASE("over several runs ZeRO 1 changes no bit, and ZeRO 2 only rounds", "[reduction]") {
  Job job{.medium = each_medium(), .stages = 2, .keys = {{"optimizer.type", "SGD"}}};
  CAPTURE(job);
  const Training unsharded = train_awkward_model(job, 2);
  job.keys[zero_stage] = "1";
  CHECK(train_awkward_model(job, 2) == unsharded);
  job.keys[zero_stage] = "2";
  const Training sharded = train_awkward_model(job, 2);
  CHECK_THAT(sharded.losses_and_norms,
             Catch::Matchers::Approx(unsharded.losses_and_norms).epsilon(1e-6));
  for (const char* name : {"tied", "long", "table", "scalar", "frozen"}) {
    CAPTURE(name);
    CHECK_THAT(sharded.weights.at(name),
               Catch::Matchers::Approx(unsharded.weights.at(name)).epsilon(0.0).margin(1e-6));
  }
}

TEST_CASE("ZeRO 1 shards optimizer state, and ZeRO 2 the gradients between runs", "[reduction]") {
  constexpr std::int64_t length = 12 * 1024L;
  constexpr std::int64_t whole = length * sizeof(float);
  const Tensor initial(Floats(length, 1), HEADRACE_DTYPE_BF16);
  const int stage = GENERATE(0, 1, 2);
  const Job job{.model = {fed_gradient({"a", initial}, "g"), fed_gradient({"b", initial}, "g")},
                .stages = 2,
                .replicas = 3,
                .accumulation_steps = 2,
                .keys = {{"optimizer.type", "AdamW"}, {zero_stage, std::to_string(stage)}}};
  CAPTURE(job);
  const std::vector<Counters> counters = job.run([&](Rank& rank) {
    std::int64_t within_run = 0;
    rank.observer = [&](const Work&) { within_run = rank.counter("gradient_bytes"); };
    // A whole window, which must leave no shard behind, and then half of one.
    rank.train_on(std::vector(2, with_gradient(Floats(length, 2))));
    rank.train_on({with_gradient(Floats(length, 2))});
    Counters own = read_counters(rank);
    own["gradient_bytes within a run"] = within_run;
    return own;
  });
  for (const Counters& own : counters) {
    // Master weights and two moments.
    CHECK(own.at("optimizer_bytes") == 3 * (stage >= 1 ? whole / 3 : whole));
    CHECK(own.at("gradient_bytes") == (stage == 2 ? whole / 3 : whole));
    CHECK(own.at("gradient_bytes within a run") == whole);
  }
}

TEST_CASE("sparse rows are merged, reduced and counted in the norm", "[reduction]") {
  const Parameter table{"table", Tensor(Floats(8, 1), HEADRACE_DTYPE_F32, Shape{4, 2}),
                        HEADRACE_PARAMETER_SPARSE};
  const Job job{
      .model = {fed_rows(table, "rows"), fed_gradient({"dense", {1}}, "g")},
      .medium = each_medium(),
      .stages = 2,
      .replicas = 4,
      .keys = {{"optimizer.type", GENERATE("SGD", "host")}, {zero_stage, each_zero_stage()}}};
  CAPTURE(job);
  const auto histories = job.run([](Rank& rank) {
    // Replica 2 gives no rows, and replica 3 does not even call.
    std::vector<Batch> data(2, with_gradient({2}));
    if (rank.replica() == 0) {
      set_rows(data[0], "rows", {3, 0, 3}, {20, 1, 8, 16, -4, 2}, 2);
      set_rows(data[1], "rows", {3}, {8, 1}, 2);
    } else if (rank.replica() == 1) {
      set_rows(data[1], "rows", {1, 3}, {-8, 0, 8, 20}, 2);
    } else if (rank.replica() == 2) {
      set_rows(data[0], "rows", {}, {}, 2);
    }
    return std::vector{rank.train_on(data), rank.train_on({with_gradient({2})})};
  });
  // The mean rows are (1, 2), (-1, 0), (0, 0) and (4, 3).
  for (int run = 0; run < 2; ++run) {
    const std::vector<Report> reports = reports_of_run(histories, run);
    CHECK(merged(reports, &Report::parameters).at("table") == Floats{0, -1, 2, 1, 1, 1, -3, -2});
    CHECK(reports.back().gradient_norm == nearly(run == 0 ? std::sqrt(31.0 + 4) : 2));
  }
}

TEST_CASE("sparse rows train exactly as their dense form does", "[reduction][messages]") {
  const bool tied = GENERATE(false, true);
  Job job{.medium = each_medium(),
          .stages = 2,
          .replicas = 3,
          .keys = {{"optimizer.type", "AdamW"},
                   {"optimizer.params.weight_decay", "0.1"},
                   {"optimizer.params.lr", "0.01"},
                   {"gradient_clipping", "0.5"},
                   {zero_stage, GENERATE("0", "2")}}};
  CAPTURE(job, tied);
  const auto train = [&](std::uint32_t flags) {
    const Layer lookup = fed_rows(table_of(500, 7, flags), "rows");
    job.model = {lookup, tied ? lookup : identity()};
    const std::vector<Report> reports = job.run([](Rank& rank) {
      Report report;
      for (int step = 0; step < 4; ++step) {
        // Row 146 lies across two blocks of the norm. Rows that rest must still decay and coast.
        const int own = 3 * step + rank.replica();
        Batch batch = samples({1});
        set_rows(batch, "rows", {146, 40L * own, 146, 499 - step}, irregular(28, own), 7);
        report = rank.train_on({batch, batch});
      }
      return report;
    });
    return Training{column(reports, &Report::gradient_norm), merged(reports, &Report::parameters)};
  };
  CHECK(train(HEADRACE_PARAMETER_SPARSE) == train(0));
}

TEST_CASE("the memory and traffic of sparse rows follow the rows, not the table",
          "[reduction][messages]") {
  constexpr std::int64_t width = 16;
  const auto measure = [&, medium = each_medium()](std::int64_t height, std::int64_t touched) {
    const Layer lookup = fed_rows(table_of(height, width, HEADRACE_PARAMETER_SPARSE), "rows");
    const Job job{.model = {lookup, lookup}, .medium = medium, .stages = 2, .replicas = 2};
    const std::vector<Counters> counters = job.run([&](Rank& rank) {
      std::vector<std::int64_t> indices(touched);
      std::iota(indices.begin(), indices.end(), rank.replica() * touched);
      Batch batch = samples({1});
      set_rows(batch, "rows", indices, Floats(touched * width, 1), width);
      rank.train_on({batch, batch, batch});
      return read_counters(rank);
    });
    return counters.front();
  };
  const Counters small_table = measure(200, 8);
  const Counters large_table = measure(20'000, 8);
  const Counters more_rows = measure(200, 64);
  for (const char* name : {"gradient_bytes", "sent_bytes.reduction", "sent_bytes.tied_gradients"}) {
    CAPTURE(name);
    CHECK(large_table.at(name) == small_table.at(name));
    CHECK(more_rows.at(name) > small_table.at(name));
  }
  // Three micro-batches touch the same rows, which travel once.
  constexpr std::int64_t row_bytes = width * sizeof(float) + sizeof(std::int64_t);
  CHECK(small_table.at("sent_bytes.reduction") >= 8 * row_bytes);
  CHECK(small_table.at("sent_bytes.reduction") < 16 * row_bytes);
}
