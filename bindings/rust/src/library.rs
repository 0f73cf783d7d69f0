//! Facts about the library that is loaded.

use crate::ffi::{borrow_text, c_text, read_line};
use crate::{sys, Result};

/// The library's version, such as "0.2.0".
pub fn version() -> &'static str {
    // SAFETY: The text is never freed.
    unsafe { borrow_text(sys::headrace_library_version()) }
}

/// The names of the timers.
pub fn timer_names() -> impl Iterator<Item = &'static str> {
    // SAFETY: Any index is allowed, and the text is never freed.
    names(|index| unsafe { borrow_text(sys::headrace_library_timer_name(index)) })
}

/// The names of the fixed schedules, simplest first.
pub fn schedule_names() -> impl Iterator<Item = &'static str> {
    // SAFETY: Any index is allowed, and the text is never freed.
    names(|index| unsafe { borrow_text(sys::headrace_library_schedule_name(index)) })
}

fn names(name_at: fn(i32) -> &'static str) -> impl Iterator<Item = &'static str> {
    (0..).map(name_at).take_while(|name| !name.is_empty())
}

/// Loads the back end "cpu", "cuda" or "ucx" if need be, and describes it in a line. Fails with the
/// reason if it cannot be used.
pub fn describe_backend(name: &str) -> Result<String> {
    let name = c_text(name)?;
    // SAFETY: The library ends the line within the capacity.
    unsafe {
        read_line(|line, capacity| {
            call!(headrace_library_describe_backend(
                name.as_ptr(),
                line,
                capacity
            ))
        })
    }
}
