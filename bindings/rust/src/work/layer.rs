//! What a forward and a backward can both do.

use std::os::raw::c_char;

use super::kind::OfLayer;
use crate::ffi::{c_text, count, signed, TensorName};
use crate::{sys, Item, Result, Tensor};

type Question = unsafe extern "C" fn(*const sys::headrace_work, *const c_char) -> i32;

/// A tensor's name may be [`UNNAMED`](crate::UNNAMED).
impl<Kind: OfLayer> Item<'_, Kind> {
    /// The layer's index in the graph.
    pub fn layer(&self) -> usize {
        // SAFETY: A live item.
        count(unsafe { sys::headrace_work_layer(self.work) })
    }

    /// The layer's chunk.
    pub fn chunk(&self) -> usize {
        // SAFETY: A live item.
        count(unsafe { sys::headrace_work_chunk(self.work) })
    }

    /// The micro-batch's index in the run.
    pub fn micro_batch(&self) -> usize {
        // SAFETY: A live item.
        count(unsafe { sys::headrace_work_micro_batch(self.work) })
    }

    /// A small index under which to keep a forward's state for its backward. No two micro-batches
    /// in flight through one layer share a slot.
    pub fn slot(&self) -> usize {
        // SAFETY: A live item.
        count(unsafe { sys::headrace_work_slot(self.work) })
    }

    /// 64 random bits that depend only on `headrace.seed`, the step, the layer and the place in the
    /// global batch of this micro-batch's sample `row`. They are the same in forward and backward.
    pub fn random_key(&self, row: usize) -> u64 {
        // SAFETY: A live item.
        unsafe { sys::headrace_work_random_key(self.work, row as i64) }
    }

    /// Whether the producer gave this input for this micro-batch.
    pub fn has_input(&self, name: &str) -> bool {
        self.ask(sys::headrace_work_has_input, name)
    }

    /// Whether a gradient is to return for this input.
    pub fn input_is_differentiable(&self, name: &str) -> bool {
        self.ask(sys::headrace_work_input_is_differentiable, name)
    }

    /// Whether the parameter is frozen now, and so takes no gradient.
    pub fn parameter_is_frozen(&self, name: &str) -> bool {
        self.ask(sys::headrace_work_parameter_is_frozen, name)
    }

    fn ask(&self, question: Question, name: &str) -> bool {
        match TensorName::new(name) {
            // SAFETY: A live item.
            Ok(name) => unsafe { question(self.work, name.as_ptr()) != 0 },
            Err(_) => false,
        }
    }

    /// Lends an input. A backward gets the one that its forward had.
    pub fn input(&self, name: &str) -> Result<Tensor<'_>> {
        let name = TensorName::new(name)?;
        // SAFETY: An input is valid and unchanged for as long as the item.
        unsafe { Tensor::from_dlpack(&fetch!(headrace_work_input(self.work, name.as_ptr()))?) }
    }

    /// Lends the values of one of the layer's parameters.
    pub fn parameter(&self, name: &str) -> Result<Tensor<'_>> {
        let name = c_text(name)?;
        // SAFETY: A parameter is valid and unchanged for as long as the item, even if it is paged.
        unsafe { Tensor::from_dlpack(&fetch!(headrace_work_parameter(self.work, name.as_ptr()))?) }
    }

    /// Checks that each of some integers on the engine's device is in `0..size`, or is `ignored`.
    /// The error has `complaint`, the first wrong value and its place.
    ///
    /// On the CPU this call returns it. On a GPU nothing waits: the job fails when the run ends,
    /// before its update, and until then your kernels must bear with wrong values.
    pub fn check_indices(
        &self,
        indices: Tensor<'_>,
        size: usize,
        ignored: Option<i64>,
        complaint: &str,
    ) -> Result<()> {
        let (indices, complaint) = (indices.as_dlpack(), c_text(complaint)?);
        // Ignoring 0 allows nothing more, since it is in the range.
        let ignored = ignored.unwrap_or(0);
        // SAFETY: A live item, and a tensor that is valid while it is read.
        unsafe {
            call!(headrace_work_check_indices(
                self.work,
                &indices,
                signed(size)?,
                ignored,
                complaint.as_ptr()
            ))
        }
    }

    /// # Safety
    ///
    /// The output is not on loan for writing.
    pub(super) unsafe fn given_output(&self, name: &str) -> Result<Tensor<'_>> {
        self.check_not_abandoned()?;
        let name = TensorName::new(name)?;
        // SAFETY: An output is valid for as long as the item, and unchanged by the caller's
        // promise.
        unsafe { Tensor::from_dlpack(&fetch!(headrace_work_output(self.work, name.as_ptr()))?) }
    }
}
