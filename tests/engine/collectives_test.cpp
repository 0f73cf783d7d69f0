// A host's own collectives, between runs and inside work items.
#include <array>
#include <cmath>
#include <complex>
#include <limits>

#include "engine/cases.hpp"

using namespace headrace::testing;

namespace {

headrace_group* group_along(const Rank& rank, const char* axis) {
  headrace_group* group = nullptr;
  expect(headrace_engine_group(rank.engine(), axis, &group));
  return group;
}

headrace_group* group_of(headrace_world* world) {
  headrace_group* group = nullptr;
  expect(headrace_world_group(world, &group));
  return group;
}

headrace_group* group_of(const Work& work) {
  headrace_group* group = nullptr;
  expect(headrace_work_group(work, &group));
  return group;
}

Tensor all_reduce(headrace_group* group, Tensor tensor, int reduction = HEADRACE_REDUCE_SUM) {
  const DLTensor view = tensor.view();
  expect(headrace_group_all_reduce(group, &view, reduction));
  return tensor;
}

Tensor broadcast(headrace_group* group, Tensor tensor, int root) {
  const DLTensor view = tensor.view();
  expect(headrace_group_broadcast(group, &view, root));
  return tensor;
}

// Gives a tensor that is like `output`, filled by `call`.
template <typename Call, typename... Rest>
Tensor filled_by(Call call, headrace_group* group, const Tensor& input, Tensor output,
                 Rest... rest) {
  const DLTensor input_view = input.view();
  const DLTensor output_view = output.view();
  expect(call(group, &input_view, &output_view, rest...));
  return output;
}

// Calls `body` with each rank's index and the group of its world, and gives what it returned.
template <typename Body>
auto on_world(Medium medium, int size, const Body& body) {
  std::vector<std::invoke_result_t<Body, int, headrace_group*>> answers(size);
  run_world(medium, size, [&](headrace_world* world) {
    const int rank = headrace_world_rank(world);
    answers[rank] = body(rank, group_of(world));
  });
  return answers;
}

// Passes on the sum of its inputs in all replicas, with tensors in the device's memory.
Layer summing_over_replicas() {
  const auto summed = [](const Work& work, const Tensor& tensor) {
    const DLTensor view = Memory::installed().offer(tensor);
    expect(headrace_group_all_reduce(group_of(work), &view, HEADRACE_REDUCE_SUM));
    return Tensor::copy_of(view);
  };
  return {.forward = [=](const Work& work) { work.pass_on(summed(work, work.input())); },
          .backward =
              [=](const Work& work) {
                work.set_input_gradient("", summed(work, work.passed_on_gradient()));
              }};
}

// What each rank's training run fails with, when `misbehave` sees each of its items.
std::vector<Failure> failures_of_run(const Job& job,
                                     const std::function<void(Rank&, const Work&)>& misbehave) {
  return job.run([&](Rank& rank) {
    rank.observer = [&](const Work& work) { misbehave(rank, work); };
    return failure_of([&] {
      rank.train_on({samples({1}), samples({2})});
      rank.evaluate_on({samples({3})});
      rank.evaluate_on({samples({4})});
    });
  });
}

}  // namespace

TEST_CASE("a sum is added in the order of the ranks, whatever its length", "[collectives][cpu]") {
  // The longest takes several pieces, and only the first rank's share has the last of them.
  const std::int64_t length = GENERATE(0, 1, 2, 1027, 3 * (1 << 20) + 1);
  Floats expected(length);
  for (int rank = 0; rank < 3; ++rank) {
    std::ranges::transform(expected, irregular(length, rank), expected.begin(), std::plus());
  }
  const auto sums = on_world(each_medium(), 3, [&](int rank, headrace_group* group) {
    return all_reduce(group, irregular(length, rank)).floats();
  });
  CHECK((sums == std::vector<Floats>(3, expected)));
}

TEST_CASE("each reduction serves the dtypes for which it means something", "[collectives][cpu]") {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  constexpr headrace_dtype complex64 = 0x14005;
  const auto found = on_world(Medium::local, 3, [&](int rank, headrace_group* group) {
    const auto own = static_cast<float>(rank);
    const auto bytes = [](headrace_dtype dtype, int value) {
      return Tensor::of<std::int8_t>(dtype, {}, {static_cast<std::int8_t>(value)});
    };
    return std::vector{
        // Added in bf16, 256 + 1 + 1 would stay 256.
        all_reduce(group, {Floats{rank == 0 ? 256.0F : 1.0F}, HEADRACE_DTYPE_BF16}),
        all_reduce(group, {{own * own, 3}, HEADRACE_DTYPE_F16}, HEADRACE_REDUCE_MAX),
        all_reduce(group, Tensor::of<double>(HEADRACE_DTYPE_F64, {}, {own * own * 3.0}),
                   HEADRACE_REDUCE_MEAN),
        all_reduce(group, {rank == 1 ? nan : own, 5 - own}, HEADRACE_REDUCE_MIN),
        all_reduce(group, Tensor::of<std::int64_t>(HEADRACE_DTYPE_I64, {}, {(1LL << 60) + rank})),
        all_reduce(group, bytes(HEADRACE_DTYPE_I8, 100)),
        all_reduce(group, bytes(HEADRACE_DTYPE_I8, 1 - rank), HEADRACE_REDUCE_MIN),
        all_reduce(group, bytes(HEADRACE_DTYPE_U8, 1 - rank), HEADRACE_REDUCE_MAX),
        all_reduce(group, bytes(HEADRACE_DTYPE_BOOL, rank == 2 ? 1 : 0), HEADRACE_REDUCE_MAX),
        all_reduce(group, Tensor::of<std::complex<float>>(complex64, {}, {{own, 2}}))};
  });
  const std::vector<Tensor> expected{
      {Floats{258}, HEADRACE_DTYPE_BF16},
      {{4, 3}, HEADRACE_DTYPE_F16},
      Tensor::of<double>(HEADRACE_DTYPE_F64, {}, {5}),
      {nan, 3},
      Tensor::of<std::int64_t>(HEADRACE_DTYPE_I64, {}, {(3LL << 60) + 3}),
      Tensor::of<std::int8_t>(HEADRACE_DTYPE_I8, {}, {44}),
      Tensor::of<std::int8_t>(HEADRACE_DTYPE_I8, {}, {-1}),
      Tensor::of<std::uint8_t>(HEADRACE_DTYPE_U8, {}, {255}),
      Tensor::of<std::uint8_t>(HEADRACE_DTYPE_BOOL, {}, {1}),
      Tensor::of<std::complex<float>>(complex64, {}, {{3, 6}})};
  for (const std::vector<Tensor>& own : found) {
    for (std::size_t index = 0; index < expected.size(); ++index) {
      CAPTURE(index);
      CHECK(own[index].bytes == expected[index].bytes);
    }
  }
}

TEST_CASE("parts go to and come from each member in turn", "[collectives][cpu]") {
  const auto found = on_world(each_medium(), 3, [](int rank, headrace_group* group) {
    const auto own = static_cast<float>(10 * rank);
    const Tensor parts = {own + 1, own + 2, own + 3};
    const Tensor stacked(Floats(6), HEADRACE_DTYPE_F32, Shape{3, 2});
    const Tensor in_place = parts.floats();
    const DLTensor view = in_place.view();
    expect(headrace_group_all_to_all(group, &view, &view));

    // Every other element.
    DLTensor strided = parts.view();
    std::int64_t two = 2;
    strided.shape = &two;
    strided.strides = &two;
    const Tensor joined = Floats(6);
    const DLTensor output = joined.view();
    expect(headrace_group_all_gather(group, &strided, &output));
    return std::vector{
        filled_by(headrace_group_all_gather, group, {own, own + 1}, stacked).floats(),
        filled_by(headrace_group_reduce_scatter, group, parts, {0}, HEADRACE_REDUCE_SUM).floats(),
        in_place.floats(), joined.floats(), broadcast(group, parts, 2).floats()};
  });
  for (int rank = 0; rank < 3; ++rank) {
    const auto next = static_cast<float>(rank + 1);
    CHECK(found[rank] == std::vector<Floats>{{0, 1, 10, 11, 20, 21},
                                             {30 + 3 * next},
                                             {next, 10 + next, 20 + next},
                                             {1, 3, 11, 13, 21, 23},
                                             {21, 22, 23}});
  }
}

TEST_CASE("an engine's groups follow its axes", "[collectives]") {
  const Job job{.model = chain({2, 2}), .medium = each_medium(), .stages = 2, .replicas = 3};
  const auto found = job.run([](Rank& rank) {
    const auto own = static_cast<float>(rank.index());
    headrace_group* replicas = group_along(rank, "replica");
    return Floats{
        broadcast(replicas, Floats(rank.stage() + 1, own), 2).floats().back(),
        all_reduce(group_along(rank, "stage"), {own}).floats()[0],
        all_reduce(group_along(rank, nullptr), {own}).floats()[0],
        static_cast<float>(10 * headrace_group_size(replicas) + headrace_group_index(replicas))};
  });
  CHECK(found == std::vector<Floats>{{2, 3, 15, 30},
                                     {2, 5, 15, 31},
                                     {2, 7, 15, 32},
                                     {5, 3, 15, 30},
                                     {5, 5, 15, 31},
                                     {5, 7, 15, 32}});
}

TEST_CASE("a mismatch between runs is an error on every rank, and no more", "[collectives]") {
  const Job job{.model = chain({2, 2}), .stages = 2, .replicas = 2};
  const auto found = job.run([](Rank& rank) {
    headrace_group* replicas = group_along(rank, "replica");
    headrace_group* world = group_of(rank.world());
    const bool is_odd = rank.index() == 3;
    const Tensor one = {1};
    const Tensor flags = Tensor::of<std::uint8_t>(HEADRACE_DTYPE_BOOL, {}, {1});
    const std::vector<std::function<void()>> calls = {
        [&] { all_reduce(replicas, is_odd ? Tensor{1, 2} : one); },
        [&] { all_reduce(world, is_odd ? Tensor(Floats{1}, HEADRACE_DTYPE_F16) : one); },
        [&] { is_odd ? broadcast(world, one, 0) : all_reduce(world, one); },
        [&] { all_reduce(is_odd ? group_along(rank, "stage") : replicas, one); },
        [&] { broadcast(replicas, one, is_odd ? 2 : 0); },
        [&] { all_reduce(world, flags); },
        [&] { filled_by(headrace_group_all_gather, replicas, one, Floats(is_odd ? 3 : 2)); },
        [&] {
          is_odd ? expect(headrace_world_barrier(rank.world())) : (void)all_reduce(world, one);
        },
        [&] { is_odd ? (void)rank.evaluate(0) : (void)all_reduce(replicas, one); }};
    std::vector<std::string> messages;
    messages.reserve(calls.size() + 1);
    for (const auto& call : calls) {
      messages.push_back(failure_of(call).message);
    }
    messages.push_back(std::to_string(all_reduce(replicas, one).floats()[0]));
    return messages;
  });
  const std::array words{"f32[1] on rank 2 but f32[2] on rank 3",
                         "but f16[1] on rank 3",
                         "but a broadcast from member 0 over all ranks on rank 3",
                         "over the stages on rank 3",
                         "no member 2 among 2",
                         "no sum of bool",
                         "f32[3], which is not 2 of the input",
                         "but a barrier on rank 3",
                         "but evaluation on rank 3",
                         "2.0"};
  for (const std::vector<std::string>& messages : found) {
    for (std::size_t index = 0; index < words.size(); ++index) {
      CHECK_THAT(messages[index], mentions(words[index]));
    }
  }
}

TEST_CASE("layers sum over the replicas that have their micro-batch", "[collectives]") {
  Job job{.model = {multiply({"a", {2}}), summing_over_replicas(), multiply({"b", {3}}),
                    summing_over_replicas()},
          .stages = 2,
          .replicas = 3,
          .accumulation_steps = 5,
          .keys = {{"headrace.schedule", each_schedule()},
                   {"pipeline.activation_checkpoint_interval", GENERATE("0", "1")}}};
  CAPTURE(job);
  const std::vector<Report> reports = job.run([](Rank& rank) {
    const std::array counts{3, 5, 2};
    const auto own = static_cast<float>(rank.replica() + 1);
    rank.push(std::vector(counts[rank.replica()], samples({own})));
    rank.end_data();
    return rank.train(5);
  });
  // Each of a micro-batch's n replicas has the loss n * a * b * (the sum of their inputs).
  const double total = 2 * (3 * 3 * 6) + (2 * 2 * 3) + 2 * (1 * 1 * 2);
  const NamedFloats trained = merged(reports, &Report::parameters);
  CHECK(reports[0].loss == nearly(total * 6 / 10));
  CHECK(trained.at("a")[0] == nearly(2 - total * 3 / 10));
  CHECK(trained.at("b")[0] == nearly(3 - total * 2 / 10));
}

TEST_CASE("an update gathers from its replicas", "[collectives]") {
  const Job job{
      .model = chain({2, 2}), .stages = 2, .replicas = 2, .keys = {{"optimizer.type", "host"}}};
  const auto found = job.run([](Rank& rank) {
    Floats gathered;
    rank.observer = [&](const Work& work) {
      if (work.kind() == HEADRACE_WORK_UPDATE) {
        const Tensor own = {static_cast<float>(rank.index() + 1)};
        const Tensor room = Floats(2);
        const DLTensor input = Memory::installed().offer(own);
        const DLTensor output = Memory::installed().offer(room);
        expect(headrace_group_all_gather(group_of(work), &input, &output));
        gathered = Tensor::copy_of(output).floats();
      }
    };
    // The second replica has no data, and still has the update.
    rank.push(std::vector(1 - rank.replica(), samples({1})));
    rank.end_data();
    rank.train(1);
    return gathered;
  });
  CHECK(found == std::vector<Floats>{{1, 2}, {1, 2}, {3, 4}, {3, 4}});
}

TEST_CASE("a call that one replica leaves out fails every rank at once", "[collectives][cpu]") {
  const Job job{.model = chain({2, 2}),
                .medium = each_medium(),
                .stages = 2,
                .replicas = 2,
                .accumulation_steps = 2,
                .keys = {{"optimizer.type", "host"}}};
  // Either stage has two forwards, two backwards and an update, and then an evaluation's forward.
  const int caller = GENERATE(0, 3);
  const int place = GENERATE(range(0, 6));
  CAPTURE(job, caller, place);
  int items = 0;
  const auto failures = failures_of_run(job, [&](Rank& rank, const Work& work) {
    if (rank.index() == caller && items++ == place) {
      all_reduce(group_of(work), {1});
    }
  });
  for (const Failure& failure : failures) {
    CHECK(failure.code == HEADRACE_ERROR_MISMATCH);
    CHECK_THAT(failure.message, mentions(fmt::format("rank {} calls an all-reduce", caller)));
    CHECK_THAT(failure.message, mentions(fmt::format("but rank {} did not", caller ^ 1)));
  }
}

TEST_CASE("replicas that differ in an item's tensor fail every rank", "[collectives]") {
  const Job job{.model = chain({2, 2}), .stages = 2, .replicas = 2};
  const auto failures = failures_of_run(job, [](Rank& rank, const Work& work) {
    all_reduce(group_of(work), Floats(rank.index() == 3 ? 2 : 1));
  });
  for (const Failure& failure : failures) {
    CHECK(failure.code == HEADRACE_ERROR_MISMATCH);
    CHECK_THAT(failure.message, mentions("of f32[2] in the forward of layer 1"));
  }
}

TEST_CASE("an item refuses a collective over stages, and goes on", "[collectives]") {
  const Job job{.model = chain({2, 2}), .stages = 2};
  std::array<Failure, 2> refusals;
  const auto failures = failures_of_run(job, [&](Rank& rank, const Work&) {
    refusals[rank.index()] = failure_of([&] { all_reduce(group_along(rank, "stage"), {1}); });
  });
  CHECK(failures[0].code == HEADRACE_OK);
  CHECK_THAT(refusals[1].message, mentions("only the replicas can take part"));
}
