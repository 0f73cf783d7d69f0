use super::Claim;
use crate::ffi::{c_text, TensorName};
use crate::{sys, Backward, OwnedTensor, Result, Tensor, TensorMut, WorkKind};

/// How much of a backward an item asks for. Only a layer that was given to
/// [`split_backward`](crate::Layer::split_backward) gets halves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Part {
    /// The gradients of the inputs and of the parameters.
    Whole,
    /// Those of the inputs, leaving what it can of the rest to the other half.
    Input,
    /// The rest, later, from the same output gradients.
    Weight,
}

/// The gradient of a differentiable input is given once, in the three ways that an output is. It
/// has the input's dtype and shape. One that is not given counts as zero.
impl Backward<'_> {
    /// How much of the backward this is.
    pub fn part(&self) -> Part {
        match self.kind() {
            WorkKind::BackwardInput => Part::Input,
            WorkKind::BackwardWeight => Part::Weight,
            _ => Part::Whole,
        }
    }

    /// The gradient of a loss sum or loss term: multiply by this where backpropagation begins.
    /// It may change with each step, and a step whose gradients were made without it fails the job.
    pub fn loss_factor(&self) -> f64 {
        // SAFETY: A live item.
        unsafe { sys::headrace_work_loss_factor(self.work) }
    }

    /// In the last layer, adds a tensor of one element to the sum that the forward reported with
    /// the whole weight. So the loss and its gradient can be computed together.
    pub fn add_to_loss(&self, sum: Tensor<'_>) -> Result<()> {
        // SAFETY: A live item, and a tensor that is valid while it is copied.
        unsafe { call!(headrace_work_add_to_loss(self.work, &sum.as_dlpack())) }
    }

    /// Lends an output that the forward gave.
    pub fn output(&self, name: &str) -> Result<Tensor<'_>> {
        // SAFETY: Only a forward lends outputs for writing.
        unsafe { self.given_output(name) }
    }

    /// Whether a consumer gave the output a gradient. If not, what it was made from may be unused.
    pub fn has_output_gradient(&self, name: &str) -> bool {
        match TensorName::new(name) {
            // SAFETY: A live item.
            Ok(name) => unsafe {
                sys::headrace_work_has_output_gradient(self.work, name.as_ptr()) != 0
            },
            Err(_) => false,
        }
    }

    /// Lends the gradient of a differentiable output. It is zeros if no consumer gave one.
    pub fn output_gradient(&self, name: &str) -> Result<Tensor<'_>> {
        let name = TensorName::new(name)?;
        // SAFETY: The gradient is valid and unchanged for as long as the item.
        unsafe {
            Tensor::from_dlpack(&fetch!(headrace_work_output_gradient(
                self.work,
                name.as_ptr()
            ))?)
        }
    }

    /// Lends the memory in which to compute an input's gradient. On the CPU it starts as zeros; on
    /// a GPU it may hold anything.
    pub fn allocate_input_gradient(&self, name: &str) -> Result<TensorMut<'_>> {
        // SAFETY: It is initialised at once.
        unsafe { self.allocate_input_gradient_uninit(name) }.map(TensorMut::zeroed)
    }

    /// Like [`allocate_input_gradient`](Self::allocate_input_gradient), without the pass that
    /// writes zeros.
    ///
    /// # Safety
    ///
    /// Write all of it through [`TensorMut::as_mut_ptr`] before it is used in any other way, and
    /// before the item is finished.
    pub unsafe fn allocate_input_gradient_uninit(&self, name: &str) -> Result<TensorMut<'_>> {
        let name = TensorName::new(name)?;
        // SAFETY: The library allocates an input's gradient only once, and never lends it again.
        unsafe {
            let view = fetch!(headrace_work_allocate_input_gradient(
                self.work,
                name.as_ptr()
            ))?;
            TensorMut::from_dlpack(&view)
        }
    }

    /// Gives an input's gradient by copying `tensor`, which may have any strides.
    pub fn set_input_gradient(&self, name: &str, tensor: Tensor<'_>) -> Result<()> {
        let (name, view) = (TensorName::new(name)?, tensor.as_dlpack());
        // SAFETY: A live item, and a tensor that is valid while it is copied.
        unsafe {
            call!(headrace_work_set_input_gradient(
                self.work,
                name.as_ptr(),
                &view
            ))
        }
    }

    /// Gives an input's gradient without a copy. The engine drops `tensor` by the end of the run.
    pub fn attach_input_gradient(&self, name: &str, tensor: OwnedTensor) -> Result<()> {
        let name = TensorName::new(name)?;
        self.engine
            .borrow_mut()
            .holdings
            .attach(tensor, |view, ticket| {
                // SAFETY: A live item, and the holdings keep the memory until its ticket is
                // released.
                unsafe {
                    call!(headrace_work_attach_input_gradient(
                        self.work,
                        name.as_ptr(),
                        view,
                        ticket
                    ))
                }
            })
    }

    /// Lends the F32 accumulator of this layer's use of a parameter. Add to it; do not overwrite
    /// it. While it is on loan, this and the methods that add to it fail for that parameter.
    ///
    /// The engine's optimizer leaves a parameter alone if no item of the step borrows this or adds
    /// to it.
    pub fn parameter_gradient(&self, name: &str) -> Result<TensorMut<'_>> {
        let (claim, name) = (self.claim_accumulator(name)?, c_text(name)?);
        // SAFETY: The accumulator lasts as long as the item, and the claim is the only one.
        unsafe {
            let view = fetch!(headrace_work_parameter_gradient(self.work, name.as_ptr()))?;
            Ok(TensorMut::from_dlpack(&view)?.guarded_by(claim))
        }
    }

    /// Adds an F32, F16 or BF16 tensor of the parameter's shape to that accumulator.
    pub fn add_parameter_gradient(&self, name: &str, gradient: Tensor<'_>) -> Result<()> {
        let _claim = self.claim_accumulator(name)?;
        let (name, view) = (c_text(name)?, gradient.as_dlpack());
        // SAFETY: A live item, a valid tensor, and an accumulator that is not on loan.
        unsafe {
            call!(headrace_work_add_parameter_gradient(
                self.work,
                name.as_ptr(),
                &view
            ))
        }
    }

    /// Adds `rows[i]` to row `indices[i]` of a parameter's gradient. `indices` is a vector of any
    /// integer type that fits I64, and may repeat; `rows` is F32, F16 or BF16.
    pub fn add_sparse_gradient(
        &self,
        name: &str,
        indices: Tensor<'_>,
        rows: Tensor<'_>,
    ) -> Result<()> {
        let _claim = self.claim_accumulator(name)?;
        let (name, indices, rows) = (c_text(name)?, indices.as_dlpack(), rows.as_dlpack());
        // SAFETY: A live item, valid tensors, and an accumulator that is not on loan.
        unsafe {
            call!(headrace_work_add_sparse_gradient(
                self.work,
                name.as_ptr(),
                &indices,
                &rows
            ))
        }
    }

    fn claim_accumulator(&self, name: &str) -> Result<Claim> {
        self.ledger.claim(format!("the gradient of {name:?}"))
    }
}
