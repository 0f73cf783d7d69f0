//! Sharing a GPU's memory with a library that keeps a cache of its own.
//!
//! An engine that is refused memory makes a [`Request`], waits at most ten seconds for the answer,
//! and tries once more. When that run ends, it frees the memory that it is not using.
//!
//! These functions concern every engine of the process. Give them one thread:
//!
//! ```no_run
//! use std::{thread, time::Duration};
//!
//! use headrace::memory;
//!
//! # fn empty_cache(_: headrace::Device) {}
//! // Engines make requests only once something has waited for one.
//! memory::await_request_timeout(Duration::ZERO)?;
//! thread::spawn(|| -> headrace::Result<()> {
//!     loop {
//!         empty_cache(memory::await_request()?.device);
//!         memory::answer_request()?;
//!     }
//! });
//! # Ok::<(), headrace::Error>(())
//! ```

use std::time::Duration;

use crate::ffi::{count, milliseconds};
use crate::{Device, Result};

/// What an engine was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Request {
    /// The GPU.
    pub device: Device,
    /// How much the engine wants there.
    pub bytes: usize,
}

/// Waits until an engine lacks memory.
pub fn await_request() -> Result<Request> {
    loop {
        if let Some(request) = request_within(None)? {
            return Ok(request);
        }
    }
}

/// Like [`await_request`], but there is none when the time is up.
pub fn await_request_timeout(timeout: Duration) -> Result<Option<Request>> {
    request_within(Some(timeout))
}

fn request_within(timeout: Option<Duration>) -> Result<Option<Request>> {
    let (timeout, mut gpu, mut bytes) = (milliseconds(timeout), 0, 0);
    // SAFETY: Both outputs are valid, and the library locks what these calls share.
    unsafe { call!(headrace_memory_await_request(timeout, &mut gpu, &mut bytes))? };
    Ok((gpu >= 0).then(|| Request {
        device: Device::Cuda(gpu),
        bytes: count(bytes),
    }))
}

/// Says that you have freed what you can for the request that you were given last. Fails if there
/// is none to answer.
pub fn answer_request() -> Result<()> {
    // SAFETY: The library locks what these calls share.
    unsafe { call!(headrace_memory_answer_request()) }
}
