/* A config file with every key that 0.1 acts on. */
#include <string.h>

#include "client.h"

static const char* const stored_values[][2] = {
    {"train_batch_size", "48"},
    {"train_micro_batch_size_per_gpu", "6"},
    {"gradient_accumulation_steps", "4"},
    {"gradient_clipping", "0.5"},
    {"sparse_gradients", "true"},
    {"pipeline.stages", "2"},
    {"pipeline.activation_checkpoint_interval", "3"},
    {"optimizer.type", "host"},
    {"optimizer.params.lr", "0.25"},
    {"optimizer.params.weight_decay", "0.125"},
    {"optimizer.params.betas", "[0.5, 0.75]"},
    {"optimizer.params.eps", "0.001"},
    {"optimizer.params.adam_w_mode", "false"},
    {"optimizer.params.momentum", "0.875"},
    {"optimizer.params.nesterov", "true"},
    {"scheduler.type", "WarmupCosineLR"},
    {"scheduler.params.warmup_num_steps", "20"},
    {"scheduler.params.warmup_type", "linear"},
    {"scheduler.params.warmup_min_lr", "0.01"},
    {"scheduler.params.warmup_max_lr", "0.25"},
    {"scheduler.params.total_num_steps", "300"},
    {"scheduler.params.warmup_min_ratio", "0.3"},
    {"scheduler.params.cos_min_ratio", "0.4"},
    {"fp16.enabled", "true"},
    {"fp16.loss_scale", "64"},
    {"fp16.initial_scale_power", "12"},
    {"fp16.loss_scale_window", "50"},
    {"fp16.hysteresis", "3"},
    {"fp16.consecutive_hysteresis", "true"},
    {"fp16.min_loss_scale", "2"},
    {"bf16.enabled", "false"},
    {"zero_optimization.stage", "2"},
    {"zero_optimization.reduce_bucket_size", "4096"},
    {"steps_per_print", "7"},
    {"wall_clock_breakdown", "true"},
    {"tensorboard.enabled", "true"},
    {"tensorboard.output_path", "events"},
    {"tensorboard.job_name", "one"},
    {"csv_monitor.enabled", "true"},
    {"csv_monitor.output_path", "tables"},
    {"csv_monitor.job_name", "two"},
    {"wandb.enabled", "true"},
    {"headrace.replicas", "2"},
    {"headrace.schedule", "interleaved"},
    {"headrace.schedule_file", "schedule.txt"},
    {"headrace.chunks_per_stage", "2"},
    {"headrace.activation_memory", "2.5"},
    {"headrace.link_latency_seconds", "0.002"},
    {"headrace.partition_by", "parameters"},
    {"headrace.partition", "[1, 2, 3, 4]"},
    {"headrace.gradient_reduction", "sum"},
    {"headrace.seed", "99"},
    {"headrace.threads", "5"},
    {"headrace.device", "cuda"},
    {"headrace.device_index", "1"},
    {"headrace.join_timeout_seconds", "11"},
    {"headrace.peer_timeout_seconds", "12"},
    {"headrace.wait_limit_seconds", "130"},
    {"headrace.wait_warning_seconds", "14"},
    {"headrace.checkpoints_kept", "8"},
    {"headrace.parameter_groups.biases.match", "[*.bias, *ln_*]"},
    {"headrace.parameter_groups.biases.lr_scale", "1.5"},
    {"headrace.parameter_groups.biases.weight_decay", "0.05"},
    {"headrace.parameter_groups.biases.frozen", "true"},
    {"headrace.micro_batch_weight", "384"},
    {"headrace.timer_ranks", "[stages, 3]"},
    {"headrace.print_log", "false"},
    {"headrace.trace_steps", "9"},
    {"headrace.trace_first_step", "15"},
    {"headrace.trace_path", "slices.json"},
};

/* No one scheduler takes all the schedulers' keys. Without the two that it does not, none is
 * ignored. */
static void check_all_apply(const char* scheduler, const char* one_key, const char* other_key) {
  headrace_config *file = NULL, *resolved = NULL;
  CALL(headrace_config_load("every_key.json", &file));
  CALL(headrace_config_set(file, "scheduler.type", scheduler));
  CALL(headrace_config_set(file, one_key, "null"));
  CALL(headrace_config_set(file, other_key, "null"));
  CALL(headrace_config_set(file, "wandb", "null")); /* It always gets a notice. */
  CALL(headrace_config_resolve(file, 4, &resolved));
  expect_true(headrace_config_notice_count(resolved) == 0, headrace_config_notice(resolved, 0),
              __FILE__, __LINE__);
  headrace_config_free(resolved);
  headrace_config_free(file);
}

void test_stored_config(void) {
  headrace_config* file = NULL;
  CALL(headrace_config_load("every_key.json", &file));
  for (size_t index = 0; index < sizeof stored_values / sizeof stored_values[0]; ++index) {
    const char* key = stored_values[index][0];
    const char* text = NULL;
    CALL(headrace_config_get_text(file, key, &text));
    expect_true(headrace_config_has(file, key) && strcmp(text, stored_values[index][1]) == 0, key,
                __FILE__, __LINE__);
  }

  int64_t samples = 0;
  double rate = 0;
  CALL(headrace_config_get_integer(file, "train_batch_size", &samples));
  CALL(headrace_config_get_real(file, "optimizer.params.lr", &rate));
  EXPECT(samples == 48 && rate == 0.25);
  REFUSED(headrace_config_set(file, "headrace.seed", "many"), HEADRACE_ERROR_CONFIG);
  headrace_config_free(file);

  check_all_apply("WarmupCosineLR", "scheduler.params.warmup_min_lr",
                  "scheduler.params.warmup_max_lr");
  check_all_apply("WarmupDecayLR", "scheduler.params.warmup_min_ratio",
                  "scheduler.params.cos_min_ratio");
}
