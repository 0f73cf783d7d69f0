// Tensors on their way between layers, and the memory that is lent with them.
#include <algorithm>
#include <cmath>
#include <set>

#include "engine/cases.hpp"

using namespace headrace::testing;

namespace {

void require(bool condition, const std::string& complaint) {
  if (!condition) {
    throw std::runtime_error(complaint);
  }
}

// Also gives its input as the named output "skip", and adds the two gradients that return.
Layer branch() {
  Layer layer{.outputs = {"skip"}};
  layer.forward = [](const Work& work) {
    work.pass_on(work.input());
    work.set_output("skip", work.input());
  };
  layer.backward = [](const Work& work) {
    const float skipped = work.output_gradient("skip").floats().at(0);
    work.set_input_gradient("", {work.passed_on_gradient().at(0) + skipped});
  };
  return layer;
}

// Adds `factor` times "skip" to its input, on every micro-batch whose index `period` divides.
Layer rejoin(float factor, int period = 1) {
  Layer layer{.inputs = {"skip"}};
  layer.forward = [=](const Work& work) {
    const bool uses = work.micro_batch() % period == 0;
    const float addend = uses ? factor * work.input("skip").floats().at(0) : 0;
    work.pass_on({work.input().floats().at(0) + addend});
  };
  layer.backward = [=](const Work& work) {
    work.set_input_gradient("", work.passed_on_gradient());
    if (work.micro_batch() % period == 0) {
      work.set_input_gradient("skip", times(work.passed_on_gradient(), factor));
    }
  };
  return layer;
}

// Drops each sample with a probability of a half. Its backward reads the mask from the stash.
Layer dropout() {
  Layer layer;
  layer.forward = [](const Work& work) {
    Floats values = work.input().floats();
    void* stash = work.allocate_stash(std::ssize(values));
    for (std::int64_t row = 0; row < std::ssize(values); ++row) {
      const bool keeps = headrace_work_random_key(work, row) % 2 == 0;
      static_cast<bool*>(stash)[row] = keeps;
      values[row] *= keeps ? 2 : 0;
    }
    work.pass_on(values);
  };
  layer.backward = [](const Work& work) {
    Floats gradient = work.passed_on_gradient();
    for (std::size_t row = 0; row < gradient.size(); ++row) {
      gradient[row] *= static_cast<const bool*>(work.stash())[row] ? 2 : 0;
    }
    work.set_input_gradient("", gradient);
  };
  return layer;
}

// Doubles its input in memory of the host's own, forward and backward.
class AttachingHost {
 public:
  void compute(const Work& work) {
    const bool is_forward = work.kind() == HEADRACE_WORK_FORWARD;
    const Floats given = is_forward ? work.input().floats() : work.passed_on_gradient();
    const std::uint64_t ticket = next_ticket_++;
    const DLTensor view = lent_.emplace(ticket, times(given, 2)).first->second.view();
    expect(is_forward ? headrace_work_attach_output(work, nullptr, &view,
                                                    HEADRACE_OUTPUT_DIFFERENTIABLE, ticket)
                      : headrace_work_attach_input_gradient(work, nullptr, &view, ticket));
    DLTensor output;
    expect(headrace_work_output(work, nullptr, &output));
    require(!is_forward || output.data == view.data, "an attached output was copied");
  }

  // Spoils what is released, so that a release that comes too soon changes the answer.
  void reclaim(headrace_engine* engine) {
    for (std::uint64_t ticket = 0; headrace_engine_take_released(engine, &ticket) != 0;) {
      auto entry = lent_.extract(ticket);
      require(!entry.empty(), "a ticket came back that was not out");
      std::ranges::fill(entry.mapped().bytes, 0x7f);
      spoilt_.push_back(std::move(entry.mapped()));
    }
  }

  [[nodiscard]] std::size_t lent() const { return lent_.size(); }
  [[nodiscard]] std::size_t released() const { return spoilt_.size(); }

 private:
  std::uint64_t next_ticket_ = std::uint64_t{1} << 60;
  std::map<std::uint64_t, Tensor> lent_;
  std::vector<Tensor> spoilt_;
};

}  // namespace

TEST_CASE("tensors of any dtype arrive exactly, and only one has a gradient", "[tensors]") {
  const Batch sent = {
      {"hidden", Tensor(irregular(8, 1), HEADRACE_DTYPE_F32, Shape{2, 4})},
      {"positions", irregular(4, 2)},
      {"ids", Tensor::of<std::int64_t>(HEADRACE_DTYPE_I64, {}, {(std::int64_t{1} << 53) + 1})},
      {"mask", Tensor::of<char>(HEADRACE_DTYPE_BOOL, {2, 4}, {1, 0, 0, 1, 1, 1, 0, 1})}};
  const Tensor returned(irregular(8, 3), HEADRACE_DTYPE_F32, Shape{2, 4});
  const std::vector<std::string> names = {"hidden", "positions", "ids", "mask"};
  Batch arrived;
  Batch gradients;
  std::vector<std::string> differentiable;

  Layer producer{.outputs = names};
  producer.forward = [&](const Work& work) {
    work.set_output("", {1}, 0);
    for (const auto& [name, tensor] : sent) {
      work.set_output(name, tensor, name == "hidden" ? HEADRACE_OUTPUT_DIFFERENTIABLE : 0);
    }
  };
  producer.backward = [&](const Work& work) {
    for (const std::string& name : names) {
      failure_of([&] { gradients.emplace(name, work.output_gradient(name)); });
    }
  };
  Layer consumer = identity();
  consumer.inputs = names;
  consumer.backward = [&](const Work& work) {
    for (const std::string& name : names) {
      arrived[name] = work.input(name);
      if (headrace_work_input_is_differentiable(work, name.c_str()) != 0) {
        differentiable.push_back(name);
        work.set_input_gradient(name, returned);
      }
    }
  };

  const Job job{.model = {producer, identity(), consumer}, .medium = each_medium(), .stages = 3};
  CHECK(job.train_on({Batch()})[0].loss == 1);
  CHECK(arrived == sent);
  CHECK(differentiable == std::vector<std::string>{"hidden"});
  CHECK(gradients == Batch{{"hidden", returned}});
}

TEST_CASE("a skip connection's gradient is the sum over its consumers", "[tensors]") {
  const Job job{.model = {multiply({"first", {2}}), branch(), multiply({"inner", {3}}), rejoin(10),
                          identity(), rejoin(100)},
                .medium = each_medium(),
                .stages = GENERATE(1, 2, 3),
                .keys = {{"optimizer.type", "host"}, {"headrace.schedule", each_schedule()}}};
  CAPTURE(job);
  const std::vector<Report> reports = job.train_on({samples({1}), samples({2}), samples({6})});
  CHECK(reports[0].loss == 3 * 2 * 113);
  CHECK(merged(reports, &Report::gradients) == NamedFloats{{"first", {3 * 113}}, {"inner", {6}}});
}

TEST_CASE("an input that is unused at times has a gradient of zero then", "[tensors]") {
  const Job job{.model = {multiply({"w", {2}}), branch(), identity(), rejoin(10, 2)},
                .medium = each_medium(),
                .stages = GENERATE(1, 2, 4),
                .keys = {{"optimizer.type", "host"}}};
  CAPTURE(job);
  const std::vector<Report> reports =
      job.train_on({samples({1}), samples({2}), samples({3}), samples({4})});
  CHECK(merged(reports, &Report::gradients).at("w") == Floats{(11 + 2 + 33 + 4) / 4.0F});
}

TEST_CASE("a tensor from the queue reaches a later stage, or is missing there", "[tensors]") {
  std::vector<Floats> seen;
  Layer last = identity();
  last.inputs = {"targets"};
  last.forward = [&](const Work& work) {
    const bool given = headrace_work_has_input(work, "targets") != 0;
    seen.push_back(given ? work.input("targets").floats() : Floats());
    work.pass_on(work.input());
  };
  const Job job{.model = {identity(), identity(), last}, .medium = each_medium(), .stages = 3};
  const std::vector<Report> reports = job.train_on({{{"", {1}}, {"targets", {7, 8}}},
                                                    {{"", {2}}, {"unread", {5}}},
                                                    {{"", {3}}, {"targets", {9}}}});
  CHECK(reports[0].loss == 2);
  CHECK(seen == std::vector<Floats>{{7, 8}, {}, {9}});
}

TEST_CASE("shapes may change with every micro-batch", "[tensors]") {
  const std::vector<std::vector<int>> runs = {{5, 9, 2, 9}, {17, 1, 0, 4}, {70'000, 3, 9000, 0}};
  std::vector<Tensor> sent;
  std::vector<Tensor> arrived;
  std::vector<Tensor> returned;
  Model model(6, identity());
  model.front().backward = [&](const Work& work) { returned.push_back(work.output_gradient()); };
  model.back().backward = [&](const Work& work) {
    arrived.push_back(work.input());
    work.set_input_gradient("", work.input());
  };
  const Job job{.model = model,
                .medium = each_medium(),
                .stages = 3,
                .keys = {{"headrace.schedule", each_schedule()}}};
  CAPTURE(job);
  job.for_each_rank([&](Rank& rank) {
    for (const std::vector<int>& lengths : runs) {
      for (const int length : lengths) {
        if (rank.owns(0)) {
          const Shape shape = length % 2 == 0 ? Shape{2, length / 2} : Shape{length};
          sent.emplace_back(irregular(length, std::ssize(sent)), HEADRACE_DTYPE_F32, shape);
          rank.push({{{"", sent.back()}}});
        }
      }
      rank.train(4);
    }
  });
  CHECK(sent.size() == 12);
  CHECK((arrived == sent));
  CHECK((returned == sent));
}

TEST_CASE("a strided view is copied rightly, or refused where it is used in place",
          "[tensors][cpu]") {
  struct Strided {
    Shape shape;
    Shape strides;
    std::size_t first;
    Floats values;
  };
  const Strided strided = GENERATE(Strided{{3, 3}, {1, 3}, 0, {1, 4, 7, 2, 5, 8, 3, 6, 9}},
                                   Strided{{2, 2}, {3, 1}, 4, {5, 6, 8, 9}},
                                   Strided{{2, 3}, {0, -2}, 8, {9, 7, 5, 9, 7, 5}});
  const Floats matrix = {1, 2, 3, 4, 5, 6, 7, 8, 9};
  DLTensor view = Tensor::wrap(matrix.data(), HEADRACE_DTYPE_F32, strided.shape);
  view.strides = const_cast<std::int64_t*>(strided.strides.data());
  view.byte_offset = strided.first * sizeof(float);
  const Tensor expected(strided.values, HEADRACE_DTYPE_F32, strided.shape);

  Failure attaching;
  Batch arrived;
  Tensor returned;
  float factor = 0;
  Layer sender;
  sender.forward = [&](const Work& work) {
    attaching = failure_of(headrace_work_attach_output(work, nullptr, &view, 0, 1));
    expect(headrace_work_set_output(work, nullptr, &view, HEADRACE_OUTPUT_DIFFERENTIABLE));
  };
  sender.backward = [&](const Work& work) { returned = work.output_gradient(); };
  Layer receiver = identity();
  receiver.parameters = {{"w", expected}};
  receiver.inputs = {"queued"};
  receiver.backward = [&](const Work& work) {
    arrived = {{"output", work.input()}, {"queued", work.input("queued")}};
    expect(headrace_work_set_input_gradient(work, nullptr, &view));
    expect(headrace_work_add_parameter_gradient(work, "w", &view));
    factor = work.loss_factor();
  };
  const Job job{.model = {sender, receiver}, .medium = each_medium(), .stages = 2};
  const std::vector<Report> reports = job.run([&](Rank& rank) {
    const Owned<headrace_batch> batch = make_batch({});
    expect(headrace_batch_set(batch.get(), "queued", &view));
    expect(headrace_queue_push(rank.queue(), batch.get(), 0));
    return rank.train(1);
  });
  CHECK(arrived == Batch{{"output", expected}, {"queued", expected}});
  CHECK(returned == expected);
  CHECK(attaching.code == HEADRACE_ERROR_ARGUMENT);
  CHECK_THAT(attaching.message, mentions("contiguous"));
  // The gradient is a multiple of the weights only if its elements are in their order.
  const Floats weights = reports[1].parameters.at("w");
  CHECK_THAT(weights,
             Catch::Matchers::Approx(times(strided.values, weights[0] / strided.values[0])));
  CHECK(weights != strided.values);
  CHECK(factor < 1);
}

TEST_CASE("a layer's stashes keep their names, dtypes and shapes, and are its own", "[tensors]") {
  const Shape shape = {3, 5};
  Layer keeper = identity();
  keeper.forward = [&](const Work& work) {
    require(headrace_work_has_stash(work, "mask") == 0, "a stash outlived its micro-batch");
    DLTensor view;
    expect(headrace_work_allocate_stash(work, "mask", HEADRACE_DTYPE_F32, 2, shape.data(), &view));
    overwrite(view, irregular(15, work.micro_batch()));
    work.allocate_stash(0);
    work.pass_on(work.input());
  };
  int found = 0;
  keeper.backward = [&](const Work& work) {
    DLTensor view;
    expect(headrace_work_stash(work, "mask", &view));
    const Tensor expected(irregular(15, work.micro_batch()), HEADRACE_DTYPE_F32, shape);
    found += Tensor::copy_of(view) == expected && headrace_work_has_stash(work, nullptr) == 1;
  };
  const Job job{.model = {keeper, keeper}};
  static_cast<void>(job.train_on({samples({1}), samples({2}), samples({3})}));
  CHECK(found == 6);
}

TEST_CASE("memory that is held is not reused, and outlives its engine", "[tensors][cpu]") {
  struct Held {
    Owned<headrace_hold> hold;
    const float* value;
  };
  std::vector<Held> inputs;
  Failure foreign;
  Layer holder = identity();
  holder.forward = [&](const Work& work) {
    DLTensor view;
    headrace_hold* hold = nullptr;
    expect(headrace_work_input(work, nullptr, &view));
    expect(headrace_work_hold(work, &view, &hold));
    inputs.push_back({{hold, headrace_hold_free}, static_cast<const float*>(view.data)});
    const Tensor copy = work.input();
    view = copy.view();
    foreign = failure_of(headrace_work_hold(work, &view, &hold));
    work.pass_on(copy);
  };
  const Job job{.model = {identity(), holder}};
  static_cast<void>(job.train_on({samples({1}), samples({2}), samples({3})}));
  Floats values;
  for (const Held& input : inputs) {
    values.push_back(*input.value);
  }
  CHECK(values == Floats{1, 2, 3});
  CHECK_THAT(foreign.message, mentions("not one that this item has lent"));
}

TEST_CASE("what a forward was lent is unchanged at its backward, under its slot",
          "[tensors][cpu]") {
  struct Tape {
    std::int64_t micro_batch;
    DLTensor input;
    DLTensor output;
    void* stash;
  };
  // By layer, and so by thread.
  std::array<std::map<int, Tape>, 6> tapes;
  std::array<int, 6> checked{};
  Layer layer;
  layer.forward = [&](const Work& work) {
    Tape tape{.micro_batch = work.micro_batch()};
    expect(headrace_work_input(work, nullptr, &tape.input));
    expect(headrace_work_allocate_output(work, nullptr, HEADRACE_DTYPE_F32, 1, tape.input.shape,
                                         HEADRACE_OUTPUT_DIFFERENTIABLE, &tape.output));
    tape.stash = work.allocate_stash(sizeof tape.micro_batch);
    require(reinterpret_cast<std::uintptr_t>(tape.stash) % 64 == 0, "a stash is not aligned");
    *static_cast<std::int64_t*>(tape.stash) = tape.micro_batch;
    overwrite(tape.output, times(work.input().floats(), 2));
    const bool is_new = tapes.at(work.layer()).emplace(headrace_work_slot(work), tape).second;
    require(is_new, "two micro-batches share a slot");
    if (work.is_last_layer()) {
      expect(headrace_work_report_loss(work, 1, 1));
    }
  };
  layer.backward = [&](const Work& work) {
    const Tape tape = tapes.at(work.layer()).at(headrace_work_slot(work));
    tapes.at(work.layer()).erase(headrace_work_slot(work));
    const Floats input = times(irregular(50, work.micro_batch()), std::ldexp(1.0F, work.layer()));
    const bool is_intact = Tensor::copy_of(tape.input) == Tensor(input) &&
                           Tensor::copy_of(tape.output) == Tensor(times(input, 2)) &&
                           tape.stash == work.stash() &&
                           *static_cast<std::int64_t*>(tape.stash) == work.micro_batch();
    checked.at(work.layer()) += is_intact ? 1 : 0;
    if (work.layer() > 0) {
      DLTensor gradient;
      expect(headrace_work_allocate_input_gradient(work, nullptr, &gradient));
      overwrite(gradient, Floats(50, -1));
    }
  };
  const Job job{.model = Model(6, layer),
                .medium = each_medium(),
                .stages = 3,
                .keys = {{"headrace.schedule", each_schedule()}}};
  CAPTURE(job);
  std::vector<Batch> data;
  while (data.size() < 20) {
    data.push_back(samples(irregular(50, std::ssize(data))));
  }
  const std::vector<Report> reports = job.train_on(data);
  CHECK(checked == std::array{20, 20, 20, 20, 20, 20});
  if (job.keys.at("headrace.schedule") == "1f1b") {
    CHECK(std::ranges::max(reports[0].items, {}, &Item::slot).slot == 2);
  }
}

TEST_CASE("attached memory is released once, and only when it is needed no more",
          "[tensors][cpu]") {
  std::array<AttachingHost, 6> hosts;
  const auto attach = [&](const Work& work) { hosts.at(work.layer()).compute(work); };
  const Layer doubling{.forward = attach, .backward = attach};
  // One layer a stage attaches, since tickets come back by engine.
  const Job job{
      .model = {multiply({"first", {3}}), doubling, doubling, multiply({"last", {5}})},
      .medium = each_medium(),
      .stages = 2,
      .keys = {{"optimizer.type", "host"}, {"headrace.schedule", GENERATE("gpipe", "1f1b")}}};
  const int length = GENERATE(4, 32'768);
  CAPTURE(job, length);
  const std::vector<Batch> data = {samples(Floats(length, 1)), samples(Floats(length, 2)),
                                   samples(Floats(length, 4)), samples(Floats(length, 1))};
  std::vector<std::size_t> still_lent(2);
  const auto histories = job.run([&](Rank& rank) {
    AttachingHost& host = hosts.at(rank.stage() + 1);
    rank.observer = [&](const Work&) { host.reclaim(rank.engine()); };
    std::vector<Report> history;
    for (const bool training : {false, true}) {
      history.push_back(training ? rank.train_on(data) : rank.evaluate_on(data));
      host.reclaim(rank.engine());
      still_lent[rank.index()] += host.lent();
    }
    return history;
  });
  CHECK(column(histories[0], &Report::loss) == std::vector{120.0, 120.0});
  CHECK(merged(reports_of_run(histories, 1), &Report::gradients) ==
        NamedFloats{{"first", {40}}, {"last", {24}}});
  CHECK(still_lent == std::vector<std::size_t>{0, 0});
  CHECK(hosts[1].released() == 12);
  CHECK(hosts[2].released() == 12);
}

TEST_CASE("random keys follow the seed, step, layer and place in the global batch", "[tensors]") {
  // The keys of two steps of 12 rows through two layers, in that order.
  const auto keys_of = [medium = each_medium()](int stages, int replicas, int rows, int limit,
                                                const std::string& seed) {
    const Job job{.model = {identity(), identity()},
                  .medium = medium,
                  .stages = stages,
                  .replicas = replicas,
                  .accumulation_steps = 12 / rows / replicas,
                  .keys = {{"train_micro_batch_size_per_gpu", std::to_string(rows)},
                           {"headrace.seed", seed}}};
    std::vector<std::uint64_t> keys(48);
    job.for_each_rank([&](Rank& rank) {
      int done = 0;
      rank.observer = [&](const Work& work) {
        const std::int64_t first = ((done + work.micro_batch()) * replicas + rank.replica()) * rows;
        for (int row = 0; row < rows; ++row) {
          std::uint64_t& key = keys.at(2 * (first + row) + work.layer());
          const std::uint64_t given = headrace_work_random_key(work, row);
          require(work.kind() == HEADRACE_WORK_FORWARD || key == given, "a backward's key differs");
          key = given;
        }
      };
      for (; done < 2 * job.accumulation_steps; done += limit) {
        rank.train_on(std::vector(limit, samples({1})));
      }
    });
    return keys;
  };
  const std::vector<std::uint64_t> keys = keys_of(1, 1, 12, 1, "7");
  CHECK(keys_of(2, 1, 3, 2, "7") == keys);
  CHECK(keys_of(2, 3, 2, 1, "7") == keys);
  std::set<std::uint64_t> distinct(keys.begin(), keys.end());
  std::ranges::copy(keys_of(1, 1, 12, 1, "8"), std::inserter(distinct, distinct.end()));
  CHECK(distinct.size() == 96);
}

TEST_CASE("dropout gives the same gradients with recomputation as without", "[tensors][cpu]") {
  Job job{.model = {multiply({"first", {2}}), dropout(), dropout(), multiply({"last", {3}})},
          .medium = each_medium(),
          .stages = 2,
          .keys = {{"optimizer.type", "host"},
                   {"train_micro_batch_size_per_gpu", "64"},
                   {"headrace.schedule", each_schedule()}}};
  CAPTURE(job);
  std::set<Floats> masked;
  int forwards = 0;
  const auto train = [&] {
    forwards = 0;
    return job.run([&](Rank& rank) {
      rank.observer = [&](const Work& work) {
        if (work.layer() == 1 && work.kind() == HEADRACE_WORK_FORWARD) {
          DLTensor output;
          expect(headrace_work_output(work, nullptr, &output));
          masked.insert(Tensor::copy_of(output).floats());
          ++forwards;
        }
      };
      return rank.train_on(std::vector(4, samples(irregular(64, 0))));
    });
  };
  const std::vector<Report> kept = train();
  CHECK(forwards == 4);
  CHECK(masked.size() == 4);
  // The loss is linear in each weight, as long as forward and backward use the same masks.
  CHECK(merged(kept, &Report::gradients).at("first").at(0) == Approx(kept[0].loss / 2));

  job.keys["pipeline.activation_checkpoint_interval"] = "1";
  const std::vector<Report> recomputed = train();
  CHECK(forwards > 4);
  CHECK(masked.size() == 4);
  CHECK(merged(recomputed, &Report::gradients) == merged(kept, &Report::gradients));
  CHECK(column(recomputed, &Report::loss) == column(kept, &Report::loss));
  CHECK(column(recomputed, &Report::weight) == column(kept, &Report::weight));
}

TEST_CASE("a layer learns whether any consumer gave its output a gradient", "[tensors]") {
  const bool gives = GENERATE(false, true);
  int has_gradient = -1;
  Layer first = identity();
  first.backward = [&](const Work& work) {
    has_gradient = headrace_work_has_output_gradient(work, nullptr);
  };
  Layer last = identity();
  if (!gives) {
    last.backward = [](const Work&) {};
  }
  const auto reports = Job{.model = {first, last}, .stages = 2}.train_on({samples({1})});
  CHECK(has_gradient == (gives ? 1 : 0));
}
