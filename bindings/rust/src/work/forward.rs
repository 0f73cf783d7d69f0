use crate::ffi::{c_text, TensorName};
use crate::view::Layout;
use crate::{sys, DType, Forward, OwnedTensor, Result, Tensor, TensorMut};

/// Whether a gradient returns for an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Output {
    /// One does. The output must be F64, F32, F16 or BF16.
    Differentiable,
    /// None does, as for a mask or token ids.
    Constant,
}

impl Output {
    fn flags(self) -> u32 {
        match self {
            Self::Differentiable => sys::HEADRACE_OUTPUT_DIFFERENTIABLE,
            Self::Constant => 0,
        }
    }
}

/// Each output is given once, in one of three ways: allocated, set or attached.
impl Forward<'_> {
    /// Whether a backward will read what this forward leaves. None does in an evaluation, nor if
    /// the forward is to be repeated under `pipeline.activation_checkpoint_interval`.
    pub fn keeps_state(&self) -> bool {
        // SAFETY: A live item.
        unsafe { sys::headrace_work_keeps_state(self.work) != 0 }
    }

    /// Whether this is such a repeat, which must give the same outputs. Its loss and metrics are
    /// ignored.
    pub fn is_recomputation(&self) -> bool {
        // SAFETY: A live item.
        unsafe { sys::headrace_work_is_recomputation(self.work) != 0 }
    }

    /// Whether the last layer is to report a loss.
    pub fn wants_loss(&self) -> bool {
        // SAFETY: A live item.
        unsafe { sys::headrace_work_wants_loss(self.work) != 0 }
    }

    /// Whether the run keeps the last layer's outputs.
    pub fn wants_outputs(&self) -> bool {
        // SAFETY: A live item.
        unsafe { sys::headrace_work_wants_outputs(self.work) != 0 }
    }

    /// Lends the memory in which to compute an output, and from which it will be sent. On the CPU
    /// it starts as zeros; on a GPU it may hold anything.
    pub fn allocate_output(
        &self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        output: Output,
    ) -> Result<TensorMut<'_>> {
        // SAFETY: It is initialised at once.
        unsafe { self.allocate_output_uninit(name, dtype, shape, output) }.map(TensorMut::zeroed)
    }

    /// Like [`allocate_output`](Self::allocate_output), without the pass that writes zeros.
    ///
    /// # Safety
    ///
    /// Write all of it through [`TensorMut::as_mut_ptr`] before it is used in any other way, and
    /// before the item is finished.
    pub unsafe fn allocate_output_uninit(
        &self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        output: Output,
    ) -> Result<TensorMut<'_>> {
        let (name, layout) = (TensorName::new(name)?, Layout::new(dtype, shape)?);
        // SAFETY: The library allocates an output only once, and `output` takes `&mut self`.
        unsafe {
            TensorMut::from_dlpack(&fetch!(headrace_work_allocate_output(
                self.work,
                name.as_ptr(),
                dtype.0,
                layout.c_dimensions(),
                layout.c_shape(),
                output.flags(),
            ))?)
        }
    }

    /// Gives an output by copying `tensor`, which may have any strides.
    pub fn set_output(&self, name: &str, tensor: Tensor<'_>, output: Output) -> Result<()> {
        let (name, view) = (TensorName::new(name)?, tensor.as_dlpack());
        // SAFETY: A live item, and a tensor that is valid while it is copied.
        unsafe {
            call!(headrace_work_set_output(
                self.work,
                name.as_ptr(),
                &view,
                output.flags()
            ))
        }
    }

    /// Gives an output without a copy. The engine drops `tensor` by the end of the run.
    pub fn attach_output(&self, name: &str, tensor: OwnedTensor, output: Output) -> Result<()> {
        let (name, flags) = (TensorName::new(name)?, output.flags());
        self.engine
            .borrow_mut()
            .holdings
            .attach(tensor, |view, ticket| {
                // SAFETY: A live item, and the holdings keep the memory until its ticket is
                // released.
                unsafe {
                    call!(headrace_work_attach_output(
                        self.work,
                        name.as_ptr(),
                        view,
                        flags,
                        ticket
                    ))
                }
            })
    }

    /// Lends an output that the layer has given. It takes `&mut self`, since the output may have
    /// been lent for writing.
    pub fn output(&mut self, name: &str) -> Result<Tensor<'_>> {
        // SAFETY: The exclusive borrow has ended all other loans.
        unsafe { self.given_output(name) }
    }

    /// In the last layer, gives the micro-batch's loss as a sum and its weight, such as the
    /// labelled tokens. A step divides the total of the sums, and the gradients, by that of the
    /// weights.
    pub fn report_loss(&self, sum: f64, weight: f64) -> Result<()> {
        // SAFETY: A live item.
        unsafe { call!(headrace_work_report_loss(self.work, sum, weight)) }
    }

    /// Like [`report_loss`](Self::report_loss), with tensors of one integer or real, on the CPU or
    /// the engine's GPU. Those on the GPU are read only when the run ends, so nothing waits. A bad
    /// weight there fails the job then, before its update.
    pub fn report_loss_tensors(&self, sum: Tensor<'_>, weight: Tensor<'_>) -> Result<()> {
        let (sum, weight) = (sum.as_dlpack(), weight.as_dlpack());
        // SAFETY: A live item, and tensors that are valid while they are copied.
        unsafe { call!(headrace_work_report_loss_tensors(self.work, &sum, &weight)) }
    }

    /// In any layer, adds a named sum to the loss. It shares the last layer's weight.
    pub fn add_loss_term(&self, name: &str, sum: f64) -> Result<()> {
        let name = c_text(name)?;
        // SAFETY: A live item.
        unsafe { call!(headrace_work_add_loss_term(self.work, name.as_ptr(), sum)) }
    }

    /// Like [`add_loss_term`](Self::add_loss_term), with a tensor as for
    /// [`report_loss_tensors`](Self::report_loss_tensors).
    pub fn add_loss_term_tensor(&self, name: &str, sum: Tensor<'_>) -> Result<()> {
        let (name, sum) = (c_text(name)?, sum.as_dlpack());
        // SAFETY: A live item, and a tensor that is valid while it is copied.
        unsafe {
            call!(headrace_work_add_loss_term_tensor(
                self.work,
                name.as_ptr(),
                &sum
            ))
        }
    }
}
