#include <array>

#include "config/keys.hpp"

namespace headrace::keys {
namespace {

constexpr Key ignored(std::string_view name, std::string_view reason) {
  return {.name = name, .use = Use::ignored, .help = reason};
}

constexpr Key refused(std::string_view name, std::string_view help) {
  return {.name = name, .use = Use::refused, .help = help};
}

constexpr Key refused_unless(std::string_view name, Type type, std::string_view supported,
                             std::string_view help) {
  return {.name = name, .type = type, .supported = supported, .use = Use::refused, .help = help};
}

constexpr std::string_view no_profile = "Headrace has only wall_clock_breakdown and its own trace";
constexpr std::string_view no_monitors = "Headrace writes only to tensorboard and csv_monitor";
constexpr std::string_view own_recomputation = "see pipeline.activation_checkpoint_interval";
constexpr std::string_view no_checkpoints = "Headrace has checkpoints of its own";
constexpr std::string_view fp32 = "Headrace sums gradients and updates weights in fp32";
constexpr std::string_view always_checked = "Headrace takes and checks the norm at every step";
constexpr std::string_view hosts_matter = "the data and the layers are up to the host";
constexpr std::string_view own_keys = "see headrace.partition and headrace.seed";
constexpr std::string_view internals = "it tunes DeepSpeed's own implementation";
constexpr std::string_view other_optimizers = "only 1-bit optimizers have a use for it";
constexpr std::string_view switched_off = "its feature is off";
constexpr std::string_view splits_tensors = "It turns on tensor parallelism.";

// It has a type, so that a host that acts on it reads one spelling.
constexpr Key hosts_switch(std::string_view name) {
  return {.name = name, .type = Type::boolean, .use = Use::ignored, .help = hosts_matter};
}

constexpr auto inactive_table = std::to_array<Key>({
    ignored("memory_breakdown", no_profile),
    ignored("flops_profiler", no_profile),
    ignored("comms_logger", no_profile),
    ignored("timers", no_profile),
    ignored("dump_state", no_profile),
    ignored("log_level", no_profile),
    ignored("wandb", "the engine does not read it, though headrace.torch does"),
    ignored("comet", no_monitors),
    ignored("pipeline.use_reentrant", own_recomputation),
    ignored("activation_checkpointing.partition_activations", own_recomputation),
    ignored("activation_checkpointing.contiguous_memory_optimization", own_recomputation),
    ignored("activation_checkpointing.number_checkpoints", own_recomputation),
    ignored("activation_checkpointing.synchronize_checkpoint_boundary", own_recomputation),
    ignored("activation_checkpointing.profile", own_recomputation),
    ignored("zero_optimization.offload_optimizer.pin_memory", internals),
    ignored("zero_optimization.offload_optimizer.buffer_count", internals),
    ignored("zero_optimization.offload_optimizer.pipeline", internals),
    ignored("zero_optimization.offload_optimizer.pipeline_read", internals),
    ignored("zero_optimization.offload_optimizer.pipeline_write", internals),
    ignored("zero_optimization.offload_optimizer.fast_init", internals),
    ignored("zero_optimization.offload_optimizer.ratio", internals),
    ignored("zero_optimization.offload_optimizer.super_offload", internals),
    ignored("zero_optimization.offload_optimizer.cpuadam_cores_perc", internals),
    ignored("zero_optimization.offload_param.pin_memory", internals),
    ignored("zero_optimization.offload_param.buffer_count", internals),
    ignored("zero_optimization.offload_param.buffer_size", internals),
    ignored("zero_optimization.offload_param.max_in_cpu", internals),
    ignored("zero_optimization.cpu_offload_use_pin_memory", internals),
    ignored("zero_optimization.reflow", internals),
    ignored("aio", internals),
    ignored("zero_force_ds_cpu_optimizer", internals),
    ignored("checkpoint", no_checkpoints),
    ignored("nebula", no_checkpoints),
    ignored("datastates", no_checkpoints),
    ignored("zero_optimization.load_from_fp32_weights", no_checkpoints),
    ignored("zero_optimization.elastic_checkpoint", no_checkpoints),
    ignored("zero_optimization.pipeline_loading_checkpoint", no_checkpoints),
    ignored("communication_data_type", fp32),
    ignored("seq_parallel_communication_data_type", fp32),
    ignored("data_types", fp32),
    ignored("prescale_gradients", fp32),
    ignored("gradient_predivide_factor", fp32),
    ignored("fp32_allreduce", fp32),
    ignored("fp16.fp16_master_weights_and_grads", fp32),
    ignored("bf16.bf16_master_weights_and_grads", fp32),
    ignored("bf16.bf16_optimizer_states", fp32),
    ignored("bf16.immediate_grad_update", fp32),
    ignored("optimizer.params.fp32_optimizer_states", fp32),
    ignored("bf16.check_grad_overflow", always_checked),
    ignored("zero_optimization.compute_grad_norm", always_checked),
    hosts_switch("fp16.auto_cast"),
    ignored("deterministic_mode", hosts_matter),
    hosts_switch("dataloader_drop_last"),
    ignored("vocabulary_size", hosts_matter),
    ignored("disable_python_gc", hosts_matter),
    ignored("pipeline.partition", own_keys),
    ignored("pipeline.seed_layers", own_keys),
    ignored("data_parallel_size", "see headrace.replicas"),
    ignored("zero_optimization.sub_group_size", internals),
    ignored("zero_optimization.prefetch_bucket_size", internals),
    ignored("zero_optimization.stage3_prefetch_bucket_size", internals),
    ignored("zero_optimization.stage3_param_persistence_threshold", internals),
    ignored("zero_optimization.stage3_model_persistence_threshold", internals),
    ignored("zero_optimization.stage3_gather_16bit_weights_on_model_save", no_checkpoints),
    ignored("zero_optimization.stage3_gather_fp16_weights_on_model_save", no_checkpoints),
    ignored("zero_optimization.stage3_module_granularity_threshold", internals),
    ignored("zero_optimization.stage3_use_all_reduce_for_fetch_params", internals),
    ignored("zero_optimization.stage3_allgather_sequential", internals),
    ignored("zero_optimization.zero_hpz_partition_size", internals),
    ignored("zero_optimization.memory_efficient_linear", internals),
    ignored("zero_optimization.override_module_apply", internals),
    ignored("zero_optimization.log_trace_cache_warnings", internals),
    ignored("zero_optimization.leaf_module", internals),
    ignored("zero_optimization.zeropp_loco_param", internals),
    ignored("zero_optimization.save_muon_momentum_buffer_in_memory", internals),
    ignored("zero_optimization.mics_shard_size", internals),
    ignored("zero_optimization.mics_hierarchical_params_gather", internals),
    ignored("zero_optimization.contiguous_gradients", internals),
    ignored("zero_optimization.reduce_scatter", internals),
    ignored("zero_optimization.overlap_comm", internals),
    ignored("zero_optimization.allgather_partitions", internals),
    ignored("zero_optimization.allgather_bucket_size", internals),
    ignored("zero_optimization.use_multi_rank_bucket_allreduce", internals),
    ignored("zero_optimization.round_robin_gradients", internals),
    ignored("zero_optimization.ignore_unused_parameters", internals),
    ignored("zero_optimization.legacy_stage1", internals),
    ignored("zero_optimization.parameter_alignment", internals),
    ignored("zero_optimization.enable_sanity_checks", internals),
    ignored("zero_optimization.retain_gpu_grad_partition_until_step", internals),
    ignored("zero_allow_untested_optimizer", internals),
    ignored("disable_allgather", internals),
    ignored("allgather_size", internals),
    ignored("graph_harvesting", internals),
    ignored("compile", internals),
    ignored("autotuning", internals),
    ignored("hybrid_engine", internals),
    ignored("use_data_before_expert_parallelism", internals),
    ignored("pipeline.pipe_partitioned", internals),
    ignored("pipeline.grad_partitioned", internals),
    ignored("optimizer.legacy_fusion", internals),
    ignored("optimizer.params.fused", internals),
    ignored("optimizer.params.foreach", internals),
    ignored("optimizer.params.capturable", internals),
    ignored("optimizer.params.set_grad_none", internals),
    ignored("optimizer.params.freeze_step", other_optimizers),
    ignored("optimizer.params.cuda_aware", other_optimizers),
    ignored("optimizer.params.cuda-aware", other_optimizers),
    ignored("optimizer.params.comm_backend_name", other_optimizers),

    refused_unless("optimizer.params.amsgrad", Type::boolean, "false", "It turns on AMSGrad."),
    refused_unless("optimizer.params.bias_correction", Type::boolean, "true",
                   "Adam always corrects its bias."),
    refused_unless("optimizer.params.maximize", Type::boolean, "false", "Negate the loss instead."),
    refused_unless("optimizer.params.decoupled_weight_decay", Type::boolean, "false",
                   "Use `AdamW`."),
    refused_unless("optimizer.params.dampening", Type::real, "0", "It dampens SGD's momentum."),
    refused_unless("optimizer.params.per_head_muon", Type::boolean, "false",
                   "It orthogonalizes each attention head apart."),
    refused_unless("optimizer.params.max_grad_norm", Type::real, "0", "Use `gradient_clipping`."),
    refused_unless("scheduler.params.last_batch_iteration", Type::integer, "-1",
                   "It starts the schedule part way."),
    refused_unless("managed_gradient_accumulation", Type::boolean, "true",
                   "Hosts call `headrace_engine_set_boundary` instead."),
    refused_unless("zero_optimization.zero_quantized_weights", Type::boolean, "false",
                   "It turns on ZeRO++ quantization."),
    refused_unless("zero_optimization.zero_quantized_nontrainable_weights", Type::boolean, "false",
                   "It turns on ZeRO++ quantization."),
    refused_unless("zero_optimization.zero_quantized_gradients", Type::boolean, "false",
                   "It turns on ZeRO++ quantization."),
    refused_unless("data_types.buffer_dtype", Type::text, "fp32|float32|float|torch.float32",
                   "It rounds the layers' buffers."),
    refused_unless("tensor_parallel.enabled", Type::boolean, "false", splits_tensors),
    refused_unless("tensor_parallel.autotp_size", Type::integer, "0|1", splits_tensors),
    refused_unless("tensor_parallel.tp_size", Type::integer, "0|1", splits_tensors),
    refused_unless("tensor_parallel.tp.tp_size", Type::integer, "0|1", splits_tensors),
    refused_unless("tensor_parallel.tensor_parallel.tp_size", Type::integer, "0|1", splits_tensors),
    refused_unless("sequence_parallel_size", Type::integer, "1",
                   "It turns on sequence parallelism."),
    refused_unless("amp.enabled", Type::boolean, "false", "Use `fp16` or `bf16`."),
    ignored("amp", switched_off),
    refused_unless("torch_autocast.enabled", Type::boolean, "false", "Use `fp16` or `bf16`."),
    ignored("torch_autocast", switched_off),
    refused_unless("quantize_training.enabled", Type::boolean, "false",
                   "It turns on quantized training."),
    ignored("quantize_training", switched_off),
    refused_unless("quantization.subchannel.enabled", Type::boolean, "false",
                   "It quantizes the matrix products."),
    ignored("quantization", switched_off),
    refused_unless("progressive_layer_drop.enabled", Type::boolean, "false", "It drops layers."),
    ignored("progressive_layer_drop", switched_off),
    refused_unless("curriculum_learning.enabled", Type::boolean, "false", "It changes the data."),
    ignored("curriculum_learning", switched_off),
    refused_unless("data_efficiency.enabled", Type::boolean, "false", "It changes the data."),
    // DeepSpeed acts on these two whatever the sections around them say.
    refused_unless("data_efficiency.data_sampling.curriculum_learning.enabled", Type::boolean,
                   "false", "It changes the data."),
    refused_unless("data_efficiency.data_routing.random_ltd.enabled", Type::boolean, "false",
                   "It drops tokens."),
    ignored("data_efficiency", switched_off),
    refused_unless("elasticity.enabled", Type::boolean, "false", "It changes the batch size."),
    ignored("elasticity", switched_off),
    refused_unless("expert_parallel.enabled", Type::boolean, "false",
                   "It turns on expert parallelism."),
    ignored("expert_parallel", switched_off),
    ignored("tensor_parallel", switched_off),
    ignored("eigenvalue", "only quantize_training has a use for it"),
    refused("compression_training", "It prunes or quantizes the model."),
    refused("weight_quantization", "It quantizes the model."),
    refused("sparse_attention", "It changes the model."),
    refused("zero_optimization.zenflow", "It delays some updates."),
});

}  // namespace

std::span<const Key> inactive() { return inactive_table; }

}  // namespace headrace::keys
