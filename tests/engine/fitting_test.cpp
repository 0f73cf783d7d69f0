// Forecasts of memory against what an engine allocates, and what it does under a limit.
#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <fstream>

#include "engine/cases.hpp"
#include "support/temporary_folder.hpp"

using namespace headrace::testing;

namespace {

constexpr std::int64_t mebi = 1 << 20;

// Multiplies by a weight, and holds a mebibyte from its forward to its backward, as it says.
Model hoarding_chain(int layers, bool allows_recomputation) {
  Model model = chain(times(irregular(layers, 1), 2));
  for (Layer& layer : model) {
    layer.forward = [rest = layer.forward](const Work& work) {
      work.allocate_stash(mebi);
      rest(work);
    };
    layer.describe = [=](headrace_graph* graph, int index) {
      expect(headrace_graph_set_layer_memory(graph, index, mebi, 0, 0, 0));
      expect(headrace_graph_allow(graph, allows_recomputation ? HEADRACE_ALLOW_RECOMPUTATION : 0));
    };
  }
  return model;
}

// Layers that are only described, each with a weight of its own in f32.
Owned<headrace_graph> described_graph(int layers, std::int64_t elements, std::int64_t kept,
                                      std::uint32_t allowances = 0) {
  headrace_graph* graph = nullptr;
  expect(headrace_graph_new(&graph));
  Owned<headrace_graph> owned(graph, headrace_graph_free);
  expect(headrace_graph_allow(graph, allowances));
  for (int layer = 0; layer < layers; ++layer) {
    const std::string name = std::to_string(layer);
    expect(headrace_graph_add_layer(graph, name.c_str(), 1, nullptr));
    expect(headrace_graph_add_parameter(graph, layer, name.c_str(), HEADRACE_DTYPE_F32, 1,
                                        &elements, 0));
    expect(headrace_graph_set_layer_memory(graph, layer, kept, 0, 0, 0));
  }
  return owned;
}

template <typename Make, typename... Arguments>
Owned<headrace_plan> plan_from(Make make, Arguments... arguments) {
  headrace_plan* plan = nullptr;
  expect(make(arguments..., &plan));
  return {plan, headrace_plan_free};
}

Owned<headrace_plan> forecast_for(const Owned<headrace_graph>& graph, const Keys& keys, int ranks) {
  return plan_from(headrace_graph_forecast, graph.get(), make_config(keys).get(), ranks);
}

std::int64_t bytes_in(const Owned<headrace_plan>& plan, int rank, const char* name) {
  std::int64_t bytes = 0;
  expect(headrace_plan_bytes(plan.get(), rank, name, &bytes));
  return bytes;
}

// For a limit that leaves this much besides the process's base.
std::string base_plus(std::int64_t bytes) {
  return std::to_string(bytes_in(forecast_for(described_graph(1, 1, 0), {}, 1), 0, "base") + bytes);
}

struct Trained {
  Report report;
  std::string choice;
  std::map<std::string, std::int64_t> forecast;
  std::map<std::string, std::int64_t> counted;
};

std::vector<Trained> train_and_count(const Job& job, Batch batch = {}) {
  return job.run([&](Rank& rank) {
    Trained trained;
    for (int step = 0; step < 2; ++step) {
      std::vector batches(job.accumulation_steps, batch);
      for (int index = 0; index < job.accumulation_steps; ++index) {
        batches[index][""] = irregular(3, 10 * step + index);
      }
      trained.report = rank.train_on(batches);
    }
    const auto plan = plan_from(headrace_engine_plan, rank.engine());
    trained.choice = headrace_plan_choice(plan.get());
    for (const char* name : {"gradients", "optimizer", "activations", "peak"}) {
      trained.forecast[name] = bytes_in(plan, rank.index(), name);
    }
    trained.counted = {{"gradients", rank.counter("gradient_bytes")},
                       {"optimizer", rank.counter("optimizer_bytes")},
                       {"activations", rank.counter("pool_bytes") / mebi * mebi}};
    return trained;
  });
}

std::string advice_in(const Owned<headrace_plan>& plan) {
  const std::string choice = headrace_plan_choice(plan.get());
  return headrace_plan_fits(plan.get()) == 1 ? "it fits" : choice.substr(choice.rfind(". ") + 2);
}

// Leaves the process only so much more address space, for as long as it lives.
class AddressLimit {
 public:
  explicit AddressLimit(std::int64_t spare) {
    std::int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    getrlimit(RLIMIT_AS, &before_);
    const rlimit limit{static_cast<rlim_t>(pages * getpagesize() + spare), before_.rlim_max};
    setrlimit(RLIMIT_AS, &limit);
  }
  AddressLimit(const AddressLimit&) = delete;
  AddressLimit& operator=(const AddressLimit&) = delete;
  ~AddressLimit() { setrlimit(RLIMIT_AS, &before_); }

 private:
  rlimit before_{};
};

}  // namespace

TEST_CASE("activations are forecast as each schedule holds them", "[fitting]") {
  const Job job{.model = hoarding_chain(10, false),
                .stages = 2,
                .accumulation_steps = 5,
                .keys = {{"headrace.schedule", each_schedule()},
                         {"pipeline.activation_checkpoint_interval", GENERATE("0", "2")}}};
  CAPTURE(job);
  for (const Trained& rank : train_and_count(job)) {
    CHECK(rank.counted.at("activations") >= 2 * mebi);
    CHECK(rank.forecast.at("activations") == rank.counted.at("activations"));
    CHECK(rank.choice.empty());
  }
}

TEST_CASE("gradients and optimizer state are forecast as they are allocated", "[fitting]") {
  const Floats values = irregular(8192, 1);
  const Parameter tied{"tied", values};
  const Parameter narrow{"narrow", Tensor(values, HEADRACE_DTYPE_BF16)};
  const Job job{.model = {fed_gradient(tied, "g"), fed_gradient(narrow, "g"),
                          fed_gradient({"frozen", values, HEADRACE_PARAMETER_FROZEN}, "none"),
                          fed_gradient(tied, "g"), fed_gradient({"plain", values}, "g"),
                          fed_gradient(tied, "g")},
                .stages = 2,
                .replicas = 2,
                .keys = {{"optimizer.type", GENERATE("AdamW", "SGD")},
                         {"zero_optimization.stage", GENERATE("0", "1")}}};
  CAPTURE(job);
  for (const Trained& rank : train_and_count(job, with_gradient(values))) {
    CHECK(rank.forecast.at("gradients") == rank.counted.at("gradients"));
    CHECK(rank.forecast.at("optimizer") == rank.counted.at("optimizer"));
  }
}

TEST_CASE("under a limit a job takes another plan, and ends with the same bits", "[fitting]") {
  const auto [schedule, allows_recomputation, mebibytes, change] =
      GENERATE(table<std::string, bool, int, std::string>({
          {"1f1b", false, 12, "the partition [3, 5, 4] in place of [4, 4, 4]"},
          {"gpipe", true, 14, "recomputation of layers"},
          {"null", false, 5, "the schedule tailored in place of 1f1b"},
          {"auto", true, 3, "recomputation of layers"},
      }));
  Job job{.model = hoarding_chain(12, allows_recomputation),
          .stages = 3,
          .accumulation_steps = 6,
          .keys = {{"headrace.schedule", schedule}, {"optimizer.type", "AdamW"}}};
  const std::vector<Trained> unlimited = train_and_count(job);
  job.keys["headrace.device_memory"] = base_plus(mebibytes * mebi);
  CAPTURE(job);
  const std::vector<Trained> limited = train_and_count(job);

  CHECK(unlimited[0].counted.at("activations") >= mebibytes * mebi);
  std::array<std::vector<Report>, 2> reports;
  for (int rank = 0; rank < 3; ++rank) {
    CHECK_THAT(limited[rank].choice, mentions(change));
    CHECK(limited[rank].counted.at("activations") < mebibytes * mebi);
    reports[0].push_back(unlimited[rank].report);
    reports[1].push_back(limited[rank].report);
  }
  CHECK(merged(reports[1], &Report::parameters) == merged(reports[0], &Report::parameters));
  CHECK(reports[1][0].gradient_norm == reports[0][0].gradient_norm);
}

TEST_CASE("each rank has its own limit, and a job that cannot fit fails on all", "[fitting]") {
  const auto graph = described_graph(8, 1, mebi);
  const auto outcomes = [&](const std::array<std::int64_t, 2>& mebibytes) {
    const std::array limits = {base_plus(mebibytes[0] * mebi), base_plus(mebibytes[1] * mebi)};
    std::vector<std::string> answers(2);
    run_world(Medium::local, 2, [&](headrace_world* world) {
      const int rank = headrace_world_rank(world);
      const auto config =
          make_config({{"optimizer.type", "SGD"}, {"headrace.device_memory", limits.at(rank)}});
      headrace_engine* engine = nullptr;
      const Failure failure =
          failure_of(headrace_engine_new(world, config.get(), graph.get(), &engine));
      answers[rank] = failure.code == HEADRACE_ERROR_MEMORY ? failure.message : "";
      for (int layer = 0; engine != nullptr && layer < 8; ++layer) {
        answers[rank] += std::to_string(headrace_engine_layer_stage(engine, layer));
      }
      headrace_engine_free(engine);
    });
    CHECK(answers[0] == answers[1]);
    return answers[0];
  };
  CHECK(outcomes({9, 9}) == "00001111");
  CHECK(outcomes({9, 3}) == "00000011");
  CHECK_THAT(outcomes({4, 4}), mentions("does not fit: rank 0 would need at least") &&
                                   mentions("activations 4 MiB") &&
                                   mentions("headrace.device_memory allows"));
}

TEST_CASE("a refusal names the smallest change that would do", "[fitting]") {
  struct Case {
    std::int64_t elements;
    std::int64_t kept;
    Keys keys;
    std::string advice;
    Keys changes;
    int ranks_after = 4;
  };
  // Eight layers on two stages of two replicas, in 1000 MiB. An element has 16 bytes of state.
  const std::string interval = "pipeline.activation_checkpoint_interval";
  const std::string micro_batch = "train_micro_batch_size_per_gpu";
  const std::string zero = "zero_optimization.stage";
  const Keys on_disk = {{"zero_optimization.offload_optimizer.device", "nvme"},
                        {"zero_optimization.offload_optimizer.nvme_path", "."}};
  const std::vector<Case> cases = {
      {1,
       100 * mebi,
       {{"headrace.schedule", "gpipe"}},
       "headrace.schedule auto",
       {{"headrace.schedule", "auto"}}},
      {10 * mebi,
       0,
       {{"headrace.partition", "7,1"}},
       "no headrace.partition",
       {{"headrace.partition", "null"}}},
      {1, 300 * mebi, {}, interval + " 1", {{interval, "1"}}},
      {16 * mebi, 0, {}, zero + " 1", {{zero, "1"}}},
      {24 * mebi,
       0,
       {},
       "zero_optimization.offload_optimizer.device nvme and an nvme_path",
       on_disk},
      {48 * mebi, 0, {}, "pipeline.stages 8 on 16 ranks", {{"pipeline.stages", "8"}}, 16},
  };
  for (const Case& each : cases) {
    CAPTURE(each.advice);
    Keys keys = each.keys;
    keys.insert({{"pipeline.stages", "2"},
                 {"optimizer.type", "AdamW"},
                 {micro_batch, "8"},
                 {"gradient_accumulation_steps", "8"},
                 {"headrace.device_memory", "1000MiB"}});
    const auto graph = described_graph(8, each.elements, each.kept);
    CHECK(advice_in(forecast_for(graph, keys, 4)) == "It would fit with " + each.advice);
    Keys changed = each.changes;
    changed.merge(keys);
    CHECK(advice_in(forecast_for(graph, changed, each.ranks_after)) == "it fits");
  }
}

TEST_CASE("a refusal names several changes where no one would do, or none", "[fitting]") {
  const Keys keys = {{"optimizer.type", "AdamW"},
                     {"train_micro_batch_size_per_gpu", "8"},
                     {"gradient_accumulation_steps", "1"},
                     {"headrace.host_memory", "1000MiB"}};
  const auto advice = [&](std::int64_t elements, std::int64_t kept) {
    return advice_in(forecast_for(described_graph(8, elements, kept), keys, 1));
  };
  CHECK(advice(1, 400 * mebi) == "It would fit with pipeline.activation_checkpoint_interval 1");
  CHECK(advice(1, 3000 * mebi) ==
        "It would fit with pipeline.activation_checkpoint_interval 1, and "
        "train_micro_batch_size_per_gpu 2");
  CHECK_THAT(advice(1000 * mebi, 0), mentions("No setting makes it fit"));
}

TEST_CASE("a forecast for GPUs needs none, and tells the stores apart", "[fitting]") {
  const auto graph =
      described_graph(4, 1000 * mebi, 100 * mebi,
                      HEADRACE_ALLOW_PARAMETER_PAGING | HEADRACE_ALLOW_ACTIVATION_OFFLOAD);
  const auto plan = forecast_for(graph,
                                 {{"headrace.device", "cuda"},
                                  {"headrace.device_memory", "80GiB"},
                                  {"headrace.replicas", "4"},
                                  {"optimizer.type", "AdamW"},
                                  {"activation_checkpointing.cpu_checkpointing", "true"},
                                  {"zero_optimization.stage", "3"},
                                  {"zero_optimization.offload_optimizer.device", "cpu"},
                                  {"zero_optimization.offload_param.device", "nvme"},
                                  {"zero_optimization.offload_param.nvme_path", "."}},
                                 4);
  const auto mebibytes = [&](const char* name) { return bytes_in(plan, 3, name) / mebi; };
  CHECK(mebibytes("file") == 4000);
  CHECK(mebibytes("weights") == 12'000);  // Three layers.
  CHECK(mebibytes("gradients") == 4000 + 2 * 4000);
  CHECK(mebibytes("messages") == 3000);
  CHECK(mebibytes("host.optimizer") == 8000);
  CHECK(mebibytes("activations") == 300);
  CHECK(mebibytes("host.activations") == 400);
  CHECK(mebibytes("room") == 81'920);
  CHECK(bytes_in(plan, 3, "host.room") == -1);
  CHECK(std::isnan(headrace_plan_step_seconds(plan.get())));
  CHECK_THAT(failure_of([&] { mebibytes("wieghts"); }).message, mentions("it has peak, room"));
  CHECK_THAT(failure_of([&] { bytes_in(plan, 4, "peak"); }).message, mentions("no rank 4 among 4"));
  CHECK_THAT(failure_of(headrace_graph_set_layer_memory(graph.get(), 0, 1, -2, 3, 4)).message,
             mentions("cannot be -2 bytes"));
}

TEST_CASE("the machine and an offload's disk refuse what they cannot hold", "[fitting]") {
  const TemporaryFolder folder;
  const auto refusal = [&](const Keys& keys) {
    const auto graph = described_graph(512, std::int64_t{1} << 43, 0);
    return failure_of([&] {
      run_world(Medium::local, 1, [&](headrace_world* world) {
        plan_from(headrace_world_plan, world, make_config(keys).get(), graph.get());
      });
    });
  };
  CHECK(refusal({}).code == HEADRACE_ERROR_MEMORY);
  CHECK_THAT(refusal({{"optimizer.type", "AdamW"},
                      {"headrace.host_memory", "1e6TiB"},
                      {"zero_optimization.offload_optimizer.device", "nvme"},
                      {"zero_optimization.offload_optimizer.nvme_path", folder.path()}})
                 .message,
             mentions("the disk of nvme_path has"));
}

TEST_CASE("an engine takes the memory to be free that its preview found", "[fitting]") {
  // The layer never runs, so it takes none of this.
  const auto graph = described_graph(1, 1, 1024 * mebi);
  expect(headrace_graph_set_program_memory(graph.get(), 0, 0, 0, 0));
  const auto config = make_config({{"optimizer.type", "SGD"}, {"headrace.host_memory", "1TiB"}});
  std::vector<Failure> failures;
  run_world(Medium::local, 1, [&](headrace_world* world) {
    plan_from(headrace_world_plan, world, config.get(), graph.get());
    const AddressLimit limit(768 * mebi);
    for (int attempt = 0; attempt < 2; ++attempt) {
      headrace_engine* engine = nullptr;
      failures.push_back(
          failure_of(headrace_engine_new(world, config.get(), graph.get(), &engine)));
      headrace_engine_free(engine);
    }
  });
  CHECK(failures[0].code == HEADRACE_OK);
  CHECK_THAT(failures[1].message, mentions("the process's ulimit leaves"));
}
