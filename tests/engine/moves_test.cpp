// Layers move between stages with all their state, and no bit changes.
#include <sys/stat.h>

#include "engine/cases.hpp"
#include "engine/harness/checkpoints.hpp"
#include "engine/stateful_models.hpp"
#include "support/temporary_folder.hpp"

using namespace headrace::testing;

namespace {

using Cuts = std::vector<std::int32_t>;

// Replicas and steps all have other data.
Report train_one_step(Rank& rank) {
  const float sample = 0.25F + static_cast<float>(rank.counter("steps") + rank.replica()) / 3;
  return rank.train_on({samples({sample}), samples({-sample / 2})});
}

struct Trajectory {
  std::vector<double> losses_and_norms;
  NamedFloats parameters;

  bool operator==(const Trajectory&) const = default;
};

// Calls `before` ahead of each of five steps.
Trajectory follow(const Job& job, const std::function<void(Rank&, int)>& before) {
  const auto histories = job.run([&](Rank& rank) {
    if (job.all_keys().at("optimizer.type") == "host") {
      rank.observer = [](const Work& work) {
        if (work.kind() == HEADRACE_WORK_UPDATE) {
          descend_with_memory(work);
        }
      };
    }
    std::vector<Report> reports;
    for (int step = 0; step < 5; ++step) {
      before(rank, step);
      reports.push_back(train_one_step(rank));
    }
    return reports;
  });
  Trajectory trajectory{.parameters = merged(reports_of_run(histories, 4), &Report::parameters)};
  for (const Report& report : histories[0]) {
    trajectory.losses_and_norms.insert(trajectory.losses_and_norms.end(),
                                       {report.loss, report.gradient_norm});
  }
  return trajectory;
}

// Parameter "short" misses two updates in the middle, and "narrow" the first three.
void freeze_for_a_while(Rank& rank, int step) {
  if (step == 0 || step == 3) {
    expect(headrace_engine_set_frozen(rank.engine(), "narrow", step == 0 ? 1 : 0));
  }
  if (step == 1 || step == 3) {
    expect(headrace_engine_set_frozen(rank.engine(), "short", step == 1 ? 1 : 0));
  }
}

Model four_wide_layers() {
  Model model;
  for (int layer = 0; layer < 4; ++layer) {
    model.push_back(self_feeding({"w" + std::to_string(layer), irregular(1024, layer)}));
  }
  return model;
}

Failure add_layer_buffer(const Rank& rank, int layer, const Tensor& memory) {
  const DLTensor view = memory.view();
  return failure_of(headrace_engine_add_layer_buffer(rank.engine(), layer, "statistics", &view));
}

}  // namespace

TEST_CASE("moves before every step change no bit, however the state is divided and kept",
          "[moves]") {
  struct Case {
    const char* zero;
    const char* optimizer;
    int replicas;
    const char* offload = "none";
    const char* deals_whole = "false";
  };
  const Case wanted = GENERATE(Case{"0", "AdamW", 1}, Case{"0", "host", 2}, Case{"1", "AdamW", 3},
                               Case{"2", "host", 2, "nvme"}, Case{"1", "AdamW", 2, "none", "true"},
                               Case{"3", "AdamW", 2}, Case{"3", "AdamW", 1, "nvme"},
                               Case{"3", "host", 2, "nvme", "true"});
  const TemporaryFolder folder;
  Keys keys = with_adam({{"zero_optimization.stage", wanted.zero},
                         {"zero_optimization.reduce_bucket_size", "100000"},
                         {"optimizer.type", wanted.optimizer},
                         {"headrace.shard_whole_parameters", wanted.deals_whole}});
  keys = offloading(keys, "optimizer", wanted.offload, folder.path());
  keys = offloading(keys, "param", wanted.offload, folder.path());
  const Job job{.model = varied_layers(),
                .stages = 3,
                .replicas = wanted.replicas,
                .accumulation_steps = 2,
                .keys = keys};
  CAPTURE(job);
  // Layers go both ways, past a stage, and a stage both gains and loses.
  const std::vector<Cuts> cuts = {{1, 1, 4}, {4, 1, 1}, {1, 2, 3}, {2, 3, 1}, {3, 1, 2}};
  const Trajectory moved = follow(job, [&](Rank& rank, int step) {
    freeze_for_a_while(rank, step);
    rank.move_layers(cuts[step]);
  });
  CHECK((moved == follow(job, freeze_for_a_while)));
}

TEST_CASE("a move can change the schedule's chunks, and which stages share a tied weight",
          "[moves]") {
  Model model = varied_layers();
  std::swap(model[3], model[5]);
  const Job job{.model = model,
                .medium = each_medium(),
                .stages = 2,
                .accumulation_steps = 2,
                .keys = with_adam({{"headrace.schedule", "auto"}})};
  const std::vector<Cuts> cuts = {{3, 3}, {1, 2, 2, 1}, {5, 1}, {2, 1, 1, 2}, {1, 5}};
  std::vector<int> last_chunks;
  const Trajectory moved = follow(job, [&](Rank& rank, int step) {
    rank.move_layers(cuts[step]);
    if (rank.index() == 0) {
      last_chunks.push_back(headrace_engine_layer_chunk(rank.engine(), 5));
    }
  });
  CHECK(last_chunks == std::vector{1, 3, 1, 3, 1});
  CHECK((moved == follow(job, [](Rank&, int) {})));
}

TEST_CASE("a checkpoint that is begun before a move, or saved or loaded after one, is whole",
          "[moves]") {
  const TemporaryFolder folder;
  const Job job{.model = varied_layers(),
                .stages = 2,
                .replicas = 2,
                .accumulation_steps = 2,
                .keys = with_adam({{"zero_optimization.stage", GENERATE("1", "3")}})};
  const Trajectory moved = follow(job, [&](Rank& rank, int step) {
    if (step == 2) {
      save(rank, folder / "before");
      rank.move_layers({5, 1});
      save(rank, folder / "after");
      train_one_step(rank);
      rank.move_layers({1, 5});
      load(rank, folder / "before");
    } else if (step == 3) {
      load(rank, folder / "after");
      train_one_step(rank);
    }
  });
  CHECK((moved == follow(job, [](Rank&, int) {})));
}

TEST_CASE("placed ranks keep their places through moves, and no bit changes", "[moves]") {
  const Job plain{.model = varied_layers(),
                  .stages = 2,
                  .replicas = 3,
                  .accumulation_steps = 2,
                  .keys = with_adam({{"zero_optimization.stage", GENERATE("0", "1", "3")}})};
  Job placed = plain;
  placed.keys.insert({{"headrace.place_ranks", "true"},
                      {"headrace.hardware.speeds", "[1, 0.25, 1, 0.25, 1, 0.25]"},
                      {"headrace.hardware.machines", "[0, 1, 1, 0, 0, 1]"}});
  const std::vector<Cuts> cuts = {{1, 5}, {4, 2}, {2, 4}, {5, 1}, {3, 3}};
  std::vector<int> places(placed.ranks());
  const Trajectory moved = follow(placed, [&](Rank& rank, int step) {
    rank.move_layers(cuts[step]);
    places[rank.index()] = placed.replicas * rank.stage() + rank.replica();
  });
  // The fast ranks share a stage, and each stage's are in the order of their machines.
  CHECK(places == std::vector{0, 4, 2, 3, 1, 5});
  CHECK((moved == follow(plain, [](Rank&, int) {})));
}

TEST_CASE("after a move, bf16 links round at the new cut and not at the old", "[moves]") {
  const TemporaryFolder folder;
  const auto cut_at = [](const char* partition) {
    return Job{.model = four_wide_layers(),
               .stages = 2,
               .accumulation_steps = 2,
               .keys = with_adam({{"headrace.partition", partition},
                                  {"headrace.link_dtype", "bf16"},
                                  {"headrace.hardware.ranks_per_machine", "1"}})};
  };
  const Trajectory moved = follow(cut_at("[1, 3]"), [&](Rank& rank, int step) {
    if (step == 2) {
      save(rank, folder.path());
      rank.move_layers({3, 1});
    }
  });
  const auto resume = [&](Rank& rank, int step) {
    if (step == 2) {
      load(rank, folder.path());
    }
  };
  CHECK((moved.parameters == follow(cut_at("[3, 1]"), resume).parameters));
  CHECK((moved.parameters != follow(cut_at("[1, 3]"), resume).parameters));
}

TEST_CASE("a move sends only what changes hands, tells of it, and leaves the rest in place",
          "[moves]") {
  constexpr std::int64_t bytes = 1024 * sizeof(float);
  const Job job{
      .model = four_wide_layers(), .stages = 2, .accumulation_steps = 2, .keys = with_adam()};
  struct Seen {
    std::vector<int> changes;
    std::string description;
    bool stayed = false;
    std::vector<std::int64_t> counters;
    Floats before;
    Floats held;
  };
  const auto seen = job.run([](Rank& rank) {
    train_one_step(rank);
    const std::string kept = rank.stage() == 0 ? "w0" : "w3";
    const DLTensor earlier = rank.parameter_view(kept);
    const DLTensor lost = rank.parameter_view(rank.stage() == 0 ? "w1" : "w2");
    headrace_hold* hold = nullptr;
    expect(headrace_engine_hold_parameter(rank.engine(), rank.stage() == 0 ? "w1" : "w2", &hold));
    const Owned<headrace_hold> owner(hold, headrace_hold_free);
    Seen own{.before = Tensor::copy_of(lost).floats()};

    rank.move_layers({1, 3});
    for (int layer = 0; layer < 5; ++layer) {
      own.changes.push_back(headrace_engine_layer_change(rank.engine(), layer));
    }
    own.description = headrace_engine_move_description(rank.engine());
    const DLTensor later = rank.parameter_view(kept);
    own.stayed = later.data == earlier.data && later.shape == earlier.shape;
    train_one_step(rank);
    own.counters = {rank.counter("moves"), rank.counter("parameter_bytes"),
                    rank.counter("gradient_bytes"), rank.counter("optimizer_bytes"),
                    rank.counter("sent_bytes.moves") / bytes};
    own.held = Tensor::copy_of(lost).floats();
    return own;
  });
  CHECK(seen[0].changes == std::vector<int>{0, HEADRACE_LAYER_LOST, 0, 0, -1});
  CHECK(seen[1].changes == std::vector<int>{0, HEADRACE_LAYER_GAINED, 0, 0, -1});
  CHECK(seen[0].counters == std::vector<std::int64_t>{1, bytes, bytes, 2 * bytes, 3});
  CHECK(seen[1].counters == std::vector<std::int64_t>{1, 3 * bytes, 3 * bytes, 6 * bytes, 0});
  CHECK(seen[0].held == seen[0].before);
  for (const Seen& own : seen) {
    CHECK(own.stayed);
    CHECK(own.description ==
          "after step 1, layer 1 moved from stage 0 to stage 1, since the program asked for it");
  }
}

TEST_CASE("a layer that goes to and fro leaves nothing behind in an offload file", "[moves]") {
  const TemporaryFolder folder;
  const auto bytes_on_disk = [&] {
    std::int64_t bytes = 0;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      std::error_code closed;
      struct stat file{};
      if (std::filesystem::read_symlink(entry, closed).string().starts_with(folder.path()) &&
          stat(entry.path().c_str(), &file) == 0) {
        bytes += file.st_blocks * 512;
      }
    }
    return bytes;
  };
  const Job job{.model = varied_layers(),
                .stages = 2,
                .accumulation_steps = 2,
                .keys = offloading(with_adam(), "optimizer", "nvme", folder.path())};
  std::vector<std::int64_t> bytes;
  follow(job, [&](Rank& rank, int step) {
    rank.move_layers(step % 2 == 0 ? Cuts{3, 3} : Cuts{1, 5});
    expect(headrace_world_barrier(rank.world()));
    if (rank.index() == 0) {
      bytes.push_back(bytes_on_disk());
    }
    expect(headrace_world_barrier(rank.world()));
  });
  // The moments of "long", which moves, are nearly all of it.
  constexpr std::int64_t moments = sizeof(float) * 2 * 270'000;
  for (const std::int64_t held : std::span(bytes).subspan(1)) {
    CHECK(held == Approx(moments).epsilon(0.25));
  }
}

TEST_CASE("each replica's buffer moves with its layer, and must be taken up", "[moves]") {
  const TemporaryFolder folder;
  const Job job{.model = four_wide_layers(), .stages = 2, .replicas = 2, .accumulation_steps = 2};
  struct Seen {
    std::vector<std::string> errors;
    Floats values;
  };
  const auto seen = job.run([&](Rank& rank) {
    Tensor memory = {0, 0};
    if (rank.stage() == 0) {
      memory = {7.0F + static_cast<float>(rank.replica()), 2};
      add_layer_buffer(rank, 1, memory);
    }
    rank.move_layers({1, 3});
    Seen own;
    if (rank.stage() == 0) {
      std::ranges::fill(memory.bytes, 1);
      own.errors = {add_layer_buffer(rank, 1, memory).message};
    } else {
      own.errors = {failure_of([&] { rank.train(1); }).message,
                    add_layer_buffer(rank, 1, Tensor{0}).message,
                    add_layer_buffer(rank, 1, memory).message};
      own.values = memory.floats();
    }
    save(rank, folder.path());
    std::ranges::fill(memory.bytes, 0);
    load(rank, folder.path());
    own.values.push_back(memory.floats()[0]);
    return own;
  });
  CHECK(seen[0].values == Floats{0});
  CHECK(seen[2].values == Floats{7, 2, 7});
  CHECK(seen[3].values == Floats{8, 2, 8});
  CHECK_THAT(seen[0].errors[0], Catch::Contains("layer 1 is not one of this rank's"));
  CHECK_THAT(seen[2].errors[0], Catch::Contains("has moved here with its buffer \"statistics\""));
  CHECK_THAT(seen[2].errors[1], Catch::Contains("came as"));
  CHECK(seen[2].errors[2] == Failure().message);
}

TEST_CASE("a move that is refused on any rank is refused on all, and changes nothing", "[moves]") {
  const Job job{
      .model = four_wide_layers(), .stages = 2, .accumulation_steps = 2, .keys = with_adam()};
  std::array<std::vector<std::string>, 2> errors;
  const Trajectory tried = follow(job, [&](Rank& rank, int step) {
    const std::vector<Cuts> bad = {{1, 2}, {0, 4}, {1, 1, 2}, {}, {1, 3}};
    const Cuts cuts = rank.index() == 0 ? Cuts{3, 1} : bad[step];
    errors.at(rank.index()).push_back(failure_of([&] { rank.move_layers(cuts); }).message);
  });
  CHECK(errors[0] == errors[1]);
  CHECK(std::ranges::count(errors[0], Failure().message) == 0);
  CHECK_THAT(errors[0].back(), Catch::Contains("the partition is [3, 1] on rank 0 but [1, 3]"));
  CHECK((tried == follow(job, [](Rank&, int) {})));
}

TEST_CASE("layers move only between windows, and only for a host that allows it", "[moves]") {
  const Model model = chain({2, 3, 4});
  Keys keys = Job{.stages = 2, .accumulation_steps = 2}.all_keys();
  std::vector<std::string> errors;
  run_world(Medium::local, 2, [&](headrace_world* world) {
    const auto note = [&](headrace_error* error) {
      const std::string message = failure_of(error).message;
      if (headrace_world_rank(world) == 0) {
        errors.push_back(message);
      }
    };
    const Cuts cuts = {1, 2};
    Rank rank(world, keys, model);
    rank.train_on({samples({1})});
    note(headrace_engine_move_layers(rank.engine(), 2, cuts.data()));

    const Owned<headrace_graph> plain = make_graph(model, 0);
    headrace_engine* engine = nullptr;
    expect(headrace_engine_new(world, make_config(keys).get(), plain.get(), &engine));
    const Owned<headrace_engine> owner(engine, headrace_engine_free);
    note(headrace_engine_move_layers(engine, 2, cuts.data()));

    Keys asking = keys;
    asking["headrace.rebalance"] = "true";
    note(headrace_engine_new(world, make_config(asking).get(), plain.get(), &engine));
  });
  CHECK_THAT(errors.at(0), Catch::Contains("window is open"));
  CHECK_THAT(errors.at(1), Catch::Contains("HEADRACE_ALLOW_MOVES"));
  CHECK_THAT(errors.at(2), Catch::Contains("headrace.rebalance") && Catch::Contains("ALLOW_MOVES"));
}
