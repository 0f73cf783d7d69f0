use std::fmt;
use std::ops::Range;
use std::ptr;

use super::{Claim, Ledger};
use crate::ffi::{borrow_text, c_text, count};
use crate::view::Layout;
use crate::{sys, DType, Result, Tensor, TensorMut, Update};

impl Update<'_> {
    /// The rate that the config's scheduler, or `Engine::set_learning_rate`, gives this update.
    pub fn learning_rate(&self) -> f64 {
        // SAFETY: A live item.
        unsafe { sys::headrace_work_learning_rate(self.work) }
    }

    /// For a host with a scheduler of its own: the rate that results and monitors show instead.
    pub fn report_learning_rate(&self, rate: f64) -> Result<()> {
        // SAFETY: A live item.
        unsafe { call!(headrace_work_report_learning_rate(self.work, rate)) }
    }

    /// The updates that were applied before this one, as Adam's bias correction needs.
    pub fn earlier_updates(&self) -> Result<usize> {
        Ok(self.counter("steps")? - self.counter("skipped_steps")?)
    }

    /// Which of the update's items this is.
    pub fn part(&self) -> Result<UpdatePart> {
        let mut index = 0;
        // SAFETY: A live item.
        let parts = unsafe { fetch!(headrace_work_update_part(self.work, &mut index))? };
        Ok(UpdatePart {
            index: count(index),
            count: count(parts),
        })
    }

    /// The pieces of the parameters that this rank updates.
    pub fn shards(&self) -> Result<Vec<Shard<'_>>> {
        // SAFETY: A live item.
        let shards = unsafe { sys::headrace_work_shard_count(self.work) };
        (0..shards).map(|index| self.shard(index)).collect()
    }

    fn shard(&self, index: i32) -> Result<Shard<'_>> {
        let (mut name, mut offset, mut rate_scale) = (ptr::null(), 0, 0.0);
        // SAFETY: A live item, to which the text belongs.
        unsafe {
            let length = fetch!(headrace_work_shard(
                self.work,
                index,
                &mut name,
                &mut offset
            ))?;
            let weight_decay =
                fetch!(headrace_work_shard_group(self.work, index, &mut rate_scale))?;
            Ok(Shard {
                work: self.work,
                ledger: &self.ledger,
                index,
                name: borrow_text(name),
                range: count(offset)..count(offset + length),
                rate_scale,
                weight_decay,
            })
        }
    }
}

/// An update is one item, but under an offload it is one for each of the stage's trained
/// parameters. See [`Allowance::UpdateInParts`](crate::Allowance::UpdateInParts).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UpdatePart {
    /// This item's place, from 0.
    pub index: usize,
    /// The number of items.
    pub count: usize,
}

/// A piece of a flattened parameter, in an [`Update`]. Its weights and its gradient are F32
/// vectors.
#[derive(Clone)]
pub struct Shard<'update> {
    work: *mut sys::headrace_work,
    ledger: &'update Ledger,
    index: i32,
    name: &'update str,
    range: Range<usize>,
    rate_scale: f64,
    weight_decay: f64,
}

impl<'update> Shard<'update> {
    /// The parameter's name.
    pub fn name(&self) -> &'update str {
        self.name
    }

    /// Which of its elements these are.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// The `lr_scale` of the parameter's group.
    pub fn rate_scale(&self) -> f64 {
        self.rate_scale
    }

    /// The weight decay that the config asks for the parameter.
    pub fn weight_decay(&self) -> f64 {
        self.weight_decay
    }

    /// Whether the step used the parameter. If not, the gradient is zeros: leave the shard alone.
    pub fn has_gradient(&self) -> bool {
        // SAFETY: A live item.
        unsafe { sys::headrace_work_shard_has_gradient(self.work, self.index) != 0 }
    }

    /// Lends the final gradient, already reduced, divided and clipped.
    pub fn gradient(&self) -> Result<Tensor<'update>> {
        // SAFETY: The gradient is valid and unchanged for as long as the item.
        unsafe {
            Tensor::from_dlpack(&fetch!(headrace_work_shard_gradient(
                self.work, self.index
            ))?)
        }
    }

    /// Lends the weights to change, which are master weights if the parameter is narrower. Fails if
    /// they are on loan already.
    pub fn weights(&self) -> Result<TensorMut<'update>> {
        let claim = self.ledger.claim(format!("shard {}", self.index))?;
        // SAFETY: The weights last as long as the item, and the claim is the only one.
        unsafe {
            let view = fetch!(headrace_work_shard_weights(self.work, self.index))?;
            Ok(TensorMut::from_dlpack(&view)?.guarded_by(claim))
        }
    }

    /// Lends optimizer state, such as "exp_avg". It is zeros at first, is kept from update to
    /// update, and goes into checkpoints. Fails if it is on loan already.
    pub fn state(&self, name: &str) -> Result<TensorMut<'update>> {
        let claim = self.claim_state(name)?;
        let name = c_text(name)?;
        // SAFETY: The state lasts as long as the item, and the claim is the only one.
        unsafe {
            let view = fetch!(headrace_work_shard_state(
                self.work,
                self.index,
                name.as_ptr()
            ))?;
            Ok(TensorMut::from_dlpack(&view)?.guarded_by(claim))
        }
    }

    /// Like [`state`](Self::state), with elements of any dtype. A name keeps its first dtype.
    pub fn typed_state(&self, name: &str, dtype: DType) -> Result<TensorMut<'update>> {
        let (claim, name) = (self.claim_state(name)?, c_text(name)?);
        // SAFETY: The state lasts as long as the item, and the claim is the only one.
        unsafe {
            let view = fetch!(headrace_work_shard_typed_state(
                self.work,
                self.index,
                name.as_ptr(),
                dtype.0
            ))?;
            Ok(TensorMut::from_dlpack(&view)?.guarded_by(claim))
        }
    }

    /// Like [`state`](Self::state), but of any dtype and shape, and for the whole parameter, such
    /// as a count of steps. Every rank with a shard of the parameter has a copy: keep those alike.
    pub fn parameter_state(
        &self,
        name: &str,
        dtype: DType,
        shape: &[usize],
    ) -> Result<TensorMut<'update>> {
        let description = format!("state {name:?} of parameter {:?}", self.name);
        let claim = self.ledger.claim(description)?;
        let (name, layout) = (c_text(name)?, Layout::new(dtype, shape)?);
        // SAFETY: The state lasts as long as the item, and the claim is the only one.
        unsafe {
            let view = fetch!(headrace_work_parameter_state(
                self.work,
                self.index,
                name.as_ptr(),
                dtype.0,
                layout.c_dimensions(),
                layout.c_shape()
            ))?;
            Ok(TensorMut::from_dlpack(&view)?.guarded_by(claim))
        }
    }

    fn claim_state(&self, name: &str) -> Result<Claim> {
        self.ledger
            .claim(format!("state {name:?} of shard {}", self.index))
    }
}

impl fmt::Debug for Shard<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Shard")
            .field("name", &self.name)
            .field("range", &self.range)
            .field("rate_scale", &self.rate_scale)
            .field("weight_decay", &self.weight_decay)
            .finish_non_exhaustive()
    }
}
