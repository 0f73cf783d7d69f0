// The built-in layers as a host sees them: through model.h, on the real engine.
#include <headrace/dataset.h>

#include <array>
#include <atomic>
#include <cmath>

#include "models/examples.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

Owned<headrace_model> gpt2_by_hand() {
  auto owner = new_model();
  headrace_model* model = owner.get();
  const auto end_half = [&](const char* projection, std::int64_t inputs) {
    expect(headrace_model_set_initial_deviation(model, 0.2 / std::sqrt(2)));
    expect(headrace_model_add_linear(model, projection, inputs, 12));
    expect(headrace_model_set_initial_deviation(model, 0.2));
    expect(headrace_model_add_dropout(model, 0.25));
    expect(headrace_model_end_residual(model));
  };
  expect(headrace_model_set_initial_deviation(model, 0.2));
  expect(headrace_model_add_embedding(model, "transformer.wte", 29, 12));
  expect(headrace_model_add_positions(model, "transformer.wpe", 24, 12));
  expect(headrace_model_add_dropout(model, 0.25));
  expect(headrace_model_begin_residual(model, "attention"));
  expect(headrace_model_add_layer_norm(model, "transformer.h.0.ln_1", 12, 1e-5));
  expect(headrace_model_add_linear(model, "transformer.h.0.attn.c_attn", 12, 36));
  expect(headrace_model_add_attention(model, 2, 0, 0.25));
  end_half("transformer.h.0.attn.c_proj", 12);
  expect(headrace_model_begin_residual(model, "mlp"));
  expect(headrace_model_add_layer_norm(model, "transformer.h.0.ln_2", 12, 1e-5));
  expect(headrace_model_add_linear(model, "transformer.h.0.mlp.c_fc", 12, 48));
  expect(headrace_model_add_gelu(model));
  end_half("transformer.h.0.mlp.c_proj", 48);
  expect(headrace_model_add_layer_norm(model, "transformer.ln_f", 12, 1e-5));
  expect(headrace_model_add_head(model, "transformer.wte", 29, 12));
  expect(headrace_model_add_cross_entropy(model));
  return owner;
}

double loss_of(const Job& job, const MicroBatch& data) {
  double loss = NAN;
  unwrap(
      job.run([&](const Rank& rank) { loss = headrace_result_loss(rank.evaluate({data}).get()); }));
  return loss;
}

}  // namespace

TEST_CASE("a hand-composed MLP learns on two stages, and starts again from what it saved") {
  const TemporaryFolder out;
  const Job job{mlp, 2, {{"optimizer.type", "AdamW"}, {"optimizer.params.lr", "0.03"}}};
  unwrap(job.run([&](const Rank& rank) {
    for (unsigned step = 0; step < 120; ++step) {
      (void)rank.train({products(2 * step), products(2 * step + 1)});
    }
    expect(headrace_model_save(rank.model, rank.engine, out.path().c_str()));
  }));
  const auto trained = [&] {
    auto model = mlp();
    expect(headrace_model_set_weights(model.get(), (out / "model.safetensors").c_str()));
    return model;
  };
  CHECK(loss_of({mlp}, products(1000)) > 1);
  CHECK(loss_of({trained}, products(1000)) < 0.05);
}

TEST_CASE("a hand-composed GPT-2 equals the folder's, dropout included, on any number of stages") {
  const Gpt2Folder folder(0.25);
  const Trace expected = trace_of(folder.job());
  CHECK(std::isfinite(expected.losses.back()));
  CHECK((trace_of({gpt2_by_hand}) == expected));
  CHECK((trace_of(folder.job(2)) == expected));
  CHECK((trace_of(folder.job(4)) == expected));
  CHECK(trace_of(Gpt2Folder(0).job()).losses != expected.losses);

  Job reseeded = folder.job();
  reseeded.keys["headrace.seed"] = "1";
  CHECK(trace_of(reseeded).losses != expected.losses);

  Job threaded = folder.job(2);
  threaded.keys["headrace.threads"] = "3";
  CHECK(trace_of(threaded).losses.back() == Approx(expected.losses.back()).epsilon(1e-5));
}

TEST_CASE("neither a split backward nor recomputation changes a bit, with dropout") {
  const Gpt2Folder folder(0.25);
  Job job = folder.job();
  // Frozen at the front, a split layer's input wants no gradient.
  if (GENERATE(false, true)) {
    job.keys = {{"headrace.parameter_groups.front.match", R"(["transformer.w*"])"},
                {"headrace.parameter_groups.front.frozen", "true"}};
  }
  const Trace expected = trace_of(job);
  job.stages = 2;
  for (const char* schedule : {"1f1b", "zb-h1", "zb-v", "dualpipe-v"}) {
    for (const char* interval : {"0", "1", "2"}) {
      CAPTURE(schedule, interval);
      job.keys["headrace.schedule"] = schedule;
      job.keys["pipeline.activation_checkpoint_interval"] = interval;
      CHECK((trace_of(job) == expected));
    }
  }
}

TEST_CASE("the layers with matrix products, but for the head, take their backward in halves") {
  const Gpt2Folder folder;
  Job job = folder.job(2);
  job.keys["headrace.schedule"] = "zb-h1";
  std::array<std::atomic<int>, 4> weight_halves{};
  unwrap(job.run([&](Rank rank) {
    rank.watch = [&](const headrace_work* work) {
      if (headrace_work_kind(work) == HEADRACE_WORK_BACKWARD_WEIGHT) {
        ++weight_halves.at(headrace_work_layer(work));
      }
    };
    (void)rank.train({text(2, 8), text(2, 8), text(2, 8)});
  }));
  CHECK(std::vector<int>(weight_halves.begin(), weight_halves.end()) == std::vector{0, 3, 3, 0});
}

TEST_CASE("a model reads the weights of the engine whose item it computes") {
  const std::vector data{products(0), products(1), products(2)};
  const Job job{mlp};
  unwrap(job.run([&](const Rank& first) {
    const double untrained = headrace_result_loss(first.train(data).get());
    unwrap(job.run([&](Rank second) {
      second.model = first.model;
      CHECK(headrace_result_loss(second.train(data).get()) == untrained);
      const double trained = headrace_result_loss(second.train(data).get());
      CHECK(trained != untrained);
      CHECK(headrace_result_loss(first.train(data).get()) == trained);
    }));
  }));
}

TEST_CASE("a host may keep a stash of its own beside the layers'") {
  const Gpt2Folder folder;
  int stashes = 0;
  unwrap(folder.job(1).run([&](Rank rank) {
    rank.watch = [&](const headrace_work* work) {
      if (headrace_work_kind(work) == HEADRACE_WORK_FORWARD) {
        DLTensor view;
        expect(headrace_work_allocate_stash(const_cast<headrace_work*>(work), nullptr,
                                            HEADRACE_DTYPE_F32, 0, nullptr, &view));
      } else {
        stashes += headrace_work_has_stash(work, nullptr);
      }
    };
    (void)rank.train({text(2, 8)});
  }));
  CHECK(stashes > 0);
}

TEST_CASE("perplexity is the exponential of the mean over all labelled tokens") {
  const Gpt2Folder folder;
  const std::vector<MicroBatch> data{text(3, 24), text(1, 2)};
  // Of 72 and 2 tokens, 10 and none are ignored.
  const double mean =
      (62 * loss_of(folder.job(), data[0]) + 2 * loss_of(folder.job(), data[1])) / 64;
  Job job = folder.job(2);
  job.keys["pipeline.activation_checkpoint_interval"] = GENERATE("0", "1");
  unwrap(job.run([&](const Rank& rank) {
    const std::array results{rank.evaluate(data), rank.train(data)};
    for (const auto& result : results) {
      if (rank.index == 0) {
        CHECK(metric_of(result.get(), "CrossEntropy") == Approx(mean).epsilon(1e-9));
        CHECK(metric_of(result.get(), "Perplexity") == Approx(std::exp(mean)).epsilon(1e-9));
      }
    }
  }));
  unwrap(Job{mlp}.run([](const Rank& rank) {
    CHECK(headrace_result_metric_count(rank.train({products(1)}).get()) == 0);
  }));
}

TEST_CASE("a data set's micro-batches count their tokens") {
  const Gpt2Folder folder(0, 256);
  folder.write("text", std::string(5 * 7 + 1, 'a'));
  headrace_dataset* dataset = nullptr;
  headrace_batch* batch = nullptr;
  headrace_queue* queue = nullptr;
  expect(headrace_dataset_open((folder / "text").c_str(), 256, 24, 7, &dataset));
  expect(headrace_dataset_deal(dataset, 3, 0, 1));
  expect(headrace_batch_new(&batch));
  expect(headrace_queue_new(2, &queue));
  while (headrace_dataset_remaining(dataset) > 0) {
    expect(headrace_dataset_next(dataset, batch));
    expect(headrace_queue_push(queue, batch, 0));
  }
  std::int64_t tokens = 0;
  unwrap(folder.job().run([&](const Rank& rank) {
    (void)rank.train(queue, 2);
    expect(headrace_engine_counter(rank.engine, "tokens", &tokens));
  }));
  CHECK(tokens == 35);
  headrace_queue_free(queue);
  headrace_batch_free(batch);
  headrace_dataset_free(dataset);
}

TEST_CASE("measuring on rank 0 changes no bit, and takes only the model's own graph") {
  const Gpt2Folder folder(0.25);
  Job job = folder.job(2);
  job.edit_graph = [](const headrace_model* model, const headrace_config* config,
                      headrace_graph* graph) {
    const auto complaint = [&](const headrace_model* measured, headrace_graph* given) {
      return message_of(headrace_model_measure(measured, config, 3, 24, given));
    };
    CHECK_THAT(complaint(mlp().get(), graph), mentions("has 4 layers, but the model has 2"));
    CHECK_THAT(complaint(gpt2_by_hand().get(), graph), mentions("the model's is `attention`"));
    CHECK_THAT(complaint(new_model().get(), graph), mentions("not finished"));
    CHECK_THAT(complaint(nullptr, graph), mentions("is null"));
    CHECK_THAT(complaint(model, nullptr), mentions("`graph` is null"));
    expect(headrace_model_measure(model, config, 3, 24, graph));
  };
  CHECK((trace_of(job) == trace_of(folder.job())));
}

TEST_CASE("a large table's sparse gradient is the loss's true gradient") {
  constexpr std::int64_t vocabulary = 9001;
  const Gpt2Folder folder(0, vocabulary);
  const MicroBatch data = text(2, 11, vocabulary);
  Job job = folder.job(2);
  job.keys = {
      {"optimizer.params.lr", "0.01"},
      {"headrace.parameter_groups.rest.match", R"(["transformer.[hl]*", "transformer.wpe.*"])"},
      {"headrace.parameter_groups.rest.frozen", "true"}};
  unwrap(job.run([&](const Rank& rank) {
    // A small step of SGD lowers the loss by the rate times the squared norm of the true gradient.
    const auto step = rank.train({data});
    const double fall =
        headrace_result_loss(step.get()) - headrace_result_loss(rank.evaluate({data}).get());
    if (rank.index == 0) {
      CHECK(fall ==
            Approx(0.01 * std::pow(headrace_result_gradient_norm(step.get()), 2)).epsilon(0.03));
    }
  }));
}

TEST_CASE("frozen layers at the front stay as they are while the rest learns") {
  Job job{mlp,
          2,
          {{"headrace.parameter_groups.front.match", R"(["hidden.*"])"},
           {"headrace.parameter_groups.front.frozen", "true"}}};
  unwrap(job.run([](const Rank& rank) {
    const auto first_weight = [&] {
      DLTensor view;
      expect(headrace_engine_parameter(rank.engine,
                                       rank.index == 0 ? "hidden.weight" : "out.weight", &view));
      return *static_cast<float*>(view.data);
    };
    const float before = first_weight();
    (void)rank.train({products(1)});
    if ((first_weight() == before) != (rank.index == 0)) {
      throw std::runtime_error("the wrong weight has changed");
    }
  }));
}

TEST_CASE("evaluation drops nothing, and gives logits without targets") {
  const MicroBatch data = text(1, 2);
  const double loss = loss_of(Gpt2Folder(0).job(), data);
  unwrap(Gpt2Folder(0.5).job().run([&](const Rank& rank) {
    const auto result =
        rank.evaluate({{data.input}}, HEADRACE_RUN_KEEP_OUTPUTS | HEADRACE_RUN_NO_LOSS);
    DLTensor view;
    expect(headrace_result_output(result.get(), 0, nullptr, &view));
    REQUIRE(std::vector(view.shape, view.shape + view.ndim) == std::vector<std::int64_t>{1, 2, 29});
    double sum = 0;
    for (std::int64_t token = 0; token < 2; ++token) {
      const std::span logits(static_cast<const float*>(view.data) + 29 * token, 29);
      double odds = 0;
      for (const float logit : logits) {
        odds += std::exp(logit);
      }
      sum += std::log(odds) -
             logits[reinterpret_cast<const std::int64_t*>(data.targets->bytes.data())[token]];
    }
    CHECK(sum / 2 == Approx(loss).epsilon(1e-6));
  }));
}

TEST_CASE("a saved folder holds the same model, and a failed save holds nobody up") {
  const Gpt2Folder folder;
  const TemporaryFolder out;
  out.write("file", "");
  double loss = NAN;
  unwrap(folder.job(2).run([&](const Rank& rank) {
    const std::string under_file =
        message_of(headrace_model_save(rank.model, rank.engine, (out / "file/model").c_str()));
    const std::string over_file =
        message_of(headrace_model_save(rank.model, rank.engine, (out / "file").c_str()));
    (void)rank.train({text(2, 8)});
    expect(headrace_model_save(rank.model, rank.engine, (out / "new/model/").c_str()));
    const auto result = rank.evaluate({text(2, 8)});
    if (rank.index == 0) {
      CHECK_THAT(under_file, mentions("cannot make the folder"));
      CHECK_THAT(over_file, mentions("cannot make the folder"));
      loss = headrace_result_loss(result.get());
    }
  }));
  CHECK(out.names() == std::set<std::string>{"file", "new", "new/model", "new/model/config.json",
                                             "new/model/model.safetensors"});
  CHECK(loss_of({[&] { return open_model(out / "new/model"); }}, text(2, 8)) == loss);
}

TEST_CASE("a bad micro-batch is named on every stage") {
  const Gpt2Folder folder;
  const MicroBatch good = text(1, 2);
  const auto ids = [](std::int64_t second) {
    return HostTensor(HEADRACE_DTYPE_I64, {1, 2}, std::vector<std::int64_t>{0, second});
  };
  const HostTensor reals(HEADRACE_DTYPE_F32, {1, 2}, std::vector<float>{1, 2});
  const auto complaint = [](const Job& job, const MicroBatch& data) {
    return message_of(job.run([&](const Rank& rank) { (void)rank.train({data}); }));
  };
  const std::vector<std::pair<MicroBatch, std::string>> cases{
      {{ids(29), good.targets}, "token 29 (row 0, position 1) is outside the vocabulary of 29"},
      {{ids(-100), good.targets}, "token -100"},
      {{good.input, ids(29)}, "target 29 (row 0, position 1)"},
      {{good.input, ids(-1)}, "target -1"},
      {{good.input}, "no tensor \"targets\""},
      {{good.input, text(2, 1).targets}, "the targets are i64[2, 1]"},
      {{reals, good.targets}, "token ids are f32[1, 2]"},
      {{good.input, reals}, "targets are f32[1, 2]"},
      {text(1, 25), "25 tokens, but the model has only 24 positions"},
  };
  for (const auto& [data, reason] : cases) {
    CHECK_THAT(complaint(folder.job(2), data), mentions(reason));
  }
  CHECK_THAT(complaint({mlp}, {ids(1), reals}), mentions("is i64[1, 2], but must be f32[..., 2]"));
  CHECK_THAT(complaint({mlp}, {*products(1).targets, reals}),
             mentions("is f32[32, 1], but must be"));
  CHECK_THAT(complaint({mlp}, {reals, reals}), mentions("the predictions are f32[1, 1]"));
}

TEST_CASE("the layers say that they stay in fp32") {
  const Gpt2Folder folder;
  Job job = folder.job();
  job.keys = {{"fp16.enabled", "true"}};
  unwrap(job.run([](const Rank& rank) {
    REQUIRE(headrace_model_notice_count(rank.model) == 1);
    CHECK_THAT(headrace_model_notice(rank.model, 0), mentions("fp16.enabled") && mentions("fp32"));
    CHECK(headrace_model_notice(rank.model, 1) == nullptr);
  }));
  CHECK((trace_of(job) == trace_of(folder.job())));  // A loss scale is a power of two.
}

TEST_CASE("a mistake in composing is named, and changes nothing") {
  const auto owner = new_model();
  headrace_model* model = owner.get();
  headrace_graph* graph = nullptr;
  CHECK_THAT(message_of(headrace_model_add_cross_entropy(model)), mentions("must follow"));
  CHECK_THAT(message_of(headrace_model_add_attention(model, 1, 0, 0)), mentions("must follow"));
  CHECK_THAT(message_of(headrace_model_add_linear(model, "a", 4, 0)), mentions("must be positive"));
  CHECK_THAT(message_of(headrace_model_add_linear(model, nullptr, 4, 6)),
             mentions("headrace_model_add_linear: `name` is null"));
  expect(headrace_model_add_linear(model, "a", 4, 6));
  CHECK_THAT(message_of(headrace_model_add_linear(model, "b", 5, 6)),
             mentions("reads a width of 5"));
  CHECK_THAT(message_of(headrace_model_add_linear(model, "a", 6, 6)), mentions("cannot be shared"));
  CHECK_THAT(message_of(headrace_model_add_embedding(model, "e", 9, 6)),
             mentions("first operation"));
  CHECK_THAT(message_of(headrace_model_add_attention(model, 4, 0, 0)), mentions("4 heads"));
  CHECK_THAT(message_of(headrace_model_add_dropout(model, NAN)), mentions("less than 1"));
  CHECK_THAT(message_of(headrace_model_end_residual(model)), mentions("no residual"));
  expect(headrace_model_begin_residual(model, "skip"));
  CHECK_THAT(message_of(headrace_model_begin_residual(model, "inner")), mentions("do not nest"));
  expect(headrace_model_add_linear(model, "b", 6, 3));
  CHECK_THAT(message_of(headrace_model_end_residual(model)), mentions("cannot end at 3"));
  CHECK_THAT(message_of(headrace_model_add_cross_entropy(model)), mentions("has not ended"));
  expect(headrace_model_add_head(model, "c", 6, 3));
  expect(headrace_model_end_residual(model));
  CHECK_THAT(message_of(headrace_model_graph(model, &graph)), mentions("not finished"));
  expect(headrace_model_add_cross_entropy(model));
  CHECK_THAT(message_of(headrace_model_add_gelu(model)), mentions("has ended"));
  CHECK(headrace_model_parameter_elements(model) == (4 * 6 + 6) + (6 * 3 + 3) + 6 * 3);
}

TEST_CASE("null and wrong handles, and calls out of order, are errors") {
  const auto other = gpt2_by_hand();
  CHECK(headrace_model_vocabulary(other.get()) == 29);
  CHECK(headrace_model_positions(other.get()) == 24);
  CHECK(headrace_model_vocabulary(nullptr) == -1);
  CHECK_THAT(message_of(headrace_model_add_gelu(nullptr)), mentions("headrace_model is null"));
  unwrap(Job{mlp}.run([&](const Rank& rank) {
    headrace_config* made = nullptr;
    expect(headrace_config_new(&made));
    const Owned<headrace_config> config(made, headrace_config_free);
    auto* not_an_engine = reinterpret_cast<headrace_engine*>(made);
    CHECK_THAT(message_of(headrace_model_compute(rank.engine, nullptr)), mentions("is not one"));
    CHECK_THAT(message_of(headrace_model_compute(rank.model, nullptr)), mentions("`work` is null"));
    CHECK_THAT(message_of(headrace_model_attach(rank.model, rank.engine, made)),
               mentions("already"));
    CHECK_THAT(message_of(headrace_model_attach(other.get(), rank.engine, nullptr)),
               mentions("is null"));
    CHECK_THAT(message_of(headrace_model_attach(other.get(), not_an_engine, made)),
               mentions("is not one"));
    CHECK_THAT(message_of(headrace_model_attach(other.get(), rank.engine, made)),
               mentions("this model's graph"));
    CHECK_THAT(message_of(headrace_model_save(other.get(), rank.engine, "unused")),
               mentions("not attached"));
    CHECK_THAT(message_of(headrace_model_save(rank.model, nullptr, "unused")), mentions("is null"));
  }));

  std::string line(10, '?');
  expect(headrace_model_describe_kernels(line.data(), 10));
  CHECK(line == std::string("fp32 with") + '\0');
}
