//! `headrace/config.h`

use std::os::raw::c_char;

use crate::headrace_error;

opaque!(headrace_config);

extern "C" {
    pub fn headrace_config_new(config: *mut *mut headrace_config) -> *mut headrace_error;
    pub fn headrace_config_load(
        path: *const c_char,
        config: *mut *mut headrace_config,
    ) -> *mut headrace_error;
    pub fn headrace_config_parse(
        text: *const c_char,
        config: *mut *mut headrace_config,
    ) -> *mut headrace_error;
    pub fn headrace_config_free(config: *mut headrace_config);
    pub fn headrace_config_set(
        config: *mut headrace_config,
        key: *const c_char,
        value: *const c_char,
    ) -> *mut headrace_error;
    pub fn headrace_config_set_default(
        config: *mut headrace_config,
        key: *const c_char,
        value: *const c_char,
    ) -> *mut headrace_error;
    pub fn headrace_config_get_integer(
        config: *const headrace_config,
        key: *const c_char,
        value: *mut i64,
    ) -> *mut headrace_error;
    pub fn headrace_config_get_real(
        config: *const headrace_config,
        key: *const c_char,
        value: *mut f64,
    ) -> *mut headrace_error;
    pub fn headrace_config_get_text(
        config: *const headrace_config,
        key: *const c_char,
        value: *mut *const c_char,
    ) -> *mut headrace_error;
    pub fn headrace_config_has(config: *const headrace_config, key: *const c_char) -> i32;
    pub fn headrace_config_to_json(
        config: *const headrace_config,
        text: *mut c_char,
        capacity: i64,
        size: *mut i64,
    ) -> *mut headrace_error;
    pub fn headrace_config_resolve(
        config: *const headrace_config,
        ranks: i32,
        resolved: *mut *mut headrace_config,
    ) -> *mut headrace_error;
    pub fn headrace_config_notice_count(config: *const headrace_config) -> i32;
    pub fn headrace_config_notice(config: *const headrace_config, index: i32) -> *const c_char;
}
