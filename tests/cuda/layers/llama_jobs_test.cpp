// A Llama folder on a GPU, through model.h and generator.h.
#include <headrace/generator.h>

#include <numeric>

#include "cuda/layers/gpu_jobs.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

HostTensor list_of(const std::vector<std::int32_t>& numbers) {
  return {HEADRACE_DTYPE_I32, {std::ssize(numbers)}, numbers};
}

// Records of these lengths, packed into one row.
MicroBatch records(const std::vector<std::int32_t>& lengths) {
  std::vector<std::int32_t> offsets{0};
  std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(offsets));
  MicroBatch packed = text(1, offsets.back());
  std::vector<std::int32_t> labelled;
  const auto* targets = reinterpret_cast<const std::int64_t*>(packed.targets.value().bytes.data());
  for (std::int32_t place = 0; place < offsets.back(); ++place) {
    if (targets[place] >= 0) {
      labelled.push_back(place);
    }
  }
  packed.others = {{"offsets", list_of(offsets)}, {"labelled", list_of(labelled)}};
  return packed;
}

// Its weights are in bf16, and its heads suit the fused kernels.
struct LlamaFolder : TemporaryFolder {
  LlamaFolder() {
    const TemporaryFolder empty;
    empty.write("config.json", R"({"model_type": "llama", "vocab_size": 29, "hidden_size": 20,
      "intermediate_size": 27, "num_hidden_layers": 1, "num_attention_heads": 4, "head_dim": 8,
      "num_key_value_heads": 2, "max_position_embeddings": 24, "pad_token_id": 0,
      "tie_word_embeddings": true, "initializer_range": 0.3})");
    unwrap(Job{[&] { return open_model(empty.path()); }}.run([&](const Rank& rank) {
      expect(headrace_model_set_save_format(rank.model, HEADRACE_DTYPE_BF16, 0));
      expect(headrace_model_save(rank.model, rank.engine, path().c_str()));
    }));
  }

  [[nodiscard]] Job job(bool has_lora, int stages = 1) const {
    const auto open = [this, has_lora] {
      auto model = open_model(path());
      if (has_lora) {
        expect(headrace_model_add_lora(model.get(), 3, 0, 0.1, nullptr));
      }
      return model;
    };
    return {open, stages};
  }
};

Trace trace_on_records(const Job& job) {
  const TemporaryFolder out;
  Trace trace;
  unwrap(job.run([&](const Rank& rank) {
    const std::vector data{records({7, 24, 1}), records({3, 0, 5})};
    for (int step = 0; step < 3; ++step) {
      const auto result = step < 2 ? rank.train(data) : rank.evaluate(data);
      if (rank.index == 0) {
        trace.losses.push_back(headrace_result_loss(result.get()));
      }
    }
    expect(headrace_model_set_save_format(rank.model, HEADRACE_DTYPE_F32, 0));
    expect(headrace_model_save(rank.model, rank.engine, out.path().c_str()));
  }));
  trace.weights = unwrap(read_whole_file(out / "model.safetensors", 1 << 20));
  return trace;
}

Owned<headrace_generator> generator_on(const Rank& rank) {
  const std::vector<std::int64_t> prompt{5, 17, 2, 9};
  headrace_generator* generator = nullptr;
  expect(headrace_generator_new(rank.model, rank.engine, prompt.data(), std::ssize(prompt), 12,
                                &generator));
  expect(headrace_generator_set_end_tokens(generator, nullptr, 0));
  return {generator, headrace_generator_free};
}

std::int64_t next_token(headrace_generator* generator) {
  std::int64_t token = 0;
  expect(headrace_generator_next(generator, &token));
  return token;
}

}  // namespace

TEST_CASE("Llama trains on packed records as on the CPU, with the same bits on any layout") {
  NEED_GPU();
  const bool is_narrow = GENERATE(false, true);
  const bool has_lora = GENERATE(false, true);
  CAPTURE(is_narrow, has_lora);
  const LlamaFolder folder;
  const Trace trace = trace_on_records(on_gpu_0(folder.job(has_lora), is_narrow));
  check_losses_near(trace, trace_on_records(folder.job(has_lora)), is_narrow);
  CHECK(trace.losses.back() < 0.95 * trace.losses.front());

  Job job = on_gpu_0(folder.job(has_lora, 2), is_narrow);
  job.keys["headrace.schedule"] = "zb-h1";
  job.keys["pipeline.activation_checkpoint_interval"] = "1";
  CHECK((trace_on_records(job) == trace));
}

TEST_CASE(
    "an adapter trains on quantized weights as on the CPU, with the same bits on two stages") {
  NEED_GPU();
  const LlamaFolder folder;
  for (const auto& [format, is_narrow] : {std::pair{"int8", true}, {"nf4", false}}) {
    const auto open = [&folder, name = format] {
      auto model = folder.job(true).make_model();
      expect(headrace_model_quantize(model.get(), name));
      return model;
    };
    const Trace trace = trace_on_records(on_gpu_0({open}, is_narrow));
    check_losses_near(trace, trace_on_records({open}), is_narrow);
    CHECK((trace_on_records(on_gpu_0({open, 2}, is_narrow)) == trace));
  }
}

TEST_CASE("generating gives the CPU's tokens, on one stage and on two") {
  NEED_GPU();
  const auto tokens_of = [](const Job& job) {
    std::vector<std::int64_t> tokens;
    unwrap(job.run([&](const Rank& rank) {
      const auto generator = generator_on(rank);
      expect(headrace_generator_set_sampling(generator.get(), 1, 1, 7));
      while (headrace_generator_is_done(generator.get()) == 0) {
        const std::int64_t token = next_token(generator.get());
        if (rank.index == 0) {
          tokens.push_back(token);
        }
      }
    }));
    return tokens;
  };
  const LlamaFolder folder;
  const std::vector<std::int64_t> expected = tokens_of(folder.job(true));
  CHECK(std::set(expected.begin(), expected.end()).size() > 4);
  CHECK(tokens_of(on_gpu_0(folder.job(true))) == expected);
  CHECK(tokens_of(on_gpu_0(folder.job(true, 2))) == expected);
  CHECK(tokens_of(on_gpu_0(folder.job(true, 2), true)) ==
        tokens_of(on_gpu_0(folder.job(true), true)));
}

TEST_CASE("wrong offsets or labelled places fail the job, as on the CPU") {
  NEED_GPU();
  const LlamaFolder folder;
  const auto complaint = [&](const char* name, const std::vector<std::int32_t>& numbers,
                             std::int32_t tokens = 5) {
    MicroBatch wrong = records({tokens});
    wrong.others.at(name) = list_of(numbers);
    return message_of(on_gpu_0(folder.job(false), true).run([&](const Rank& rank) {
      (void)rank.train({wrong});
    }));
  };
  CHECK_THAT(complaint("offsets", {0, 6, 5}), mentions("an offset is outside the micro-batch"));
  for (const std::vector<std::int32_t>& offsets : {std::vector{0, 4, 2, 5}, {1, 5}, {0, 4}}) {
    CHECK_THAT(complaint("offsets", offsets), mentions("the offsets must rise from 0"));
  }
  CHECK_THAT(complaint("offsets", {0, 2, 27}, 27), mentions("25, at [1], is not from 0 to 24"));

  CHECK(complaint("labelled", {0, 1, 3, 4}) == message_of(Status()));
  CHECK_THAT(complaint("labelled", {0, 1, 3, 2'000'000'000}),
             mentions("a labelled place is outside the micro-batch"));
  for (const std::vector<std::int32_t>& places :
       {std::vector{0, 1, 3}, {0, 1, 2, 3, 4}, {0, 1, 1, 3, 4}, {}}) {
    CHECK_THAT(complaint("labelled", places), mentions("must list, in order"));
  }
}

TEST_CASE("packed records and a blocked loss cost a steady step no wait and no allocation") {
  const stand_in::Controls* controls = stand_in::controls();
  if (controls == nullptr) {
    SKIP("only the stand-in counts waits");
  }
  const LlamaFolder folder;
  const bool is_narrow = GENERATE(false, true);
  unwrap(on_gpu_0(folder.job(true), is_narrow).run([&](const Rank& rank) {
    check_steady(*controls, 1, [&] { (void)rank.train({records({4, 3}), records({1, 2, 2})}); });
  }));
}
