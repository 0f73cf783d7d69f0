//! Tensors that a layer keeps for its later items on one micro-batch.

use std::ffi::{CStr, CString};

use super::kind::OfLayer;
use super::Claim;
use crate::ffi::c_text;
use crate::view::Layout;
use crate::{sys, DType, Item, Result, Tensor, TensorMut};

/// The library's name for a stage's stash. The prefix keeps it apart from those of the built-in
/// layers, which are partly uninitialised, and whose sizes those layers trust.
fn library_name(name: &str) -> Result<CString> {
    c_text(&format!("rust:{name}"))
}

/// A stash is a tensor that a layer keeps for its later items on the same micro-batch: from the
/// forward for the backward, or from the input half for the weight half. Its name may be
/// [`UNNAMED`](crate::UNNAMED).
impl<Kind: OfLayer> Item<'_, Kind> {
    /// Lends a new stash, aligned to 64 bytes. On the CPU it starts as zeros; on a GPU it may hold
    /// anything. Fails if the name is taken.
    pub fn allocate_stash(
        &self,
        name: &str,
        dtype: DType,
        shape: &[usize],
    ) -> Result<TensorMut<'_>> {
        let claim = self.claim_stash(name)?;
        let view = self.allocate_raw_stash(&library_name(name)?, Layout::new(dtype, shape)?)?;
        // SAFETY: The memory is new, and is initialised at once. `stash` respects the claim.
        Ok(unsafe { TensorMut::from_dlpack(&view)? }
            .zeroed()
            .guarded_by(claim))
    }

    /// Whether the layer has allocated this stash for this micro-batch.
    pub fn has_stash(&self, name: &str) -> bool {
        matches!(library_name(name), Ok(name) if self.has_raw_stash(&name))
    }

    /// Lends a stash again, for reading. Fails while this item has it on loan for writing.
    pub fn stash(&self, name: &str) -> Result<Tensor<'_>> {
        let (_claim, name) = (self.claim_stash(name)?, library_name(name)?);
        // SAFETY: It came from `allocate_stash`, whose loan has ended and cannot be repeated.
        unsafe { Tensor::from_dlpack(&fetch!(headrace_work_stash(self.work, name.as_ptr()))?) }
    }

    fn claim_stash(&self, name: &str) -> Result<Claim> {
        self.ledger.claim(format!("stash {name:?}"))
    }

    pub(crate) fn allocate_raw_stash(&self, name: &CStr, layout: Layout) -> Result<sys::DLTensor> {
        // SAFETY: A live item.
        unsafe {
            fetch!(headrace_work_allocate_stash(
                self.work,
                name.as_ptr(),
                layout.dtype.0,
                layout.c_dimensions(),
                layout.c_shape(),
            ))
        }
    }

    pub(crate) fn has_raw_stash(&self, name: &CStr) -> bool {
        // SAFETY: A live item.
        unsafe { sys::headrace_work_has_stash(self.work, name.as_ptr()) != 0 }
    }
}
