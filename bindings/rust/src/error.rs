use std::fmt;

use crate::ffi::{borrow_bytes, index, Handle};
use crate::{sys, StageError};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A wrong or out-of-range argument.
    Argument,
    /// A call that is not valid in the present state.
    Order,
    /// Another thread is changing the same object, or the memory is on loan.
    Busy,
    /// A setting is unknown, malformed or contradicts another.
    Config,
    /// A file is missing, damaged or cannot be written.
    File,
    /// Two ranks disagree.
    Mismatch,
    /// A wait reached its deadline.
    Timeout,
    /// A host cancelled the job, dropped a run before its end or closed the queue; or a queue is
    /// full and its job has failed.
    Cancelled,
    /// A rank was lost, or sent something malformed.
    Peer,
    /// A stage failed or panicked.
    Host,
    /// Memory ran out.
    Memory,
    /// A back end or system resource cannot be had.
    Unavailable,
    /// Gradients are not finite, step after step; or weights to be saved are not.
    Overflow,
    /// A fault in Headrace itself.
    Internal,
    /// A code from a library that is newer than this crate.
    Other,
}

impl ErrorKind {
    fn from_code(code: sys::headrace_code) -> Self {
        match code {
            sys::HEADRACE_ERROR_ARGUMENT => Self::Argument,
            sys::HEADRACE_ERROR_ORDER => Self::Order,
            sys::HEADRACE_ERROR_BUSY => Self::Busy,
            sys::HEADRACE_ERROR_CONFIG => Self::Config,
            sys::HEADRACE_ERROR_FILE => Self::File,
            sys::HEADRACE_ERROR_MISMATCH => Self::Mismatch,
            sys::HEADRACE_ERROR_TIMEOUT => Self::Timeout,
            sys::HEADRACE_ERROR_CANCELLED => Self::Cancelled,
            sys::HEADRACE_ERROR_PEER => Self::Peer,
            sys::HEADRACE_ERROR_HOST => Self::Host,
            sys::HEADRACE_ERROR_MEMORY => Self::Memory,
            sys::HEADRACE_ERROR_UNAVAILABLE => Self::Unavailable,
            sys::HEADRACE_ERROR_OVERFLOW => Self::Overflow,
            sys::HEADRACE_ERROR_INTERNAL => Self::Internal,
            _ => Self::Other,
        }
    }
}

/// What went wrong, and on which rank it began.
///
/// A caller's mistake changes nothing. After a failure that ends the job, every later call on every
/// rank repeats its first cause.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    rank: Option<usize>,
    message: String,
    stage_error: Option<StageError>,
}

impl Error {
    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The rank where the failure began, unless it concerns only this call.
    pub fn rank(&self) -> Option<usize> {
        self.rank
    }

    /// Names the operation and the offending values.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What this rank's [`Stage`](crate::Stage) returned, if that ended the job. The message quotes
    /// it already, so it is not also the error's `source`.
    pub fn stage_error(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        self.stage_error.as_deref()
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            rank: None,
            message: message.into(),
            stage_error: None,
        }
    }

    pub(crate) fn argument(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Argument, message)
    }

    pub(crate) fn with_stage_error(mut self, error: StageError) -> Self {
        self.stage_error = Some(error);
        self
    }

    /// Takes over what a function of the ABI returned.
    ///
    /// # Safety
    ///
    /// `error` is null, or an error that nothing else owns.
    pub(crate) unsafe fn check(error: *mut sys::headrace_error) -> Result<()> {
        if error.is_null() {
            return Ok(());
        }
        // SAFETY: The caller's promise. The message is copied before the error is freed.
        unsafe {
            let error = Handle::new(error, sys::headrace_error_free);
            let message = borrow_bytes(sys::headrace_error_message(error.get()));
            Err(Self {
                kind: ErrorKind::from_code(sys::headrace_error_code(error.get())),
                rank: index(sys::headrace_error_rank(error.get())),
                message: String::from_utf8_lossy(message).into_owned(),
                stage_error: None,
            })
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
