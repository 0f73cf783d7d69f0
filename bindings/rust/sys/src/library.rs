//! `headrace/library.h`

use std::os::raw::c_char;

use crate::headrace_error;

extern "C" {
    pub fn headrace_library_version() -> *const c_char;
    pub fn headrace_library_timer_name(index: i32) -> *const c_char;
    pub fn headrace_library_schedule_name(index: i32) -> *const c_char;
    pub fn headrace_library_describe_backend(
        name: *const c_char,
        text: *mut c_char,
        capacity: i64,
    ) -> *mut headrace_error;
}
