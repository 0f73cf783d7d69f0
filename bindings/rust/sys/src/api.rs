//! `headrace/api.h`

opaque!(headrace_api);

pub const HEADRACE_API_VERSION: u32 = 2;

extern "C" {
    pub fn headrace_get_api(version: u32) -> *const headrace_api;
}
