//! `headrace/memory.h`

use crate::headrace_error;

extern "C" {
    pub fn headrace_memory_await_request(
        timeout_ms: i64,
        device_id: *mut i32,
        bytes: *mut i64,
    ) -> *mut headrace_error;
    pub fn headrace_memory_answer_request() -> *mut headrace_error;
}
