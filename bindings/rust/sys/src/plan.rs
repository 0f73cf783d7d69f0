//! `headrace/plan.h`

use std::os::raw::c_char;

use crate::headrace_error;

opaque!(headrace_planner);

opaque!(headrace_plan);

pub const HEADRACE_DRAW_COLOR: u32 = 1;

extern "C" {
    pub fn headrace_planner_new(planner: *mut *mut headrace_planner) -> *mut headrace_error;
    pub fn headrace_planner_free(planner: *mut headrace_planner);
    pub fn headrace_planner_set_stages(
        planner: *mut headrace_planner,
        stages: i32,
    ) -> *mut headrace_error;
    pub fn headrace_planner_set_micro_batches(
        planner: *mut headrace_planner,
        micro_batches: i32,
    ) -> *mut headrace_error;
    pub fn headrace_planner_set_latency(
        planner: *mut headrace_planner,
        latency: f64,
    ) -> *mut headrace_error;
    pub fn headrace_planner_set_stage_cost(
        planner: *mut headrace_planner,
        forward: f64,
        backward_input: f64,
        backward_weight: f64,
    ) -> *mut headrace_error;
    pub fn headrace_planner_add_layer(
        planner: *mut headrace_planner,
        forward: f64,
        backward_input: f64,
        backward_weight: f64,
        activations: f64,
        parameters: f64,
    ) -> *mut headrace_error;
    pub fn headrace_planner_set_partition_rule(
        planner: *mut headrace_planner,
        rule: *const c_char,
    ) -> *mut headrace_error;
    pub fn headrace_planner_set_partition(
        planner: *mut headrace_planner,
        chunks: i32,
        layer_counts: *const i32,
    ) -> *mut headrace_error;
    pub fn headrace_planner_set_schedule(
        planner: *mut headrace_planner,
        name: *const c_char,
    ) -> *mut headrace_error;
    pub fn headrace_planner_set_schedule_text(
        planner: *mut headrace_planner,
        text: *const c_char,
    ) -> *mut headrace_error;
    pub fn headrace_planner_set_chunks_per_stage(
        planner: *mut headrace_planner,
        chunks: i32,
    ) -> *mut headrace_error;
    pub fn headrace_planner_set_memory(
        planner: *mut headrace_planner,
        memory: f64,
    ) -> *mut headrace_error;
    pub fn headrace_planner_plan(
        planner: *const headrace_planner,
        plan: *mut *mut headrace_plan,
    ) -> *mut headrace_error;
    pub fn headrace_plan_free(plan: *mut headrace_plan);
    pub fn headrace_plan_name(plan: *const headrace_plan) -> *const c_char;
    pub fn headrace_plan_stages(plan: *const headrace_plan) -> i32;
    pub fn headrace_plan_micro_batches(plan: *const headrace_plan) -> i32;
    pub fn headrace_plan_chunk_count(plan: *const headrace_plan) -> i32;
    pub fn headrace_plan_chunk_stage(plan: *const headrace_plan, chunk: i32) -> i32;
    pub fn headrace_plan_chunk_layer_count(plan: *const headrace_plan, chunk: i32) -> i32;
    pub fn headrace_plan_step_time(plan: *const headrace_plan) -> f64;
    pub fn headrace_plan_bubble(plan: *const headrace_plan) -> f64;
    pub fn headrace_plan_span_bubble(plan: *const headrace_plan) -> f64;
    pub fn headrace_plan_peak_activations(plan: *const headrace_plan) -> f64;
    pub fn headrace_plan_entry_count(
        plan: *const headrace_plan,
        count: *mut i64,
    ) -> *mut headrace_error;
    pub fn headrace_plan_entry(
        plan: *const headrace_plan,
        index: i64,
        kind: *mut i32,
        chunk: *mut i32,
        micro_batch: *mut i32,
        start: *mut f64,
        end: *mut f64,
    ) -> *mut headrace_error;
    pub fn headrace_plan_draw_text(
        plan: *const headrace_plan,
        columns: i32,
        flags: u32,
        text: *mut *const c_char,
    ) -> *mut headrace_error;
    pub fn headrace_plan_draw_svg(
        plan: *const headrace_plan,
        svg: *mut *const c_char,
    ) -> *mut headrace_error;
    pub fn headrace_plan_schedule_text(
        plan: *const headrace_plan,
        text: *mut *const c_char,
    ) -> *mut headrace_error;
}
