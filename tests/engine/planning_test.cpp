// What the engine makes of schedules, costs, split backwards and recomputation.
#include <cmath>
#include <thread>

#include "engine/cases.hpp"
#include "support/temporary_folder.hpp"

using namespace headrace::testing;

namespace {

// A letter for each item's kind and a digit for its micro-batch, or its layer.
std::string spell(const Report& report, bool by_layer) {
  std::string text;
  for (const Item& item : report.items) {
    text += "?FBUIW"[item.kind] + std::to_string(by_layer ? item.layer : item.micro_batch) + " ";
  }
  return text;
}

// Holds a mebibyte from its forward to its backward.
Layer hoarding() {
  Layer layer = identity();
  layer.forward = [](const Work& work) {
    work.allocate_stash(1 << 20);
    work.pass_on(work.input());
  };
  return layer;
}

// The most that any rank's pool has held, in whole mebibytes.
std::int64_t peak_mebibytes(const Job& job, int micro_batches) {
  return std::ranges::max(job.run([&](Rank& rank) {
    rank.train_on(std::vector(micro_batches, samples({1})));
    return rank.counter("pool_bytes") >> 20;
  }));
}

// The stage of each layer, or the error, on each rank. Only rank 0 has the true costs.
std::vector<std::string> stages_for(const Keys& keys, const std::vector<double>& seconds) {
  std::vector<std::string> answers(2);
  run_world(Medium::local, 2, [&](headrace_world* world) {
    const int rank = headrace_world_rank(world);
    const auto graph = make_graph(chain(Floats(4, 1)));
    for (int layer = 0; layer < std::ssize(seconds); ++layer) {
      const double cost = rank == 0 ? seconds[layer] : 1;
      expect(headrace_graph_set_layer_costs(graph.get(), layer, cost, cost, cost, 100));
    }
    headrace_engine* engine = nullptr;
    if (auto* error = headrace_engine_new(world, make_config(keys).get(), graph.get(), &engine)) {
      answers[rank] = failure_of(error).message;
      return;
    }
    for (int layer = 0; layer < 4; ++layer) {
      answers[rank] += std::to_string(headrace_engine_layer_stage(engine, layer));
    }
    answers[rank] += fmt::format(" {} {}", headrace_engine_schedule(engine),
                                 headrace_engine_expected_seconds(engine));
    headrace_engine_free(engine);
  });
  return answers;
}

}  // namespace

TEST_CASE("only a layer that asks for halves gets them", "[planning]") {
  Job job{.model = chain({2, 3}), .stages = 2, .keys = {{"headrace.schedule", "zb-h1"}}};
  const std::vector<Batch> data(3, samples({1}));
  const std::vector<Report> split = job.train_on(data);
  CHECK(spell(split[1], false) == "F0 I0 F1 I1 W0 F2 I2 W1 W2 ");

  job.model[1].backward = [whole = job.model[1]](const Work& work) {
    whole.backward(work);
    whole.backward_weight(work);
  };
  job.model[1].backward_weight = nullptr;
  const std::vector<Report> unsplit = job.train_on(data);
  CHECK(spell(unsplit[1], false) == "F0 B0 F1 B1 F2 B2 ");
  CHECK(merged(unsplit, &Report::parameters) == merged(split, &Report::parameters));
}

TEST_CASE("a weight half finds what its own input half left", "[planning]") {
  Layer layer = identity();
  layer.backward = [](const Work& work) {
    void* stash = work.allocate_stash(sizeof(float), "left");
    *static_cast<float*>(stash) = work.input().floats().at(0);
  };
  Floats found;
  Failure late;
  layer.backward_weight = [&](const Work& work) {
    found.push_back(*static_cast<const float*>(work.stash("left")));
    late = failure_of([&] { work.set_input_gradient("", {1}); });
  };
  const Job job{
      .model = {identity(), layer}, .stages = 2, .keys = {{"headrace.schedule", "zb-h1"}}};
  CHECK(job.train_on({samples({4}), samples({5}), samples({6})})[0].is_step);
  CHECK(found == Floats{4, 5, 6});
  CHECK_THAT(late.message, mentions("too late"));
}

TEST_CASE("recomputation repeats each group just before its backward", "[planning]") {
  const Job job{.model = chain({1, 2, 3, 4, 5}),
                .keys = {{"pipeline.activation_checkpoint_interval", "2"}}};
  std::string states;
  const auto reports = job.run([&](Rank& rank) {
    rank.observer = [&](const Work& work) {
      if (work.kind() == HEADRACE_WORK_FORWARD) {
        states +=
            "-k?r"[headrace_work_keeps_state(work) + 2 * headrace_work_is_recomputation(work)];
      }
    };
    return rank.train_on({samples({1})});
  });
  // The last group's backward comes at once, so it is kept.
  CHECK(spell(reports[0], true) == "F0 F1 F2 F3 F4 B4 F2 F3 B3 B2 F0 F1 B1 B0 ");
  CHECK(states == "----krrrr");
  CHECK(reports[0].loss == 120);
}

TEST_CASE("a recomputation that gives another shape is refused", "[planning]") {
  Layer fickle = identity();
  fickle.forward = [](const Work& work) {
    work.pass_on(headrace_work_is_recomputation(work) != 0 ? Floats{1, 2} : Floats{1});
  };
  const Job job{.model = {fickle, identity()},
                .keys = {{"pipeline.activation_checkpoint_interval", "1"}}};
  const Failure failure = failure_of([&] { std::ignore = job.train_on({samples({1})}); });
  CHECK_THAT(failure.message, mentions("is a recomputation") && mentions("f32[1]"));
}

TEST_CASE("activations are bounded by the schedule, and fewer with recomputation", "[planning]") {
  Job job{.model = Model(8, hoarding()), .stages = 2};
  for (const char* schedule : {"1f1b", "zb-v", "dualpipe-v"}) {
    job.keys["headrace.schedule"] = schedule;
    CAPTURE(job);
    CHECK(peak_mebibytes(job, 40) == peak_mebibytes(job, 8));
  }
  job.keys["headrace.schedule"] = "gpipe";
  CHECK(peak_mebibytes(job, 8) == 32);
  job.keys["pipeline.activation_checkpoint_interval"] = "2";
  CHECK(peak_mebibytes(job, 8) == 2);
}

TEST_CASE("under a V, the turn copies nothing and tied ends send nothing", "[planning]") {
  const Job job{.model = {multiply({"tied", {2}}), identity(), identity(), multiply({"tied", {2}})},
                .stages = 2,
                .keys = {{"headrace.schedule", "zb-v"}}};
  const void* given = nullptr;
  const void* taken = nullptr;
  const auto messages = job.run([&](Rank& rank) {
    rank.observer = [&](const Work& work) {
      DLTensor view;
      if (work.kind() == HEADRACE_WORK_FORWARD && work.layer() == 1) {
        expect(headrace_work_output(work, nullptr, &view));
        given = view.data;
      } else if (work.kind() == HEADRACE_WORK_FORWARD && work.layer() == 2) {
        expect(headrace_work_input(work, nullptr, &view));
        taken = view.data;
      }
    };
    rank.train_on({samples({1})});
    return std::pair(rank.counter("sent_messages.activations"),
                     rank.counter("sent_messages.tied_gradients"));
  });
  CHECK(given != nullptr);
  CHECK(given == taken);
  CHECK(messages[0] == std::pair<std::int64_t, std::int64_t>(1, 0));
  CHECK(messages[1] == messages[0]);
}

TEST_CASE("every rank follows the plan that rank 0's costs give", "[planning]") {
  Keys keys = {{"train_micro_batch_size_per_gpu", "1"}, {"gradient_accumulation_steps", "4"}};
  const std::vector<double> costs = {3, 1, 1, 1};
  // Two equal stages of 9 seconds take 4 + 1 turns.
  CHECK(stages_for(keys, costs) == std::vector<std::string>(2, "0111 1f1b 45"));
  CHECK_THAT(stages_for(keys, {})[1], mentions("0011 1f1b nan"));
  CHECK_THAT(stages_for(keys, {1, 1})[1], mentions("all or none"));
  keys["headrace.partition_by"] = "uniform";
  CHECK_THAT(stages_for(keys, costs)[1], mentions("0011"));
  keys["headrace.partition"] = "3,1";
  CHECK_THAT(stages_for(keys, costs)[1], mentions("0001"));
}

TEST_CASE("a schedule from a file is checked, and then followed", "[planning]") {
  const TemporaryFolder folder;
  Job job{.model = chain({2, 3}),
          .stages = 2,
          .keys = {{"headrace.schedule_file", folder / "own.schedule"}}};
  const std::vector<Batch> data(2, samples({1}));
  const auto refusal = [&] {
    return failure_of([&] { std::ignore = job.train_on(data); }).message;
  };
  CHECK_THAT(refusal(), mentions("own.schedule"));

  const std::string start =
      "headrace-schedule 1\nmicro-batches 2\nplacement 0 1\nstage 1: 1F0 1F1 1I0 1I1 1W0 1W1\n";
  folder.write("own.schedule", start + "stage 0: 0F0 0B0 0F1 0B1\n");
  CHECK_THAT(refusal(), mentions("waits forever"));

  folder.write("own.schedule", start + "stage 0: 0F0 0F1 0B0 0B1\n");
  const std::vector<Report> reports = job.train_on(data);
  CHECK(spell(reports[1], false) == "F0 F1 I0 I1 W0 W1 ");
  CHECK(merged(reports, &Report::parameters) == NamedFloats{{"w0", {-1}}, {"w1", {1}}});
}

TEST_CASE("in an evaluation, a stage of one chunk does not pile up outputs for a slow one",
          "[planning]") {
  const Job job{.model = chain({2, 4}), .medium = each_medium(), .stages = 2};
  CAPTURE(job);
  const Batch mebibyte = samples(Floats(1 << 18, 1));
  const std::vector<std::int64_t> held = job.run([&](Rank& rank) {
    rank.observer = [](const Work& work) {
      std::this_thread::sleep_for(std::chrono::milliseconds(work.is_last_layer() ? 5 : 0));
    };
    rank.evaluate_on(std::vector(24, mebibyte));
    return rank.counter("pool_bytes") >> 20;
  });
  CHECK(held.front() <= 2);
}
