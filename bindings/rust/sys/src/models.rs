// Generated from include/headrace by scripts/generate-abi. Do not edit.

use std::os::raw::{c_char, c_void};

use crate::*;

// dataset.h
opaque!(headrace_dataset);
pub const HEADRACE_LONG_RECORDS_CUT: i32 = 1;
pub const HEADRACE_LONG_RECORDS_DROP: i32 = 2;

// generator.h
opaque!(headrace_generator);

// model.h
opaque!(headrace_model);

functions! {
    "libheadrace-models.so.0";

    // dataset.h
    pub fn headrace_dataset_open(path: *const c_char, vocabulary: i64, positions: i64, predictions: i64, dataset: *mut *mut headrace_dataset) -> *mut headrace_error;
    pub fn headrace_dataset_open_as(path: *const c_char, format: *const c_char, vocabulary: i64, positions: i64, predictions: i64, dataset: *mut *mut headrace_dataset) -> *mut headrace_error;
    pub fn headrace_dataset_needs_tokenizer(path: *const c_char, format: *const c_char, vocabulary: i64, needs: *mut i32) -> *mut headrace_error;
    pub fn headrace_dataset_share(dataset: *mut headrace_dataset, world: *mut headrace_world) -> *mut headrace_error;
    pub fn headrace_dataset_open_shared(world: *mut headrace_world, dataset: *mut *mut headrace_dataset) -> *mut headrace_error;
    pub fn headrace_dataset_free(dataset: *mut headrace_dataset);
    pub fn headrace_dataset_rows(dataset: *const headrace_dataset) -> i64;
    pub fn headrace_dataset_predictions(dataset: *const headrace_dataset) -> i64;
    pub fn headrace_dataset_tokens(dataset: *const headrace_dataset) -> i64;
    pub fn headrace_dataset_labels(dataset: *const headrace_dataset) -> i64;
    pub fn headrace_dataset_is_packed(dataset: *const headrace_dataset) -> i32;
    pub fn headrace_dataset_long_record_count(dataset: *const headrace_dataset) -> i64;
    pub fn headrace_dataset_set_long_records(dataset: *mut headrace_dataset, treatment: i32) -> *mut headrace_error;
    pub fn headrace_dataset_read_row(dataset: *const headrace_dataset, row: i64, ids: *mut i64, labels: *mut i64, capacity: i64, length: *mut i64) -> *mut headrace_error;
    pub fn headrace_dataset_description(dataset: *const headrace_dataset) -> *const c_char;
    pub fn headrace_dataset_fingerprint(dataset: *const headrace_dataset, fingerprint: *mut u64) -> *mut headrace_error;
    pub fn headrace_dataset_check(dataset: *const headrace_dataset) -> *mut headrace_error;
    pub fn headrace_dataset_shuffle(dataset: *mut headrace_dataset, seed: u64) -> *mut headrace_error;
    pub fn headrace_dataset_deal(dataset: *mut headrace_dataset, rows: i64, replica: i32, replicas: i32) -> *mut headrace_error;
    pub fn headrace_dataset_seek(dataset: *mut headrace_dataset, pass: i64, rows: i64) -> *mut headrace_error;
    pub fn headrace_dataset_remaining(dataset: *const headrace_dataset) -> i64;
    pub fn headrace_dataset_most_tokens(dataset: *const headrace_dataset, rows: i64, tokens: *mut i64) -> *mut headrace_error;
    pub fn headrace_dataset_next(dataset: *mut headrace_dataset, batch: *mut headrace_batch) -> *mut headrace_error;

    // generator.h
    pub fn headrace_generator_new(model: *mut headrace_model, engine: *mut headrace_engine, prompt: *const i64, count: i64, max_new_tokens: i64, generator: *mut *mut headrace_generator) -> *mut headrace_error;
    pub fn headrace_generator_free(generator: *mut headrace_generator);
    pub fn headrace_generator_set_sampling(generator: *mut headrace_generator, temperature: f64, top_p: f64, seed: u64) -> *mut headrace_error;
    pub fn headrace_generator_set_end_tokens(generator: *mut headrace_generator, tokens: *const i64, count: i64) -> *mut headrace_error;
    pub fn headrace_generator_is_done(generator: *const headrace_generator) -> i32;
    pub fn headrace_generator_next(generator: *mut headrace_generator, token: *mut i64) -> *mut headrace_error;

    // model.h
    pub fn headrace_model_open(folder: *const c_char, model: *mut *mut headrace_model) -> *mut headrace_error;
    pub fn headrace_model_open_with_config(folder: *const c_char, config_json: *const c_char, model: *mut *mut headrace_model) -> *mut headrace_error;
    pub fn headrace_model_open_shared(world: *mut headrace_world, folder: *const c_char, config_json: *const c_char, model: *mut *mut headrace_model) -> *mut headrace_error;
    pub fn headrace_model_new(model: *mut *mut headrace_model) -> *mut headrace_error;
    pub fn headrace_model_free(model: *mut headrace_model);
    pub fn headrace_model_add_embedding(model: *mut headrace_model, name: *const c_char, vocabulary: i64, width: i64) -> *mut headrace_error;
    pub fn headrace_model_add_positions(model: *mut headrace_model, name: *const c_char, positions: i64, width: i64) -> *mut headrace_error;
    pub fn headrace_model_add_linear(model: *mut headrace_model, name: *const c_char, inputs: i64, outputs: i64) -> *mut headrace_error;
    pub fn headrace_model_add_projection(model: *mut headrace_model, name: *const c_char, inputs: i64, outputs: i64, has_bias: i32) -> *mut headrace_error;
    pub fn headrace_model_add_head(model: *mut headrace_model, name: *const c_char, vocabulary: i64, width: i64) -> *mut headrace_error;
    pub fn headrace_model_add_layer_norm(model: *mut headrace_model, name: *const c_char, width: i64, epsilon: f64) -> *mut headrace_error;
    pub fn headrace_model_add_rms_norm(model: *mut headrace_model, name: *const c_char, width: i64, epsilon: f64) -> *mut headrace_error;
    pub fn headrace_model_add_rotary(model: *mut headrace_model, head_width: i64, theta: f64) -> *mut headrace_error;
    pub fn headrace_model_add_scaled_rotary(model: *mut headrace_model, frequencies: *const f64, count: i64, scale: f64) -> *mut headrace_error;
    pub fn headrace_model_add_gelu(model: *mut headrace_model) -> *mut headrace_error;
    pub fn headrace_model_add_attention(model: *mut headrace_model, heads: i64, scale: f64, dropout: f64) -> *mut headrace_error;
    pub fn headrace_model_add_dropout(model: *mut headrace_model, probability: f64) -> *mut headrace_error;
    pub fn headrace_model_begin_residual(model: *mut headrace_model, name: *const c_char) -> *mut headrace_error;
    pub fn headrace_model_end_residual(model: *mut headrace_model) -> *mut headrace_error;
    pub fn headrace_model_current_value(model: *const headrace_model) -> i64;
    pub fn headrace_model_branch_from(model: *mut headrace_model, value: i64) -> *mut headrace_error;
    pub fn headrace_model_add_sum(model: *mut headrace_model, other: i64) -> *mut headrace_error;
    pub fn headrace_model_add_swiglu(model: *mut headrace_model, gate: i64, up: i64) -> *mut headrace_error;
    pub fn headrace_model_add_grouped_attention(model: *mut headrace_model, queries: i64, keys: i64, values: i64, head_width: i64, window: i64, scale: f64, dropout: f64) -> *mut headrace_error;
    pub fn headrace_model_add_cross_entropy(model: *mut headrace_model) -> *mut headrace_error;
    pub fn headrace_model_add_mean_squared_error(model: *mut headrace_model) -> *mut headrace_error;
    pub fn headrace_model_set_initial_deviation(model: *mut headrace_model, deviation: f64) -> *mut headrace_error;
    pub fn headrace_model_set_weights(model: *mut headrace_model, path: *const c_char) -> *mut headrace_error;
    pub fn headrace_model_freeze(model: *mut headrace_model) -> *mut headrace_error;
    pub fn headrace_model_add_lora(model: *mut headrace_model, rank: i64, alpha: f64, dropout: f64, targets: *const c_char) -> *mut headrace_error;
    pub fn headrace_model_load_adapter(model: *mut headrace_model, folder: *const c_char) -> *mut headrace_error;
    pub fn headrace_model_load_shared_adapter(model: *mut headrace_model, world: *mut headrace_world, folder: *const c_char) -> *mut headrace_error;
    pub fn headrace_model_quantize(model: *mut headrace_model, format: *const c_char) -> *mut headrace_error;
    pub fn headrace_model_vocabulary(model: *const headrace_model) -> i64;
    pub fn headrace_model_positions(model: *const headrace_model) -> i64;
    pub fn headrace_model_parameter_elements(model: *const headrace_model) -> i64;
    pub fn headrace_model_trainable_elements(model: *const headrace_model) -> i64;
    pub fn headrace_model_has_weights(model: *const headrace_model) -> i32;
    pub fn headrace_model_architecture(model: *const headrace_model) -> *const c_char;
    pub fn headrace_model_fingerprint(model: *const headrace_model, fingerprint: *mut u64) -> *mut headrace_error;
    pub fn headrace_model_describe_kernels(text: *mut c_char, capacity: i64) -> *mut headrace_error;
    pub fn headrace_model_graph(model: *const headrace_model, graph: *mut *mut headrace_graph) -> *mut headrace_error;
    pub fn headrace_model_estimate_memory(model: *const headrace_model, config: *const headrace_config, rows: i64, positions: i64, graph: *mut headrace_graph) -> *mut headrace_error;
    pub fn headrace_model_measure(model: *const headrace_model, config: *const headrace_config, rows: i64, positions: i64, graph: *mut headrace_graph) -> *mut headrace_error;
    pub fn headrace_model_set_speed(model: *mut headrace_model, flops: f64) -> *mut headrace_error;
    pub fn headrace_model_set_labelled_share(model: *mut headrace_model, share: f64) -> *mut headrace_error;
    pub fn headrace_model_attach(model: *mut headrace_model, engine: *mut headrace_engine, config: *const headrace_config) -> *mut headrace_error;
    pub fn headrace_model_defer_weights(model: *mut headrace_model) -> *mut headrace_error;
    pub fn headrace_model_load_weights(model: *mut headrace_model, engine: *mut headrace_engine, config: *const headrace_config) -> *mut headrace_error;
    pub fn headrace_model_notice_count(model: *const headrace_model) -> i32;
    pub fn headrace_model_notice(model: *const headrace_model, index: i32) -> *const c_char;
    pub fn headrace_model_compute(model: *mut c_void, work: *mut headrace_work) -> *mut headrace_error;
    pub fn headrace_model_save(model: *const headrace_model, engine: *mut headrace_engine, folder: *const c_char) -> *mut headrace_error;
    pub fn headrace_model_set_save_format(model: *mut headrace_model, dtype: headrace_dtype, shard_bytes: i64) -> *mut headrace_error;
    pub fn headrace_model_save_adapter(model: *const headrace_model, engine: *mut headrace_engine, folder: *const c_char, base: *const c_char) -> *mut headrace_error;
}
