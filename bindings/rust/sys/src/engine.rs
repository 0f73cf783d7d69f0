//! `headrace/engine.h`

use std::os::raw::{c_char, c_void};

use crate::{
    headrace_config, headrace_error, headrace_graph, headrace_queue, headrace_result,
    headrace_work, headrace_world, DLDevice, DLTensor,
};

opaque!(headrace_engine);

pub const HEADRACE_RUN_NO_LOSS_BROADCAST: u32 = 1;
pub const HEADRACE_RUN_KEEP_LOSSES: u32 = 2;
pub const HEADRACE_RUN_KEEP_OUTPUTS: u32 = 4;
pub const HEADRACE_RUN_NO_LOSS: u32 = 8;

pub type headrace_work_callback = Option<
    unsafe extern "C" fn(context: *mut c_void, work: *mut headrace_work) -> *mut headrace_error,
>;

pub const HEADRACE_BOUNDARY_AUTOMATIC: i32 = 0;
pub const HEADRACE_BOUNDARY_HOLD: i32 = 1;
pub const HEADRACE_BOUNDARY_CLOSE: i32 = 2;

extern "C" {
    pub fn headrace_engine_new(
        world: *mut headrace_world,
        config: *const headrace_config,
        graph: *const headrace_graph,
        engine: *mut *mut headrace_engine,
    ) -> *mut headrace_error;
    pub fn headrace_engine_free(engine: *mut headrace_engine);
    pub fn headrace_engine_axis_size(engine: *const headrace_engine, axis: *const c_char) -> i32;
    pub fn headrace_engine_axis_index(engine: *const headrace_engine, axis: *const c_char) -> i32;
    pub fn headrace_engine_rank_index(
        engine: *const headrace_engine,
        rank: i32,
        axis: *const c_char,
    ) -> i32;
    pub fn headrace_engine_rank_along(
        engine: *const headrace_engine,
        rank: i32,
        axis: *const c_char,
        index: i32,
    ) -> i32;
    pub fn headrace_engine_device(
        engine: *const headrace_engine,
        device: *mut DLDevice,
    ) -> *mut headrace_error;
    pub fn headrace_engine_schedule(engine: *const headrace_engine) -> *const c_char;
    pub fn headrace_engine_expected_seconds(engine: *const headrace_engine) -> f64;
    pub fn headrace_engine_layer_chunk(engine: *const headrace_engine, layer: i32) -> i32;
    pub fn headrace_engine_layer_stage(engine: *const headrace_engine, layer: i32) -> i32;
    pub fn headrace_engine_owns_layer(engine: *const headrace_engine, layer: i32) -> i32;
    pub fn headrace_engine_parameter(
        engine: *const headrace_engine,
        name: *const c_char,
        view: *mut DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_engine_bind_parameter(
        engine: *mut headrace_engine,
        name: *const c_char,
        tensor: *const DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_engine_reload_parameters(engine: *mut headrace_engine) -> *mut headrace_error;
    pub fn headrace_engine_fetch_parameter(
        engine: *mut headrace_engine,
        name: *const c_char,
        root: i32,
        destination: *const DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_engine_broadcast(
        engine: *mut headrace_engine,
        axis: *const c_char,
        root: i32,
        tensor: *const DLTensor,
    ) -> *mut headrace_error;
    pub fn headrace_engine_begin_training(
        engine: *mut headrace_engine,
        queue: *mut headrace_queue,
        limit: i64,
        flags: u32,
    ) -> *mut headrace_error;
    pub fn headrace_engine_begin_evaluation(
        engine: *mut headrace_engine,
        queue: *mut headrace_queue,
        limit: i64,
        flags: u32,
    ) -> *mut headrace_error;
    pub fn headrace_engine_next(
        engine: *mut headrace_engine,
        timeout_ms: i64,
        work: *mut *mut headrace_work,
    ) -> *mut headrace_error;
    pub fn headrace_engine_is_done(engine: *const headrace_engine) -> i32;
    pub fn headrace_engine_result(
        engine: *const headrace_engine,
        result: *mut *mut headrace_result,
    ) -> *mut headrace_error;
    pub fn headrace_engine_train(
        engine: *mut headrace_engine,
        queue: *mut headrace_queue,
        limit: i64,
        flags: u32,
        callback: headrace_work_callback,
        context: *mut c_void,
        result: *mut *mut headrace_result,
    ) -> *mut headrace_error;
    pub fn headrace_engine_evaluate(
        engine: *mut headrace_engine,
        queue: *mut headrace_queue,
        limit: i64,
        flags: u32,
        callback: headrace_work_callback,
        context: *mut c_void,
        result: *mut *mut headrace_result,
    ) -> *mut headrace_error;
    pub fn headrace_engine_cancel(engine: *mut headrace_engine) -> *mut headrace_error;
    pub fn headrace_engine_take_released(engine: *mut headrace_engine, ticket: *mut u64) -> i32;
    pub fn headrace_engine_release_memory(engine: *mut headrace_engine) -> *mut headrace_error;
    pub fn headrace_engine_set_boundary(
        engine: *mut headrace_engine,
        rule: i32,
    ) -> *mut headrace_error;
    pub fn headrace_engine_set_accumulation_steps(
        engine: *mut headrace_engine,
        steps: i64,
    ) -> *mut headrace_error;
    pub fn headrace_engine_accumulation_steps(engine: *const headrace_engine) -> i64;
    pub fn headrace_engine_is_boundary(engine: *const headrace_engine) -> i32;
    pub fn headrace_engine_counter(
        engine: *const headrace_engine,
        name: *const c_char,
        value: *mut i64,
    ) -> *mut headrace_error;
    pub fn headrace_engine_timer(
        engine: *const headrace_engine,
        name: *const c_char,
        milliseconds: *mut f64,
    ) -> *mut headrace_error;
}
