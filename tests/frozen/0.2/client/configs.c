/* A config file with every key that 0.2 added. */
#include <string.h>

#include "client.h"

static const char* const stored_texts[][2] = {
    {"optimizer.type", "AdamW"},
    {"optimizer.params.torch_adam", "true"},
    {"optimizer.params.muon_lr", "0.02"},
    {"optimizer.params.adam_lr", "0.003"},
    {"optimizer.params.ns_method", "standard"},
    {"scheduler.type", "OneCycle"},
    {"scheduler.params.cycle_min_lr", "0.01"},
    {"scheduler.params.cycle_max_lr", "0.25"},
    {"scheduler.params.cycle_first_step_size", "20"},
    {"scheduler.params.cycle_second_step_size", "30"},
    {"scheduler.params.cycle_first_stair_count", "2"},
    {"scheduler.params.cycle_second_stair_count", "3"},
    {"scheduler.params.decay_step_size", "7"},
    {"scheduler.params.decay_lr_rate", "0.5"},
    {"scheduler.params.cycle_momentum", "false"},
    {"scheduler.params.cycle_min_mom", "0.625"},
    {"scheduler.params.cycle_max_mom", "0.75"},
    {"scheduler.params.decay_mom_rate", "0.125"},
    {"scheduler.params.lr_range_test_min_lr", "0.002"},
    {"scheduler.params.lr_range_test_step_size", "40"},
    {"scheduler.params.lr_range_test_step_rate", "1.5"},
    {"scheduler.params.lr_range_test_staircase", "true"},
    {"zero_optimization.stage", "3"},
    {"zero_optimization.stage3_max_live_parameters", "5000"},
    {"zero_optimization.stage3_max_reuse_distance", "6000"},
    {"zero_optimization.offload_optimizer.device", "nvme"},
    {"zero_optimization.offload_optimizer.nvme_path", "moments"},
    {"zero_optimization.offload_param.device", "nvme"},
    {"zero_optimization.offload_param.nvme_path", "weights"},
    {"zero_optimization.cpu_offload", "false"},
    {"zero_optimization.cpu_offload_param", "false"},
    {"activation_checkpointing.cpu_checkpointing", "true"},
    {"headrace.place_ranks", "true"},
    {"headrace.hardware.speeds", "[1, 0.5]"},
    {"headrace.hardware.memory", "[25769803776, 8589934592]"},
    {"headrace.hardware.ranks_per_machine", "1"},
    {"headrace.hardware.machines", "[0, 1]"},
    {"headrace.link_dtype", "bf16"},
    {"headrace.rebalance", "false"},
    {"headrace.save_in_background", "false"},
    {"headrace.claim.priority", "4"},
    {"headrace.claim.job", "mill"},
    {"headrace.lora.alpha", "12"},
    {"headrace.lora.dropout", "0.25"},
    {"headrace.lora.targets", "[q_proj, v_proj]"},
    {"headrace.mean_loss_factor", "true"},
    {"headrace.shard_whole_parameters", "true"},
};

/* The file writes these with units. They read in seconds, bytes and bytes a second. */
static const struct {
  const char* key;
  double value;
} stored_quantities[] = {
    {"headrace.hardware.latency_within", 20e-6},   {"headrace.hardware.bandwidth_within", 12.5e9},
    {"headrace.hardware.latency_between", 1.5e-3}, {"headrace.hardware.bandwidth_between", 12.5e6},
    {"headrace.device_memory", 6442450944},        {"headrace.host_memory", 500e6},
};

static void check_resolves(headrace_config* file, const char* scheduler) {
  headrace_config* resolved = NULL;
  CALL(headrace_config_set(file, "scheduler.type", scheduler));
  CALL(headrace_config_resolve(file, 2, &resolved));
  headrace_config_free(resolved);
}

void test_stored_config(void) {
  headrace_config* file = NULL;
  CALL(headrace_config_load("new_keys.json", &file));
  for (size_t index = 0; index < sizeof stored_texts / sizeof stored_texts[0]; ++index) {
    const char* key = stored_texts[index][0];
    const char* text = NULL;
    CALL(headrace_config_get_text(file, key, &text));
    expect_true(headrace_config_has(file, key) && strcmp(text, stored_texts[index][1]) == 0, key,
                __FILE__, __LINE__);
  }
  for (size_t index = 0; index < sizeof stored_quantities / sizeof stored_quantities[0]; ++index) {
    double value = 0;
    CALL(headrace_config_get_real(file, stored_quantities[index].key, &value));
    NEAR(value / stored_quantities[index].value, 1);
  }
  check_resolves(file, "OneCycle");
  check_resolves(file, "LRRangeTest");
  headrace_config_free(file);
}
