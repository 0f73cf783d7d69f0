use std::path::Path;

use crate::ffi::{borrow_text, c_path, c_text, count, signed, Handle};
use crate::{sys, Batch, Result};

/// A token file, as micro-batches for a language model.
///
/// It reads safetensors with `input_ids` and perhaps `labels` and `attention_mask`, NumPy's `.npy`,
/// and llm.c's and Megatron's `.bin`. Any other `.bin` is a stream of 16-bit tokens, and any other
/// file is text, as bytes. What is evidently something else is refused. Rows are read when they are
/// needed.
#[derive(Debug)]
pub struct Dataset(Handle<sys::headrace_dataset>);

impl Dataset {
    /// Opens a file for a model with this vocabulary and this many positions. A row has
    /// `predictions` tokens: by default `positions` in a stream, and otherwise the file's own.
    ///
    /// It starts at pass 0, unshuffled, with one replica and one row a micro-batch.
    pub fn open(
        path: impl AsRef<Path>,
        vocabulary: usize,
        positions: usize,
        predictions: Option<usize>,
    ) -> Result<Self> {
        let (path, vocabulary) = (c_path(path.as_ref())?, signed(vocabulary)?);
        let (positions, length) = (signed(positions)?, signed(predictions.unwrap_or(0))?);
        // SAFETY: A new handle.
        unsafe {
            let opened = fetch!(headrace_dataset_open(
                path.as_ptr(),
                vocabulary,
                positions,
                length
            ))?;
            Ok(Self(Handle::new(opened, sys::headrace_dataset_free)))
        }
    }

    /// Like [`open`](Self::open), for a file with no header whose `format` is known: "text", which
    /// takes its very bytes, or a stream of little-endian integers, such as "uint32" or "int64".
    pub fn open_as(
        path: impl AsRef<Path>,
        format: &str,
        vocabulary: usize,
        positions: usize,
        predictions: Option<usize>,
    ) -> Result<Self> {
        let (path, format) = (c_path(path.as_ref())?, c_text(format)?);
        // SAFETY: A new handle.
        unsafe {
            let opened = fetch!(headrace_dataset_open_as(
                path.as_ptr(),
                format.as_ptr(),
                signed(vocabulary)?,
                signed(positions)?,
                signed(predictions.unwrap_or(0))?
            ))?;
            Ok(Self(Handle::new(opened, sys::headrace_dataset_free)))
        }
    }

    /// How the file is read, as a phrase such as "a stream of uint32 tokens".
    pub fn description(&self) -> &str {
        // SAFETY: The text belongs to the handle.
        unsafe { borrow_text(sys::headrace_dataset_description(self.0.get())) }
    }

    /// A hash of every byte of the file, which is the same in every version. The first call may
    /// read them all.
    pub fn fingerprint(&self) -> Result<u64> {
        // SAFETY: A live handle.
        unsafe { fetch!(headrace_dataset_fingerprint(self.0.get())) }
    }

    /// The rows in a pass.
    pub fn rows(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_dataset_rows(self.0.get()) })
    }

    /// The predictions in a row.
    pub fn predictions(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_dataset_predictions(self.0.get()) })
    }

    /// Reads the whole file, to find now any token outside the vocabulary.
    pub fn check(&self) -> Result<()> {
        // SAFETY: A live handle.
        unsafe { call!(headrace_dataset_check(self.0.get())) }
    }

    /// Gives each pass an order of its own, which depends only on `seed` and the pass's number.
    pub fn shuffle(&mut self, seed: u64) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe { call!(headrace_dataset_shuffle(self.0.get_mut(), seed))? };
        Ok(self)
    }

    /// Cuts passes into micro-batches of `rows`, and takes those of `replica` out of `replicas`.
    pub fn deal(&mut self, rows: usize, replica: usize, replicas: usize) -> Result<&mut Self> {
        let (rows, replica, replicas) = (signed(rows)?, signed(replica)?, signed(replicas)?);
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_dataset_deal(
                self.0.get_mut(),
                rows,
                replica,
                replicas
            ))?
        };
        Ok(self)
    }

    /// Goes to the place in a pass at which the replicas together have taken `rows` rows.
    pub fn seek(&mut self, pass: usize, rows: usize) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_dataset_seek(
                self.0.get_mut(),
                signed(pass)?,
                signed(rows)?
            ))?
        };
        Ok(self)
    }

    /// The micro-batches that this replica has left in the pass.
    pub fn remaining(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_dataset_remaining(self.0.get()) })
    }

    /// Puts this replica's next micro-batch in `batch`, or returns false at the end of the pass.
    /// Fails if the file's contents have changed.
    pub fn fill(&mut self, batch: &mut Batch) -> Result<bool> {
        if self.remaining() == 0 {
            return Ok(false);
        }
        // SAFETY: Live handles.
        unsafe { call!(headrace_dataset_next(self.0.get_mut(), batch.0.get_mut()))? };
        Ok(true)
    }
}
