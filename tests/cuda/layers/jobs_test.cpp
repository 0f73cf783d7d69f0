// The layers on a GPU as a host sees them: through model.h, on the real engine. Stages share GPU 0.
#include <cmath>

#include "cuda/layers/gpu_jobs.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

template <typename Integer>
MicroBatch two_tokens(headrace_dtype dtype, const std::vector<Integer>& ids,
                      const std::vector<Integer>& targets) {
  return {{dtype, {1, 2}, ids}, HostTensor(dtype, {1, 2}, targets)};
}

}  // namespace

TEST_CASE("GPT-2 trains as on the CPU, and its bits depend on no layout, split or recomputation") {
  NEED_GPU();
  const bool is_narrow = GENERATE(false, true);
  const std::int64_t vocabulary = GENERATE(29, 8209);  // The larger table is declared sparse.
  const Gpt2Folder folder(0.25, vocabulary);
  const Trace trace = trace_of(on_gpu_0(folder.job(), is_narrow));
  check_losses_near(trace, trace_of(folder.job()), is_narrow);

  struct Arrangement {
    int stages;
    const char* schedule;
    const char* interval;
  };
  for (const Arrangement layout :
       {Arrangement{4, "zb-h1", "0"}, {2, "1f1b", "1"}, {2, "zb-v", "1"}}) {
    CAPTURE(is_narrow, vocabulary, layout.stages, layout.schedule, layout.interval);
    Job job = on_gpu_0(folder.job(layout.stages), is_narrow);
    job.keys["headrace.schedule"] = layout.schedule;
    job.keys["sparse_gradients"] = layout.stages == 4 ? "true" : "false";
    job.keys["pipeline.activation_checkpoint_interval"] = layout.interval;
    CHECK((trace_of(job) == trace));
  }
}

TEST_CASE("frozen layers at the front train as on the CPU") {
  NEED_GPU();
  const Gpt2Folder folder(0.25);
  Job job = folder.job(2);
  job.keys = {{"headrace.parameter_groups.front.match", R"(["transformer.w*"])"},
              {"headrace.parameter_groups.front.frozen", "true"}};
  check_losses_near(trace_of(on_gpu_0(job)), trace_of(job), false);
}

TEST_CASE("a model reads and predicts f32 whatever it computes in, and has no notice to give") {
  NEED_GPU();
  const auto predictions_of = [](const Job& job) {
    std::vector<float> predictions;
    unwrap(job.run([&](const Rank& rank) {
      (void)rank.train({products(1), products(2)});
      const auto result =
          rank.evaluate({{products(3).input}}, HEADRACE_RUN_KEEP_OUTPUTS | HEADRACE_RUN_NO_LOSS);
      DLTensor view;
      if (rank.index == 1) {
        expect(headrace_result_output(result.get(), 0, nullptr, &view));
        if (headrace_tensor_dtype(&view) == HEADRACE_DTYPE_F32) {
          const auto* first = static_cast<const float*>(view.data);
          predictions.assign(first, first + headrace_tensor_elements(&view));
        }
      } else {
        CHECK(headrace_model_notice_count(rank.model) == 0);
      }
    }));
    return predictions;
  };
  const std::vector<float> expected = predictions_of({mlp, 2});
  for (const bool is_narrow : {false, true}) {
    const std::vector<float> predictions = predictions_of(on_gpu_0({mlp, 2}, is_narrow));
    REQUIRE(predictions.size() == 32);
    for (std::size_t row = 0; row < predictions.size(); ++row) {
      CHECK(predictions[row] == Approx(expected[row]).margin(is_narrow ? 3e-2 : 1e-5));
    }
  }
}

TEST_CASE("ids and targets may have any integer dtype") {
  NEED_GPU();
  const Gpt2Folder folder(0, 40'000);
  const std::vector<MicroBatch> data{
      two_tokens<std::int8_t>(HEADRACE_DTYPE_I8, {3, 127}, {-100, 9}),
      two_tokens<std::uint8_t>(HEADRACE_DTYPE_U8, {4, 200}, {156, 255}),
      two_tokens<std::int16_t>(HEADRACE_DTYPE_I16, {5, 300}, {-100, 32'767}),
      two_tokens<std::uint16_t>(HEADRACE_DTYPE_U16, {6, 39'999}, {33'000, 1}),
      two_tokens<std::int32_t>(HEADRACE_DTYPE_I32, {7, 35'000}, {-100, 2}),
      two_tokens<std::uint32_t>(static_cast<headrace_dtype>(DType::u32), {8, 36'000}, {37'000, 3})};
  const auto mean_loss = [&](const Job& job) {
    double loss = NAN;
    unwrap(
        job.run([&](const Rank& rank) { loss = headrace_result_loss(rank.evaluate(data).get()); }));
    return loss;
  };
  CHECK(mean_loss(on_gpu_0(folder.job())) == Approx(mean_loss(folder.job())).epsilon(1e-6));
}

TEST_CASE("an id or a target out of range fails the job, even in a run's last micro-batch") {
  NEED_GPU();
  const Gpt2Folder folder;
  const Job job = on_gpu_0(folder.job(GENERATE(1, 2)));
  const bool trains = GENERATE(false, true);
  const auto complaint = [&](const MicroBatch& wrong) {
    return message_of(job.run([&](const Rank& rank) {
      (void)(trains ? rank.train({text(2, 5), wrong}) : rank.evaluate({text(2, 5), wrong}));
    }));
  };
  CHECK_THAT(complaint(two_tokens<std::int64_t>(HEADRACE_DTYPE_I64, {1, 29}, {1, 2})),
             mentions("micro-batch 1 failed: a token is outside the vocabulary: 29, at [0, 1], is "
                      "not from 0 to 28"));
  CHECK_THAT(complaint(two_tokens<std::int64_t>(HEADRACE_DTYPE_I64, {1, 2}, {-1, 2})),
             mentions("a target is outside the vocabulary: -1, at [0, 0], is not from 0 to 28"));
}

TEST_CASE("a steady step allocates nothing, and waits once however many micro-batches it has") {
  const stand_in::Controls* controls = stand_in::controls();
  if (controls == nullptr) {
    SKIP("only the stand-in counts waits");
  }
  const std::int64_t micro_batches = GENERATE(2, 16);
  const Gpt2Folder folder(0.25, 8209);
  Job job = on_gpu_0(folder.job(), true);
  job.keys["pipeline.activation_checkpoint_interval"] = "1";
  unwrap(job.run([&](const Rank& rank) {
    // One copy brings the losses and metrics back.
    check_steady(*controls, 1, [&] { (void)rank.train(std::vector(micro_batches, text(2, 8))); });
  }));
}

TEST_CASE("a failure of CUDA or cuBLAS ends the job, and is named") {
  const stand_in::Controls* controls = stand_in::controls();
  if (controls == nullptr) {
    SKIP("only the stand-in can be made to fail");
  }
  const Gpt2Folder folder;
  const auto complaint = [&](const char* call, int answer) {
    const std::string message = message_of(on_gpu_0(folder.job(2)).run([&](const Rank& rank) {
      if (rank.index == 0) {
        controls->fail(call, 1, answer);
      }
      (void)rank.train({text(2, 8), text(2, 8)});
    }));
    controls->fail("", 0, 0);
    return message;
  };
  constexpr int execution_failed = 13;
  CHECK_THAT(complaint("cublasGemmEx", execution_failed), mentions("cuBLAS cannot multiply"));
  CHECK_THAT(complaint("cublasGemmStridedBatchedEx", execution_failed),
             mentions("cuBLAS cannot multiply"));
}
