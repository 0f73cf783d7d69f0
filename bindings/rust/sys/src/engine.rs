// Generated from include/headrace by scripts/generate-abi. Do not edit.

use std::os::raw::{c_char, c_void};

use crate::*;

// api.h
opaque!(headrace_api);
pub const HEADRACE_API_VERSION: u32 = 2;

// batch.h
opaque!(headrace_batch);

// checkpoint.h
opaque!(headrace_checkpoint);
pub const HEADRACE_LOAD_IF_PRESENT: u32 = 1;
pub const HEADRACE_LOAD_WEIGHTS_ONLY: u32 = 2;
pub const HEADRACE_LOAD_NEW_OPTIMIZER: u32 = 4;
pub const HEADRACE_LOAD_NEW_SCHEDULER: u32 = 8;
pub const HEADRACE_LOAD_NOT_STRICT: u32 = 16;

// config.h
opaque!(headrace_config);

// engine.h
opaque!(headrace_engine);
pub const HEADRACE_LAYER_GAINED: i32 = 1;
pub const HEADRACE_LAYER_LOST: i32 = 2;
pub const HEADRACE_RUN_NO_LOSS_BROADCAST: u32 = 1;
pub const HEADRACE_RUN_KEEP_LOSSES: u32 = 2;
pub const HEADRACE_RUN_KEEP_OUTPUTS: u32 = 4;
pub const HEADRACE_RUN_NO_LOSS: u32 = 8;
pub const HEADRACE_RUN_TRIAL: u32 = 16;
pub type headrace_work_callback = Option<unsafe extern "C" fn(context: *mut c_void, work: *mut headrace_work) -> *mut headrace_error>;
pub const HEADRACE_BOUNDARY_AUTOMATIC: i32 = 0;
pub const HEADRACE_BOUNDARY_HOLD: i32 = 1;
pub const HEADRACE_BOUNDARY_CLOSE: i32 = 2;

// error.h
opaque!(headrace_error);
pub type headrace_code = i32;
pub const HEADRACE_OK: headrace_code = 0;
pub const HEADRACE_ERROR_ARGUMENT: headrace_code = 1;
pub const HEADRACE_ERROR_ORDER: headrace_code = 2;
pub const HEADRACE_ERROR_BUSY: headrace_code = 3;
pub const HEADRACE_ERROR_CONFIG: headrace_code = 4;
pub const HEADRACE_ERROR_FILE: headrace_code = 5;
pub const HEADRACE_ERROR_MISMATCH: headrace_code = 6;
pub const HEADRACE_ERROR_TIMEOUT: headrace_code = 7;
pub const HEADRACE_ERROR_CANCELLED: headrace_code = 8;
pub const HEADRACE_ERROR_PEER: headrace_code = 9;
pub const HEADRACE_ERROR_HOST: headrace_code = 10;
pub const HEADRACE_ERROR_MEMORY: headrace_code = 11;
pub const HEADRACE_ERROR_UNAVAILABLE: headrace_code = 12;
pub const HEADRACE_ERROR_OVERFLOW: headrace_code = 13;
pub const HEADRACE_ERROR_INTERNAL: headrace_code = 14;

// graph.h
opaque!(headrace_graph);
pub const HEADRACE_PARAMETER_FROZEN: u32 = 1;
pub const HEADRACE_PARAMETER_SPARSE: u32 = 2;
pub const HEADRACE_PARAMETER_BASE: u32 = 4;
pub const HEADRACE_ALLOW_PARAMETER_PAGING: u32 = 1;
pub const HEADRACE_ALLOW_UPDATE_IN_PARTS: u32 = 2;
pub const HEADRACE_ALLOW_ACTIVATION_OFFLOAD: u32 = 4;
pub const HEADRACE_ALLOW_RECOMPUTATION: u32 = 8;
pub const HEADRACE_ALLOW_MOVES: u32 = 16;

// group.h
opaque!(headrace_group);
pub const HEADRACE_REDUCE_SUM: i32 = 0;
pub const HEADRACE_REDUCE_MEAN: i32 = 1;
pub const HEADRACE_REDUCE_MIN: i32 = 2;
pub const HEADRACE_REDUCE_MAX: i32 = 3;

// job.h
opaque!(headrace_job);
pub const HEADRACE_JOB_CATCH_SIGNALS: u32 = 1;
pub const HEADRACE_JOB_ANNOUNCE_SAVES: u32 = 2;
pub const HEADRACE_JOB_NO_FINAL_CHECKPOINT: u32 = 4;
pub const HEADRACE_JOB_ANNOUNCE_MOVES: u32 = 8;
pub const HEADRACE_TASK_TRAIN: i32 = 1;
pub const HEADRACE_TASK_EVALUATE: i32 = 2;
pub const HEADRACE_TASK_PREPARE_SAVE: i32 = 3;
pub const HEADRACE_TASK_DONE: i32 = 4;
pub const HEADRACE_TASK_STOPPED: i32 = 5;
pub const HEADRACE_TASK_ADOPT_LAYERS: i32 = 6;

// plan.h
opaque!(headrace_planner);
opaque!(headrace_plan);
pub const HEADRACE_DRAW_COLOR: u32 = 1;

// queue.h
opaque!(headrace_queue);

// result.h
opaque!(headrace_result);

// sharing.h
opaque!(headrace_files);
opaque!(headrace_service);

// tensor.h
pub type headrace_dtype = u32;
pub const HEADRACE_DTYPE_I8: headrace_dtype = 0x10800;
pub const HEADRACE_DTYPE_I16: headrace_dtype = 0x11000;
pub const HEADRACE_DTYPE_I32: headrace_dtype = 0x12000;
pub const HEADRACE_DTYPE_I64: headrace_dtype = 0x14000;
pub const HEADRACE_DTYPE_U8: headrace_dtype = 0x10801;
pub const HEADRACE_DTYPE_U16: headrace_dtype = 0x11001;
pub const HEADRACE_DTYPE_F16: headrace_dtype = 0x11002;
pub const HEADRACE_DTYPE_F32: headrace_dtype = 0x12002;
pub const HEADRACE_DTYPE_F64: headrace_dtype = 0x14002;
pub const HEADRACE_DTYPE_BF16: headrace_dtype = 0x11004;
pub const HEADRACE_DTYPE_BOOL: headrace_dtype = 0x10806;
pub const HEADRACE_MAX_DIMENSIONS: i32 = 8;

// work.h
opaque!(headrace_work);
opaque!(headrace_hold);
pub const HEADRACE_WORK_FORWARD: i32 = 1;
pub const HEADRACE_WORK_BACKWARD: i32 = 2;
pub const HEADRACE_WORK_UPDATE: i32 = 3;
pub const HEADRACE_WORK_BACKWARD_INPUT: i32 = 4;
pub const HEADRACE_WORK_BACKWARD_WEIGHT: i32 = 5;
pub const HEADRACE_OUTPUT_DIFFERENTIABLE: u32 = 1;
pub const HEADRACE_METRIC_MEAN: i32 = 0;
pub const HEADRACE_METRIC_EXP_OF_MEAN: i32 = 1;
pub const HEADRACE_METRIC_SUM: i32 = 2;

// world.h
opaque!(headrace_world);
opaque!(headrace_lobby);

functions! {
    "libheadrace.so.0";

    // api.h
    pub fn headrace_get_api(version: u32) -> *const headrace_api;

    // batch.h
    pub fn headrace_batch_new(batch: *mut *mut headrace_batch) -> *mut headrace_error;
    pub fn headrace_batch_free(batch: *mut headrace_batch);
    pub fn headrace_batch_set(batch: *mut headrace_batch, name: *const c_char, tensor: *const DLTensor) -> *mut headrace_error;
    pub fn headrace_batch_set_samples(batch: *mut headrace_batch, samples: i64) -> *mut headrace_error;
    pub fn headrace_batch_set_tokens(batch: *mut headrace_batch, tokens: i64) -> *mut headrace_error;

    // checkpoint.h
    pub fn headrace_engine_add_buffer(engine: *mut headrace_engine, name: *const c_char, tensor: *const DLTensor) -> *mut headrace_error;
    pub fn headrace_engine_add_layer_buffer(engine: *mut headrace_engine, layer: i32, name: *const c_char, tensor: *const DLTensor) -> *mut headrace_error;
    pub fn headrace_engine_save(engine: *mut headrace_engine, folder: *const c_char, blob: *const c_void, blob_size: i64) -> *mut headrace_error;
    pub fn headrace_engine_save_named(engine: *mut headrace_engine, folder: *const c_char, name: *const c_char, blob: *const c_void, blob_size: i64) -> *mut headrace_error;
    pub fn headrace_engine_await_save(engine: *mut headrace_engine) -> *mut headrace_error;
    pub fn headrace_engine_load(engine: *mut headrace_engine, folder: *const c_char, flags: u32, checkpoint: *mut *mut headrace_checkpoint) -> *mut headrace_error;
    pub fn headrace_engine_load_named(engine: *mut headrace_engine, folder: *const c_char, name: *const c_char, flags: u32, checkpoint: *mut *mut headrace_checkpoint) -> *mut headrace_error;
    pub fn headrace_checkpoint_free(checkpoint: *mut headrace_checkpoint);
    pub fn headrace_checkpoint_path(checkpoint: *const headrace_checkpoint) -> *const c_char;
    pub fn headrace_checkpoint_seed(checkpoint: *const headrace_checkpoint) -> i64;
    pub fn headrace_checkpoint_blob(checkpoint: *const headrace_checkpoint) -> *const c_void;
    pub fn headrace_checkpoint_blob_size(checkpoint: *const headrace_checkpoint) -> i64;
    pub fn headrace_checkpoint_warnings(checkpoint: *const headrace_checkpoint) -> *const c_char;

    // config.h
    pub fn headrace_config_new(config: *mut *mut headrace_config) -> *mut headrace_error;
    pub fn headrace_config_load(path: *const c_char, config: *mut *mut headrace_config) -> *mut headrace_error;
    pub fn headrace_config_parse(text: *const c_char, config: *mut *mut headrace_config) -> *mut headrace_error;
    pub fn headrace_config_free(config: *mut headrace_config);
    pub fn headrace_config_set(config: *mut headrace_config, key: *const c_char, value: *const c_char) -> *mut headrace_error;
    pub fn headrace_config_set_default(config: *mut headrace_config, key: *const c_char, value: *const c_char) -> *mut headrace_error;
    pub fn headrace_config_get_integer(config: *const headrace_config, key: *const c_char, value: *mut i64) -> *mut headrace_error;
    pub fn headrace_config_get_real(config: *const headrace_config, key: *const c_char, value: *mut f64) -> *mut headrace_error;
    pub fn headrace_config_get_text(config: *const headrace_config, key: *const c_char, value: *mut *const c_char) -> *mut headrace_error;
    pub fn headrace_config_has(config: *const headrace_config, key: *const c_char) -> i32;
    pub fn headrace_config_to_json(config: *const headrace_config, text: *mut c_char, capacity: i64, length: *mut i64) -> *mut headrace_error;
    pub fn headrace_config_resolve(config: *const headrace_config, ranks: i32, resolved: *mut *mut headrace_config) -> *mut headrace_error;
    pub fn headrace_config_notice_count(config: *const headrace_config) -> i32;
    pub fn headrace_config_notice(config: *const headrace_config, index: i32) -> *const c_char;

    // engine.h
    pub fn headrace_engine_new(world: *mut headrace_world, config: *const headrace_config, graph: *const headrace_graph, engine: *mut *mut headrace_engine) -> *mut headrace_error;
    pub fn headrace_engine_free(engine: *mut headrace_engine);
    pub fn headrace_engine_axis_size(engine: *const headrace_engine, axis: *const c_char) -> i32;
    pub fn headrace_engine_axis_index(engine: *const headrace_engine, axis: *const c_char) -> i32;
    pub fn headrace_engine_rank_index(engine: *const headrace_engine, rank: i32, axis: *const c_char) -> i32;
    pub fn headrace_engine_rank_along(engine: *const headrace_engine, rank: i32, axis: *const c_char, index: i32) -> i32;
    pub fn headrace_engine_device(engine: *const headrace_engine, device: *mut DLDevice) -> *mut headrace_error;
    pub fn headrace_engine_schedule(engine: *const headrace_engine) -> *const c_char;
    pub fn headrace_engine_expected_seconds(engine: *const headrace_engine) -> f64;
    pub fn headrace_engine_layer_chunk(engine: *const headrace_engine, layer: i32) -> i32;
    pub fn headrace_engine_layer_stage(engine: *const headrace_engine, layer: i32) -> i32;
    pub fn headrace_engine_owns_layer(engine: *const headrace_engine, layer: i32) -> i32;
    pub fn headrace_engine_parameter(engine: *const headrace_engine, name: *const c_char, view: *mut DLTensor) -> *mut headrace_error;
    pub fn headrace_engine_bind_parameter(engine: *mut headrace_engine, name: *const c_char, tensor: *const DLTensor) -> *mut headrace_error;
    pub fn headrace_engine_pages_parameters(engine: *const headrace_engine) -> i32;
    pub fn headrace_engine_set_parameter(engine: *mut headrace_engine, name: *const c_char, values: *const DLTensor) -> *mut headrace_error;
    pub fn headrace_engine_reload_parameters(engine: *mut headrace_engine) -> *mut headrace_error;
    pub fn headrace_engine_fetch_parameter(engine: *mut headrace_engine, name: *const c_char, root: i32, destination: *const DLTensor) -> *mut headrace_error;
    pub fn headrace_engine_fetch_elements(engine: *mut headrace_engine, name: *const c_char, first: i64, count: i64, root: i32, destination: *const DLTensor) -> *mut headrace_error;
    pub fn headrace_engine_set_learning_rate(engine: *mut headrace_engine, rate: f64) -> *mut headrace_error;
    pub fn headrace_engine_unset_learning_rate(engine: *mut headrace_engine) -> *mut headrace_error;
    pub fn headrace_engine_learning_rate(engine: *const headrace_engine) -> f64;
    pub fn headrace_engine_set_scheduler_length(engine: *mut headrace_engine, steps: i64) -> *mut headrace_error;
    pub fn headrace_engine_set_frozen(engine: *mut headrace_engine, name: *const c_char, frozen: i32) -> *mut headrace_error;
    pub fn headrace_engine_is_frozen(engine: *const headrace_engine, name: *const c_char, frozen: *mut i32) -> *mut headrace_error;
    pub fn headrace_engine_rebalance(engine: *mut headrace_engine, steps_left: i64, moved: *mut i32) -> *mut headrace_error;
    pub fn headrace_engine_move_layers(engine: *mut headrace_engine, chunks: i32, layer_counts: *const i32) -> *mut headrace_error;
    pub fn headrace_engine_layer_change(engine: *const headrace_engine, layer: i32) -> i32;
    pub fn headrace_engine_move_description(engine: *const headrace_engine) -> *const c_char;
    pub fn headrace_engine_hold_parameter(engine: *const headrace_engine, name: *const c_char, hold: *mut *mut headrace_hold) -> *mut headrace_error;
    pub fn headrace_engine_begin_training(engine: *mut headrace_engine, queue: *mut headrace_queue, limit: i64, flags: u32) -> *mut headrace_error;
    pub fn headrace_engine_begin_evaluation(engine: *mut headrace_engine, queue: *mut headrace_queue, limit: i64, flags: u32) -> *mut headrace_error;
    pub fn headrace_engine_next(engine: *mut headrace_engine, timeout_ms: i64, work: *mut *mut headrace_work) -> *mut headrace_error;
    pub fn headrace_engine_is_done(engine: *const headrace_engine) -> i32;
    pub fn headrace_engine_result(engine: *const headrace_engine, result: *mut *mut headrace_result) -> *mut headrace_error;
    pub fn headrace_engine_train(engine: *mut headrace_engine, queue: *mut headrace_queue, limit: i64, flags: u32, callback: headrace_work_callback, context: *mut c_void, result: *mut *mut headrace_result) -> *mut headrace_error;
    pub fn headrace_engine_evaluate(engine: *mut headrace_engine, queue: *mut headrace_queue, limit: i64, flags: u32, callback: headrace_work_callback, context: *mut c_void, result: *mut *mut headrace_result) -> *mut headrace_error;
    pub fn headrace_engine_request_stop(engine: *mut headrace_engine, reason: i32) -> *mut headrace_error;
    pub fn headrace_engine_cancel(engine: *mut headrace_engine) -> *mut headrace_error;
    pub fn headrace_engine_take_released(engine: *mut headrace_engine, ticket: *mut u64) -> i32;
    pub fn headrace_engine_release_memory(engine: *mut headrace_engine) -> *mut headrace_error;
    pub fn headrace_engine_set_boundary(engine: *mut headrace_engine, rule: i32) -> *mut headrace_error;
    pub fn headrace_engine_set_accumulation_steps(engine: *mut headrace_engine, steps: i64) -> *mut headrace_error;
    pub fn headrace_engine_accumulation_steps(engine: *const headrace_engine) -> i64;
    pub fn headrace_engine_is_boundary(engine: *const headrace_engine) -> i32;
    pub fn headrace_engine_counter(engine: *const headrace_engine, name: *const c_char, value: *mut i64) -> *mut headrace_error;
    pub fn headrace_engine_timer(engine: *const headrace_engine, name: *const c_char, milliseconds: *mut f64) -> *mut headrace_error;

    // error.h
    pub fn headrace_error_new(code: headrace_code, rank: i32, message: *const c_char) -> *mut headrace_error;
    pub fn headrace_error_free(error: *mut headrace_error);
    pub fn headrace_error_code(error: *const headrace_error) -> headrace_code;
    pub fn headrace_error_message(error: *const headrace_error) -> *const c_char;
    pub fn headrace_error_rank(error: *const headrace_error) -> i32;

    // graph.h
    pub fn headrace_graph_new(graph: *mut *mut headrace_graph) -> *mut headrace_error;
    pub fn headrace_graph_free(graph: *mut headrace_graph);
    pub fn headrace_graph_add_layer(graph: *mut headrace_graph, name: *const c_char, cost: f64, layer: *mut i32) -> *mut headrace_error;
    pub fn headrace_graph_set_layer_costs(graph: *mut headrace_graph, layer: i32, forward_seconds: f64, backward_input_seconds: f64, backward_weight_seconds: f64, activation_bytes: i64) -> *mut headrace_error;
    pub fn headrace_graph_set_layer_memory(graph: *mut headrace_graph, layer: i32, kept_bytes: i64, output_bytes: i64, weight_half_bytes: i64, scratch_bytes: i64) -> *mut headrace_error;
    pub fn headrace_graph_set_layer_copy_bytes(graph: *mut headrace_graph, layer: i32, bytes: i64) -> *mut headrace_error;
    pub fn headrace_graph_set_program_memory(graph: *mut headrace_graph, cpu_bytes: i64, gpu_bytes: i64, optimizer_bytes: i64, loaded_bytes: i64) -> *mut headrace_error;
    pub fn headrace_graph_split_backward(graph: *mut headrace_graph, layer: i32) -> *mut headrace_error;
    pub fn headrace_graph_add_input(graph: *mut headrace_graph, layer: i32, name: *const c_char) -> *mut headrace_error;
    pub fn headrace_graph_add_output(graph: *mut headrace_graph, layer: i32, name: *const c_char) -> *mut headrace_error;
    pub fn headrace_graph_add_parameter(graph: *mut headrace_graph, layer: i32, name: *const c_char, dtype: headrace_dtype, dimensions: i32, shape: *const i64, flags: u32) -> *mut headrace_error;
    pub fn headrace_graph_set_attribute(graph: *mut headrace_graph, name: *const c_char, value: *const c_char) -> *mut headrace_error;
    pub fn headrace_graph_allow(graph: *mut headrace_graph, flags: u32) -> *mut headrace_error;
    pub fn headrace_graph_layer_count(graph: *const headrace_graph) -> i32;
    pub fn headrace_graph_layer_name(graph: *const headrace_graph, layer: i32) -> *const c_char;

    // group.h
    pub fn headrace_world_group(world: *mut headrace_world, group: *mut *mut headrace_group) -> *mut headrace_error;
    pub fn headrace_engine_group(engine: *mut headrace_engine, axis: *const c_char, group: *mut *mut headrace_group) -> *mut headrace_error;
    pub fn headrace_work_group(work: *mut headrace_work, group: *mut *mut headrace_group) -> *mut headrace_error;
    pub fn headrace_group_size(group: *const headrace_group) -> i32;
    pub fn headrace_group_index(group: *const headrace_group) -> i32;
    pub fn headrace_group_all_reduce(group: *mut headrace_group, tensor: *const DLTensor, reduction: i32) -> *mut headrace_error;
    pub fn headrace_group_broadcast(group: *mut headrace_group, tensor: *const DLTensor, root: i32) -> *mut headrace_error;
    pub fn headrace_group_all_gather(group: *mut headrace_group, input: *const DLTensor, output: *const DLTensor) -> *mut headrace_error;
    pub fn headrace_group_reduce_scatter(group: *mut headrace_group, input: *const DLTensor, output: *const DLTensor, reduction: i32) -> *mut headrace_error;
    pub fn headrace_group_all_to_all(group: *mut headrace_group, input: *const DLTensor, output: *const DLTensor) -> *mut headrace_error;

    // job.h
    pub fn headrace_job_new(engine: *mut headrace_engine, folder: *const c_char, flags: u32, job: *mut *mut headrace_job) -> *mut headrace_error;
    pub fn headrace_job_free(job: *mut headrace_job);
    pub fn headrace_job_set_length(job: *mut headrace_job, steps: i64, epochs: i64) -> *mut headrace_error;
    pub fn headrace_job_set_data(job: *mut headrace_job, rows: i64, shuffle: i32) -> *mut headrace_error;
    pub fn headrace_job_set_evaluation(job: *mut headrace_job, rows: i64, interval: i64) -> *mut headrace_error;
    pub fn headrace_job_set_save_interval(job: *mut headrace_job, interval: i64) -> *mut headrace_error;
    pub fn headrace_job_set_fact(job: *mut headrace_job, name: *const c_char, value: *const c_char) -> *mut headrace_error;
    pub fn headrace_job_begin(job: *mut headrace_job, from: *const c_char, checkpoint: *mut *mut headrace_checkpoint) -> *mut headrace_error;
    pub fn headrace_job_next(job: *mut headrace_job, task: *mut i32) -> *mut headrace_error;
    pub fn headrace_job_limit(job: *const headrace_job) -> i64;
    pub fn headrace_job_micro_batches(job: *const headrace_job) -> i64;
    pub fn headrace_job_rows(job: *mut headrace_job, micro_batch: i64, rows: *mut *const i64, count: *mut i64) -> *mut headrace_error;
    pub fn headrace_job_request_save(job: *mut headrace_job, name: *const c_char) -> *mut headrace_error;
    pub fn headrace_job_set_blob(job: *mut headrace_job, blob: *const c_void, blob_size: i64) -> *mut headrace_error;
    pub fn headrace_job_step(job: *const headrace_job) -> i64;
    pub fn headrace_job_last_step(job: *const headrace_job) -> i64;
    pub fn headrace_job_epoch(job: *const headrace_job) -> i64;
    pub fn headrace_job_rows_taken(job: *const headrace_job) -> i64;
    pub fn headrace_job_seconds(job: *const headrace_job) -> f64;
    pub fn headrace_job_stop_reason(job: *const headrace_job) -> i32;
    pub fn headrace_job_warnings(job: *const headrace_job) -> *const c_char;

    // library.h
    pub fn headrace_library_version() -> *const c_char;
    pub fn headrace_library_timer_name(index: i32) -> *const c_char;
    pub fn headrace_library_schedule_name(index: i32) -> *const c_char;
    pub fn headrace_library_describe_backend(name: *const c_char, text: *mut c_char, capacity: i64) -> *mut headrace_error;

    // memory.h
    pub fn headrace_memory_await_request(timeout_ms: i64, device_id: *mut i32, bytes: *mut i64) -> *mut headrace_error;
    pub fn headrace_memory_answer_request() -> *mut headrace_error;

    // plan.h
    pub fn headrace_planner_new(planner: *mut *mut headrace_planner) -> *mut headrace_error;
    pub fn headrace_planner_free(planner: *mut headrace_planner);
    pub fn headrace_planner_set_stages(planner: *mut headrace_planner, stages: i32) -> *mut headrace_error;
    pub fn headrace_planner_set_micro_batches(planner: *mut headrace_planner, micro_batches: i32) -> *mut headrace_error;
    pub fn headrace_planner_set_latency(planner: *mut headrace_planner, latency: f64) -> *mut headrace_error;
    pub fn headrace_planner_set_hardware(planner: *mut headrace_planner, config: *const headrace_config) -> *mut headrace_error;
    pub fn headrace_planner_set_message_bytes(planner: *mut headrace_planner, count: i32, bytes: *const i64) -> *mut headrace_error;
    pub fn headrace_planner_set_stage_cost(planner: *mut headrace_planner, forward: f64, backward_input: f64, backward_weight: f64) -> *mut headrace_error;
    pub fn headrace_planner_add_layer(planner: *mut headrace_planner, forward: f64, backward_input: f64, backward_weight: f64, activations: f64, parameters: f64) -> *mut headrace_error;
    pub fn headrace_planner_set_partition_rule(planner: *mut headrace_planner, rule: *const c_char) -> *mut headrace_error;
    pub fn headrace_planner_set_partition(planner: *mut headrace_planner, chunks: i32, layer_counts: *const i32) -> *mut headrace_error;
    pub fn headrace_planner_set_schedule(planner: *mut headrace_planner, name: *const c_char) -> *mut headrace_error;
    pub fn headrace_planner_set_schedule_text(planner: *mut headrace_planner, text: *const c_char) -> *mut headrace_error;
    pub fn headrace_planner_set_chunks_per_stage(planner: *mut headrace_planner, chunks: i32) -> *mut headrace_error;
    pub fn headrace_planner_set_memory(planner: *mut headrace_planner, memory: f64) -> *mut headrace_error;
    pub fn headrace_planner_plan(planner: *const headrace_planner, plan: *mut *mut headrace_plan) -> *mut headrace_error;
    pub fn headrace_world_plan(world: *mut headrace_world, config: *const headrace_config, graph: *const headrace_graph, plan: *mut *mut headrace_plan) -> *mut headrace_error;
    pub fn headrace_graph_forecast(graph: *const headrace_graph, config: *const headrace_config, ranks: i32, plan: *mut *mut headrace_plan) -> *mut headrace_error;
    pub fn headrace_engine_plan(engine: *const headrace_engine, plan: *mut *mut headrace_plan) -> *mut headrace_error;
    pub fn headrace_plan_free(plan: *mut headrace_plan);
    pub fn headrace_plan_name(plan: *const headrace_plan) -> *const c_char;
    pub fn headrace_plan_stages(plan: *const headrace_plan) -> i32;
    pub fn headrace_plan_micro_batches(plan: *const headrace_plan) -> i32;
    pub fn headrace_plan_chunk_count(plan: *const headrace_plan) -> i32;
    pub fn headrace_plan_chunk_stage(plan: *const headrace_plan, chunk: i32) -> i32;
    pub fn headrace_plan_chunk_layer_count(plan: *const headrace_plan, chunk: i32) -> i32;
    pub fn headrace_plan_rank(plan: *const headrace_plan, stage: i32, replica: i32) -> i32;
    pub fn headrace_plan_step_time(plan: *const headrace_plan) -> f64;
    pub fn headrace_plan_bubble(plan: *const headrace_plan) -> f64;
    pub fn headrace_plan_span_bubble(plan: *const headrace_plan) -> f64;
    pub fn headrace_plan_peak_activations(plan: *const headrace_plan) -> f64;
    pub fn headrace_plan_fits(plan: *const headrace_plan) -> i32;
    pub fn headrace_plan_choice(plan: *const headrace_plan) -> *const c_char;
    pub fn headrace_plan_hardware(plan: *const headrace_plan) -> *const c_char;
    pub fn headrace_plan_recomputes(plan: *const headrace_plan, layer: i32) -> i32;
    pub fn headrace_plan_step_seconds(plan: *const headrace_plan) -> f64;
    pub fn headrace_plan_part_time(plan: *const headrace_plan, part: *const c_char) -> f64;
    pub fn headrace_plan_limit(plan: *const headrace_plan) -> *const c_char;
    pub fn headrace_plan_stage_time(plan: *const headrace_plan, stage: i32) -> f64;
    pub fn headrace_plan_link_count(plan: *const headrace_plan) -> i32;
    pub fn headrace_plan_link(plan: *const headrace_plan, index: i32, from_stage: *mut i32, to_stage: *mut i32, bytes: *mut f64, busy_time: *mut f64) -> *mut headrace_error;
    pub fn headrace_plan_bytes(plan: *const headrace_plan, rank: i32, name: *const c_char, bytes: *mut i64) -> *mut headrace_error;
    pub fn headrace_plan_entry_count(plan: *const headrace_plan, count: *mut i64) -> *mut headrace_error;
    pub fn headrace_plan_entry(plan: *const headrace_plan, index: i64, kind: *mut i32, chunk: *mut i32, micro_batch: *mut i32, start: *mut f64, end: *mut f64) -> *mut headrace_error;
    pub fn headrace_plan_draw_text(plan: *const headrace_plan, columns: i32, flags: u32, text: *mut *const c_char) -> *mut headrace_error;
    pub fn headrace_plan_draw_svg(plan: *const headrace_plan, svg: *mut *const c_char) -> *mut headrace_error;
    pub fn headrace_plan_schedule_text(plan: *const headrace_plan, text: *mut *const c_char) -> *mut headrace_error;

    // queue.h
    pub fn headrace_queue_new(capacity: i64, queue: *mut *mut headrace_queue) -> *mut headrace_error;
    pub fn headrace_queue_free(queue: *mut headrace_queue);
    pub fn headrace_queue_push(queue: *mut headrace_queue, batch: *mut headrace_batch, timeout_ms: i64) -> *mut headrace_error;
    pub fn headrace_queue_end_data(queue: *mut headrace_queue) -> *mut headrace_error;
    pub fn headrace_queue_promise(queue: *mut headrace_queue, count: i64) -> *mut headrace_error;
    pub fn headrace_queue_close(queue: *mut headrace_queue) -> *mut headrace_error;
    pub fn headrace_queue_size(queue: *const headrace_queue) -> i64;
    pub fn headrace_queue_consumed(queue: *const headrace_queue) -> i64;

    // result.h
    pub fn headrace_result_free(result: *mut headrace_result);
    pub fn headrace_result_is_end_of_data(result: *const headrace_result) -> i32;
    pub fn headrace_result_is_step(result: *const headrace_result) -> i32;
    pub fn headrace_result_is_skipped(result: *const headrace_result) -> i32;
    pub fn headrace_result_stop_reason(result: *const headrace_result) -> i32;
    pub fn headrace_result_step(result: *const headrace_result) -> i64;
    pub fn headrace_result_micro_batches(result: *const headrace_result) -> i64;
    pub fn headrace_result_has_loss(result: *const headrace_result) -> i32;
    pub fn headrace_result_loss(result: *const headrace_result) -> f64;
    pub fn headrace_result_weight(result: *const headrace_result) -> f64;
    pub fn headrace_result_loss_term_count(result: *const headrace_result) -> i32;
    pub fn headrace_result_loss_term(result: *const headrace_result, index: i32, name: *mut *const c_char, mean: *mut f64) -> *mut headrace_error;
    pub fn headrace_result_gradient_norm(result: *const headrace_result) -> f64;
    pub fn headrace_result_learning_rate(result: *const headrace_result) -> f64;
    pub fn headrace_result_loss_scale(result: *const headrace_result) -> f64;
    pub fn headrace_result_micro_batch_loss(result: *const headrace_result, micro_batch: i64, sum: *mut f64, weight: *mut f64) -> *mut headrace_error;
    pub fn headrace_result_output(result: *const headrace_result, micro_batch: i64, name: *const c_char, view: *mut DLTensor) -> *mut headrace_error;
    pub fn headrace_result_metric_count(result: *const headrace_result) -> i32;
    pub fn headrace_result_metric(result: *const headrace_result, index: i32, name: *mut *const c_char, value: *mut f64, weight: *mut f64) -> *mut headrace_error;
    pub fn headrace_result_write_costs(result: *const headrace_result, graph: *mut headrace_graph) -> *mut headrace_error;
    pub fn headrace_result_record_count(result: *const headrace_result) -> i32;
    pub fn headrace_result_record(result: *const headrace_result, index: i32, tag: *mut *const c_char, value: *mut f64, position: *mut i64) -> *mut headrace_error;
    pub fn headrace_result_timer(result: *const headrace_result, rank: i32, name: *const c_char) -> f64;
    pub fn headrace_result_log(result: *const headrace_result) -> *const c_char;
    pub fn headrace_result_warnings(result: *const headrace_result) -> *const c_char;

    // sharing.h
    pub fn headrace_world_fetched_bytes(world: *const headrace_world) -> i64;
    pub fn headrace_files_share(world: *mut headrace_world, path: *const c_char, files: *mut *mut headrace_files) -> *mut headrace_error;
    pub fn headrace_files_free(files: *mut headrace_files);
    pub fn headrace_files_path(files: *const headrace_files) -> *const c_char;
    pub fn headrace_files_count(files: *const headrace_files) -> i32;
    pub fn headrace_files_name(files: *const headrace_files, index: i32) -> *const c_char;
    pub fn headrace_files_size(files: *const headrace_files, index: i32) -> i64;
    pub fn headrace_files_local_path(files: *const headrace_files, index: i32) -> *const c_char;
    pub fn headrace_files_read(files: *const headrace_files, index: i32, offset: i64, data: *mut c_void, size: i64) -> *mut headrace_error;
    pub fn headrace_service_new(world: *mut headrace_world, service: *mut *mut headrace_service) -> *mut headrace_error;
    pub fn headrace_service_free(service: *mut headrace_service);
    pub fn headrace_service_ask(service: *const headrace_service, question: *const c_void, size: i64, answer: *mut c_void, capacity: i64, length: *mut i64) -> *mut headrace_error;
    pub fn headrace_service_next(service: *mut headrace_service, question: *mut c_void, capacity: i64, length: *mut i64) -> *mut headrace_error;
    pub fn headrace_service_answer(service: *mut headrace_service, answer: *const c_void, size: i64) -> *mut headrace_error;
    pub fn headrace_service_refuse(service: *mut headrace_service, reason: *const c_char) -> *mut headrace_error;
    pub fn headrace_service_close(service: *mut headrace_service) -> *mut headrace_error;

    // tensor.h
    pub fn headrace_tensor_dtype(tensor: *const DLTensor) -> headrace_dtype;
    pub fn headrace_tensor_elements(tensor: *const DLTensor) -> i64;
    pub fn headrace_tensor_wrap(data: *mut c_void, dtype: headrace_dtype, dimensions: i32, shape: *const i64, view: *mut DLTensor);

    // work.h
    pub fn headrace_work_kind(work: *const headrace_work) -> i32;
    pub fn headrace_work_layer(work: *const headrace_work) -> i32;
    pub fn headrace_work_chunk(work: *const headrace_work) -> i32;
    pub fn headrace_work_micro_batch(work: *const headrace_work) -> i64;
    pub fn headrace_work_slot(work: *const headrace_work) -> i32;
    pub fn headrace_work_run(work: *const headrace_work) -> i64;
    pub fn headrace_work_moves(work: *const headrace_work) -> i64;
    pub fn headrace_work_is_training(work: *const headrace_work) -> i32;
    pub fn headrace_work_keeps_state(work: *const headrace_work) -> i32;
    pub fn headrace_work_is_recomputation(work: *const headrace_work) -> i32;
    pub fn headrace_work_is_boundary(work: *const headrace_work) -> i32;
    pub fn headrace_work_wants_loss(work: *const headrace_work) -> i32;
    pub fn headrace_work_wants_outputs(work: *const headrace_work) -> i32;
    pub fn headrace_work_random_key(work: *const headrace_work, row: i64) -> u64;
    pub fn headrace_work_report_metric(work: *mut headrace_work, name: *const c_char, sum: f64, weight: f64, combination: i32) -> *mut headrace_error;
    pub fn headrace_work_stream(work: *const headrace_work) -> *mut c_void;
    pub fn headrace_work_set_stream(work: *mut headrace_work, stream: *mut c_void) -> *mut headrace_error;
    pub fn headrace_work_report_loss_tensors(work: *mut headrace_work, sum: *const DLTensor, weight: *const DLTensor) -> *mut headrace_error;
    pub fn headrace_work_add_loss_term_tensor(work: *mut headrace_work, name: *const c_char, sum: *const DLTensor) -> *mut headrace_error;
    pub fn headrace_work_report_metric_tensors(work: *mut headrace_work, name: *const c_char, sum: *const DLTensor, weight: *const DLTensor, combination: i32) -> *mut headrace_error;
    pub fn headrace_work_check_indices(work: *mut headrace_work, indices: *const DLTensor, size: i64, ignored: i64, complaint: *const c_char) -> *mut headrace_error;
    pub fn headrace_work_has_input(work: *const headrace_work, name: *const c_char) -> i32;
    pub fn headrace_work_input_is_differentiable(work: *const headrace_work, name: *const c_char) -> i32;
    pub fn headrace_work_input(work: *const headrace_work, name: *const c_char, view: *mut DLTensor) -> *mut headrace_error;
    pub fn headrace_work_output(work: *const headrace_work, name: *const c_char, view: *mut DLTensor) -> *mut headrace_error;
    pub fn headrace_work_parameter(work: *const headrace_work, name: *const c_char, view: *mut DLTensor) -> *mut headrace_error;
    pub fn headrace_work_allocate_stash(work: *mut headrace_work, name: *const c_char, dtype: headrace_dtype, dimensions: i32, shape: *const i64, view: *mut DLTensor) -> *mut headrace_error;
    pub fn headrace_work_has_stash(work: *const headrace_work, name: *const c_char) -> i32;
    pub fn headrace_work_stash(work: *const headrace_work, name: *const c_char, view: *mut DLTensor) -> *mut headrace_error;
    pub fn headrace_work_allocate_output(work: *mut headrace_work, name: *const c_char, dtype: headrace_dtype, dimensions: i32, shape: *const i64, flags: u32, view: *mut DLTensor) -> *mut headrace_error;
    pub fn headrace_work_set_output(work: *mut headrace_work, name: *const c_char, tensor: *const DLTensor, flags: u32) -> *mut headrace_error;
    pub fn headrace_work_attach_output(work: *mut headrace_work, name: *const c_char, tensor: *const DLTensor, flags: u32, ticket: u64) -> *mut headrace_error;
    pub fn headrace_work_report_loss(work: *mut headrace_work, sum: f64, weight: f64) -> *mut headrace_error;
    pub fn headrace_work_add_loss_term(work: *mut headrace_work, name: *const c_char, sum: f64) -> *mut headrace_error;
    pub fn headrace_work_loss_factor(work: *const headrace_work) -> f64;
    pub fn headrace_work_add_to_loss(work: *mut headrace_work, sum: *const DLTensor) -> *mut headrace_error;
    pub fn headrace_work_has_output_gradient(work: *const headrace_work, name: *const c_char) -> i32;
    pub fn headrace_work_output_gradient(work: *mut headrace_work, name: *const c_char, view: *mut DLTensor) -> *mut headrace_error;
    pub fn headrace_work_allocate_input_gradient(work: *mut headrace_work, name: *const c_char, view: *mut DLTensor) -> *mut headrace_error;
    pub fn headrace_work_set_input_gradient(work: *mut headrace_work, name: *const c_char, tensor: *const DLTensor) -> *mut headrace_error;
    pub fn headrace_work_attach_input_gradient(work: *mut headrace_work, name: *const c_char, tensor: *const DLTensor, ticket: u64) -> *mut headrace_error;
    pub fn headrace_work_parameter_is_frozen(work: *const headrace_work, name: *const c_char) -> i32;
    pub fn headrace_work_parameter_gradient(work: *mut headrace_work, name: *const c_char, view: *mut DLTensor) -> *mut headrace_error;
    pub fn headrace_work_add_parameter_gradient(work: *mut headrace_work, name: *const c_char, gradient: *const DLTensor) -> *mut headrace_error;
    pub fn headrace_work_add_sparse_gradient(work: *mut headrace_work, name: *const c_char, indices: *const DLTensor, rows: *const DLTensor) -> *mut headrace_error;
    pub fn headrace_work_update_part(work: *const headrace_work, index: *mut i32, count: *mut i32) -> *mut headrace_error;
    pub fn headrace_work_shard_count(work: *const headrace_work) -> i32;
    pub fn headrace_work_shard(work: *const headrace_work, index: i32, name: *mut *const c_char, offset: *mut i64, length: *mut i64) -> *mut headrace_error;
    pub fn headrace_work_shard_weights(work: *mut headrace_work, index: i32, view: *mut DLTensor) -> *mut headrace_error;
    pub fn headrace_work_shard_gradient(work: *mut headrace_work, index: i32, view: *mut DLTensor) -> *mut headrace_error;
    pub fn headrace_work_shard_has_gradient(work: *const headrace_work, index: i32) -> i32;
    pub fn headrace_work_shard_state(work: *mut headrace_work, index: i32, name: *const c_char, view: *mut DLTensor) -> *mut headrace_error;
    pub fn headrace_work_shard_typed_state(work: *mut headrace_work, index: i32, name: *const c_char, dtype: headrace_dtype, view: *mut DLTensor) -> *mut headrace_error;
    pub fn headrace_work_parameter_state(work: *mut headrace_work, index: i32, name: *const c_char, dtype: headrace_dtype, dimensions: i32, shape: *const i64, view: *mut DLTensor) -> *mut headrace_error;
    pub fn headrace_work_shard_group(work: *const headrace_work, index: i32, rate_scale: *mut f64, weight_decay: *mut f64) -> *mut headrace_error;
    pub fn headrace_work_learning_rate(work: *const headrace_work) -> f64;
    pub fn headrace_work_report_learning_rate(work: *mut headrace_work, rate: f64) -> *mut headrace_error;
    pub fn headrace_work_hold(work: *const headrace_work, view: *const DLTensor, hold: *mut *mut headrace_hold) -> *mut headrace_error;
    pub fn headrace_hold_free(hold: *mut headrace_hold);
    pub fn headrace_work_finish(work: *mut headrace_work) -> *mut headrace_error;
    pub fn headrace_work_fail(work: *mut headrace_work, message: *const c_char) -> *mut headrace_error;

    // world.h
    pub fn headrace_world_join(config: *const headrace_config, world: *mut *mut headrace_world) -> *mut headrace_error;
    pub fn headrace_world_join_at(config: *const headrace_config, rank: i32, size: i32, address: *const c_char, world: *mut *mut headrace_world) -> *mut headrace_error;
    pub fn headrace_lobby_new(host: *const c_char, lobby: *mut *mut headrace_lobby) -> *mut headrace_error;
    pub fn headrace_lobby_free(lobby: *mut headrace_lobby);
    pub fn headrace_lobby_address(lobby: *const headrace_lobby) -> *const c_char;
    pub fn headrace_world_join_from_lobby(config: *const headrace_config, size: i32, lobby: *mut headrace_lobby, world: *mut *mut headrace_world) -> *mut headrace_error;
    pub fn headrace_world_new_local(config: *const headrace_config, size: i32, worlds: *mut *mut headrace_world) -> *mut headrace_error;
    pub fn headrace_world_free(world: *mut headrace_world);
    pub fn headrace_world_rank(world: *const headrace_world) -> i32;
    pub fn headrace_world_size(world: *const headrace_world) -> i32;
    pub fn headrace_world_barrier(world: *mut headrace_world) -> *mut headrace_error;
    pub fn headrace_world_abort(world: *mut headrace_world, reason: *const c_char) -> *mut headrace_error;
}
