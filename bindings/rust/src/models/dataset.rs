use std::path::Path;
use std::ptr;

use crate::ffi::{borrow_text, c_path, c_text, count, signed, Handle};
use crate::{sys, Batch, Result, World};

/// A token file, as micro-batches for a language model.
///
/// It reads safetensors with `input_ids` and perhaps `labels` and `attention_mask`, NumPy's `.npy`,
/// and llm.c's and Megatron's `.bin`. Any other `.bin` is a stream of 16-bit tokens, and any other
/// file is text, as bytes. What is evidently something else is refused. Rows are read when they are
/// needed.
///
/// JSON Lines has those three keys in a record on each line. A record is a row of any length up to
/// a limit, and micro-batches are packed.
#[derive(Debug)]
pub struct Dataset(Handle<sys::headrace_dataset>);

/// What to do with a record that gives more predictions than the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LongRecords {
    /// Keep its beginning.
    Cut,
    /// Leave it out.
    Drop,
}

/// A row of a data set.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// Its token ids, without padding.
    pub ids: Vec<i64>,
    /// A label for each id, unshifted.
    pub labels: Vec<i64>,
}

impl Dataset {
    /// Opens a file for a model with this vocabulary and this many positions. A row has
    /// `predictions` tokens: by default `positions` in a stream, and the file's own in a table. For
    /// records it is the limit, by default `positions`.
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

    /// Shares the rows with ranks that lack the file. Rank 0 calls this while the others call
    /// [`open_shared`](Self::open_shared), and they can read until it is dropped. Collective.
    pub fn share(&mut self, world: &World) -> Result<()> {
        // SAFETY: Live handles. The library refuses calls on a world that overlap.
        unsafe { call!(headrace_dataset_share(self.0.get_mut(), world.0.shared())) }
    }

    /// Opens the rows that rank 0 [shares](Self::share), whether or not this rank has the file.
    /// Each rank shuffles, deals and seeks by itself. Collective.
    pub fn open_shared(world: &World) -> Result<Self> {
        // SAFETY: A live handle, and a new one. The library refuses calls on a world that overlap.
        unsafe {
            let opened = fetch!(headrace_dataset_open_shared(world.0.shared()))?;
            Ok(Self(Handle::new(opened, sys::headrace_dataset_free)))
        }
    }

    /// Whether the file must go through `headrace tokenize` before it can be opened.
    pub fn needs_tokenizer(
        path: impl AsRef<Path>,
        format: Option<&str>,
        vocabulary: usize,
    ) -> Result<bool> {
        let (path, format) = (c_path(path.as_ref())?, format.map(c_text).transpose()?);
        // SAFETY: The text outlives the call.
        let needs = unsafe {
            fetch!(headrace_dataset_needs_tokenizer(
                path.as_ptr(),
                format
                    .as_ref()
                    .map_or(ptr::null(), |format| format.as_ptr()),
                signed(vocabulary)?
            ))?
        };
        Ok(needs != 0)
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

    /// The tokens in the largest micro-batch, as they are now dealt and shuffled, among the first
    /// `rows` rows of all passes.
    pub fn most_tokens(&self, rows: usize) -> Result<usize> {
        let rows = signed(rows)?;
        // SAFETY: A live handle.
        let tokens: i64 = unsafe { fetch!(headrace_dataset_most_tokens(self.0.get(), rows))? };
        Ok(count(tokens))
    }

    /// The rows in a pass.
    pub fn rows(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_dataset_rows(self.0.get()) })
    }

    /// The predictions in the longest row.
    pub fn predictions(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_dataset_predictions(self.0.get()) })
    }

    /// The tokens in a pass's micro-batches.
    pub fn tokens(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_dataset_tokens(self.0.get()) })
    }

    /// How many targets count in a pass. For a table, the ignored ones are included.
    pub fn labels(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_dataset_labels(self.0.get()) })
    }

    /// Whether the file has records, whose micro-batches are packed.
    pub fn is_packed(&self) -> bool {
        // SAFETY: A live handle.
        unsafe { sys::headrace_dataset_is_packed(self.0.get()) != 0 }
    }

    /// How many records are over the limit, whatever is done with them.
    pub fn long_record_count(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_dataset_long_record_count(self.0.get()) })
    }

    /// Until this is called, a data set with long records fails to check and to read. It goes back
    /// to the beginning of the pass.
    pub fn set_long_records(&mut self, treatment: LongRecords) -> Result<&mut Self> {
        let treatment = match treatment {
            LongRecords::Cut => sys::HEADRACE_LONG_RECORDS_CUT,
            LongRecords::Drop => sys::HEADRACE_LONG_RECORDS_DROP,
        };
        // SAFETY: A live handle, which no other thread is using.
        unsafe {
            call!(headrace_dataset_set_long_records(
                self.0.get_mut(),
                treatment
            ))?
        };
        Ok(self)
    }

    /// Copies out a row, counted in the file's order.
    pub fn read_row(&self, row: usize) -> Result<Row> {
        let capacity = self.predictions() + 1;
        let (mut ids, mut labels) = (vec![0; capacity], vec![0; capacity]);
        // SAFETY: A live handle, and two lists of that capacity.
        let length = unsafe {
            fetch!(headrace_dataset_read_row(
                self.0.get(),
                signed(row)?,
                ids.as_mut_ptr(),
                labels.as_mut_ptr(),
                signed(capacity)?
            ))?
        };
        ids.truncate(count(length));
        labels.truncate(count(length));
        Ok(Row { ids, labels })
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
