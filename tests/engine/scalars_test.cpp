// Losses, weights, terms and metrics that a host gives as tensors, and checks of its indices.
#include <cmath>

#include "engine/cases.hpp"

using namespace headrace::testing;

namespace {

template <typename Element>
DLTensor offer_one(std::vector<Tensor>& kept, headrace_dtype dtype, Element value) {
  return Memory::installed().offer(kept.emplace_back(Tensor::of<Element>(dtype, {1}, {value})));
}

// Gives two parts of a term, and a metric. The parts of all layers add up to sums that depend on
// the order of adding. Odd micro-batches use numbers, unless the layer always does.
Layer reporting(bool uses_tensors) {
  Layer layer = identity();
  layer.forward = [uses_tensors](const Work& work) {
    const Tensor input = work.input();
    work.set_output("", input);
    const float x = input.floats().front();
    const double part = work.layer() % 2 == 0 ? x * 1e15 : x / 3.0;
    const auto weight = static_cast<std::int32_t>(work.micro_batch() + 1);
    if (!uses_tensors || work.micro_batch() % 2 == 1) {
      expect(headrace_work_add_loss_term(work, "term", part));
      expect(headrace_work_add_loss_term(work, "term", -0.75 * part));
      expect(headrace_work_report_metric(work, "mean", x, weight, HEADRACE_METRIC_MEAN));
      expect(work.is_last_layer() ? headrace_work_report_loss(work, x, weight) : nullptr);
      return;
    }
    std::vector<Tensor> kept;
    kept.reserve(3);
    const DLTensor wide = offer_one(kept, HEADRACE_DTYPE_F64, part);
    const DLTensor sum = offer_one(kept, HEADRACE_DTYPE_F32, x);
    const DLTensor count = offer_one(kept, HEADRACE_DTYPE_I32, weight);
    expect(headrace_work_add_loss_term_tensor(work, "term", &wide));
    expect(headrace_work_add_loss_term(work, "term", -0.75 * part));
    expect(headrace_work_report_metric_tensors(work, "mean", &sum, &count, HEADRACE_METRIC_MEAN));
    expect(work.is_last_layer() ? headrace_work_report_loss_tensors(work, &sum, &count) : nullptr);
  };
  layer.backward = [](const Work& /*work*/) {};
  return layer;
}

// All that the last stage learns.
std::vector<double> figures_of(const Report& report) {
  std::vector<double> figures{report.loss, report.weight};
  const char* name = nullptr;
  double value = 0;
  double weight = 0;
  expect(headrace_result_loss_term(report.result.get(), 0, &name, &value));
  figures.push_back(value);
  expect(headrace_result_metric(report.result.get(), 0, &name, &value, &weight));
  figures.insert(figures.end(), {value, weight});
  for (int index = 0; index < report.micro_batches; ++index) {
    expect(headrace_result_micro_batch_loss(report.result.get(), index, &value, &weight));
    figures.insert(figures.end(), {value, weight});
  }
  return figures;
}

// How a step fails on the last of two stages, whose layer does this; and the first's weight after
// it.
std::pair<Failure, Floats> outcome_of(const std::function<void(const Work&)>& forward) {
  Job job{.model = {multiply({"w", {2}}), identity()}, .stages = 2};
  job.model[1].forward = forward;
  const auto outcomes = job.run([](Rank& rank) {
    const Failure failure = failure_of([&] { rank.train_on({samples({1})}); });
    return std::pair(failure, rank.index() == 0 ? rank.parameters().at("w") : Floats());
  });
  return {outcomes.back().first, outcomes.front().second};
}

}  // namespace

TEST_CASE("numbers given as tensors have the bits of plain ones, on any layout", "[scalars]") {
  const bool trains = GENERATE(true, false);
  const auto figures = [&](bool uses_tensors, int stages, Medium medium) {
    const Job job{.model = Model(4, reporting(uses_tensors)),
                  .medium = medium,
                  .stages = stages,
                  .accumulation_steps = 3,
                  .keys = {{"pipeline.activation_checkpoint_interval", "1"}}};
    const std::vector batches{samples({0.1F}), samples({0.7F}), samples({-0.3F})};
    return figures_of(job.run([&](Rank& rank) {
                           return trains ? rank.train_on(batches, HEADRACE_RUN_KEEP_LOSSES)
                                         : rank.evaluate_on(batches, HEADRACE_RUN_KEEP_LOSSES);
                         })
                          .back());
  };
  const std::vector<double> expected = figures(false, 1, Medium::local);
  CHECK(expected[0] == nearly(0.5 * 0.5e15 / 6));
  CHECK(expected[1] == 6);
  CHECK(expected[3] == nearly(0.5 / 6));
  CHECK(figures(true, 1, Medium::local) == expected);
  CHECK(figures(true, 4, Medium::local) == expected);
  CHECK(figures(true, 2, Medium::ucx) == expected);
}

TEST_CASE("a scalar may have any real or integer dtype, and only one element", "[scalars]") {
  Job job{.model = {identity()}};
  Failure too_many;
  job.model[0].forward = [&](const Work& work) {
    work.pass_on(work.input());
    const Tensor one{1};
    const DLTensor on_the_cpu = one.view();
    const auto report = [&](const Tensor& tensor) {
      const DLTensor sum = Memory::installed().offer(tensor);
      return headrace_work_report_metric_tensors(work, "all", &sum, &on_the_cpu,
                                                 HEADRACE_METRIC_SUM);
    };
    expect(report(Tensor({0.5}, HEADRACE_DTYPE_F16)));
    expect(report(Tensor({0.25}, HEADRACE_DTYPE_BF16)));
    expect(report(Tensor::of<std::int8_t>(HEADRACE_DTYPE_I8, {1, 1}, {-3})));
    expect(report(Tensor::of<std::uint16_t>(HEADRACE_DTYPE_U16, {1}, {40'000})));
    expect(report(Tensor::of<std::int64_t>(HEADRACE_DTYPE_I64, {1}, {std::int64_t{1} << 40})));
    expect(report(Tensor::of<std::uint8_t>(HEADRACE_DTYPE_BOOL, {1}, {1})));
    too_many = failure_of(report(Tensor{1, 2}));
  };
  const Report report = job.train_on({samples({1})}).front();
  const char* name = nullptr;
  double value = 0;
  double weight = 0;
  expect(headrace_result_metric(report.result.get(), 0, &name, &value, &weight));
  CHECK(value == 0.75 - 3 + 40'000 + 0x1p40 + 1);
  CHECK(weight == 6);
  CHECK_THAT(too_many.message, mentions("sum: the tensor is f32[2], not one integer or real"));
}

TEST_CASE("a bad weight in a tensor fails the job before its update", "[scalars]") {
  const bool is_metric = GENERATE(false, true);
  const auto [failure, weight] = outcome_of([&](const Work& work) {
    const Tensor negative{-1};
    const DLTensor view = Memory::installed().offer(negative);
    if (is_metric) {
      work.pass_on(work.input());
      expect(headrace_work_report_metric_tensors(work, "m", &view, &view, HEADRACE_METRIC_MEAN));
    } else {
      work.set_output("", work.input());
      expect(headrace_work_report_loss_tensors(work, &view, &view));
    }
  });
  CHECK_THAT(failure.message, mentions("cannot have a weight of -1"));
  CHECK(weight == Floats{2});
}

TEST_CASE("a wrong index fails the job before its update, and is named", "[scalars]") {
  const auto outcome_with = [](std::int32_t last) {
    return outcome_of([last](const Work& work) {
      work.pass_on(work.input());
      const auto ids =
          Tensor::of<std::int32_t>(HEADRACE_DTYPE_I32, {2, 3}, {0, 4, -100, 1, 2, last});
      const DLTensor view = Memory::installed().offer(ids);
      expect(headrace_work_check_indices(work, &view, 5, -100, "no such class"));
    });
  };
  CHECK(outcome_with(4).first.code == HEADRACE_OK);
  CHECK(outcome_with(4).second == Floats{1});
  const auto [failure, weight] = outcome_with(5);
  CHECK_THAT(failure.message,
             mentions("no such class: 5, at [1, 2], is not from 0 to 4, nor -100"));
  CHECK(weight == Floats{2});
}

TEST_CASE("the last layer can leave its loss's sum to its backward", "[scalars]") {
  const auto add_input_to_loss = [](const Work& work) {
    const Tensor sum(Floats{work.input().floats()[0]}, HEADRACE_DTYPE_F32, Shape{});
    const DLTensor view = Memory::installed().offer(sum);
    expect(headrace_work_add_to_loss(work, &view));
  };
  const Layer late{
      .forward = [](const Work& work) { expect(headrace_work_report_loss(work, 1, 2)); },
      .backward =
          [=](const Work& work) {
            add_input_to_loss(work);
            work.set_input_gradient("", {work.loss_factor()});
          }};
  Job job{.model = {multiply({"w", {0.5F}}), identity(), identity(), late},
          .stages = 2,
          .accumulation_steps = 2,
          .keys = {{"headrace.schedule", each_schedule()}}};
  double sum = 0;
  double weight = 0;
  const std::vector<double> losses = job.run([&](Rank& rank) {
    const Report report = rank.train_on({samples({4}), samples({10})}, HEADRACE_RUN_KEEP_LOSSES);
    if (rank.owns(3)) {
      expect(headrace_result_micro_batch_loss(report.result.get(), 1, &sum, &weight));
    }
    return report.loss;
  });
  CHECK(losses == std::vector<double>(2, (1 + 2 + 1 + 5) / 4.0));
  CHECK(std::pair(sum, weight) == std::pair(6.0, 2.0));

  job.model[1].backward = add_input_to_loss;
  CHECK_THAT(failure_of([&] { std::ignore = job.train_on({samples({4}), samples({10})}); }).message,
             mentions("only the last layer"));
}
