// 16-bit tensors, master weights and the loss scale.
#include <cmath>

#include "engine/cases.hpp"

using namespace headrace::testing;

namespace {

headrace_dtype each_narrow_dtype() {
  return GENERATE(as<headrace_dtype>(), HEADRACE_DTYPE_F16, HEADRACE_DTYPE_BF16);
}

Model narrow_chain(const Floats& weights, headrace_dtype dtype) {
  Model model = chain(weights);
  for (Layer& layer : model) {
    Tensor& initial = layer.parameters.at(0).initial;
    initial = Tensor(initial.floats(), dtype);
  }
  return model;
}

Job scaled_job(Medium medium, Keys keys) {
  keys["fp16.enabled"] = "true";
  return {.model = {fed_gradient({"w", {100}}, "g"), identity()},
          .medium = medium,
          .stages = 2,
          .keys = keys};
}

// One step for each letter: a gradient of 1 for '.', and of infinity for '!'.
std::vector<Report> take_steps(Rank& rank, const std::string& script) {
  std::vector<Report> history;
  for (const char letter : script) {
    history.push_back(rank.train_on({with_gradient({letter == '!' ? INFINITY : 1})}));
  }
  return history;
}

}  // namespace

TEST_CASE("16-bit gradients add up in f32", "[precision]") {
  const headrace_dtype dtype = each_narrow_dtype();
  const Job job{.model = {fed_gradient({"w", Tensor({3}, dtype)}, "g"), identity()},
                .medium = each_medium(),
                .stages = 2,
                .keys = {{"optimizer.type", "host"}}};
  CAPTURE(job, dtype);
  // Summed in their own dtype, these would stick at a half: at 256 in bf16 and 2048 in fp16.
  const int count = dtype == HEADRACE_DTYPE_BF16 ? 512 : 4096;
  const int repeats = count / 512;
  const std::vector<Report> reports = job.run([&](Rank& rank) {
    rank.observer = [&](const Work& work) {
      const bool has_gradient = work.kind() == HEADRACE_WORK_BACKWARD && work.layer() == 0;
      for (int repeat = 1; has_gradient && repeat < repeats; ++repeat) {
        work.add_parameter_gradient("w", Tensor({work.loss_factor()}, dtype));
      }
    };
    return rank.train_on(std::vector(512, with_gradient(Tensor({1}, dtype))));
  });
  CHECK(reports[0].gradients.at("w") == Floats{static_cast<float>(repeats)});
}

TEST_CASE("16-bit rows add up in f32", "[precision]") {
  const headrace_dtype dtype = each_narrow_dtype();
  const Parameter table{"table", Tensor({3, 3}, dtype, Shape{2, 1}), HEADRACE_PARAMETER_SPARSE};
  const Job job{.model = {fed_rows(table, "rows")}, .keys = {{"optimizer.type", "host"}}};
  const Batch batch = {
      {"", {1}},
      {"rows", Tensor(Floats(4099, 1), dtype, Shape{4099, 1})},
      {"rows.indices", Tensor::of(HEADRACE_DTYPE_I32, {4099}, std::vector<std::int32_t>(4099, 1))}};
  CHECK(job.train_on({batch})[0].gradients.at("table") == Floats{0, 4099});
}

TEST_CASE("a model in 16 bits throughout gets its true gradients", "[precision]") {
  const headrace_dtype dtype = each_narrow_dtype();
  Job job{.model = narrow_chain({2, 3, 4}, dtype),
          .medium = each_medium(),
          .stages = 3,
          .replicas = 2,
          .keys = {{"optimizer.type", "host"}, {"optimizer.params.lr", "0.125"}}};
  if (dtype == HEADRACE_DTYPE_F16) {
    job.keys.insert({{"fp16.enabled", "true"}, {"fp16.loss_scale", "1024"}});
  } else {
    job.keys["bf16.enabled"] = "true";
  }
  CAPTURE(job);
  const std::vector<Report> reports = job.run([&](Rank& rank) {
    rank.observer = [&](const Work& work) {
      if (work.kind() == HEADRACE_WORK_BACKWARD &&
          (work.input().dtype != dtype || work.output_gradient().dtype != dtype)) {
        throw std::runtime_error("a tensor was cast on its way");
      }
    };
    return rank.train_on(std::vector(3, Batch{{"", Tensor({1}, dtype)}}));
  });
  CHECK(merged(reports, &Report::gradients) == NamedFloats{{"w0", {12}}, {"w1", {8}}, {"w2", {6}}});
  CHECK(merged(reports, &Report::parameters) ==
        NamedFloats{{"w0", {0.5}}, {"w1", {2}}, {"w2", {3.25}}});
  CHECK(reports[0].loss == 24);
  CHECK(reports[0].loss_scale == (dtype == HEADRACE_DTYPE_F16 ? 1024 : 1));
}

TEST_CASE("16-bit tensors round alike on either side of a cut", "[precision]") {
  const headrace_dtype dtype = each_narrow_dtype();
  const auto train = [dtype, medium = each_medium()](int stages) {
    const Job job{.model = narrow_chain({0.9F, 1.3F, -0.7F, 1.1F}, dtype),
                  .medium = medium,
                  .stages = stages,
                  .keys = {{"optimizer.type", "host"}}};
    const Batch first = {{"", Tensor(irregular(7, 1), dtype)}};
    const Batch second = {{"", Tensor(irregular(4, 2), dtype)}};
    return merged(job.train_on({first, second}), &Report::gradients);
  };
  CHECK(train(4) == train(1));
}

TEST_CASE("master weights keep updates that are too small for the parameter", "[precision]") {
  const headrace_dtype dtype = each_narrow_dtype();
  constexpr int length = 3000;
  const Parameter tied{"w", Tensor(Floats(length, 1), dtype)};
  const Job job{.model = {fed_gradient(tied, "g"), fed_gradient(tied, "g")},
                .stages = 2,
                .replicas = 2,
                .keys = {{"optimizer.type", GENERATE("SGD", "host")},
                         {"zero_optimization.stage", each_zero_stage()}}};
  CAPTURE(job, dtype);
  const auto histories = job.run([&](Rank& rank) {
    const Batch batch = with_gradient(Floats(length, 0x1p-14F));
    std::vector<Report> history = {rank.train_on({batch}), {}};
    for (int step = 1; step < 32; ++step) {
      history[1] = rank.train_on({batch});
    }
    return history;
  });
  CHECK((merged(reports_of_run(histories, 0), &Report::parameters).at("w") == Floats(length, 1)));
  CHECK((merged(reports_of_run(histories, 1), &Report::parameters).at("w") ==
         Floats(length, 1 - 0x1p-8F)));
}

TEST_CASE("master weights outlast a write to others, and a swap for an evaluation", "[precision]") {
  const auto narrow = [](const Floats& values) { return Tensor(values, HEADRACE_DTYPE_BF16); };
  const Job job{.model = {fed_gradient({"w", narrow({1, 1})}, "g")}};
  const std::vector<Report> reports = job.run([&](Rank& rank) {
    const auto write = [&](const Floats& values) {
      overwrite(rank.parameter_view("w"), narrow(values));
      expect(headrace_engine_reload_parameters(rank.engine()));
    };
    // Each update is an eighth of the gap below 1.
    const Batch batch = with_gradient({0x1p-11F, 0x1p-11F});
    for (int step = 0; step < 7; ++step) {
      const Floats own = rank.train_on({batch}).parameters.at("w");
      write({7, 7});
      rank.evaluate_on({batch});
      write({own[0], 0x1p-4F});
    }
    return rank.train_on({batch});
  });
  CHECK(reports[0].parameters.at("w") == Floats{1 - 0x1p-8F, 0x1p-4F - 0x1p-11F});
}

TEST_CASE("an overflow on one rank makes all skip, and leaves no trace", "[precision]") {
  const auto [source, culprit, poison, zero_stage] =
      GENERATE(table<std::string, int, float, std::string>({{"first", 0, INFINITY, "0"},
                                                            {"first", 1, NAN, "2"},
                                                            {"rows", 1, -INFINITY, "0"},
                                                            {"last", 0, NAN, "1"}}));
  const Parameter table{"table", Tensor({1, 2}, HEADRACE_DTYPE_F32, Shape{2, 1}),
                        HEADRACE_PARAMETER_SPARSE};
  const Job job{.model = {fed_gradient({"a", {1}}, "first"), fed_rows(table, "rows"),
                          fed_gradient({"b", {1}}, "last")},
                .medium = each_medium(),
                .stages = 3,
                .replicas = 2,
                .accumulation_steps = 2,
                .keys = {{"optimizer.type", "AdamW"},
                         {"optimizer.params.weight_decay", "0.1"},
                         {"scheduler.type", "WarmupLR"},
                         {"scheduler.params.warmup_min_lr", "0.1"},
                         {"fp16.enabled", "true"},
                         {"fp16.initial_scale_power", "10"},
                         {"fp16.hysteresis", "1"},
                         {"zero_optimization.stage", zero_stage}}};
  CAPTURE(job, source);
  const auto train = [&, source = source, culprit = culprit, poison = poison](const Floats& steps) {
    return job.run([&](Rank& rank) {
      std::vector<Report> history;
      for (const float gradient : steps) {
        Batch batch = {{"", {1}}, {"first", {gradient}}, {"last", {-gradient}}};
        set_rows(batch, "rows", {1}, {gradient}, 1);
        Batch first_run = batch;
        if (gradient == 2 && rank.replica() == culprit) {
          first_run[source] = Tensor({poison}, HEADRACE_DTYPE_F32, batch[source].shape);
        }
        rank.train_on({first_run});
        history.push_back(rank.train_on({batch}));
      }
      return history;
    });
  };
  const auto interrupted = train({1, 2, 3, -4});
  const auto clean = train({1, 3, -4});
  for (int rank = 0; rank < job.ranks(); ++rank) {
    const std::vector<Report>& history = interrupted[rank];
    CHECK(column(history, &Report::is_skipped) == std::vector{false, true, false, false});
    CHECK(column(history, &Report::loss_scale) == std::vector<double>{1024, 1024, 512, 512});
    CHECK(history[1].parameters == history[0].parameters);
    CHECK(history[3].step == 4);
    // Only with the same moments, bias correction and rates could these be the same.
    CHECK(history[3].parameters == clean[rank][2].parameters);
  }
}

TEST_CASE("the loss scale follows its hysteresis, window and minimum", "[precision]") {
  struct Story {
    Keys keys;
    std::string script;
    std::vector<double> scales;  // The one that each step used.
  };
  const Keys::value_type from_16 = {"fp16.initial_scale_power", "4"};
  const Keys::value_type window_of_3 = {"fp16.loss_scale_window", "3"};
  const Story story = GENERATE_REF(
      Story{{}, "!!!.", {65536, 65536, 32768, 16384}},
      Story{{from_16, window_of_3}, ".......", {16, 16, 16, 32, 32, 32, 64}},
      Story{{{"fp16.initial_scale_power", "63"}, {"fp16.loss_scale_window", "1"}},
            "...",
            {0x1p63, 0x1p64, 0x1p64}},
      // An overflow starts the window again, and a whole window refills the hysteresis.
      Story{{from_16, window_of_3}, "..!...!!.", {16, 16, 16, 16, 16, 16, 32, 32, 16}},
      Story{{from_16, {"fp16.hysteresis", "3"}}, "!.!.!.!.", {16, 16, 16, 16, 16, 8, 8, 4}},
      Story{{from_16, {"fp16.consecutive_hysteresis", "true"}},
            "!.!.!!.",
            {16, 16, 16, 16, 16, 16, 8}},
      Story{{from_16, {"fp16.min_loss_scale", "6"}}, "!!!.", {16, 16, 8, 6}},
      Story{{{"fp16.loss_scale", "48"}, window_of_3}, "!!!....", std::vector<double>(7, 48)});
  const Job job = scaled_job(each_medium(), story.keys);
  CAPTURE(job, story.script);
  std::vector<std::int64_t> skipped(2);
  const auto histories = job.run([&](Rank& rank) {
    std::vector<Report> history = take_steps(rank, story.script);
    skipped[rank.index()] = rank.counter("skipped_steps");
    return history;
  });
  CHECK(column(histories[0], &Report::loss_scale) == story.scales);
  CHECK(column(histories[1], &Report::loss_scale) == story.scales);
  CHECK(skipped == std::vector<std::int64_t>(2, std::ranges::count(story.script, '!')));
  const auto clean_steps = static_cast<float>(std::ranges::count(story.script, '.'));
  CHECK(histories[0].back().parameters.at("w") == Floats{100 - clean_steps});
}

TEST_CASE("an overflow at the smallest scale is an error on every rank", "[precision]") {
  const Job job = scaled_job(
      each_medium(),
      {{"fp16.initial_scale_power", "2"}, {"fp16.hysteresis", "1"}, {"fp16.min_loss_scale", "2"}});
  const std::vector<Failure> failures = job.run([](Rank& rank) {
    take_steps(rank, "!.");
    return failure_of([&] { take_steps(rank, "!"); });
  });
  for (const Failure& failure : failures) {
    CHECK(failure.code == HEADRACE_ERROR_OVERFLOW);
    CHECK_THAT(failure.message, mentions("fp16.min_loss_scale"));
  }
}

TEST_CASE("a step is skipped for its gradient, without a scale too, and never for its loss",
          "[precision]") {
  const Job job{.model = {fed_gradient({"w", {100}}, "g"), identity()},
                .medium = each_medium(),
                .stages = 2,
                .keys = {{"optimizer.type", "host"}, {"gradient_clipping", "2"}}};
  const auto histories = job.run([](Rank& rank) {
    std::vector<Report> history = take_steps(rank, ".!.");
    history.push_back(rank.train_on({{{"", {NAN}}, {"g", {1}}}}));
    return history;
  });
  CHECK(column(histories[0], &Report::is_skipped) == std::vector{false, true, false, false});
  CHECK(histories[0][1].gradients.empty());
  CHECK(histories[0][3].parameters.at("w") == Floats{97});
}

TEST_CASE("clipping and the norm see gradients without the loss scale", "[precision]") {
  const Job job = scaled_job(each_medium(), {{"gradient_clipping", "2"}});
  const auto histories = job.run([](Rank& rank) {
    return std::vector{rank.train_on({with_gradient({1})}), rank.train_on({with_gradient({8})})};
  });
  CHECK(column(histories[1], &Report::gradient_norm) == std::vector{1.0, 8.0});
  CHECK(histories[0][1].parameters.at("w") == Floats{97});
}

TEST_CASE("summed losses overflow fp16 no sooner than their mean", "[precision]") {
  // The mean's gradient is 1, which this scale leaves just inside fp16's range.
  const Job job{
      .model = narrow_chain({1, 1}, HEADRACE_DTYPE_F16),
      .medium = each_medium(),
      .stages = 2,
      .replicas = GENERATE(1, 3),
      .accumulation_steps = 6,
      .keys = {{"optimizer.type", "host"}, {"fp16.enabled", "true"}, {"fp16.loss_scale", "32768"}}};
  const int limit = GENERATE(6, 1);
  CAPTURE(job, limit);
  constexpr int tokens = 640;
  std::vector<Floats> factors(job.ranks());
  const std::vector<Report> reports = job.run([&](Rank& rank) {
    rank.observer = [&](const Work& work) {
      if (work.kind() == HEADRACE_WORK_BACKWARD) {
        factors[rank.index()].push_back(work.loss_factor());
      }
    };
    rank.push(std::vector(6, Batch{{"", Tensor(Floats(tokens, 1), HEADRACE_DTYPE_F16)}}));
    Report report;
    while (!report.is_step) {
      report = rank.train(limit);
    }
    return report;
  });
  CHECK(merged(reports, &Report::gradients) == NamedFloats{{"w0", {1}}, {"w1", {1}}});
  const float factor = factors[0].at(0);
  const auto factor_of_mean = static_cast<float>(32768.0 / (6 * tokens * job.replicas));
  CHECK(factors == std::vector(job.ranks(), Floats(6, factor)));
  CHECK(factor <= factor_of_mean);
  // Nor may small gradients vanish much sooner.
  CHECK(factor > factor_of_mean / 2);
  CHECK(factor == std::exp2(std::round(std::log2(factor))));
}

TEST_CASE("nearly empty first micro-batches do not make fp16 overflow for long", "[precision]") {
  const Job job{.model = narrow_chain({1, 1}, HEADRACE_DTYPE_F16),
                .stages = 2,
                .keys = {{"optimizer.type", "host"},
                         {"optimizer.params.lr", "0"},
                         {"fp16.enabled", "true"},
                         {"fp16.loss_scale", "32768"}}};
  const std::vector<Batch> data = {{{"", Tensor({1}, HEADRACE_DTYPE_F16)}},
                                   {{"", Tensor(Floats(1023, 1), HEADRACE_DTYPE_F16)}}};
  const std::vector<Report> reports = job.run([&](Rank& rank) {
    // The first step has only its first micro-batch to judge by.
    rank.train_on(data);
    return rank.train_on(data);
  });
  CHECK_FALSE(reports[0].is_skipped);
  CHECK(merged(reports, &Report::gradients).at("w0").at(0) == nearly(1));
}
