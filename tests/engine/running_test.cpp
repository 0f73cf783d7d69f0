// The host's loop, its queue, and the ways in which a run fails.
#include <algorithm>
#include <csignal>
#include <future>
#include <latch>
#include <thread>

#include "engine/cases.hpp"

using namespace headrace::testing;

namespace {

constexpr std::int64_t patience_ms = 40'000;

Job pipeline(Medium medium, int replicas = 1) {
  return {.model = chain({2, 3, 4}), .medium = medium, .stages = 3, .replicas = replicas};
}

headrace_code push_sample(headrace_queue* queue, float sample, std::int64_t timeout_ms) {
  return failure_of(headrace_queue_push(queue, make_batch(samples({sample})).get(), timeout_ms))
      .code;
}

using Callback = std::function<headrace_error*(headrace_work*)>;

headrace_error* call(void* context, headrace_work* work) {
  return (*static_cast<Callback*>(context))(work);
}

// What a rank hears from a run, and then from two later calls.
std::vector<Failure> fail_and_go_on(Rank& rank, const std::function<void()>& run) {
  return {failure_of(run), failure_of([&] { rank.evaluate(0); }),
          failure_of(headrace_world_barrier(rank.world()))};
}

void check_all_heard(const std::vector<std::vector<Failure>>& failures, headrace_code code,
                     int origin, const std::string& words) {
  for (const std::vector<Failure>& own : failures) {
    for (const Failure& failure : own) {
      CHECK(failure.code == code);
      CHECK(failure.rank == origin);
      CHECK_THAT(failure.message, mentions(words));
    }
  }
}

std::vector<std::uintptr_t> signal_handlers() {
  std::vector<std::uintptr_t> state;
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    state.push_back(reinterpret_cast<std::uintptr_t>(action.sa_handler));
    state.push_back(sigismember(&blocked, number));
  }
  return state;
}

}  // namespace

TEST_CASE("ranks are laid out by stage, then replica, and layers by the partition", "[running]") {
  const Job job{.model = chain({1, 2, 3, 4}),
                .stages = 2,
                .replicas = 3,
                .keys = {{"headrace.partition", "[3, 1]"}}};
  const auto answers = job.run([](Rank& rank) {
    headrace_engine* engine = rank.engine();
    return std::vector<int>{rank.stage(),
                            rank.replica(),
                            headrace_engine_axis_size(engine, "stage"),
                            headrace_engine_axis_size(engine, "replica"),
                            headrace_engine_axis_size(engine, "tensor"),
                            headrace_engine_layer_stage(engine, 2),
                            headrace_engine_layer_stage(engine, 4),
                            headrace_engine_owns_layer(engine, 3)};
  });
  CHECK(answers[2] == std::vector{0, 2, 2, 3, -1, 0, -1, 0});
  CHECK(answers[4] == std::vector{1, 1, 2, 3, -1, 0, -1, 1});
}

TEST_CASE("callbacks run on the caller's thread and give the same answers", "[running]") {
  const Job job = pipeline(each_medium());
  const auto losses = job.run([](Rank& rank) {
    Callback callback = [&, caller = std::this_thread::get_id()](headrace_work* work) {
      rank.compute(work);
      const bool is_home = std::this_thread::get_id() == caller;
      return is_home ? nullptr : headrace_error_new(HEADRACE_ERROR_HOST, -1, "another thread");
    };
    rank.push({samples({0.125}), samples({0.125}), samples({1}), samples({1})});
    headrace_result* trained = nullptr;
    headrace_result* evaluated = nullptr;
    expect(headrace_engine_train(rank.engine(), rank.queue(), 2, 0, call, &callback, &trained));
    expect(headrace_engine_evaluate(rank.engine(), rank.queue(), 1, 0, call, &callback, nullptr));
    expect(
        headrace_engine_evaluate(rank.engine(), rank.queue(), 1, 0, call, &callback, &evaluated));
    const std::vector own = {headrace_result_loss(trained), headrace_result_loss(evaluated)};
    headrace_result_free(trained);
    headrace_result_free(evaluated);
    return own;
  });
  CHECK(losses == std::vector(3, std::vector{3, 0.5 * 2 * 3.25}));
}

TEST_CASE("one thread can drive every rank by polling", "[running]") {
  std::vector<Report> reports;
  pipeline(each_medium(), 2).on_one_thread([&](const std::vector<Rank*>& ranks) {
    for (Rank* rank : ranks) {
      rank->push({samples({1}), samples({3})});
      expect(headrace_engine_begin_training(rank->engine(), rank->queue(), 2, 0));
    }
    reports = poll_runs(ranks);
  });
  CHECK(merged(reports, &Report::parameters) ==
        NamedFloats{{"w0", {2 - 24}}, {"w1", {3 - 16}}, {"w2", {4 - 12}}});
}

TEST_CASE("a pull that times out gives no item, and the run goes on", "[running]") {
  std::vector<int> empty_pulls(3);
  const std::vector<Report> reports = pipeline(each_medium()).run([&](Rank& rank) {
    rank.push({samples({1})});
    expect(headrace_engine_begin_training(rank.engine(), rank.queue(), 2, 0));
    for (const std::int64_t timeout_ms : {0, 5, 1}) {
      headrace_work* work = nullptr;
      expect(headrace_engine_next(rank.engine(), timeout_ms, &work));
      const bool is_waiting = work == nullptr && headrace_engine_is_done(rank.engine()) == 0;
      empty_pulls[rank.index()] += is_waiting ? 1 : 0;
    }
    expect(headrace_world_barrier(rank.world()));
    rank.push({samples({3})});
    return rank.complete_run();
  });
  CHECK(empty_pulls == std::vector{3, 3, 3});
  CHECK(column(reports, &Report::loss) == std::vector(3, 48.0));
}

TEST_CASE("a wait for data that never comes ends on every rank", "[running]") {
  Job job = pipeline(Medium::local);
  std::vector<std::vector<Failure>> failures(3);
  std::latch ready(3);
  run_world(each_medium(), 3, [&](headrace_world* world) {
    Keys keys = job.all_keys();
    if (headrace_world_rank(world) == 0) {
      keys["headrace.wait_limit_seconds"] = "0.02";
    }
    Rank rank(world, keys, job.model);
    ready.arrive_and_wait();
    failures[rank.index()] = fail_and_go_on(rank, [&] { rank.train(1); });
  });
  check_all_heard(failures, HEADRACE_ERROR_TIMEOUT, 0, "the queue");
}

TEST_CASE("a full queue holds its loader back, and leaves it the batch", "[running]") {
  const Owned<headrace_queue> queue = make_queue(2);
  const Owned<headrace_batch> batch = make_batch(samples({7}));
  expect(headrace_batch_set_samples(batch.get(), 40));
  CHECK(push_sample(queue.get(), 1, 0) == HEADRACE_OK);
  CHECK(push_sample(queue.get(), 2, 0) == HEADRACE_OK);
  CHECK(failure_of(headrace_queue_push(queue.get(), batch.get(), 2)).code ==
        HEADRACE_ERROR_TIMEOUT);
  CHECK(headrace_queue_size(queue.get()) == 2);
  CHECK(headrace_queue_consumed(queue.get()) == 0);

  std::int64_t samples_counted = 0;
  const std::vector<Report> reports = Job{.model = chain({3})}.run([&](Rank& rank) {
    expect(headrace_engine_begin_evaluation(rank.engine(), queue.get(), 1, 0));
    rank.complete_run();
    expect(headrace_queue_push(queue.get(), batch.get(), 0));
    expect(headrace_engine_begin_training(rank.engine(), queue.get(), 2, 0));
    Report report = rank.complete_run();
    samples_counted = rank.counter("samples");
    return report;
  });
  CHECK(reports[0].loss == 13.5);
  CHECK(samples_counted == 41);
  CHECK(headrace_queue_consumed(queue.get()) == 3);
}

TEST_CASE("a loader thread feeds runs that are longer than its queue", "[running]") {
  const bool promises = GENERATE(false, true);
  Job job = pipeline(each_medium());
  job.keys["optimizer.params.lr"] = "0";
  CAPTURE(job, promises);
  const Owned<headrace_queue> queue = make_queue(2);
  expect(headrace_queue_promise(queue.get(), promises ? 21 : 0));
  expect(promises ? headrace_queue_end_data(queue.get()) : nullptr);
  std::int64_t fullest = 0;
  auto loader = std::async(std::launch::async, [&] {
    for (int sample = 1; sample <= 21; ++sample) {
      push_sample(queue.get(), static_cast<float>(sample), patience_ms);
      fullest = std::max(fullest, headrace_queue_size(queue.get()));
    }
    expect(promises ? nullptr : headrace_queue_end_data(queue.get()));
  });
  const auto histories = job.run([&](Rank& rank) {
    std::vector<Report> history;
    while (history.empty() || !history.back().is_end_of_data) {
      expect(headrace_engine_begin_training(rank.engine(), queue.get(), 8, 0));
      history.push_back(rank.complete_run());
    }
    return history;
  });
  loader.get();
  CHECK(column(histories[2], &Report::micro_batches) == std::vector<std::int64_t>{8, 8, 5, 0});
  CHECK(histories[0][1].loss == 24 * 12.5);
  CHECK(histories[0][2].loss == 24 * 19);
  CHECK(fullest <= (promises ? 2 : 8));
}

TEST_CASE("a loader that waits for room learns that the job has failed", "[running]") {
  const Owned<headrace_queue> queue = make_queue(1);
  const Owned<headrace_batch> batch = make_batch(samples({7}));
  const bool has_served = GENERATE(true, false);
  std::latch is_full(2);
  Failure failure;
  Job{.model = chain({2, 3}), .stages = 2}.for_each_rank([&](Rank& rank) {
    const bool is_fed = rank.owns(0);
    if (has_served) {
      expect(headrace_engine_begin_training(rank.engine(), is_fed ? queue.get() : nullptr, 0, 0));
      rank.complete_run();
    }
    if (is_fed) {
      push_sample(queue.get(), 1, 0);
      push_sample(queue.get(), 2, 0);
    }
    is_full.arrive_and_wait();
    if (is_fed) {
      failure = failure_of(headrace_queue_push(queue.get(), batch.get(), -1));
    } else {
      expect(headrace_world_abort(rank.world(), "the disk is on fire"));
    }
  });
  CHECK(failure.code == HEADRACE_ERROR_CANCELLED);
  CHECK(failure.rank == 1);
  CHECK_THAT(failure.message, mentions("the disk is on fire"));

  // The queue remembers it after the job is freed, until it serves another.
  CHECK(push_sample(queue.get(), 2, -1) == HEADRACE_ERROR_CANCELLED);
  Job{.model = chain({2})}.for_each_rank([&](Rank& rank) {
    expect(headrace_engine_begin_training(rank.engine(), queue.get(), 0, 0));
    rank.complete_run();
  });
  CHECK(push_sample(queue.get(), 2, 0) == HEADRACE_ERROR_TIMEOUT);
}

TEST_CASE("a promise lets a run start before its data is there", "[running]") {
  const std::vector<Report> reports = pipeline(each_medium()).run([&](Rank& rank) {
    expect(headrace_queue_promise(rank.queue(), 3));
    // Each micro-batch is made only once the one before it has been through the first layer.
    rank.observer = [&](const Work& work) {
      if (work.kind() == HEADRACE_WORK_FORWARD && work.micro_batch() < 2) {
        rank.push({samples({4})});
      }
    };
    rank.push({samples({1})});
    return rank.train(3);
  });
  CHECK(reports[2].loss == 72);
}

TEST_CASE("data ends when it has on every replica, and then serves again", "[running]") {
  const Job job{.model = {fed_gradient({"w", {100}}, "g"), identity()},
                .medium = each_medium(),
                .stages = 2,
                .replicas = 2,
                .accumulation_steps = 2};
  const auto histories = job.run([](Rank& rank) {
    const bool is_short = rank.replica() == 0;
    rank.push(std::vector(is_short ? 3 : 5, with_gradient({is_short ? 1.0F : 4.0F})));
    rank.end_data();
    // The next epoch is queued already, and must stay behind the mark.
    rank.push(std::vector(2, with_gradient({10})));
    return std::vector{rank.train(2), rank.train(2), rank.train(2), rank.train(2), rank.train(2)};
  });
  CHECK(column(histories[2], &Report::micro_batches) == std::vector<std::int64_t>{2, 1, 0, 0, 2});
  CHECK(column(histories[3], &Report::micro_batches) == std::vector<std::int64_t>{2, 2, 1, 0, 2});
  for (const std::vector<Report>& history : histories) {
    CHECK(column(history, &Report::step) == std::vector<std::int64_t>{1, 2, 3, 3, 4});
    CHECK(column(history, &Report::is_end_of_data) ==
          std::vector{false, false, false, true, false});
  }
  CHECK(merged(reports_of_run(histories, 4), &Report::parameters).at("w") ==
        Floats{100 - 2.5 - 3 - 4 - 10});
}

TEST_CASE("freeing a queue fails the run that waits for it", "[running]") {
  const bool promised = GENERATE(false, true);
  CAPTURE(promised);
  const std::vector<Failure> failures = pipeline(each_medium()).run([&](Rank& rank) {
    Owned<headrace_queue> queue = make_queue(4);
    expect(headrace_queue_promise(queue.get(), promised ? 2 : 0));
    push_sample(queue.get(), 1, 0);
    expect(headrace_engine_begin_training(rank.engine(), queue.get(), 2, 0));
    expect(headrace_world_barrier(rank.world()));
    queue.reset();
    return failure_of([&] { rank.complete_run(); });
  });
  for (const Failure& failure : failures) {
    CHECK(failure.code == HEADRACE_ERROR_ORDER);
    CHECK_THAT(failure.message, mentions("queue was freed"));
  }
}

TEST_CASE("a failed item reaches every rank, with its words and origin", "[running]") {
  Job job = pipeline(each_medium(), 2);
  job.keys["optimizer.type"] = "host";
  job.keys["zero_optimization.stage"] = "1";
  enum class Way : std::uint8_t { returns, calls, calls_and_returns, finishes_and_returns };
  const auto [kind, way] =
      GENERATE(table<int, Way>({{HEADRACE_WORK_FORWARD, Way::returns},
                                {HEADRACE_WORK_BACKWARD, Way::calls},
                                {HEADRACE_WORK_UPDATE, Way::returns},
                                {HEADRACE_WORK_FORWARD, Way::calls_and_returns},
                                {HEADRACE_WORK_BACKWARD, Way::finishes_and_returns}}));
  CAPTURE(job, kind, way);
  const auto failures = job.run([kind = kind, way = way](Rank& rank) {
    Callback callback = [&](headrace_work* work) -> headrace_error* {
      rank.compute(work);
      if (rank.index() != 3 || headrace_work_kind(work) != kind) {
        return nullptr;
      }
      if (way == Way::finishes_and_returns) {
        expect(headrace_work_finish(work));
      } else if (way != Way::returns) {
        expect(headrace_work_fail(work, "out of tokens"));
      }
      return way == Way::calls ? nullptr
                               : headrace_error_new(HEADRACE_ERROR_FILE, -1, "out of tokens");
    };
    return fail_and_go_on(rank, [&] {
      rank.push(std::vector(4, samples({1})));
      expect(headrace_engine_train(rank.engine(), rank.queue(), 4, 0, call, &callback, nullptr));
      // A rank that needs nothing more from the failed update hears of it at its next run.
      rank.train(0);
    });
  });
  check_all_heard(failures, HEADRACE_ERROR_HOST, 3, "out of tokens");
}

TEST_CASE("all ranks learn of a request to stop at the same step, for no message", "[running]") {
  const Job job{.model = chain({2, 3}), .stages = 2, .replicas = 2};
  const auto heard = job.run([](Rank& rank) {
    std::vector<std::int64_t> reasons;
    const auto note = [&](const Report& report) {
      reasons.push_back(headrace_result_stop_reason(report.result.get()));
    };
    const auto messages_of_a_step = [&] {
      const std::int64_t before = rank.counter("sent_messages");
      note(rank.train_on({samples({1})}));
      return rank.counter("sent_messages") - before;
    };
    messages_of_a_step();
    const std::int64_t usual = messages_of_a_step();
    if (rank.index() % 2 == 1) {
      expect(headrace_engine_request_stop(rank.engine(), rank.index() == 1 ? 15 : 2));
    }
    const std::int64_t extra = messages_of_a_step() - usual;
    note(rank.evaluate_on({samples({1})}));
    note(rank.evaluate_on({samples({1})}, HEADRACE_RUN_NO_LOSS_BROADCAST));
    return std::pair(reasons, extra);
  });
  for (const auto& [reasons, extra] : heard) {
    CHECK(reasons == std::vector<std::int64_t>{0, 0, 15, 15, 0});
    CHECK(extra == 0);
  }
}

TEST_CASE("every rank can learn the cuts without making an engine", "[running]") {
  std::array<std::vector<std::pair<int, int>>, 2> chunks;  // Each one's stage and layers, by rank.
  run_world(Medium::local, 2, [&](headrace_world* world) {
    const Keys keys = {{"headrace.schedule", "zb-v"}, {"headrace.partition", "[1, 2, 1, 1]"}};
    headrace_plan* made = nullptr;
    expect(headrace_world_plan(world, make_config(keys).get(),
                               make_graph(chain({1, 2, 3, 4, 5})).get(), &made));
    const Owned<headrace_plan> plan(made, headrace_plan_free);
    for (int chunk = 0; chunk < headrace_plan_chunk_count(made); ++chunk) {
      chunks[headrace_world_rank(world)].emplace_back(headrace_plan_chunk_stage(made, chunk),
                                                      headrace_plan_chunk_layer_count(made, chunk));
    }
  });
  CHECK(chunks[0] == std::vector<std::pair<int, int>>{{0, 1}, {1, 2}, {1, 1}, {0, 1}});
  CHECK(chunks[1] == chunks[0]);
}

TEST_CASE("cancelling from another thread ends every rank's wait", "[running]") {
  std::latch begun(3);
  const auto failures = pipeline(each_medium()).run([&](Rank& rank) {
    expect(headrace_engine_begin_training(rank.engine(), rank.queue(), 1, 0));
    begun.arrive_and_wait();
    std::future<void> canceller;
    if (rank.index() == 1) {
      canceller = std::async(std::launch::async, [&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
        expect(headrace_engine_cancel(rank.engine()));
      });
    }
    return fail_and_go_on(rank, [&] { rank.complete_run(); });
  });
  check_all_heard(failures, HEADRACE_ERROR_CANCELLED, 1, "cancelled");
}

TEST_CASE("freeing an engine in the middle of an item cancels the job", "[running]") {
  const Job job = pipeline(each_medium());
  std::vector<std::vector<Failure>> failures(3);
  run_world(job.medium, 3, [&](headrace_world* world) {
    Rank rank(world, job.all_keys(), job.model);
    if (rank.index() < 2) {
      const std::vector<Batch> data(4, samples(Floats(50'000, 1)));
      failures[rank.index()] = fail_and_go_on(rank, [&] { rank.train_on(data); });
      return;
    }
    headrace_work* work = nullptr;
    expect(headrace_engine_begin_training(rank.engine(), nullptr, 4, 0));
    expect(headrace_engine_next(rank.engine(), -1, &work));
  });
  check_all_heard(failures, HEADRACE_ERROR_CANCELLED, 2, "freed");
}

TEST_CASE("ranks that disagree about a run all hear both values, and can go on", "[running]") {
  struct Dissent {
    std::function<void(Rank&)> run;
    std::string usual;
    std::string odd;
  };
  const auto with_rule = [](Rank& rank) {
    rank.set_boundary(HEADRACE_BOUNDARY_HOLD);
    rank.train(4);
  };
  const auto with_steps = [](Rank& rank) {
    expect(headrace_engine_set_accumulation_steps(rank.engine(), 17));
    rank.train(4);
  };
  const std::vector<Dissent> dissents = {
      {[](Rank& rank) { rank.train(3); }, "4 on rank", "3 on rank 3"},
      {[](Rank& rank) { rank.evaluate(4); }, "training on rank", "evaluation on rank 3"},
      {[](Rank& rank) { rank.train(4, HEADRACE_RUN_NO_LOSS_BROADCAST); }, "on on", "off on rank 3"},
      {with_rule, "automatic on rank", "hold on rank 3"},
      {with_steps, "1 on rank", "17 on rank 3"}};
  std::vector<std::vector<Failure>> failures(6);
  const std::vector<Report> reports = pipeline(each_medium(), 2).run([&](Rank& rank) {
    rank.push(std::vector(4, samples({1})));
    for (const Dissent& dissent : dissents) {
      failures[rank.index()].push_back(rank.index() == 3 ? failure_of([&] { dissent.run(rank); })
                                                         : failure_of([&] { rank.train(4); }));
      rank.set_boundary(HEADRACE_BOUNDARY_AUTOMATIC);
      expect(headrace_engine_set_accumulation_steps(rank.engine(), 1));
    }
    return rank.train(4);
  });
  for (const std::vector<Failure>& own : failures) {
    for (std::size_t index = 0; index < dissents.size(); ++index) {
      CHECK(own[index].code == HEADRACE_ERROR_MISMATCH);
      CHECK_THAT(own[index].message,
                 mentions(dissents[index].usual) && mentions(dissents[index].odd));
    }
  }
  CHECK(column(reports, &Report::loss) == std::vector(6, 24.0));
  CHECK(column(reports, &Report::step) == std::vector<std::int64_t>(6, 1));
}

TEST_CASE("ranks that disagree about the model or config all hear both values", "[running]") {
  Job usual = pipeline(each_medium());
  usual.keys = {{"headrace.schedule", "1f1b"}, {"optimizer.params.lr", "0.25"}};
  std::vector<Job> odd(4, usual);
  odd[0].keys["headrace.schedule"] = "gpipe";
  odd[1].keys["optimizer.params.lr"] = "0.75";
  odd[2].model[0].parameters[0].initial = {1, 2, 3};
  odd[3].model[0].parameters[0].initial = Tensor({2}, HEADRACE_DTYPE_BF16);
  const std::vector<std::pair<std::string, std::string>> values = {
      {"1f1b", "gpipe"}, {"0.25", "0.75"}, {"f32[1]", "f32[3]"}, {"f32[1]", "bf16[1]"}};

  std::vector<std::vector<Failure>> failures(3);
  std::vector<double> losses(3);
  run_world(usual.medium, 3, [&](headrace_world* world) {
    const int index = headrace_world_rank(world);
    for (const Job& other : odd) {
      const Job& own = index == 1 ? other : usual;
      failures[index].push_back(failure_of([&] { Rank(world, own.all_keys(), own.model); }));
    }
    losses[index] = Rank(world, usual.all_keys(), usual.model).train_on({samples({1})}).loss;
  });
  for (const std::vector<Failure>& own : failures) {
    for (std::size_t index = 0; index < odd.size(); ++index) {
      CHECK(own[index].code == HEADRACE_ERROR_MISMATCH);
      CHECK_THAT(own[index].message,
                 mentions(values[index].first) && mentions(values[index].second));
    }
  }
  CHECK(losses == std::vector(3, 24.0));
}

TEST_CASE("two engines in one world keep their messages apart", "[running]") {
  const Job job = pipeline(each_medium());
  std::vector<std::vector<double>> losses(3);
  run_world(job.medium, 3, [&](headrace_world* world) {
    Rank student(world, job.all_keys(), job.model);
    Rank teacher(world, job.all_keys(), chain({5, 6, 7}));
    student.push({samples({1})});
    expect(headrace_engine_begin_training(student.engine(), student.queue(), 1, 0));
    if (student.index() > 0) {
      // This sends the student's first message, which then waits through the teacher's whole run.
      headrace_work* work = nullptr;
      expect(headrace_engine_next(student.engine(), 0, &work));
    }
    losses[student.index()] = {teacher.evaluate_on({samples({2})}).loss,
                               student.complete_run().loss};
  });
  CHECK(losses == std::vector(3, std::vector{420.0, 24.0}));
}

TEST_CASE("training over UCX leaves signal handlers and masks as they were", "[signals]") {
  const std::vector<std::uintptr_t> before = signal_handlers();
  double loss = 0;
  const auto during = pipeline(Medium::ucx).run([&](Rank& rank) {
    const Report report = rank.train_on({samples({1})});
    if (rank.index() == 0) {
      loss = report.loss;
    }
    return signal_handlers();
  });
  CHECK(loss == 24);
  CHECK(during == std::vector(3, before));
  CHECK(signal_handlers() == before);
}
