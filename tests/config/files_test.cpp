// Config files as people have them.
#include <filesystem>
#include <random>

#include "config/config.hpp"
#include "config/text.hpp"
#include "support/testing.hpp"

using namespace headrace;
using namespace headrace::testing;
using namespace std::string_literals;

namespace {

Config parsed(std::string_view text) { return unwrap(Config::parse(text)); }

// The first failure on the way from text to settings.
std::string refusal(std::string_view text) {
  const Result<Config> config = Config::parse(text);
  return config.ok() ? message_of(resolve_settings(config.value(), 1)) : message_of(config);
}

std::string notices_of(const Config& config) {
  std::string lines;
  for (const std::string& notice : config.notices()) {
    lines += notice + "\n";
  }
  return lines;
}

}  // namespace

TEST_CASE("every way of writing the same settings gives the same settings") {
  const auto expected = shared_terms(parsed(R"({"train_batch_size": 500, "fp16": {"enabled": true},
    "optimizer": {"type": "Adam", "params": {"lr": 0.25, "betas": [0.5, 0.75]}}})"),
                                     1);
  CHECK(expected != shared_terms(parsed("{}"), 1));
  const std::string text = GENERATE(
      // Comments of three kinds, and trailing commas.
      R"(// top
      { "train_batch_size": 500, # "train_batch_size": 1,
        "fp16": /* } */ {"enabled": true// on
        ,}, "optimizer": {"type": "Adam", "params": {"lr": 0.25/**/, "betas": [0.5, 0.75,],},}, }
      # end)"s,
      // A byte-order mark, CRLF, and a comment in Latin-1.
      "\xef\xbb\xbf{\r\n\"train_batch_size\": 500 # \xe9t\xe9\r\nfp16: {enabled: true}\r\n"
      "optimizer: {type: Adam\r\nparams: {lr: 0.25\r\nbetas: [0.5\r\n0.75]}}}\r\n"s,
      // Numbers and booleans in quotes, an exponent for an integer, and nulls.
      R"({"train_batch_size": 5e2, "fp16": {"enabled": "true", "loss_scale": null}, "bf16": null,
      "gradient_clipping": null, "scheduler": {},
      "optimizer": {"type": "Adam", "params": {"lr": "2.5E-1", "betas": ["0.5", ".75"]}}})"s,
      // Hjson with no quotes, commas or outer braces.
      R"(train_batch_size: 500.0
      fp16: {
        enabled: true
      }
      optimizer:
      {
        type: Adam  # the usual
        params: {lr: +0.25, betas: [0.5, 0.75]}
      })"s,
      // What Python prints for a dictionary.
      R"({'train_batch_size': '500', 'fp16': {'enabled': True}, 
      'bf16': None, 'optimizer': {'type': 'Adam', 'params': {'lr': 0.25, 'betas': [0.5, 0.75]}}})"s,
      // Dotted keys, escapes, triple quotes and no-break spaces.
      "\u00a0train_batch_size:\u00a0500\u00a0, \"fp16\\u002eenabled\": 1\n"
      "optimizer.type: '''\n Adam\n''', optimizer.params: {lr: 0.25, betas: '0.5, 0.75'}"s);
  CAPTURE(text);
  CHECK(shared_terms(parsed(text), 1) == expected);
  CHECK(parsed(text).notices().empty());
}

TEST_CASE("an infinite count, as Python writes it, is the largest integer") {
  CHECK(parsed("{'steps_per_print': inf}").find<std::int64_t>("steps_per_print") == INT64_MAX);
}

TEST_CASE("text keeps what looks like syntax") {
  const auto path = [](const std::string& written) -> std::string {
    return unwrap(parsed("tensorboard.output_path: " + written).text("tensorboard.output_path"));
  };
  CHECK(path(R"("a#b // {c}, \"d\"\\")") == R"(a#b // {c}, "d"\)");
  CHECK(path("s3://logs/run#3 two  // where") == "s3://logs/run#3 two");
  CHECK(path(R"("\u00e9\u20ac\ud83d\ude00")") == "\u00e9\u20ac\U0001f600");
}

TEST_CASE("syntax errors give the line and the column") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"{\n  \"a\": 1 \"b\": 2}", "line 2, column 10: expected ',' or '}'"},
      {"{\r\n\r\n \"\u00e9\" 1}", "line 3, column 6: expected ':'"},
      {"{\r\r\"a\": }", "line 3, column 6: expected a value"},
      {"{\"a\": {\n\"b\": 1,\n", "line 3, column 1: expected the '}' that closes line 1, column 7"},
      {"{\"a\": \"b,\n\"c\": 1}", "line 1, column 7: this string is not closed"},
      {"{} /* and", "line 1, column 4: this comment is never closed"},
      {"{}\n{}", "line 2, column 1: expected nothing more"},
      {"{a: 1,, b: 2}", "line 1, column 7: expected a key"},
      {"{a: [0.9 0.95]}", "line 1, column 10: expected ',' or ']'"},
      {"{gradient_clipping: 0,5}", "line 1, column 24: expected ':' after the key \"5\""},
      {R"({a: "C:\data"})", "line 1, column 8: unknown escape"},
      {R"({a: "C:\users"})", "line 1, column 8: \\u needs four"},
      {R"({a: "\ud800"})", "line 1, column 6: this escape is not a character"},
      {"{\u201ca\u201d: 1}", "line 1, column 2: this is a curly quote"},
      {"[1]", "line 1, column 1: expected an object"},
      {" // nothing\n", "no settings"},
  }));
  CHECK_THAT(refusal(text), mentions(message));
}

TEST_CASE("values of the wrong type or range are refused where they stand") {
  CHECK(refusal("{\n train_batch_size: 2.5}") ==
        "line 2, column 2: train_batch_size must be an integer from 1 to 1e+15, not \"2.5\"");
  for (const char* text :
       {"train_batch_size: 0", "train_batch_size: inf", "train_batch_size: '1,000'",
        "train_batch_size: true", "train_batch_size: [8]", "train_batch_size: {}",
        "gradient_clipping: -1", "gradient_clipping: nan", "gradient_clipping: 1e999",
        "gradient_clipping: ''", "fp16.enabled: 2", "optimizer.params.betas: [0.9]",
        "optimizer.params.betas: [0.9, 1]", "headrace.partition: [2, 0]", "headrace.seed: 1e19",
        "headrace.wait_limit_seconds: 0"}) {
    CAPTURE(text);
    CHECK_THAT(refusal(text), mentions(" must be "));
  }
  CHECK_THAT(refusal("fp16: true"), mentions("fp16 is a section"));
  CHECK_THAT(refusal("tensorboard: true"), mentions("tensorboard is a section"));
  CHECK(unwrap(resolve_settings(parsed("headrace.seed: 9007199254740993"), 1)).seed ==
        9007199254740993U);
}

TEST_CASE("a key that is given twice is refused") {
  CHECK(refusal("{fp16: {}\n fp16: {}}") ==
        "line 2, column 2: \"fp16\" is given twice, first on line 1");
  CHECK_THAT(refusal("bf16: {enabled: true}\nbfloat16.enabled: false"),
             mentions("bf16.enabled is given twice, first at line 1, column 8"));
}

TEST_CASE("other encodings are named") {
  CHECK_THAT(refusal("\xff\xfe{\0}\0"s), mentions("UTF-16"));
  CHECK_THAT(refusal("\xfe\xff\0{\0}"s), mentions("UTF-16"));
  CHECK_THAT(refusal("{\0}\0"s), mentions("UTF-16"));
  CHECK_THAT(refusal("\xff\xfe\0\0{\0\0\0"s), mentions("UTF-32"));
  CHECK_THAT(refusal("{wandb: {team: \"caf\xe9\"}}"),
             mentions("column 16: this text is not UTF-8"));
  for (const char* bytes : {"\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"}) {
    CHECK_THAT(refusal("wandb.team: '"s + bytes + "'"), mentions("not UTF-8"));
  }
  CHECK_THAT(refusal("\x1f\x8b\x08\0\0\0"s), mentions("binary"));
}

TEST_CASE("size and nesting have limits") {
  CHECK(Config::parse("{}" + std::string(hjson::max_bytes - 2, ' ')).ok());
  CHECK_THAT(refusal("{}" + std::string(hjson::max_bytes - 1, ' ')), mentions("1048576 bytes"));
  CHECK_THAT(message_of(Config::load("/dev/zero")), mentions("1048576 bytes"));

  const auto nested = [](std::size_t depth) {
    return "{aio: " + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "}";
  };
  CHECK(Config::parse(nested(32)).ok());
  CHECK_THAT(refusal(nested(33)), mentions("32 levels"));
  CHECK_THAT(refusal(nested(400'000)), mentions("32 levels"));

  std::string many = "aio: [";
  for (int index = 0; index < hjson::max_values; ++index) {
    many += "1,";
  }
  CHECK_THAT(refusal(many + "]"), mentions("10000 values"));
}

TEST_CASE("auto takes the user's value, then the host's, then the derived or default one") {
  Config config = parsed(R"({"train_batch_size": "auto", "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": 3, "gradient_clipping": "auto",
    "optimizer": {"type": "AdamW", "params": {"lr": "auto", "eps": "auto"}},
    "scheduler": {"type": "WarmupDecayLR",
                  "params": {"warmup_max_lr": "auto", "total_num_steps": "auto"}}})");
  CHECK(!config.has("optimizer.params.lr"));
  unwrap(config.set("optimizer.params.lr", "0.5"));
  unwrap(config.set_default("optimizer.params.lr", "0.125"));
  unwrap(config.set_default("train_micro_batch_size_per_gpu", "4"));
  unwrap(config.set_default("gradient_accumulation_steps", "7"));
  CHECK(unwrap(resolve_settings(config, 1)).scheduler.total_steps == 0);
  unwrap(config.set_default("scheduler.params.total_num_steps", "90"));

  CHECK(unwrap(resolve_config(config, 1)).find<std::int64_t>("train_batch_size") == 12);
  const Settings settings = unwrap(resolve_settings(config, 1));
  CHECK(settings.scheduler.max_rate == 0.5);
  CHECK(settings.scheduler.total_steps == 90);
  CHECK(settings.optimizer.epsilon == 1e-8);
  CHECK(settings.gradient_clipping == 1);
}

TEST_CASE("ignored keys are listed once, with the reason") {
  Config config = parsed(R"(memory_breakdown: true, wandb: {enabled: true, project: p}
    zero_optimization: {offload_optimizer: {device: cpu, pin_memory: true}, cpu_offload_params: true}
    pipeline: {activation_checkpoint_interval: 0}, _comment: mine, my_tool: {a: 1, b: 2}
    optimizer: {type: SGD, params: {eps: 1e-6}}, scheduler: {params: {warmup_num_steps: 5}})");
  unwrap(config.set("memory_breakdown", "true"));
  unwrap(config.set_default("scheduler.params.total_num_steps", "9"));
  CHECK(notices_of(config) ==
        "ignoring memory_breakdown: Headrace has only wall_clock_breakdown and its own trace\n"
        "ignoring wandb: the engine does not read it, though headrace.torch does\n"
        "ignoring zero_optimization.offload_optimizer.pin_memory: it tunes DeepSpeed's own "
        "implementation\n"
        "ignoring zero_optimization.cpu_offload_param: zero_optimization.stage is \"0\"\n"
        "ignoring optimizer.params.eps: optimizer.type is \"SGD\"\n"
        "ignoring scheduler.params.warmup_num_steps: scheduler.type is not set\n"
        "ignoring \"_comment\", \"my_tool\": unknown to Headrace\n");
  CHECK(unwrap(resolve_settings(config, 1)).telemetry.has_monitor);
}

TEST_CASE("a rate that the scheduler overrides is not lost quietly") {
  const std::string optimizer = "optimizer: {type: Adam, params: {lr: 0.5}}\n";
  CHECK_THAT(notices_of(parsed(optimizer + "scheduler.type: WarmupDecayLR")),
             mentions("warmup_max_lr, which is 0.001 by DeepSpeed's default"));
  CHECK(parsed(optimizer + "scheduler.type: WarmupLR").notices().empty());
}

TEST_CASE("what would change the mathematics is refused by name") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"zero_optimization: {offload_param: {device: tape}}", "offload_param.device \"tape\""},
      {"optimizer: {params: {freeze_step: 2}, type: OneBitAdam}",
       "\"OneBitAdam\" is not supported"},
      {"optimizer: {params: {max_coeff: 2}, type: Lamb}", "\"Lamb\" is not supported"},
      {"scheduler: {type: StepLR, params: {step_size: 2}}", "\"StepLR\" is not supported"},
      {"optimizer.params.amsgrad: true", "AMSGrad"},
      {"optimizer.params.max_grad_norm: 1.0", "gradient_clipping"},
      {"amp: {enabled: true, opt_level: O1}", "amp.enabled \"true\" is not supported"},
      {"sparse_attention: {mode: fixed}", "sparse_attention is not supported"},
      {"zero_optimization.zero_quantized_gradients: true", "ZeRO++"},
      {"zero_optimization: {zenflow: {}}", "zenflow is not supported"},
      {"tensor_parallel: {enabled: true}", "tensor parallelism"},
      {"tensor_parallel: {tp: {tp_size: 2}}", "tensor parallelism"},
      {"steps_per_print: 1, sequence_parallel_size: 2", "sequence parallelism"},
      {"steps_per_print: 1, quantization: {subchannel: {enabled: true}}", "quantizes"},
      {"data_efficiency: {enabled: false, data_routing: {random_ltd: {enabled: true}}}", "tokens"},
      {"data_efficiency: {data_sampling: {curriculum_learning: {enabled: true}}}", "the data"},
      {"data_types: {buffer_dtype: bf16}", "buffers"},
      {"data_types: {param_dtype: bf16}", "param_dtype is \"bf16\", but"},
      {"data_types: {param_dtype: fp32}, bf16.enabled: true", "choose bf16"},
  }));
  CHECK_THAT(refusal(text), mentions(message));
}

TEST_CASE("a refused feature passes once it is switched off") {
  Config config =
      parsed("zero_optimization.stage: 2, amp.enabled: true, sparse_attention.block: 4");
  unwrap(config.set("amp.enabled", "false"));
  unwrap(config.set("sparse_attention", "null"));
  CHECK(unwrap(resolve_settings(config, 1)).zero_stage == 2);
}

TEST_CASE("what asks for nothing new passes, and only what is off is said to be") {
  const Config config = parsed(R"(bf16.enabled: true, sequence_parallel_size: 1
    data_types: {param_dtype: bfloat16, buffer_dtype: fp32, grad_accum_dtype: fp32}
    tensor_parallel: {enabled: false, tp: {tp_size: 1}}, eigenvalue: {enabled: true}
    quantization: {subchannel: {enabled: false, dx: {format: int8}}})");
  unwrap(resolve_settings(config, 1));
  CHECK(notices_of(config) ==
        "ignoring data_types: Headrace sums gradients and updates weights in fp32\n"
        "ignoring eigenvalue: only quantize_training has a use for it\n"
        "ignoring quantization: its feature is off\n");
}

TEST_CASE("setting a section or key to null lifts any objection to it, and no other") {
  const auto [text, name] = GENERATE(table<std::string, std::string>({
      {"pipeline: {schedule: 1F1B}", "pipeline"},
      {"pipeline: {schedule: 1F1B}", "pipeline.schedule"},
      {"pipeline: {stages: 0}", "pipeline"},
      {"zero_optimization: 2", "zero_optimization"},
      {"bfloat16: true", "bf16"},
      {"bf16.enabled: true, bfloat16.enabled: true", "bfloat16"},
      {"optimiser: {type: SGD}", "optimiser"},
      {"optimizer: {type: Lamb, params: {max_coeff: 2}}", "optimizer"},
      {"scheduler: {params: {warmup_max_lr: [1, 2]}}", "scheduler.params"},
      {"tensor_parallel: {enabled: true}", "tensor_parallel"},
  }));
  CAPTURE(text);
  Config config = parsed(text + "\ngradient_clipping: 0.5");
  unwrap(config.set("fp16", "null"));
  unwrap(config.set_default("pipeline.stages", "1"));
  CHECK_THAT(message_of(resolve_settings(config, 1)), mentions("line 1, column "));
  unwrap(config.set(name, "null"));
  CHECK(unwrap(resolve_settings(config, 1)).gradient_clipping == 0.5);
  CHECK(config.notices().empty());
}

TEST_CASE("a value replaces a file's wrong one, and null must name something") {
  Config config = parsed("gradient_clipping: -1, my_tool: 1");
  unwrap(config.set("gradient_clipping", "2"));
  CHECK(unwrap(resolve_settings(config, 1)).gradient_clipping == 2);
  unwrap(config.set("my_tool", "null"));
  CHECK(config.notices().empty());
  CHECK_THAT(message_of(config.set("optimiser", "null")), mentions("unknown key"));
}

TEST_CASE("a misspelt key is refused, with the nearest one") {
  const auto [text, meant] = GENERATE(table<std::string, std::string>({
      {"gradient_cliping: 1", "gradient_clipping"},
      {"gradient_clip: 1", "gradient_clipping"},
      {"trainMicroBatchSizePerGpu: 1", "train_micro_batch_size_per_gpu"},
      {"optimiser: {type: SGD}", "optimizer"},
      {"optimiser.kind: SGD", "optimizer"},
      {"pipeline_stages: 2", "pipeline.stages"},
      {"zero_optimization: {zero_stage: 1}", "zero_optimization.stage"},
      {"FP16: {enabled: true}", "fp16"},
      {"optimizer: {lr: 1}", "optimizer.params.lr"},
      {"optimizer: {params: {epsilon: 1}}", "optimizer.params.eps"},
      {"tensorboard: {enable: true}", "tensorboard.enabled"},
      {"headrace: {parameter_groups: {a: {frozn: true}}}", "headrace.parameter_groups.a.frozen"},
  }));
  CHECK_THAT(refusal(text), mentions("(did you mean \"" + meant + "\"?)"));
}

TEST_CASE("an unknown key that cannot be a slip is listed, with any guess") {
  CHECK_THAT(notices_of(parsed("steps_per_print: 1, weight_decay: 0.1")),
             mentions("optimizer.params.weight_decay"));
  CHECK_THAT(notices_of(parsed("steps_per_print: 1, dump_stat: true")),
             mentions("did you mean \"dump_state\""));
  CHECK_THAT(notices_of(parsed("fp16: {enabled: true, opt_level: O2}")),
             mentions("fp16.opt_level"));
  CHECK_THAT(notices_of(parsed("optimizer: {type: SGD, note: old}")), mentions("optimizer.note"));
}

TEST_CASE("another kind of file is not taken for a config") {
  CHECK_THAT(message_of(Config::load("tests/reference/model/config.json")),
             mentions("no DeepSpeed config"));
  std::string vocabulary = "steps_per_print: 1";
  for (int index = 0; index <= 100; ++index) {
    vocabulary += fmt::format(", word{}: 1", index);
  }
  CHECK_THAT(refusal(vocabulary), mentions("over 100 keys are unknown"));
}

TEST_CASE("no slip of one letter in a key that matters gets through") {
  std::minstd_rand random(1);
  for (const keys::Key& key : keys::active()) {
    std::string name(key.name);
    const std::size_t place = random() % std::min(name.size(), keys::groups.size());
    name[place] = '~';
    CAPTURE(name);
    CHECK_THAT(refusal("\"" + name + "\": 1"), mentions("unknown key"));
  }
}

TEST_CASE("a damaged file gives settings or an error in UTF-8") {
  const std::string whole = R"({"train_batch_size": 8, /* c */ optimizer: {"type": 'SGD', # c
    "params": {"betas": [0.5, 5e-1]}}, "wandb": {"team": "\u00e9 é"}})";
  for (std::size_t length = 0; length < whole.size(); ++length) {
    CHECK(!Config::parse(whole.substr(0, length)).ok());
  }
  std::minstd_rand random(2);
  for (int round = 0; round < 200; ++round) {
    std::string damaged = whole;
    damaged[random() % damaged.size()] = static_cast<char>(random());
    CHECK(text::is_utf8(refusal(damaged)));
  }
}

TEST_CASE("public projects' files load, or are refused for a stated reason") {
  const std::string folder = "../shared/configs/";
  if (!std::filesystem::exists(folder)) {
    SKIP(folder + " is absent");
  }
  const auto settings = [&](const std::string& name) {
    return resolve_settings(unwrap(Config::load(folder + name + ".json")), 2);
  };
  CHECK(unwrap(settings("pipeline_example")).accumulation_steps == 32);
  CHECK(unwrap(settings("pipeline_example_trailing_comma")).accumulation_steps == 16);

  const Settings transformers = unwrap(settings("transformers_zero2_auto"));
  CHECK(transformers.zero_stage == 2);
  CHECK(transformers.bucket_elements == 200'000'000);
  CHECK(!transformers.loss_scale.dynamic);

  const Settings transpeeder = unwrap(settings("transpeeder_zero1"));
  CHECK(transpeeder.accumulation_steps == 128);
  CHECK(transpeeder.loss_scale.initial == 4096);
  CHECK(transpeeder.optimizer.beta2 == 0.95);
  CHECK(transpeeder.telemetry.has_monitor);

  CHECK(unwrap(settings("alpaca_zero3_auto")).max_live_parameters == 1'000'000'000);
  CHECK_THAT(message_of(settings("gpt_neox_zero1")),
             mentions("gpt_neox_zero1.json: line 12, column 7: optimizer.type \"OneBitAdam\""));
}
