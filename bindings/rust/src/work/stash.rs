//! Tensors that a layer keeps for its later items on one micro-batch.

use super::kind::OfLayer;
use super::Claim;
use crate::ffi::TensorName;
use crate::view::Layout;
use crate::{sys, DType, Error, Item, Result, Tensor, TensorMut};

/// How the names of the built-in layers' stashes begin.
pub(crate) const BUILT_IN_PREFIX: &str = "headrace.";

/// A name that a stage may use. The built-in layers' stashes are partly uninitialised, and those
/// layers trust their sizes, so safe code must neither read nor make one.
fn stage_name(name: &str) -> Result<TensorName> {
    if name.starts_with(BUILT_IN_PREFIX) {
        return Err(Error::argument(format!(
            "stash {name:?} begins with {BUILT_IN_PREFIX:?}, which is for the built-in layers"
        )));
    }
    TensorName::new(name)
}

/// A stash is a tensor that a layer keeps for its later items on the same micro-batch: from the
/// forward for the backward, or from the input half for the weight half. Its name may be
/// [`UNNAMED`](crate::UNNAMED), and may not begin with "headrace.".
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
        let view = self.allocate_raw_stash(&stage_name(name)?, Layout::new(dtype, shape)?)?;
        // SAFETY: The memory is new, and is initialised at once. `stash` respects the claim.
        Ok(unsafe { TensorMut::from_dlpack(&view)? }
            .zeroed()
            .guarded_by(claim))
    }

    /// Whether the layer has allocated this stash for this micro-batch.
    pub fn has_stash(&self, name: &str) -> bool {
        matches!(stage_name(name), Ok(name) if self.has_raw_stash(&name))
    }

    /// Lends a stash again, for reading. Fails while this item has it on loan for writing.
    pub fn stash(&self, name: &str) -> Result<Tensor<'_>> {
        let (_claim, name) = (self.claim_stash(name)?, stage_name(name)?);
        // SAFETY: It came from `allocate_stash`, whose loan has ended and cannot be repeated.
        unsafe { Tensor::from_dlpack(&fetch!(headrace_work_stash(self.work, name.as_ptr()))?) }
    }

    fn claim_stash(&self, name: &str) -> Result<Claim> {
        self.ledger.claim(format!("stash {name:?}"))
    }

    pub(crate) fn allocate_raw_stash(
        &self,
        name: &TensorName,
        layout: Layout,
    ) -> Result<sys::DLTensor> {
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

    pub(crate) fn has_raw_stash(&self, name: &TensorName) -> bool {
        // SAFETY: A live item.
        unsafe { sys::headrace_work_has_stash(self.work, name.as_ptr()) != 0 }
    }
}
