#include <array>
#include <map>

#include "config/config.hpp"
#include "step/learning_rate.hpp"
#include "support/testing.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

Result<Settings> settings_of(std::string_view text, int ranks = 1) {
  return resolve_settings(unwrap(Config::parse(text)), ranks);
}

std::string refusal_to_resolve(std::string_view text, int ranks = 1) {
  return message_of(settings_of(text, ranks));
}

using Rates = std::array<double, 12>;

// `expected` are the rates of the first updates, as printed by DeepSpeed 0.19.6 or 0.20.4.
void check_rates(std::string_view type, std::string_view parameters, const Rates& expected) {
  const std::string text = fmt::format(
      "optimizer: {{type: SGD, params: {{lr: 0.02}}}}, scheduler: {{type: {}, params: {{{}}}}}",
      type, parameters);
  const SchedulerSettings scheduler = unwrap(settings_of(text)).scheduler;
  std::int64_t update = 0;
  for (const double rate : expected) {
    ++update;
    CAPTURE(text, update);
    CHECK(learning_rate(scheduler, update) == Approx(rate).epsilon(1e-12));
  }
}

}  // namespace

TEST_CASE("a config built in code does not clip, and a file does") {
  const Settings built = unwrap(resolve_settings(Config(), 3));
  CHECK(built.gradient_clipping == 0);
  CHECK(built.stages == 3);
  CHECK(built.replicas == 1);
  CHECK(built.plan.schedule == "1f1b");
  CHECK(built.accumulation_steps == 1);
  CHECK(!built.micro_batch_samples);
  CHECK(built.optimizer.kind == OptimizerKind::none);
  CHECK(built.average_gradients);
  CHECK(built.loss_scale.initial == 1);
  CHECK(built.world.wait_limit == Seconds(1800));
  CHECK(unwrap(settings_of("{}")).gradient_clipping == 1);
}

TEST_CASE("a size may have a unit, if that has one meaning") {
  const auto bytes = [](std::string_view text) {
    Config config;
    const Status status = config.set("headrace.host_memory", text);
    return status.ok() ? unwrap(config.text("headrace.host_memory")) : message_of(status);
  };
  CHECK(bytes("6GiB") == "6442450944");
  CHECK(bytes("\"1.5 mib\"") == "1572864");
  CHECK(bytes("500MB") == "500000000");
  CHECK(bytes("2e9") == "2000000000");
  for (const char* wrong : {"6G", "0", "-1GiB", "GiB", "1e30TB", "6,5GiB", "inf"}) {
    CHECK_THAT(bytes(wrong), mentions("a size, such as 6GiB"));
  }
}

TEST_CASE("stages and replicas are derived from each other") {
  CHECK(unwrap(settings_of("pipeline: {stages: 2}", 6)).replicas == 3);
  CHECK(unwrap(settings_of("headrace: {replicas: 2}", 6)).stages == 3);
  CHECK_THAT(refusal_to_resolve("pipeline: {stages: 4}", 6),
             mentions("(4) does not divide 6 ranks"));
  CHECK_THAT(refusal_to_resolve("pipeline.stages: 2, headrace.replicas: 2", 6),
             mentions("pipeline.stages (2) x headrace.replicas (2) = 4, but there are 6 ranks"));
  CHECK_THAT(refusal_to_resolve("{}", 0), mentions("at least 1 rank"));
}

TEST_CASE("any two batch sizes give the third") {
  const auto sizes = [](std::string_view text) {
    Config config = unwrap(Config::parse(text));
    unwrap(config.set("headrace.replicas", "2"));
    const Config resolved = unwrap(resolve_config(config, 4));
    return fmt::format("{} = {} x {}", unwrap(resolved.text("train_batch_size")),
                       unwrap(resolved.text("train_micro_batch_size_per_gpu")),
                       unwrap(resolved.text("gradient_accumulation_steps")));
  };
  CHECK(sizes("train_batch_size: 30, train_micro_batch_size_per_gpu: 3") == "30 = 3 x 5");
  CHECK(sizes("train_batch_size: 30, gradient_accumulation_steps: 5") == "30 = 3 x 5");
  CHECK(sizes("train_micro_batch_size_per_gpu: 3, gradient_accumulation_steps: 5") == "30 = 3 x 5");
  CHECK(sizes("train_batch_size: 30, gradient_accumulation_steps: auto") == "30 = 15 x 1");
  CHECK(sizes("train_micro_batch_size_per_gpu: 3") == "6 = 3 x 1");
}

TEST_CASE("batch sizes that do not fit show the arithmetic") {
  CHECK_THAT(
      refusal_to_resolve(
          "train_batch_size: 30, train_micro_batch_size_per_gpu: 4, pipeline.stages: 1", 2),
      mentions("train_batch_size (30) is not a multiple of train_micro_batch_size_per_gpu (4) x "
               "replicas (2) = 8: gradient_accumulation_steps would be 3.75"));
  CHECK_THAT(refusal_to_resolve("train_batch_size: 30, gradient_accumulation_steps: 4"),
             mentions("be 7.5"));
  CHECK_THAT(refusal_to_resolve("train_batch_size: 30, train_micro_batch_size_per_gpu: 4\n"
                                "gradient_accumulation_steps: 2"),
             mentions("train_batch_size is 30, but train_micro_batch_size_per_gpu (4) x "
                      "gradient_accumulation_steps (2) x replicas (1) = 8"));
  CHECK_THAT(refusal_to_resolve("gradient_accumulation_steps: 2"), mentions("alone"));
  CHECK_THAT(
      refusal_to_resolve("train_micro_batch_size_per_gpu: 1e15, gradient_accumulation_steps: 1e15"),
      mentions("too large"));
}

TEST_CASE("a resolved config can be resolved again, for another world too") {
  const Config once = unwrap(resolve_config(Config(), 2));
  CHECK(once.has("gradient_accumulation_steps"));
  CHECK(unwrap(resolve_settings(once, 3)).stages == 3);
}

TEST_CASE("optimizers go by DeepSpeed's names, in any letter case") {
  const auto kind = [](std::string_view text) { return unwrap(settings_of(text)).optimizer.kind; };
  CHECK(kind("optimizer.type: adam") == OptimizerKind::adamw);
  CHECK(kind("optimizer: {type: Adam, params: {adam_w_mode: false}}") == OptimizerKind::adam);
  CHECK(kind("optimizer: {type: ADAMW, params: {adam_w_mode: false}}") == OptimizerKind::adamw);
  CHECK(kind("optimizer.type: sgd") == OptimizerKind::sgd);
  CHECK(kind("optimizer.type: host") == OptimizerKind::host);

  const OptimizerSettings adam = unwrap(settings_of("optimizer.type: Adam")).optimizer;
  CHECK(std::array{adam.learning_rate, adam.beta1, adam.beta2, adam.epsilon, adam.weight_decay} ==
        std::array{0.001, 0.9, 0.999, 1e-8, 0.0});
}

TEST_CASE("torch_adam brings the default decay of the PyTorch class that DeepSpeed would make") {
  const auto decay = [](std::string_view type, std::string_view parameters) {
    const std::string text =
        fmt::format("optimizer: {{type: {}, params: {{{}}}}}", type, parameters);
    return unwrap(settings_of(text)).optimizer.weight_decay;
  };
  CHECK(decay("AdamW", "torch_adam: true") == 0.01);
  CHECK(decay("Adam", "torch_adam: true") == 0.01);
  CHECK(decay("AdamW", "torch_adam: true, adam_w_mode: false") == 0.01);
  CHECK(decay("AdamW", "torch_adam: true, weight_decay: 0.5") == 0.5);
  CHECK(decay("AdamW", "torch_adam: true, weight_decay: 0") == 0);
  CHECK(decay("Adam", "torch_adam: true, adam_w_mode: false") == 0);
  CHECK(decay("AdamW", "torch_adam: false") == 0);
  CHECK(decay("SGD", "torch_adam: true") == 0);
}

TEST_CASE("Muon's keys are read, but an engine is refused it") {
  constexpr const char* text = "optimizer: {type: muon, params: {muon_lr: 0.5, momentum: 0.9}}";
  const Config resolved = unwrap(resolve_config(unwrap(Config::parse(text)), 1));
  CHECK(resolved.find<double>("optimizer.params.muon_lr") == 0.5);
  CHECK(resolved.notices().empty());
  CHECK_THAT(refusal_to_resolve(text), mentions("only headrace.torch"));
}

TEST_CASE("zero_optimization may be true or false") {
  CHECK(unwrap(settings_of(R"({"zero_optimization": true})")).zero_stage == 1);
  CHECK(unwrap(settings_of(R"({"zero_optimization": false})")).zero_stage == 0);
  Config config = unwrap(Config::parse("zero_optimization.stage: 3"));
  unwrap(config.set("zero_optimization", "True"));
  CHECK(unwrap(resolve_settings(config, 1)).zero_stage == 1);
}

TEST_CASE("offload follows DeepSpeed's keys, and a CPU is its own host") {
  const auto offload = [](const std::string& text) { return unwrap(settings_of(text)).offload; };
  const std::string both =
      "zero_optimization: {offload_optimizer.device: cpu, offload_param: {device: nvme, "
      "nvme_path: disk}}, activation_checkpointing.cpu_checkpointing: true";
  CHECK_FALSE(offload(both).moves_updated_state());
  CHECK_FALSE(offload(both).activations);
  const OffloadSettings all = offload(both + ", zero_optimization.stage: 3, headrace.device: cuda");
  CHECK(all.optimizer.residence == Residence::host);
  CHECK(all.parameters.residence == Residence::file);
  CHECK(all.parameters.folder == std::filesystem::current_path() / "disk");
  CHECK(offload("zero_optimization.offload_optimizer: {device: nvme, nvme_path: '~/disk'}")
            .optimizer.folder.find('~') == std::string::npos);
  CHECK(all.activations);
  CHECK(offload("zero_optimization.cpu_offload: true, headrace.device: cuda").optimizer.is_on());
}

TEST_CASE("keys that contradict each other are refused") {
  CHECK_THAT(refusal_to_resolve("fp16.enabled: true, bfloat16: {enabled: true}"),
             mentions("cannot both"));
  CHECK_THAT(refusal_to_resolve("optimizer: {type: SGD, params: {nesterov: true}}"),
             mentions("momentum"));
  CHECK_THAT(refusal_to_resolve("headrace.parameter_groups.biases.frozen: true"),
             mentions("biases.match"));
}

TEST_CASE("parameter groups keep the order in which they were given") {
  Config config = unwrap(Config::parse(R"(headrace: {parameter_groups: {
    plain: {match: ["*.bias", "*.ln_*"], weight_decay: 0}
    early: {match: "h.[01].*", lr_scale: 0.5}
  }})"));
  unwrap(config.set("headrace.parameter_groups.fixed.match", "wpe.*, wte.*"));
  unwrap(config.set("headrace.parameter_groups.fixed.frozen", "true"));
  const std::vector<ParameterGroup> groups = unwrap(resolve_settings(config, 1)).groups;
  REQUIRE(groups.size() == 3);
  CHECK(groups[0].patterns == std::vector<std::string>{"*.bias", "*.ln_*"});
  CHECK((groups[0].weight_decay == 0.0 && groups[0].rate_scale == 1 && !groups[0].frozen));
  CHECK((groups[1].name == "early" && groups[1].rate_scale == 0.5 && !groups[1].weight_decay));
  CHECK((groups[2].patterns.size() == 2 && groups[2].frozen));
}

TEST_CASE("the loss scale is 1 unless fp16 is enabled") {
  const auto scale = [](std::string_view text) { return unwrap(settings_of(text)).loss_scale; };
  CHECK(scale("fp16: {loss_scale: 128}").initial == 1);
  const LossScaleSettings fixed = scale("fp16: {enabled: true, loss_scale: 128}");
  CHECK((!fixed.dynamic && fixed.initial == 128));
  const LossScaleSettings dynamic = scale("fp16: {enabled: true}");
  CHECK((dynamic.dynamic && dynamic.initial == 65536 && dynamic.minimum == 1));
  CHECK((dynamic.window == 1000 && dynamic.hysteresis == 2 && !dynamic.consecutive_hysteresis));
}

TEST_CASE("ranks compare what shapes the mathematics, however it was written") {
  const auto terms = [](std::string_view text) {
    const auto list = shared_terms(unwrap(Config::parse(text)), 2);
    return std::map<std::string, std::string>(list.begin(), list.end());
  };
  CHECK(terms("train_batch_size: 8, optimizer: {type: adam, params: {lr: 1e-3, eps: 1.0E-8}}") ==
        terms("train_micro_batch_size_per_gpu: '8', optimizer.type: Adam\n"
              "headrace: {threads: 4, wait_limit_seconds: 5}, tensorboard.output_path: mine"));
  CHECK(terms("{}").at("pipeline.stages") == "2");
  CHECK(terms("gradient_allreduce_op: sum").at("headrace.gradient_reduction") == "sum");
  CHECK(terms("wandb.enabled: true") != terms("{}"));
  const auto grouped = terms("headrace.parameter_groups.norms.match: ln*");
  CHECK(grouped.size() == terms("{}").size());
  CHECK_THAT(grouped.at("headrace.parameter_groups"), mentions("ln*"));
}

TEST_CASE("without a scheduler the rate is the optimizer's") {
  const Settings settings = unwrap(settings_of("optimizer: {type: host, params: {lr: 0.25}}"));
  CHECK(learning_rate(settings.scheduler, 1) == 0.25);
  CHECK(learning_rate(settings.scheduler, 5000) == 0.25);
}

TEST_CASE("WarmupLR gives DeepSpeed's rates") {
  const std::string common = "warmup_min_lr: 0.001, warmup_num_steps: 4";
  check_rates("WarmupLR", common,
              {.001, .001, .0105, .01605714375685, .02, .02, .02, .02, .02, .02, .02, .02});
  check_rates("WarmupLR", common + ", warmup_type: linear",
              {.001, .001, .00575, .0105, .01525, .02, .02, .02, .02, .02, .02, .02});
}

TEST_CASE("WarmupDecayLR gives DeepSpeed's rates") {
  const std::string common =
      "warmup_min_lr: 0.001, warmup_max_lr: 0.01, warmup_num_steps: 4, total_num_steps: 9";
  check_rates(
      "WarmupDecayLR", common,
      {.001, .001, .0055, .008132331253245, .01, .01, .0082, .0064, .0046, .0028, .001, .001});
  check_rates("WarmupDecayLR", common + ", warmup_type: linear",
              {.001, .001, .00325, .0055, .00775, .01, .0082, .0064, .0046, .0028, .001, .001});
  check_rates("WarmupDecayLR", "warmup_num_steps: 1, total_num_steps: 5",
              {0, 0, .001, .001, .0006666666666667, .0003333333333333, 0, 0, 0, 0, 0, 0});
}

TEST_CASE("OneCycle gives DeepSpeed's rates and momentum") {
  const std::string rates = "cycle_min_lr: 0.1, cycle_max_lr: 0.5, cycle_first_step_size: ";
  const std::string decaying =
      rates +
      "4, cycle_second_step_size: 2, decay_step_size: 2, decay_lr_rate: 0.5, decay_mom_rate: 0.02";
  check_rates("OneCycle", decaying,
              {.1, .2, .3, .4, .5, .3, .1, .08, .0666666666666667, .0571428571428571, .05,
               .0444444444444444});
  check_rates("OneCycle", rates + "5, cycle_first_stair_count: 2",
              {.1, .1, .1, .3, .3, .5, .3, .3, .1, .1, .1, .1});
  check_rates("OneCycle", rates + "4, cycle_second_step_size: 0",
              {.1, .2, .3, .4, .1, .1, .1, .1, .1, .1, .1, .1});

  const auto text = [&](std::string_view optimizer) {
    return fmt::format("optimizer.type: {}, scheduler: {{type: OneCycle, params: {{{}}}}}",
                       optimizer, decaying);
  };
  const SchedulerSettings scheduler = unwrap(settings_of(text("Adam"))).scheduler;
  std::int64_t update = 0;
  for (const double first : {.8, .875, .85, .825, .8, .85, .9, .909, .918}) {
    const Betas betas = scheduled_betas(scheduler, ++update).value_or(Betas());
    CHECK(betas.first == Approx(first).epsilon(1e-12));
    CHECK(betas.second == 0.99);
  }
  CHECK(!scheduled_betas(unwrap(settings_of(text("SGD"))).scheduler, 2));
  CHECK_THAT(refusal_to_resolve(text("host")), mentions("cycle_momentum"));
  CHECK_THAT(refusal_to_resolve("scheduler.type: OneCycle"), mentions("cycle_min_lr"));
}

TEST_CASE("LRRangeTest gives DeepSpeed's rates") {
  check_rates(
      "LRRangeTest", "lr_range_test_step_size: 4",
      {.001, .00125, .0015, .00175, .002, .00225, .0025, .00275, .003, .00325, .0035, .00375});
  check_rates("LRRangeTest",
              "lr_range_test_min_lr: 0.1, lr_range_test_step_size: 5, lr_range_test_step_rate: 2, "
              "lr_range_test_staircase: true",
              {.1, .1, .1, .1, .1, .3, .3, .3, .3, .3, .5, .5});
}

TEST_CASE("WarmupCosineLR gives DeepSpeed's rates") {
  const std::string common =
      "warmup_min_ratio: 0.1, cos_min_ratio: 0.05, warmup_num_steps: 4, total_num_steps: 9";
  check_rates("WarmupCosineLR", common,
              {0, .002, .011, .01626466250649, .02, .01818566144656, .01343566144656,
               .007564338553438, .002814338553438, .001, .001, .001});
  check_rates("WarmupCosineLR", common + ", warmup_type: linear",
              {0, .002, .0065, .011, .0155, .01818566144656, .01343566144656, .007564338553438,
               .002814338553438, .001, .001, .001});
  check_rates("WarmupCosineLR", "warmup_num_steps: 6, total_num_steps: 3",
              {0, 0, .007737056144691, .01226294385531, .01547411228938, .01796488803408, .02, 2e-6,
               2e-6, 2e-6, 2e-6, 2e-6});
}
