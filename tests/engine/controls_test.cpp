// What a host changes between steps, and what of that and of its optimizer a checkpoint keeps.
#include <array>
#include <cmath>

#include "engine/cases.hpp"
#include "engine/harness/checkpoints.hpp"
#include "support/temporary_folder.hpp"

using namespace headrace::testing;

namespace {

void set_frozen(Rank& rank, const char* name, bool is_frozen) {
  expect(headrace_engine_set_frozen(rank.engine(), name, is_frozen ? 1 : 0));
}

bool is_frozen(const Rank& rank, const char* name) {
  std::int32_t answer = 0;
  expect(headrace_engine_is_frozen(rank.engine(), name, &answer));
  return answer != 0;
}

// AdamW as PyTorch's documentation states it, with its default betas and epsilon.
struct PlainAdamW {
  static constexpr double rate = 0.01;
  static constexpr double decay = 0.1;

  void step(double gradient) {
    ++steps;
    first = 0.9 * first + 0.1 * gradient;
    second = 0.999 * second + 0.001 * gradient * gradient;
    const double spread = std::sqrt(second / (1 - std::pow(0.999, steps))) + 1e-8;
    weight -= rate * (decay * weight + first / (1 - std::pow(0.9, steps)) / spread);
  }

  double weight = 0;
  double first = 0;
  double second = 0;
  int steps = 0;
};

const Keys adam_keys = {{"optimizer.type", "AdamW"},
                        {"optimizer.params.lr", "0.01"},
                        {"optimizer.params.weight_decay", "0.1"}};

const Keys decaying_keys = {{"scheduler.type", "WarmupDecayLR"},
                            {"scheduler.params.warmup_max_lr", "1"},
                            {"scheduler.params.warmup_num_steps", "2"},
                            {"scheduler.params.total_num_steps", "12"}};

}  // namespace

TEST_CASE("weights freeze and unfreeze as in PyTorch, across a checkpoint", "[controls]") {
  constexpr int length = 2500;
  constexpr int steps = 8;
  // Whether each is trained, step by step.
  const std::map<std::string, std::string> histories = {
      {"always", "11111111"}, {"late", "00011111"}, {"paused", "11000011"}, {"tied", "00100111"}};
  const Floats initial = irregular(length, 50);
  const Parameter tied{"tied", initial, HEADRACE_PARAMETER_FROZEN};
  Job job{.model = {fed_gradient(tied, "g"), fed_gradient({"always", initial}, "g"),
                    fed_gradient({"late", initial, HEADRACE_PARAMETER_FROZEN}, "g"),
                    fed_gradient({"paused", initial}, "g"), fed_gradient(tied, "absent")},
          .stages = 2,
          .replicas = 2,
          .keys = adam_keys};
  job.keys["zero_optimization.stage"] = each_zero_stage();
  const int saved_after = GENERATE(1, 4);
  CAPTURE(job, saved_after);

  const auto train = [&](Rank& rank, int from, int to) {
    Report report;
    for (int step = from; step < to; ++step) {
      for (const auto& [name, history] : histories) {
        // Only changes, so that a resumed job relies on its checkpoint.
        if (step > 0 && history[step] != history[step - 1]) {
          set_frozen(rank, name.c_str(), history[step] == '0');
        }
      }
      report = rank.train_on({with_gradient(irregular(length, step))});
    }
    return report;
  };
  const TemporaryFolder folder;
  const std::vector<Report> undisturbed = job.run([&](Rank& rank) {
    train(rank, 0, saved_after);
    save(rank, folder.path());
    return train(rank, saved_after, steps);
  });
  job.stages = 1;
  const std::vector<Report> resumed = job.run([&](Rank& rank) {
    load(rank, folder.path());
    return train(rank, saved_after, steps);
  });

  const NamedFloats trained = merged(undisturbed, &Report::parameters);
  CHECK((merged(resumed, &Report::parameters) == trained));
  for (const auto& [name, history] : histories) {
    std::vector<PlainAdamW> plain(length);
    int wrong = 0;
    for (int index = 0; index < length; ++index) {
      plain[index].weight = initial[index];
    }
    for (int step = 0; step < steps; ++step) {
      const Floats gradient = irregular(length, step);
      for (int index = 0; history[step] == '1' && index < length; ++index) {
        plain[index].step(gradient[index]);
      }
    }
    for (int index = 0; index < length; ++index) {
      wrong += std::abs(trained.at(name)[index] - plain[index].weight) < 1e-6 ? 0 : 1;
    }
    CAPTURE(name);
    CHECK(wrong == 0);
  }
}

TEST_CASE("a config may unfreeze what its checkpoint never trained", "[controls]") {
  Job job{.model = {fed_gradient({"a", {1}}, "g"), fed_gradient({"b", {1}}, "g")},
          .keys = adam_keys};
  job.keys["headrace.parameter_groups.early.match"] = "a";
  job.keys["headrace.parameter_groups.early.frozen"] = "true";
  const TemporaryFolder folder;
  job.for_each_rank([&](Rank& rank) {
    rank.train_on({with_gradient({3})});
    rank.train_on({with_gradient({3})});
    save(rank, folder.path());
  });
  job.keys = adam_keys;
  const std::vector<Report> reports = job.run([&](Rank& rank) {
    load(rank, folder.path());
    return rank.train_on({with_gradient({2})});
  });
  PlainAdamW plain{.weight = 1};
  plain.step(2);
  CHECK(reports[0].parameters.at("a")[0] == nearly(plain.weight));
}

TEST_CASE("a weight that is frozen from the start gets no memory for training", "[controls]") {
  const Job job{.model = {fed_gradient({"large.0", Floats(1024)}, "g"),
                          fed_gradient({"large.1", Floats(1024)}, "g"), multiply({"small", {2}})},
                .keys = adam_keys};
  const auto bytes = job.run([](Rank& rank) {
    set_frozen(rank, "large.*", true);
    rank.train_on({samples({1})});
    const std::int64_t before = rank.counter("optimizer_bytes") + rank.counter("gradient_bytes");
    set_frozen(rank, "large.1", false);
    rank.train_on({samples({1})});
    return std::pair(before, rank.counter("optimizer_bytes") + rank.counter("gradient_bytes"));
  });
  CHECK(bytes[0].first < 4096);
  CHECK(bytes[0].second == bytes[0].first + 3L * 4096);
}

TEST_CASE("the rate and the schedule's length change between steps", "[controls]") {
  const Job job{.model = {fed_gradient({"w", {0}}, "g")}, .keys = decaying_keys};
  const auto rates = job.run([](Rank& rank) {
    std::vector<double> seen;
    const auto step = [&] {
      const double announced = headrace_engine_learning_rate(rank.engine());
      const float before = rank.parameters().at("w")[0];
      const Report report = rank.train_on({with_gradient({1})});
      seen.push_back(report.learning_rate == announced ? before - report.parameters.at("w")[0]
                                                       : -1);
    };
    for (int warming = 0; warming < 4; ++warming) {
      rank.train_on({samples({1})});
    }
    step();
    expect(headrace_engine_set_learning_rate(rank.engine(), 0.25));
    step();
    expect(headrace_engine_unset_learning_rate(rank.engine()));
    step();
    expect(headrace_engine_set_scheduler_length(rank.engine(), 22));
    step();
    return seen;
  });
  // Update n has (length - (n - 2)) / (length - 2) of the peak.
  const std::array expected{0.9, 0.25, 0.7, 0.8};
  for (std::size_t index = 0; index < expected.size(); ++index) {
    CHECK(rates[0][index] == nearly(expected[index]));
  }
}

TEST_CASE("a checkpoint restores the controls, unless the config has changed", "[controls]") {
  Job job{.model = chain({2, 3}), .keys = decaying_keys};
  const TemporaryFolder untouched;
  const TemporaryFolder folder;
  job.for_each_rank([&](Rank& rank) {
    for (int step = 0; step < 5; ++step) {
      rank.train_on({samples({0})});
    }
    save(rank, untouched.path());
    expect(headrace_engine_set_learning_rate(rank.engine(), 0.125));
    expect(headrace_engine_set_scheduler_length(rank.engine(), 22));
    set_frozen(rank, "w1", true);
    save(rank, folder.path());
  });
  const auto after_loading = [&](const std::string& path) {
    return job.run([&](Rank& rank) {
      set_frozen(rank, "w0", true);
      load(rank, path);
      const double rate = headrace_engine_learning_rate(rank.engine());
      expect(headrace_engine_unset_learning_rate(rank.engine()));
      return std::tuple(rate, headrace_engine_learning_rate(rank.engine()), is_frozen(rank, "w0"),
                        is_frozen(rank, "w1"));
    })[0];
  };
  CHECK((after_loading(untouched.path()) == std::tuple(0.8, 0.8, false, false)));
  CHECK((after_loading(folder.path()) == std::tuple(0.125, 0.9, false, true)));
  job.keys["scheduler.params.warmup_max_lr"] = "2";
  job.keys["scheduler.params.total_num_steps"] = "6";
  CHECK((after_loading(folder.path()) == std::tuple(1.0, 1.0, false, true)));
}

TEST_CASE("controls that are wrong, or differ between ranks, are refused", "[controls]") {
  const Job job{.model = {multiply({"base", {2}, HEADRACE_PARAMETER_BASE}), multiply({"w", {2}})},
                .stages = 2,
                .accumulation_steps = 2};
  const TemporaryFolder folder;
  const auto found = job.run([&](Rank& rank) {
    headrace_engine* engine = rank.engine();
    std::vector failures = {failure_of(headrace_engine_set_learning_rate(engine, NAN)),
                            failure_of(headrace_engine_set_scheduler_length(engine, 10)),
                            failure_of(headrace_engine_set_frozen(engine, "x*", 1)),
                            failure_of(headrace_engine_set_frozen(engine, "*", 0))};
    expect(headrace_engine_set_learning_rate(engine, rank.index()));
    failures.push_back(failure_of([&] { rank.train(0); }));
    expect(headrace_engine_unset_learning_rate(engine));
    set_frozen(rank, "w", rank.index() == 1);
    failures.push_back(failure_of([&] { save(rank, folder.path()); }));
    set_frozen(rank, "w", false);
    rank.train_on({samples({1})});
    failures.push_back(failure_of(headrace_engine_set_frozen(engine, "w", 1)));
    return failures;
  });
  const std::array words{"cannot be nan",
                         "the scheduler has no length",
                         "\"x*\" matches no parameter",
                         "\"base\" cannot be unfrozen",
                         "the learning rate is 0",
                         "the set of frozen parameters is not set on rank 0",
                         "window is open"};
  for (const std::vector<Failure>& failures : found) {
    for (std::size_t index = 0; index < words.size(); ++index) {
      CHECK_THAT(failures[index].message, mentions(words[index]));
    }
  }
}

TEST_CASE("an update's metrics join those of its own step", "[controls]") {
  const Job job{.model = chain({2, 3}), .stages = 2, .keys = {{"optimizer.type", "host"}}};
  const std::vector<Report> reports = job.run([](Rank& rank) {
    rank.observer = [&](const Work& work) {
      const Tensor sum = {work.kind() == HEADRACE_WORK_UPDATE ? 100.0F : 1.0F};
      const DLTensor view = Memory::installed().offer(sum);
      expect(headrace_work_report_metric_tensors(work, "items", &view, &view, HEADRACE_METRIC_SUM));
    };
    return rank.train_on({samples({1})});
  });
  for (const Report& report : reports) {
    const char* name = nullptr;
    double value = 0;
    double weight = 0;
    expect(headrace_result_metric(report.result.get(), 0, &name, &value, &weight));
    CHECK(value == 204);
  }
}

TEST_CASE("optimizer state of any shape and dtype loads on any layout", "[controls]") {
  constexpr std::int64_t length = 3000;
  constexpr headrace_dtype float8 = 0x1080a;
  const Shape shape{2, 3};
  Job job{.model = {fed_gradient({"w", Floats(length)}, "g"), identity()},
          .replicas = 2,
          .keys = {{"optimizer.type", "host"}, {"zero_optimization.stage", "1"}}};
  // One step, in which `visit` sees each state with what it is to hold.
  const auto step = [&](Rank& rank,
                        const std::function<void(const DLTensor&, const Tensor&)>& visit) {
    rank.observer = [&](const Work& work) {
      for (int shard = 0; shard < headrace_work_shard_count(work); ++shard) {
        const char* name = nullptr;
        std::int64_t offset = 0;
        std::int64_t count = 0;
        expect(headrace_work_shard(work, shard, &name, &offset, &count));
        std::vector<std::uint8_t> codes(count);
        std::ranges::generate(codes, [&] { return offset++ % 251; });
        DLTensor view;
        expect(headrace_work_shard_typed_state(work, shard, "codes", float8, &view));
        visit(view, Tensor::of(float8, {count}, codes));
        expect(headrace_work_parameter_state(work, shard, "sums", HEADRACE_DTYPE_I64, 2,
                                             shape.data(), &view));
        visit(view,
              Tensor::of<std::int64_t>(HEADRACE_DTYPE_I64, shape, {1, 2, 3, 4, 5, 1LL << 60}));
        if (failure_of(headrace_work_shard_state(work, shard, "codes", &view)).code !=
            HEADRACE_ERROR_MISMATCH) {
          throw std::logic_error("a state changed its dtype");
        }
      }
    };
    rank.train_on({samples({1})});
  };
  const TemporaryFolder folder;
  job.for_each_rank([&](Rank& rank) {
    step(rank, overwrite);
    save(rank, folder.path());
  });
  job.stages = 2;
  job.replicas = 3;
  const auto matches = job.run([&](Rank& rank) {
    int count = 0;
    load(rank, folder.path());
    step(rank, [&](const DLTensor& view, const Tensor& saved) {
      count += Tensor::copy_of(view) == saved ? 1 : 0;
    });
    return count;
  });
  CHECK(matches == std::vector{2, 2, 2, 0, 0, 0});
}

TEST_CASE("a named checkpoint is kept, and a second save of a step evicts nothing", "[controls]") {
  const Job job{.model = {fed_gradient({"w", {0}}, "g"), identity()},
                .stages = 2,
                .keys = {{"headrace.checkpoints_kept", "2"}}};
  const TemporaryFolder folder;
  const std::string& path = folder.path();
  const auto found = job.run([&](Rank& rank) {
    const auto save_as = [&](const char* name) {
      return failure_of(headrace_engine_save_named(rank.engine(), path.c_str(), name, nullptr, 0));
    };
    const auto load_as = [&](const char* name) {
      return failure_of(headrace_engine_load_named(rank.engine(), path.c_str(), name, 0, nullptr));
    };
    for (int step = 1; step <= 5; ++step) {
      rank.train_on({{{"", {10.0F - static_cast<float>(step)}}, {"g", {1}}}});
      save(rank, path);
      if (step <= 3) {
        save_as(step == 1 ? "v1.0" : "best");
      }
    }
    save(rank, path);
    load_as("v1.0");
    return std::tuple(rank.counter("steps"), load_as("worst").message, save_as("a/b").message);
  });
  CHECK(checkpoints_in(path) == std::set<std::string>{"000002-step-1-named-v1.0",
                                                      "000006-step-3-named-best", "000007-step-4",
                                                      "000008-step-5", "000009-step-5"});
  for (const auto& [steps, absent, misnamed] : found) {
    CHECK(steps == 1);
    CHECK_THAT(absent, mentions("no checkpoint named \"worst\""));
    CHECK_THAT(misnamed, mentions("no slash"));
  }
}

TEST_CASE("a trial leaves no trace in what follows", "[controls]") {
  Job job{.model = chain({2, 3}), .stages = 2, .replicas = 2, .accumulation_steps = 2};
  job.keys["zero_optimization.stage"] = each_zero_stage();
  const std::vector<Report> reports = job.run([](Rank& rank) {
    rank.train_on({samples({7}), samples({8}), samples({9})}, HEADRACE_RUN_TRIAL);
    Report report = rank.train_on({samples({1}), samples({3})});
    report.micro_batches = rank.counter("micro_batches");
    return report;
  });
  CHECK(merged(reports, &Report::parameters) == NamedFloats{{"w0", {-4}}, {"w1", {-1}}});
  CHECK(reports[0].loss == 12);
  CHECK(reports[0].step == 1);
  CHECK(reports[0].micro_batches == 4);
}
