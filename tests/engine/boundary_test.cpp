// When a window closes, and that everything which depends on that agrees.
#include <algorithm>
#include <cmath>

#include "engine/cases.hpp"

using namespace headrace::testing;

namespace {

struct PlannedRun {
  std::int32_t rule;
  std::int64_t accumulation_steps;
  int micro_batches;
  bool closes;
};

constexpr std::int32_t automatic = HEADRACE_BOUNDARY_AUTOMATIC;
constexpr std::int32_t hold = HEADRACE_BOUNDARY_HOLD;
constexpr std::int32_t close_now = HEADRACE_BOUNDARY_CLOSE;

const std::vector<PlannedRun> planned_runs = {
    {automatic, 4, 4, true},                                                       // One run.
    {automatic, 4, 3, false}, {automatic, 4, 1, true},                             // Two.
    {hold, 4, 4, false},      {hold, 4, 5, false},     {close_now, 4, 2, true},    // Held open.
    {close_now, 4, 1, true},  {close_now, 4, 2, true},                             // Closed early.
    {automatic, 4, 2, false}, {automatic, 4, 2, true},                             // And back.
    {automatic, 7, 4, false}, {automatic, 7, 3, true}, {automatic, 1, 1, true},    // Other counts.
    {hold, 2, 3, false},      {automatic, 2, 1, true},                             // Overdue.
    {automatic, 4, 3, false}, {close_now, 4, 0, true}, {close_now, 4, 0, false}};  // Empty runs.

// Each micro-batch's sample, and so its loss and gradient, is the number of its run, from 1.
std::vector<Report> follow_plan(Rank& rank) {
  std::vector<Report> history;
  PlannedRun previous = planned_runs.front();
  for (const PlannedRun& run : planned_runs) {
    // An override lasts until the next, so it is given only when it changes.
    if (run.rule != previous.rule) {
      rank.set_boundary(run.rule);
    }
    if (run.accumulation_steps != previous.accumulation_steps) {
      expect(headrace_engine_set_accumulation_steps(rank.engine(), run.accumulation_steps));
    }
    const auto sample = static_cast<float>(history.size() + 1);
    history.push_back(rank.train_on(std::vector(run.micro_batches, samples({sample}))));
    previous = run;
  }
  return history;
}

// The items that gave the wrong answer, from the item or from the engine.
int count_wrong_answers(const Report& report, bool closes, std::int64_t micro_batches) {
  int wrong = 0;
  for (const Item& item : report.items) {
    const bool is_last = item.kind == HEADRACE_WORK_UPDATE || item.micro_batch + 1 == micro_batches;
    const bool right = closes && is_last;
    wrong += item.is_boundary == right && item.engine_is_boundary == right ? 0 : 1;
  }
  return wrong;
}

std::int64_t count_items(const std::vector<Report>& reports, int kind) {
  std::int64_t count = 0;
  for (const Report& report : reports) {
    count += std::ranges::count(report.items, kind, &Item::kind);
  }
  return count;
}

}  // namespace

TEST_CASE("every item on every stage knows whether it closes the window", "[boundary]") {
  const Job job{.model = chain({1, 1, 1, 1, 1, 1}),
                .medium = each_medium(),
                .stages = 3,
                .replicas = GENERATE(1, 2),
                .accumulation_steps = 4,
                .keys = {{"optimizer.type", "host"},
                         {"optimizer.params.lr", "0"},
                         {"headrace.schedule", each_schedule()}}};
  CAPTURE(job);
  const auto histories = job.run(follow_plan);

  std::int64_t steps = 0;
  double sum = 0;
  double count = 0;
  for (std::size_t index = 0; index < planned_runs.size(); ++index) {
    CAPTURE(index);
    const PlannedRun& run = planned_runs[index];
    const std::vector<Report> reports = reports_of_run(histories, index);
    steps += run.closes ? 1 : 0;
    sum += static_cast<double>(index + 1) * run.micro_batches;
    count += run.micro_batches;

    const int layer_items = 6 * run.micro_batches * job.replicas;
    CHECK(count_items(reports, HEADRACE_WORK_FORWARD) == layer_items);
    const std::int64_t unsplit = count_items(reports, HEADRACE_WORK_BACKWARD);
    CHECK(count_items(reports, HEADRACE_WORK_BACKWARD_INPUT) == layer_items - unsplit);
    CHECK(count_items(reports, HEADRACE_WORK_BACKWARD_WEIGHT) == layer_items - unsplit);
    CHECK(count_items(reports, HEADRACE_WORK_UPDATE) == (run.closes ? job.ranks() : 0));
    for (const Report& report : reports) {
      CHECK(count_wrong_answers(report, run.closes, run.micro_batches) == 0);
      CHECK(report.is_step == run.closes);
      CHECK(report.has_loss == run.closes);
      CHECK(report.step == steps);
    }
    if (run.closes) {
      CHECK(column(reports, &Report::loss) == std::vector(job.ranks(), sum / count));
      CHECK(merged(reports, &Report::gradients).at("w3").at(0) == nearly(sum / count));
      sum = count = 0;
    }
  }
  if (job.keys.at("headrace.schedule").starts_with("zb-")) {
    CHECK(count_items(reports_of_run(histories, 0), HEADRACE_WORK_BACKWARD_WEIGHT) > 0);
  }
}

TEST_CASE("between runs, the engine says whether one more micro-batch would close", "[boundary]") {
  const Job job{
      .model = chain({1, 1}), .medium = each_medium(), .stages = 2, .accumulation_steps = 3};
  const auto answers = job.run([](Rank& rank) {
    std::vector<int> own;
    const auto ask = [&] { own.push_back(headrace_engine_is_boundary(rank.engine())); };
    for (int run = 0; run < 4; ++run) {
      ask();
      rank.train_on({samples({0.25})});
    }
    for (const std::int32_t rule : {close_now, hold, automatic}) {
      rank.set_boundary(rule);
      ask();
    }
    expect(headrace_engine_set_accumulation_steps(rank.engine(), 2));
    ask();
    return own;
  });
  CHECK(answers == std::vector(2, std::vector{0, 0, 1, 0, 1, 0, 0, 1}));
}

TEST_CASE("a window of two runs makes one update from one reduction", "[boundary]") {
  const Job job{.model = {fed_gradient({"w", {10}}, "g"), identity()},
                .medium = each_medium(),
                .stages = 2,
                .replicas = 2,
                .accumulation_steps = 8,
                .keys = {{"zero_optimization.stage", each_zero_stage()}}};
  const float first = GENERATE(1.0F, 3.0F);
  CAPTURE(job, first);
  std::vector<std::int64_t> messages;
  const auto histories = job.run([&](Rank& rank) {
    std::vector<Report> history;
    const auto run = [&](int count, float gradient) {
      const std::int64_t before = rank.counter("sent_messages.reduction");
      history.push_back(rank.train_on(std::vector(count, with_gradient({gradient}))));
      // This replica sends its gradient to the other, which owns the only shard.
      if (rank.index() == 1) {
        messages.push_back(rank.counter("sent_messages.reduction") - before);
      }
    };
    run(4, first);
    run(4, 4 - first);
    run(8, 2);
    return history;
  });
  CHECK(merged(reports_of_run(histories, 0), &Report::parameters).at("w") == Floats{10});
  CHECK(merged(reports_of_run(histories, 1), &Report::parameters).at("w") == Floats{8});
  CHECK(merged(reports_of_run(histories, 2), &Report::parameters).at("w") == Floats{6});
  const std::int64_t one_reduction = messages[2];
  CHECK(one_reduction > 0);
  CHECK(messages[1] == one_reduction);
  CHECK(messages[0] == (job.keys.at("zero_optimization.stage") == "2" ? one_reduction : 0));
}

TEST_CASE("no gradient leaves a rank before the boundary", "[boundary]") {
  const Parameter tied{"tied", irregular(3000, 1)};
  const Parameter table{"table", Tensor({1, 2, 3, 4}, HEADRACE_DTYPE_F32, Shape{2, 2}),
                        HEADRACE_PARAMETER_SPARSE};
  const Job job{.model = {fed_gradient(tied, "g"), fed_rows(table, "rows"), multiply({"w", {2}}),
                          fed_gradient(tied, "g")},
                .medium = each_medium(),
                .stages = 2,
                .replicas = 2,
                .accumulation_steps = 6,
                .keys = {{"headrace.schedule", each_schedule()},
                         {"zero_optimization.stage", GENERATE("0", "1")}}};
  CAPTURE(job);
  Batch batch = with_gradient(irregular(3000, 2));
  set_rows(batch, "rows", {1}, {5, 6}, 2);

  struct Traffic {
    std::int64_t before = 0;
    std::int64_t after = 0;
  };
  const std::vector<Traffic> traffic = job.run([&](Rank& rank) {
    const auto sent = [&] {
      return rank.counter("sent_messages.reduction") + rank.counter("sent_messages.tied_gradients");
    };
    Traffic own;
    bool has_met_boundary = false;
    rank.observer = [&](const Work& work) {
      if (!has_met_boundary) {
        own.before = sent();
      }
      has_met_boundary |= work.kind() != HEADRACE_WORK_FORWARD && headrace_work_is_boundary(work);
    };
    rank.train_on({batch, batch, batch});
    rank.train_on({batch, batch, batch});
    own.after = sent();
    return own;
  });
  for (const Traffic& own : traffic) {
    CHECK(own.before == 0);
    CHECK(own.after > 0);
  }
}

TEST_CASE("the update waits for the last micro-batch and for the reduction", "[boundary]") {
  const bool sparse = GENERATE(false, true);
  const Parameter table{"w", Tensor({0, 0, 0}, HEADRACE_DTYPE_F32, Shape{3, 1}),
                        sparse ? std::uint32_t{HEADRACE_PARAMETER_SPARSE} : 0};
  const Job job{.model = {fed_rows(table, "rows")},
                .medium = each_medium(),
                .replicas = 2,
                .accumulation_steps = 4,
                .keys = {{"zero_optimization.stage", each_zero_stage()}}};
  CAPTURE(job, sparse);
  const auto histories = job.run([](Rank& rank) {
    std::vector<Report> history;
    for (int index = 0; index < 8; ++index) {
      // Row 0 gets the gradient in two parts, and each replica has one more row of its own.
      const auto gradient = static_cast<float>((rank.replica() + 1) * (index % 4 + 1));
      Batch batch = samples({1});
      set_rows(batch, "rows", {0, rank.replica() + 1, 0}, {gradient - 0.5F, gradient, 0.5}, 1);
      history.push_back(rank.train_on({batch}));
    }
    return history;
  });
  for (int run = 0; run < 8; ++run) {
    CAPTURE(run);
    const int updates = (run + 1) / 4;
    CHECK(merged(reports_of_run(histories, run), &Report::parameters).at("w") ==
          times({-3.75, -1.25, -2.5}, static_cast<float>(updates)));
  }
}

TEST_CASE("the learning rate and the counters go by steps", "[boundary]") {
  const Job job{.model = {fed_gradient({"w", {10}}, "g"), identity()},
                .medium = each_medium(),
                .stages = 2,
                .replicas = 2,
                .accumulation_steps = 4,
                .keys = {{"train_micro_batch_size_per_gpu", "3"},
                         {"scheduler.type", "WarmupLR"},
                         {"scheduler.params.warmup_type", "linear"},
                         {"scheduler.params.warmup_num_steps", "4"},
                         {"scheduler.params.warmup_min_lr", "1"},
                         {"scheduler.params.warmup_max_lr", "2"}}};
  const int limit = GENERATE(4, 1);
  CAPTURE(job, limit);
  std::vector<std::vector<std::int64_t>> counters(4);
  const auto histories = job.run([&](Rank& rank) {
    rank.push(std::vector(20, with_gradient({1})));
    std::vector<Report> steps;
    for (int run = 0; run < 20 / limit; ++run) {
      if (const Report report = rank.train(limit); report.is_step) {
        steps.push_back(report);
      }
    }
    counters[rank.index()] = {rank.counter("steps"), rank.counter("micro_batches"),
                              rank.counter("samples")};
    return steps;
  });
  for (const std::vector<Report>& steps : histories) {
    CHECK(column(steps, &Report::step) == std::vector<std::int64_t>{1, 2, 3, 4, 5});
    CHECK(column(steps, &Report::learning_rate) == std::vector{1.0, 1.0, 1.25, 1.5, 1.75});
  }
  CHECK(histories[0].back().parameters.at("w") == Floats{10 - 6.5});
  CHECK(counters == std::vector(4, std::vector<std::int64_t>{5, 40, 120}));
}

TEST_CASE("a replica's own last micro-batch is its boundary when data runs out", "[boundary]") {
  const Job job{.model = chain({1, 1, 1, 1}),
                .medium = each_medium(),
                .stages = 2,
                .replicas = 3,
                .accumulation_steps = 8,
                .keys = {{"optimizer.type", "host"}, {"headrace.schedule", each_schedule()}}};
  CAPTURE(job);
  const std::vector<std::int64_t> counts = {3, 0, 1};
  const std::vector<Report> reports = job.run([&](Rank& rank) {
    rank.push(std::vector(counts[rank.replica()], samples({rank.replica() == 0 ? 2.0F : 6.0F})));
    rank.end_data();
    return rank.train(4);
  });
  for (int rank = 0; rank < job.ranks(); ++rank) {
    CAPTURE(rank);
    CHECK(reports[rank].micro_batches == counts[rank % 3]);
    CHECK(count_wrong_answers(reports[rank], true, counts[rank % 3]) == 0);
    CHECK(reports[rank].loss == 3);
  }
  CHECK(count_items(reports, HEADRACE_WORK_UPDATE) == job.ranks());
  CHECK(merged(reports, &Report::gradients).at("w0") == Floats{3});
}

TEST_CASE("an end of data that comes late closes the window, unless it is held", "[boundary]") {
  const Job job{.model = {fed_gradient({"w", {10}}, "g"), identity()},
                .medium = each_medium(),
                .stages = 2,
                .accumulation_steps = 4};
  const auto histories = job.run([](Rank& rank) {
    std::vector<Report> history = {rank.train_on({with_gradient({1}), with_gradient({3})})};
    rank.end_data();
    history.push_back(rank.train(2));
    history.push_back(rank.train(2));

    rank.set_boundary(hold);
    history.push_back(rank.train_on({with_gradient({7})}));
    rank.end_data();
    history.push_back(rank.train(2));
    rank.set_boundary(close_now);
    history.push_back(rank.train_on({with_gradient({1})}));
    return history;
  });
  for (const std::vector<Report>& history : histories) {
    CHECK(column(history, &Report::step) == std::vector<std::int64_t>{0, 1, 1, 1, 1, 2});
    CHECK(column(history, &Report::is_end_of_data) ==
          std::vector{false, false, true, false, true, false});
  }
  CHECK(histories[0][1].parameters.at("w") == Floats{8});
  CHECK(histories[0][5].parameters.at("w") == Floats{4});
}
