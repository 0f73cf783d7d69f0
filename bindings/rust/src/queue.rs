use std::time::Duration;

use crate::ffi::{count, milliseconds, signed, Handle, TensorName};
use crate::{sys, Result, Tensor};

/// The tensors of one micro-batch, on their way into a [`Queue`]. It can be filled and pushed again
/// and again, and reuses its memory.
#[derive(Debug)]
pub struct Batch(pub(crate) Handle<sys::headrace_batch>);

impl Batch {
    /// An empty batch.
    pub fn new() -> Result<Self> {
        // SAFETY: A new handle.
        unsafe {
            Ok(Self(Handle::new(
                fetch!(headrace_batch_new())?,
                sys::headrace_batch_free,
            )))
        }
    }

    /// Copies a tensor in CPU memory, replacing any of that name. [`UNNAMED`](crate::UNNAMED) is
    /// layer 0's input.
    pub fn set(&mut self, name: &str, tensor: Tensor<'_>) -> Result<&mut Self> {
        let name = TensorName::new(name)?;
        // SAFETY: A live handle, and a tensor that is valid while it is copied.
        unsafe {
            call!(headrace_batch_set(
                self.0.get_mut(),
                name.as_ptr(),
                &tensor.as_dlpack()
            ))?
        };
        Ok(self)
    }

    /// Says how many samples it holds. The default is `train_micro_batch_size_per_gpu`, or 1.
    pub fn set_samples(&mut self, samples: usize) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_batch_set_samples(
                self.0.get_mut(),
                signed(samples)?
            ))?
        };
        Ok(self)
    }

    /// Says how many tokens it holds, for the counter "tokens". The default is 0.
    pub fn set_tokens(&mut self, tokens: usize) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe { call!(headrace_batch_set_tokens(self.0.get_mut(), signed(tokens)?))? };
        Ok(self)
    }
}

/// Carries micro-batches from a loader to the first stage of one replica. Threads may share it.
///
/// A run starts once the queue holds as many micro-batches as the run's limit, or the end of the
/// data, or a promise of the rest. Dropping it closes it.
#[derive(Debug)]
pub struct Queue(pub(crate) Handle<sys::headrace_queue>);

impl Queue {
    /// A queue with room for `capacity` micro-batches, or for more while a run waits to count them.
    pub fn new(capacity: usize) -> Result<Self> {
        // SAFETY: A new handle.
        unsafe {
            let queue = fetch!(headrace_queue_new(signed(capacity)?))?;
            Ok(Self(Handle::new(queue, sys::headrace_queue_free)))
        }
    }

    /// Moves the contents of `batch` into the queue. Blocks until there is room, or it is closed.
    ///
    /// Once the job has failed, a push to a full queue fails with
    /// [`Cancelled`](crate::ErrorKind::Cancelled), and quotes the cause.
    pub fn push(&self, batch: &mut Batch) -> Result<()> {
        self.push_within(batch, None)
    }

    /// Like [`push`](Self::push), but after `timeout` it fails with
    /// [`Timeout`](crate::ErrorKind::Timeout), and leaves `batch` as it was.
    pub fn push_timeout(&self, batch: &mut Batch, timeout: Duration) -> Result<()> {
        self.push_within(batch, Some(timeout))
    }

    fn push_within(&self, batch: &mut Batch, timeout: Option<Duration>) -> Result<()> {
        let timeout = milliseconds(timeout);
        // SAFETY: Live handles, and any threads may use a queue at once.
        unsafe {
            call!(headrace_queue_push(
                self.0.shared(),
                batch.0.get_mut(),
                timeout
            ))
        }
    }

    /// Marks the end of the data. Runs stop short at the mark. The first that finds every replica
    /// at its mark reports the end of data and removes it, and the queue serves again.
    pub fn end_data(&self) -> Result<()> {
        // SAFETY: A live handle, and any threads may use a queue at once.
        unsafe { call!(headrace_queue_end_data(self.0.shared())) }
    }

    /// Promises more pushes before the next end of data, so that a run can start early.
    pub fn promise(&self, pushes: usize) -> Result<()> {
        // SAFETY: A live handle, and any threads may use a queue at once.
        unsafe { call!(headrace_queue_promise(self.0.shared(), signed(pushes)?)) }
    }

    /// Makes every push, waiting or later, fail with [`Cancelled`](crate::ErrorKind::Cancelled):
    /// the way to stop a loader thread. Runs can still take what the queue holds.
    pub fn close(&self) -> Result<()> {
        // SAFETY: A live handle, and any threads may use a queue at once.
        unsafe { call!(headrace_queue_close(self.0.shared())) }
    }

    /// The micro-batches that wait in the queue.
    pub fn len(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_queue_size(self.0.get()) })
    }

    /// Whether none waits.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The micro-batches that runs have taken.
    pub fn consumed(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_queue_consumed(self.0.get()) })
    }
}
