//! `headrace/work.h`

use std::os::raw::{c_char, c_void};

use crate::{headrace_dtype, headrace_error, DLTensor};

opaque!(headrace_work);

pub const HEADRACE_WORK_FORWARD: i32 = 1;
pub const HEADRACE_WORK_BACKWARD: i32 = 2;
pub const HEADRACE_WORK_UPDATE: i32 = 3;
pub const HEADRACE_WORK_BACKWARD_INPUT: i32 = 4;
pub const HEADRACE_WORK_BACKWARD_WEIGHT: i32 = 5;

pub const HEADRACE_OUTPUT_DIFFERENTIABLE: u32 = 1;

pub const HEADRACE_METRIC_MEAN: i32 = 0;
pub const HEADRACE_METRIC_EXP_OF_MEAN: i32 = 1;
pub const HEADRACE_METRIC_SUM: i32 = 2;

extern "C" {
    pub fn headrace_work_kind(work: *const headrace_work) -> i32;
    pub fn headrace_work_layer(work: *const headrace_work) -> i32;
    pub fn headrace_work_chunk(work: *const headrace_work) -> i32;
    pub fn headrace_work_micro_batch(work: *const headrace_work) -> i64;
    pub fn headrace_work_slot(work: *const headrace_work) -> i32;
    pub fn headrace_work_run(work: *const headrace_work) -> i64;
    pub fn headrace_work_is_training(work: *const headrace_work) -> i32;
    pub fn headrace_work_keeps_state(work: *const headrace_work) -> i32;
    pub fn headrace_work_is_recomputation(work: *const headrace_work) -> i32;
    pub fn headrace_work_is_boundary(work: *const headrace_work) -> i32;
    pub fn headrace_work_wants_loss(work: *const headrace_work) -> i32;
    pub fn headrace_work_wants_outputs(work: *const headrace_work) -> i32;
    pub fn headrace_work_random_key(work: *const headrace_work, row: i64) -> u64;
    pub fn headrace_work_stream(work: *const headrace_work) -> *mut c_void;
    pub fn headrace_work_set_stream(
        work: *mut headrace_work,
        stream: *mut c_void,
    ) -> *mut headrace_error;
    pub fn headrace_work_report_loss_tensors(
        work: *mut headrace_work,
        sum: *const DLTensor,
        weight: *const DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_add_loss_term_tensor(
        work: *mut headrace_work,
        name: *const c_char,
        sum: *const DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_report_metric_tensors(
        work: *mut headrace_work,
        name: *const c_char,
        sum: *const DLTensor,
        weight: *const DLTensor,
        combination: i32,
    ) -> *mut headrace_error;
    pub fn headrace_work_check_indices(
        work: *mut headrace_work,
        indices: *const DLTensor,
        size: i64,
        ignored: i64,
        complaint: *const c_char,
    ) -> *mut headrace_error;
    pub fn headrace_work_has_input(work: *const headrace_work, name: *const c_char) -> i32;
    pub fn headrace_work_input_is_differentiable(
        work: *const headrace_work,
        name: *const c_char,
    ) -> i32;
    pub fn headrace_work_input(
        work: *const headrace_work,
        name: *const c_char,
        view: *mut DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_output(
        work: *const headrace_work,
        name: *const c_char,
        view: *mut DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_parameter(
        work: *const headrace_work,
        name: *const c_char,
        view: *mut DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_allocate_stash(
        work: *mut headrace_work,
        name: *const c_char,
        dtype: headrace_dtype,
        dimensions: i32,
        shape: *const i64,
        view: *mut DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_has_stash(work: *const headrace_work, name: *const c_char) -> i32;
    pub fn headrace_work_stash(
        work: *const headrace_work,
        name: *const c_char,
        view: *mut DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_report_metric(
        work: *mut headrace_work,
        name: *const c_char,
        sum: f64,
        weight: f64,
        combination: i32,
    ) -> *mut headrace_error;
    pub fn headrace_work_allocate_output(
        work: *mut headrace_work,
        name: *const c_char,
        dtype: headrace_dtype,
        dimensions: i32,
        shape: *const i64,
        flags: u32,
        view: *mut DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_set_output(
        work: *mut headrace_work,
        name: *const c_char,
        tensor: *const DLTensor,
        flags: u32,
    ) -> *mut headrace_error;
    pub fn headrace_work_attach_output(
        work: *mut headrace_work,
        name: *const c_char,
        tensor: *const DLTensor,
        flags: u32,
        ticket: u64,
    ) -> *mut headrace_error;
    pub fn headrace_work_report_loss(
        work: *mut headrace_work,
        sum: f64,
        weight: f64,
    ) -> *mut headrace_error;
    pub fn headrace_work_add_loss_term(
        work: *mut headrace_work,
        name: *const c_char,
        sum: f64,
    ) -> *mut headrace_error;
    pub fn headrace_work_loss_factor(work: *const headrace_work) -> f64;
    pub fn headrace_work_has_output_gradient(
        work: *const headrace_work,
        name: *const c_char,
    ) -> i32;
    pub fn headrace_work_output_gradient(
        work: *mut headrace_work,
        name: *const c_char,
        view: *mut DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_allocate_input_gradient(
        work: *mut headrace_work,
        name: *const c_char,
        view: *mut DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_set_input_gradient(
        work: *mut headrace_work,
        name: *const c_char,
        tensor: *const DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_attach_input_gradient(
        work: *mut headrace_work,
        name: *const c_char,
        tensor: *const DLTensor,
        ticket: u64,
    ) -> *mut headrace_error;
    pub fn headrace_work_parameter_is_frozen(
        work: *const headrace_work,
        name: *const c_char,
    ) -> i32;
    pub fn headrace_work_parameter_gradient(
        work: *mut headrace_work,
        name: *const c_char,
        view: *mut DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_add_parameter_gradient(
        work: *mut headrace_work,
        name: *const c_char,
        gradient: *const DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_add_sparse_gradient(
        work: *mut headrace_work,
        name: *const c_char,
        indices: *const DLTensor,
        rows: *const DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_shard_count(work: *const headrace_work) -> i32;
    pub fn headrace_work_shard(
        work: *const headrace_work,
        index: i32,
        name: *mut *const c_char,
        offset: *mut i64,
        length: *mut i64,
    ) -> *mut headrace_error;
    pub fn headrace_work_shard_weights(
        work: *mut headrace_work,
        index: i32,
        view: *mut DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_shard_gradient(
        work: *mut headrace_work,
        index: i32,
        view: *mut DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_shard_has_gradient(work: *const headrace_work, index: i32) -> i32;
    pub fn headrace_work_shard_state(
        work: *mut headrace_work,
        index: i32,
        name: *const c_char,
        view: *mut DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_work_shard_group(
        work: *const headrace_work,
        index: i32,
        rate_scale: *mut f64,
        weight_decay: *mut f64,
    ) -> *mut headrace_error;
    pub fn headrace_work_learning_rate(work: *const headrace_work) -> f64;
    pub fn headrace_work_report_learning_rate(
        work: *mut headrace_work,
        rate: f64,
    ) -> *mut headrace_error;
    pub fn headrace_work_finish(work: *mut headrace_work) -> *mut headrace_error;
    pub fn headrace_work_fail(
        work: *mut headrace_work,
        message: *const c_char,
    ) -> *mut headrace_error;
}
