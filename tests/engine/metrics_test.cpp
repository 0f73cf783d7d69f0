// Metrics are combined once and emitted once, whatever the accumulation.
#include <cmath>
#include <iterator>

#include "engine/cases.hpp"
#include "engine/harness/checkpoints.hpp"
#include "support/temporary_folder.hpp"

using namespace headrace::testing;

namespace {

// Reports the sum of its input under each name, weighted by the input's length.
Layer reporting(const std::map<std::string, int>& combinations) {
  Layer layer = identity();
  layer.forward = [combinations](const Work& work) {
    double sum = 0;
    const Floats values = work.input().floats();
    for (const float value : values) {
      sum += value;
    }
    for (const auto& [name, combination] : combinations) {
      expect(headrace_work_report_metric(work, name.c_str(), sum,
                                         static_cast<double>(values.size()), combination));
    }
    work.pass_on(work.input());
  };
  return layer;
}

using Values = std::map<std::string, double>;

Values metrics_of(const Report& report) {
  Values metrics;
  for (int index = 0; index < headrace_result_metric_count(report.result.get()); ++index) {
    const char* name = nullptr;
    double value = 0;
    double weight = 0;
    expect(headrace_result_metric(report.result.get(), index, &name, &value, &weight));
    metrics[name] = value;
  }
  return metrics;
}

// Each tag's positions.
using Series = std::map<std::string, std::vector<std::int64_t>>;

void add_records(const Report& report, Series& series) {
  for (int index = 0; index < headrace_result_record_count(report.result.get()); ++index) {
    const char* tag = nullptr;
    double value = 0;
    std::int64_t position = 0;
    expect(headrace_result_record(report.result.get(), index, &tag, &value, &position));
    series[tag].push_back(position);
  }
}

std::string contents_of(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator(file), {}};
}

}  // namespace

TEST_CASE("metrics are combined over micro-batches, runs and replicas", "[metrics]") {
  const Job job{.model = {identity(),
                          reporting({{"mean", HEADRACE_METRIC_MEAN},
                                     {"exp", HEADRACE_METRIC_EXP_OF_MEAN},
                                     {"sum", HEADRACE_METRIC_SUM}}),
                          multiply({"w", {1}})},
                .medium = each_medium(),
                .stages = 3,
                .replicas = 2,
                .accumulation_steps = 2,
                .keys = {{"pipeline.activation_checkpoint_interval", GENERATE("0", "1")},
                         {"zero_optimization.stage", GENERATE("0", "2")}}};
  const auto histories = job.run([](Rank& rank) {
    const bool is_first = rank.replica() == 0;
    const Report open = rank.train_on({is_first ? samples({8}) : samples({1, 1})});
    const Report evaluation = rank.evaluate_on({samples({is_first ? 2.0F : 4.0F})});
    const Report closed = rank.train_on({is_first ? samples({0, 0, 0}) : samples({1, 1})});
    return std::vector{open, evaluation, closed};
  });
  for (const std::vector<Report>& history : histories) {
    CHECK(metrics_of(history[0]).empty());
    CHECK(metrics_of(history[1]) == Values{{"mean", 3}, {"exp", std::exp(3.0)}, {"sum", 6}});
    CHECK(metrics_of(history[2]) == Values{{"mean", 1.5}, {"exp", std::exp(1.5)}, {"sum", 12}});
  }
}

TEST_CASE("without broadcast, a stage has its own metrics of an evaluation", "[metrics]") {
  const Job job{.model = {reporting({{"first", HEADRACE_METRIC_SUM}}),
                          reporting({{"last", HEADRACE_METRIC_SUM}})},
                .stages = 2,
                .replicas = 2};
  const auto metrics = job.run([](Rank& rank) {
    return metrics_of(rank.evaluate_on({samples({2})}, HEADRACE_RUN_NO_LOSS_BROADCAST));
  });
  CHECK(metrics[1] == Values{{"first", 4}});
  CHECK(metrics[2] == Values{{"last", 4}});
}

TEST_CASE("rank 0 alone gets records, one a series a step", "[metrics]") {
  const Job job{.model = {multiply({"w", {1}}), reporting({{"m", HEADRACE_METRIC_MEAN}})},
                .medium = each_medium(),
                .stages = 2,
                .replicas = 2,
                .accumulation_steps = 4,
                .keys = {{"fp16.enabled", "true"}}};
  const auto series = job.run([](Rank& rank) {
    Series own;
    for (int micro_batch = 0; micro_batch < 12; ++micro_batch) {
      add_records(rank.train_on({samples({1})}), own);
    }
    add_records(rank.evaluate_on({samples({1}), samples({2})}), own);
    return own;
  });
  CHECK(series[0] == Series{{"Train/Samples/train_loss", {8, 16, 24}},
                            {"Train/Samples/lr", {8, 16, 24}},
                            {"Train/Samples/grad_norm", {8, 16, 24}},
                            {"Train/Samples/loss_scale", {8, 16, 24}},
                            {"Train/Samples/eval_loss", {24}},
                            {"metrics/train/m", {1, 2, 3}},
                            {"metrics/eval/m", {3}}});
  CHECK(std::count(series.begin(), series.end(), Series()) == 3);
}

TEST_CASE("a metric's name cannot break a cell or a path", "[metrics]") {
  const TemporaryFolder folder;
  const Job job{.model = {reporting({{"../../up", HEADRACE_METRIC_SUM},
                                     {"=1,\"2\"\n", HEADRACE_METRIC_SUM},
                                     {"a b", HEADRACE_METRIC_SUM},
                                     {"a/b", HEADRACE_METRIC_MEAN}})},
                .keys = {{"csv_monitor", "{enabled: true, job_name: ''}"},
                         {"csv_monitor.output_path", folder.path()}}};
  CHECK(job.train_on({samples({1, 2})})[0].is_step);
  CHECK(contents_of(folder / "metrics_train_.._.._up.csv") == "step,up\n1,3\n");
  CHECK(contents_of(folder / "metrics_train_=1,_2__.csv") == "step,\"'=1,\"\"2\"\"\n\"\n1,3\n");
  CHECK(contents_of(folder / "metrics_train_a_b.csv") == "step,a b\n1,3\n");
  CHECK(contents_of(folder / "metrics_train_a_b~2.csv") == "step,b\n1,1.5\n");
  CHECK(folder.names().size() == 7);
}

TEST_CASE("a metric that cannot be kept is refused, and the step goes on", "[metrics]") {
  std::vector<std::string> messages;
  Job{.model = {identity()}}.for_each_rank([&](Rank& rank) {
    rank.observer = [&](const Work& work) {
      const auto report = [&](const std::string& name, double weight, int combination) {
        return headrace_work_report_metric(work, name.c_str(), 1, weight, combination);
      };
      if (work.kind() != HEADRACE_WORK_FORWARD) {
        return;
      }
      expect(report("0", 1, HEADRACE_METRIC_MEAN));
      for (headrace_error* error :
           {report("", 1, 0), report(std::string(201, 'x'), 1, 0), report("\xff", 1, 0),
            report("m", -1, 0), report("m", 1, 3), report("0", 1, HEADRACE_METRIC_SUM)}) {
        messages.push_back(failure_of(error).message);
      }
      for (int index = 1; index < 1024; ++index) {
        expect(report(std::to_string(index), 1, HEADRACE_METRIC_MEAN));
      }
      messages.push_back(failure_of(report("one more", 1, 0)).message);
    };
    messages.push_back(std::to_string(metrics_of(rank.train_on({samples({1})})).size()));
  });
  const std::array causes = {"not 0",
                             "not 201",
                             "UTF-8",
                             "weight of -1",
                             "3 is none of",
                             "another combination",
                             "the 1024 metrics",
                             "1024"};
  REQUIRE(messages.size() == causes.size());
  for (std::size_t index = 0; index < causes.size(); ++index) {
    CHECK_THAT(messages[index], mentions(causes[index]));
  }
}

TEST_CASE("stages that combine one metric differently are told so", "[metrics]") {
  Layer layer = identity();
  layer.forward = [](const Work& work) {
    const int combination = work.layer() == 0 ? HEADRACE_METRIC_SUM : HEADRACE_METRIC_MEAN;
    expect(headrace_work_report_metric(work, "routed", 3, 2, combination));
    work.pass_on(work.input());
  };
  const Job job{.model = {layer, layer}, .stages = 2};
  const Failure failure = failure_of([&] { static_cast<void>(job.train_on({samples({1})})); });
  CHECK(failure.code == HEADRACE_ERROR_MISMATCH);
  CHECK_THAT(failure.message, mentions("combination of metric \"routed\""));
}

TEST_CASE("a monitor that cannot write warns once, and catches up if it can again", "[metrics]") {
  const TemporaryFolder folder;
  folder.write("blocked", "");
  const Job job{.model = chain({2}),
                .keys = {{"csv_monitor", "{enabled: true, job_name: blocked}"},
                         {"csv_monitor.output_path", folder.path()},
                         {"headrace.print_log", "false"}}};
  std::vector<std::string> warnings;
  job.for_each_rank([&](Rank& rank) {
    for (int step = 1; step <= 3; ++step) {
      if (step == 3) {
        std::filesystem::remove(folder / "blocked");
      }
      warnings.emplace_back(headrace_result_warnings(rank.train_on({samples({1})}).result.get()));
    }
  });
  CHECK_THAT(warnings[0], mentions("cannot write " + folder / "blocked"));
  CHECK((warnings[1] + warnings[2]).empty());
  CHECK(contents_of(folder / "blocked/Train_Samples_train_loss.csv") == "step,train_loss\n3,0\n");
}

TEST_CASE("after a resume a monitor has each step once, and loses none", "[metrics]") {
  const TemporaryFolder folder;
  const Job job{.model = {reporting({{"m", HEADRACE_METRIC_SUM}})},
                .keys = {{"csv_monitor", "{enabled: true, job_name: logs}"},
                         {"csv_monitor.output_path", folder.path()}}};
  const std::string saved = folder / "saved";
  job.for_each_rank([&](Rank& rank) {
    rank.train_on({samples({1})});
    expect(headrace_engine_save(rank.engine(), saved.c_str(), nullptr, 0));
    rank.train_on({samples({2})});
    rank.train_on({samples({3})});
  });
  std::string before_training;
  job.for_each_rank([&](Rank& rank) {
    expect(headrace_engine_load(rank.engine(), saved.c_str(), 0, nullptr));
    before_training = contents_of(folder / "logs/metrics_train_m.csv");
    rank.train_on({samples({5})});
  });
  CHECK(before_training == "step,m\n1,1\n2,2\n3,3\n");
  CHECK(contents_of(folder / "logs/metrics_train_m.csv") == "step,m\n1,1\n2,5\n");
  CHECK(contents_of(folder / "logs/superseded/metrics_train_m.csv") == "2,2\n3,3\n");
}

TEST_CASE("a job that resumes or starts over clears no other job's curves", "[metrics]") {
  const TemporaryFolder folder;
  const Job job{.model = {reporting({{"m", HEADRACE_METRIC_SUM}})},
                .keys = {{"csv_monitor", "{enabled: true, job_name: logs}"},
                         {"csv_monitor.output_path", folder.path()},
                         {"headrace.print_log", "false"}}};
  // Each attempt takes one step, and saves nothing.
  const auto attempt = [&](const std::string& checkpoints, float value) {
    return job.run([&](Rank& rank) -> std::string {
      if (!checkpoints.empty()) {
        load(rank, folder / checkpoints, HEADRACE_LOAD_IF_PRESENT);
      }
      return headrace_result_warnings(rank.train_on({samples({value})}).result.get());
    })[0];
  };
  const std::string curve = folder / "logs/metrics_train_m.csv";
  CHECK(attempt("first", 1).empty());
  CHECK(attempt("first", 2).empty());
  CHECK(contents_of(curve) == "step,m\n1,2\n");

  attempt(GENERATE("second", ""), 3);
  CHECK(contents_of(curve) == "step,m\n1,2\n1,3\n");
  CHECK_THAT(attempt("first", 4), mentions("another job's curves"));
  CHECK(contents_of(curve) == "step,m\n1,2\n1,3\n1,4\n");

  std::filesystem::remove_all(folder / "logs");
  CHECK(attempt("second", 5).empty());
  CHECK(attempt("second", 6).empty());
  CHECK(contents_of(curve) == "step,m\n1,6\n");
}

TEST_CASE("ranks and their places map to each other", "[metrics]") {
  const Job job{.model = chain({1, 1, 1}), .stages = 3, .replicas = 2};
  const auto answers = job.run([](Rank& rank) {
    const headrace_engine* engine = rank.engine();
    return std::vector{headrace_engine_rank_index(engine, 5, "stage"),
                       headrace_engine_rank_index(engine, 5, "replica"),
                       headrace_engine_rank_along(engine, 5, "stage", 1),
                       headrace_engine_rank_along(engine, 5, "replica", 0),
                       headrace_engine_rank_index(engine, 6, "stage"),
                       headrace_engine_rank_index(engine, 0, "tensor"),
                       headrace_engine_rank_along(engine, 0, "stage", 3)};
  });
  CHECK(answers[1] == std::vector{2, 1, 3, 4, -1, -1, -1});
}
