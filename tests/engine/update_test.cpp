// Optimizers against their formulas, and the ways in which a host reaches its parameters.
#include <algorithm>
#include <cmath>

#include "engine/cases.hpp"
#include "engine/harness/checkpoints.hpp"
#include "support/temporary_folder.hpp"

using namespace headrace::testing;

namespace {

// PyTorch's optimizers as its documentation states them, for one element, in double.
struct Formula {
  std::string type;
  double decay = 0;
  double momentum = 0;
  bool nesterov = false;

  static constexpr double rate = 0.05;
  static constexpr double beta1 = 0.8;
  static constexpr double beta2 = 0.9;
  static constexpr double epsilon = 0.01;

  [[nodiscard]] double apply(double weight, const std::vector<double>& gradients) const {
    double first = 0;
    double second = 0;
    int step = 0;
    for (const double gradient : gradients) {
      const double slope = type == "AdamW" ? gradient : gradient + decay * weight;
      if (type == "SGD") {
        first = momentum * first + slope;
        weight -= rate * (nesterov ? slope + momentum * first : first);
        continue;
      }
      ++step;
      weight -= type == "AdamW" ? rate * decay * weight : 0;
      first = beta1 * first + (1 - beta1) * slope;
      second = beta2 * second + (1 - beta2) * slope * slope;
      const double spread = std::sqrt(second / (1 - std::pow(beta2, step))) + epsilon;
      weight -= rate * first / (1 - std::pow(beta1, step)) / spread;
    }
    return weight;
  }

  [[nodiscard]] Keys keys() const {
    Keys all = {{"optimizer.type", type},
                {"optimizer.params.lr", std::to_string(rate)},
                {"optimizer.params.weight_decay", std::to_string(decay)}};
    if (type == "SGD") {
      all["optimizer.params.momentum"] = std::to_string(momentum);
      all["optimizer.params.nesterov"] = nesterov ? "true" : "false";
      return all;
    }
    all["optimizer.params.betas"] = fmt::format("[{}, {}]", beta1, beta2);
    all["optimizer.params.eps"] = std::to_string(epsilon);
    if (type == "Adam") {
      all["optimizer.params.adam_w_mode"] = "false";
    }
    return all;
  }
};

Tensor fetch(const Rank& rank, const char* name, int root, Tensor destination) {
  const DLTensor view = destination.view();
  expect(headrace_engine_fetch_parameter(rank.engine(), name, root,
                                         rank.index() == root ? &view : nullptr));
  return destination;
}

}  // namespace

TEST_CASE("each optimizer follows its formula", "[update]") {
  const Formula formula =
      GENERATE(Formula{"SGD"}, Formula{"SGD", 0.25}, Formula{"SGD", 0.25, 0.75},
               Formula{"SGD", 0.25, 0.75, true}, Formula{"Adam", 0.25}, Formula{"AdamW", 0.25});
  constexpr int length = 2077;
  constexpr int steps = 6;
  const Floats initial = irregular(length, 99);
  Job job{.model = {fed_gradient({"w", initial}, "g")}, .replicas = 2, .keys = formula.keys()};
  job.keys["zero_optimization.stage"] = GENERATE("0", "1");
  CAPTURE(job);
  const std::vector<Report> reports = job.run([&](Rank& rank) {
    Report report;
    for (int step = 0; step < steps; ++step) {
      report = rank.train_on({with_gradient(irregular(length, step))});
    }
    return report;
  });

  std::vector<std::vector<double>> gradients(length);
  for (int step = 0; step < steps; ++step) {
    const Floats given = irregular(length, step);
    for (int index = 0; index < length; ++index) {
      gradients[index].push_back(given[index]);
    }
  }
  const Floats trained = merged(reports, &Report::parameters).at("w");
  int wrong = 0;
  for (int index = 0; index < length; ++index) {
    const double expected = formula.apply(initial[index], gradients[index]);
    wrong += std::abs(trained[index] - expected) < 1e-6 ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("a weight misses the steps that do not use it, across a checkpoint", "[update]") {
  const Formula formula = GENERATE(Formula{.type = "AdamW", .decay = 0.5},
                                   Formula{.type = "SGD", .decay = 0.5, .momentum = 0.5});
  const Parameter tied{"tied", {2}};
  Job job{.model = {fed_gradient(tied, "first"), fed_gradient({"never", {3}}, "absent"),
                    fed_rows({"table", {4}}, "rows"), fed_gradient(tied, "last")},
          .stages = 2,
          .replicas = 2,
          .keys = formula.keys()};
  job.keys["zero_optimization.stage"] = each_zero_stage();
  job.keys["gradient_clipping"] = "0";
  CAPTURE(job);
  // One use in one replica is enough. The other replica halves the mean.
  const auto step = [](Rank& rank, const std::string& source, float gradient) {
    Batch batch = samples({1});
    if (rank.replica() == 1 && source == "rows") {
      batch["rows"] = {2 * gradient};
      batch["rows.indices"] = Tensor::of<std::int64_t>(HEADRACE_DTYPE_I64, {1}, {0});
    } else if (rank.replica() == 1) {
      batch[source] = {2 * gradient};
    }
    return rank.train_on({batch});
  };

  const TemporaryFolder folder;
  job.for_each_rank([&](Rank& rank) {
    step(rank, "first", 0.5);
    step(rank, "rows", 0.25);
    step(rank, "last", 0);  // A gradient of zero is still a use.
    save(rank, folder.path());
  });
  job.stages = 1;
  const std::vector<Report> reports = job.run([&](Rank& rank) {
    load(rank, folder.path());
    step(rank, "rows", -1);
    return step(rank, "last", -0.75);
  });
  const NamedFloats weights = merged(reports, &Report::parameters);
  CHECK(weights.at("tied")[0] == nearly(formula.apply(2, {0.5, 0, -0.75})));
  CHECK(weights.at("table")[0] == nearly(formula.apply(4, {0.25, -1})));
  CHECK(weights.at("never") == Floats{3});
}

TEST_CASE("a host optimizer learns which shards the step did not use", "[update]") {
  const Job job{.model = {fed_gradient({"used", {1}}, "g"), fed_gradient({"spare", {1}}, "absent")},
                .keys = {{"optimizer.type", "host"}}};
  std::map<std::string, int> has_gradient;
  job.for_each_rank([&](Rank& rank) {
    rank.observer = [&](const Work& work) {
      for (int shard = 0; shard < headrace_work_shard_count(work); ++shard) {
        const char* name = nullptr;
        std::int64_t offset = 0;
        std::int64_t length = 0;
        expect(headrace_work_shard(work, shard, &name, &offset, &length));
        has_gradient[name] = headrace_work_shard_has_gradient(work, shard);
      }
    };
    rank.train_on({with_gradient({0})});
  });
  CHECK(has_gradient == std::map<std::string, int>{{"spare", 0}, {"used", 1}});
}

TEST_CASE("threads within a rank change no bit of an update", "[update]") {
  constexpr int length = 300'001;
  const Floats gradient = irregular(length, 1);
  const auto train = [&](const std::string& threads) {
    const Job job{.model = {fed_gradient({"w", gradient}, "g")},
                  .keys = {{"optimizer.type", "AdamW"},
                           {"gradient_clipping", "1"},
                           {"headrace.threads", threads}}};
    const Report report = job.train_on({with_gradient(gradient)}).front();
    return std::pair(report.gradient_norm, report.parameters);
  };
  const auto on_one = train("1");
  CHECK((on_one.second.at("w") != gradient));
  CHECK((train("3") == on_one));
}

TEST_CASE("groups have their own rate and decay, and frozen ones rest", "[update]") {
  Job job{.medium = each_medium(),
          .stages = 2,
          .keys = {{"optimizer.params.lr", "0.5"},
                   {"optimizer.params.weight_decay", "0.25"},
                   {"headrace.parameter_groups.undecayed.match", "\"*.bias\""},
                   {"headrace.parameter_groups.undecayed.weight_decay", "0"},
                   {"headrace.parameter_groups.slow.match", R"(["head.weight", "nothing"])"},
                   {"headrace.parameter_groups.slow.lr_scale", "0.25"},
                   {"headrace.parameter_groups.fixed.match", "\"embedding*\""},
                   {"headrace.parameter_groups.fixed.frozen", "true"}}};
  for (const char* name : {"embedding", "body.weight", "body.bias", "head.weight", "head.bias"}) {
    job.model.push_back(fed_gradient({name, {8}}, "g"));
  }
  job.model.push_back(fed_gradient({"constant", {8}, HEADRACE_PARAMETER_FROZEN}, "g"));
  const std::vector<Report> reports = job.train_on({with_gradient({2})});
  CHECK(merged(reports, &Report::parameters) == NamedFloats{{"embedding", {8}},
                                                            {"body.weight", {6}},
                                                            {"body.bias", {7}},
                                                            {"head.weight", {7.5}},
                                                            {"head.bias", {7}},
                                                            {"constant", {8}}});
  CHECK(reports[0].gradient_norm == 4);
}

TEST_CASE("groups that match nothing, or the same parameter, are refused", "[update]") {
  const auto refusal = [](const Keys& keys) {
    const Job job{.model = chain({2, 3}), .stages = 2, .keys = keys};
    return failure_of([&] { job.for_each_rank([](Rank&) {}); });
  };
  CHECK_THAT(refusal({{"headrace.parameter_groups.typo.match", "v0"}}).message, mentions("typo"));
  const Failure twice = refusal({{"headrace.parameter_groups.all.match", "\"w*\""},
                                 {"headrace.parameter_groups.one.match", "w1"}});
  CHECK(twice.code == HEADRACE_ERROR_CONFIG);
  CHECK_THAT(twice.message, mentions("w1") && mentions("all") && mentions("one"));
}

TEST_CASE("the schedulers give DeepSpeed's rates, and the update uses them", "[update]") {
  struct Scheduler {
    std::string type;
    Keys parameters;
    std::vector<double> rates;
  };
  const double log_3 = std::log(3) / std::log(4);
  const double cos_45 = std::sqrt(0.5);
  // The optimizer's rate is 8, and the warm-up has four steps unless it says otherwise.
  const Scheduler scheduler = GENERATE_REF(
      Scheduler{"WarmupLR", {}, {0, 0, 4, 8 * log_3, 8, 8, 8}},
      Scheduler{"WarmupLR", {{"warmup_num_steps", "0"}}, {0, 0, 8, 8}},
      Scheduler{"WarmupLR",
                {{"warmup_type", "linear"}, {"warmup_min_lr", "1"}, {"warmup_max_lr", "5"}},
                {1, 1, 2, 3, 4, 5, 5}},
      Scheduler{"WarmupDecayLR",
                {{"total_num_steps", "8"}, {"warmup_min_lr", "1"}, {"warmup_max_lr", "5"}},
                {1, 1, 3, 1 + 4 * log_3, 5, 5, 4, 3, 2, 1, 1}},
      Scheduler{"WarmupCosineLR",
                {{"total_num_steps", "8"}, {"warmup_min_ratio", "0.5"}, {"cos_min_ratio", "0.25"}},
                {0, 4, 6, 4 + 4 * log_3, 8, 5 + 3 * cos_45, 5, 5 - 3 * cos_45, 2, 2}},
      Scheduler{"WarmupCosineLR",
                {{"total_num_steps", "5"}, {"warmup_type", "linear"}},
                {0, 0, 2, 4, 6, 0.0008, 0.0008}});
  Job job{.model = {fed_gradient({"w", {1}}, "g")},
          .keys = {{"optimizer.type", GENERATE("SGD", "host")},
                   {"optimizer.params.lr", "8"},
                   {"scheduler.type", scheduler.type},
                   {"scheduler.params.warmup_num_steps", "4"}}};
  for (const auto& [name, value] : scheduler.parameters) {
    job.keys["scheduler.params." + name] = value;
  }
  CAPTURE(job);
  const auto histories = job.run([&](Rank& rank) {
    std::vector<Report> history;
    while (history.size() < scheduler.rates.size()) {
      history.push_back(rank.train_on({with_gradient({-1})}));
    }
    return history;
  });
  CHECK_THAT(column(histories[0], &Report::learning_rate),
             Catch::Matchers::Approx(scheduler.rates).epsilon(1e-12));
  double expected = 1;
  for (std::size_t step = 0; step < scheduler.rates.size(); ++step) {
    expected += scheduler.rates[step];
    CHECK(histories[0][step].parameters.at("w").at(0) == nearly(expected));
  }
}

TEST_CASE("a host optimizer's shards cover each element as often as ZeRO says", "[update]") {
  const Floats gradient = irregular(5003, 1);
  Model model = {fed_gradient({"w", Floats(5003, 2)}, "g"), identity()};
  model[0].parameters.push_back({"frozen", {1}, HEADRACE_PARAMETER_FROZEN});
  const Job job{.model = model,
                .medium = each_medium(),
                .stages = 2,
                .replicas = 3,
                .keys = {{"optimizer.type", "host"},
                         {"headrace.gradient_reduction", "sum"},
                         {"zero_optimization.reduce_bucket_size", "4096"},
                         {"zero_optimization.stage", each_zero_stage()}}};
  CAPTURE(job);
  struct Shard {
    std::string name;
    std::int64_t offset = 0;
    Floats gradient;
  };
  std::vector<std::vector<Shard>> shards(job.ranks());
  const std::vector<Report> reports = job.run([&](Rank& rank) {
    rank.observer = [&](const Work& work) {
      for (int index = 0; index < headrace_work_shard_count(work); ++index) {
        const char* name = nullptr;
        std::int64_t offset = 0;
        std::int64_t length = 0;
        DLTensor view;
        expect(headrace_work_shard(work, index, &name, &offset, &length));
        expect(headrace_work_shard_gradient(work, index, &view));
        shards[rank.index()].push_back({name, offset, Tensor::copy_of(view).floats()});
      }
    };
    return rank.train_on({rank.replica() == 1 ? with_gradient(gradient) : samples({1})});
  });

  std::vector<int> updates(gradient.size());
  for (const std::vector<Shard>& own : shards) {
    for (const Shard& shard : own) {
      CHECK(shard.name == "w");
      for (std::size_t index = 0; index < shard.gradient.size(); ++index) {
        const std::size_t place = shard.offset + index;
        updates.at(place) += shard.gradient[index] == gradient.at(place) ? 1 : 100;
      }
    }
  }
  const bool is_sharded = job.keys.at("zero_optimization.stage") != "0";
  CHECK((updates == std::vector(gradient.size(), is_sharded ? 1 : 3)));
  Floats expected = gradient;
  std::ranges::transform(expected, expected.begin(), [](float slope) { return 2 - slope; });
  CHECK((merged(reports, &Report::parameters).at("w") == expected));
}

TEST_CASE("a host with its own scheduler says which rate it applied", "[update]") {
  const Job job{.model = chain({2}), .keys = {{"optimizer.type", "host"}}};
  Failure refusal;
  const auto reports = job.run([&](Rank& rank) {
    rank.observer = [&](const Work& work) {
      if (work.kind() == HEADRACE_WORK_UPDATE) {
        expect(headrace_work_report_learning_rate(work, 0.375));
        refusal = failure_of(headrace_work_report_learning_rate(work, -1));
      }
    };
    return rank.train_on({samples({3})});
  });
  CHECK(reports[0].learning_rate == 0.375);
  CHECK_THAT(refusal.message, mentions("a learning rate cannot be -1"));
}

TEST_CASE("a host can add straight into the accumulator", "[update][cpu]") {
  Layer layer = fed_gradient({"w", Tensor({8, 8}, HEADRACE_DTYPE_BF16)}, "g");
  layer.backward_weight = [](const Work& work) {
    DLTensor sum;
    expect(headrace_work_parameter_gradient(work, "w", &sum));
    static_cast<float*>(sum.data)[1] += work.input("g").floats().at(0) * work.loss_factor();
  };
  const Job job{.model = {layer}, .replicas = 2};
  const std::vector<Report> reports = job.train_on({with_gradient({1}), with_gradient({5})});
  CHECK(merged(reports, &Report::parameters).at("w") == Floats{8, 5});
}

TEST_CASE("a bound parameter is read and updated in the host's memory", "[update][cpu]") {
  const headrace_dtype dtype =
      GENERATE(as<headrace_dtype>(), HEADRACE_DTYPE_F32, HEADRACE_DTYPE_F16);
  const Job job{.model = {multiply({"w", Tensor({1}, dtype)}), multiply({"other", {2}})},
                .medium = each_medium(),
                .stages = 2,
                .replicas = 2,
                .keys = {{"zero_optimization.stage", GENERATE("0", "2")}}};
  CAPTURE(job, dtype);
  std::vector<Tensor> memory = {Tensor({5}, dtype), Tensor({-7}, dtype)};
  std::vector<std::vector<headrace_code>> refusals(2);
  const std::vector<Report> reports = job.run([&](Rank& rank) {
    const auto bind = [&](const char* name, const Tensor& tensor) {
      const DLTensor view = tensor.view();
      if (rank.owns(0)) {
        const Failure failure =
            failure_of(headrace_engine_bind_parameter(rank.engine(), name, &view));
        refusals[rank.replica()].push_back(failure.code);
      }
    };
    bind("w", Tensor({1, 2}, dtype));
    bind("other", {1});
    bind("w", memory[rank.replica()]);
    Report report = rank.train_on({samples({1})});
    bind("w", Tensor({1}, dtype));
    return report;
  });
  CHECK(reports[0].loss == 10);
  CHECK(memory == std::vector(2, Tensor({3}, dtype)));
  CHECK(refusals[1] == std::vector<headrace_code>{HEADRACE_ERROR_ARGUMENT, HEADRACE_ERROR_ARGUMENT,
                                                  HEADRACE_OK, HEADRACE_ERROR_ORDER});
}

TEST_CASE("any rank can fetch any parameter", "[update]") {
  const Tensor initial(Floats(6000, 3), HEADRACE_DTYPE_BF16, Shape{2, 3000});
  const Tensor blank(Floats(6000, 0), HEADRACE_DTYPE_BF16, Shape{2, 3000});
  const Job job{.model = {identity(), fed_gradient({"w", initial}, "g")},
                .medium = each_medium(),
                .stages = 2,
                .replicas = 2,
                .keys = {{"zero_optimization.stage", "1"}}};
  std::vector<std::vector<Failure>> refusals(4);
  const std::vector<Tensor> fetched = job.run([&](Rank& rank) {
    rank.train_on({with_gradient(Tensor(Floats(6000, 1), HEADRACE_DTYPE_F32, initial.shape))});
    refusals[rank.index()] = {failure_of([&] { fetch(rank, "v", 0, blank); }),
                              failure_of([&] { fetch(rank, "w", 4, blank); }),
                              failure_of([&] { fetch(rank, "w", 1, {1}); })};
    std::vector<Tensor> by_root(4);
    for (int root = 0; root < 4; ++root) {
      by_root[root] = fetch(rank, "w", root, blank);
    }
    return by_root[rank.index()];
  });
  CHECK((fetched == std::vector(4, Tensor(Floats(6000, 2), initial.dtype, initial.shape))));
  for (const std::vector<Failure>& own : refusals) {
    CHECK_THAT(own[0].message, mentions("\"v\""));
    CHECK_THAT(own[1].message, mentions("rank 4"));
    CHECK_THAT(own[2].message, mentions("bf16[2, 3000]") && mentions("f32[1]"));
  }
}

TEST_CASE("reloading spreads the first holder's values, to master weights too", "[update]") {
  const Parameter tied{"w", Tensor({8}, HEADRACE_DTYPE_BF16)};
  const Job job{.model = {fed_gradient(tied, "g"), fed_gradient(tied, "g")},
                .medium = each_medium(),
                .stages = 2,
                .replicas = 2,
                .accumulation_steps = 2,
                .keys = {{"zero_optimization.stage", each_zero_stage()}}};
  CAPTURE(job);
  std::vector<headrace_code> inside_window(4);
  const std::vector<Report> reports = job.run([&](Rank& rank) {
    rank.train_on({with_gradient({1})});
    inside_window[rank.index()] = failure_of(headrace_engine_reload_parameters(rank.engine())).code;
    rank.train_on({with_gradient({1})});
    if (rank.index() == 0) {
      overwrite(rank.parameter_view("w"), Tensor({40}, HEADRACE_DTYPE_BF16));
    }
    expect(headrace_engine_reload_parameters(rank.engine()));
    return rank.train_on({with_gradient({1}), with_gradient({1})});
  });
  CHECK(merged(reports, &Report::parameters).at("w") == Floats{38});
  CHECK(inside_window == std::vector<headrace_code>(4, HEADRACE_ERROR_ORDER));
}
