//! `headrace/graph.h`

use std::os::raw::c_char;

use crate::{headrace_dtype, headrace_error};

opaque!(headrace_graph);

pub const HEADRACE_PARAMETER_FROZEN: u32 = 1;
pub const HEADRACE_PARAMETER_SPARSE: u32 = 2;

extern "C" {
    pub fn headrace_graph_new(graph: *mut *mut headrace_graph) -> *mut headrace_error;
    pub fn headrace_graph_free(graph: *mut headrace_graph);
    pub fn headrace_graph_set_attribute(
        graph: *mut headrace_graph,
        name: *const c_char,
        value: *const c_char,
    ) -> *mut headrace_error;
    pub fn headrace_graph_add_layer(
        graph: *mut headrace_graph,
        name: *const c_char,
        cost: f64,
        layer: *mut i32,
    ) -> *mut headrace_error;
    pub fn headrace_graph_set_layer_costs(
        graph: *mut headrace_graph,
        layer: i32,
        forward_seconds: f64,
        backward_input_seconds: f64,
        backward_weight_seconds: f64,
        activation_bytes: i64,
    ) -> *mut headrace_error;
    pub fn headrace_graph_split_backward(
        graph: *mut headrace_graph,
        layer: i32,
    ) -> *mut headrace_error;
    pub fn headrace_graph_add_input(
        graph: *mut headrace_graph,
        layer: i32,
        name: *const c_char,
    ) -> *mut headrace_error;
    pub fn headrace_graph_add_output(
        graph: *mut headrace_graph,
        layer: i32,
        name: *const c_char,
    ) -> *mut headrace_error;
    pub fn headrace_graph_add_parameter(
        graph: *mut headrace_graph,
        layer: i32,
        name: *const c_char,
        dtype: headrace_dtype,
        dimensions: i32,
        shape: *const i64,
        flags: u32,
    ) -> *mut headrace_error;
    pub fn headrace_graph_layer_count(graph: *const headrace_graph) -> i32;
    pub fn headrace_graph_layer_name(graph: *const headrace_graph, layer: i32) -> *const c_char;
}
