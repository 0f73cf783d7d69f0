package headrace

// #include <headrace/work.h>
import "C"

import "headrace.invalid/headrace.git/bindings/go/internal/abi"

// An OutputFlag says more about an output.
type OutputFlag uint32

// Differentiable says that a gradient returns for the output, which must be of a floating type.
const Differentiable OutputFlag = C.HEADRACE_OUTPUT_DIFFERENTIABLE

// KeepsState reports whether a backward will read what this forward leaves. None does in an
// evaluation, nor if the forward is to be repeated.
func (w *Work) KeepsState() bool {
	return askBool(func(call *abi.Call) C.int32_t { return C.headrace_work_keeps_state(w.in(call)) })
}

// IsRecomputation reports whether this forward repeats one, under
// pipeline.activation_checkpoint_interval. It must give the same outputs.
func (w *Work) IsRecomputation() bool {
	return askBool(func(call *abi.Call) C.int32_t { return C.headrace_work_is_recomputation(w.in(call)) })
}

// AllocateOutput lends uninitialized memory in which to compute an output.
func (w *Work) AllocateOutput(name string, dtype DType, shape []int, flags ...OutputFlag) (Tensor, error) {
	return lend(w, func(call *abi.Call, view *C.DLTensor) {
		check(C.headrace_work_allocate_output(w.in(call), text(name), C.headrace_dtype(dtype),
			narrow(len(shape)), lengths(shape), C.uint32_t(abi.Flags(flags)), view))
	})
}

// SetOutput gives an output by copying a tensor.
func (w *Work) SetOutput(name string, tensor Tensor, flags ...OutputFlag) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_work_set_output(w.in(call), text(name), tensor.in(call), C.uint32_t(abi.Flags(flags))))
	})
}

// AttachOutput gives the program's contiguous memory as an output, without a copy. The memory is
// pinned, and must not change, until the engine has no more need of it: by the end of the run, or
// when the engine is closed. Then released, unless it is nil, is called by the goroutine that
// drives or closes the engine.
func (w *Work) AttachOutput(name string, tensor Tensor, released func(), flags ...OutputFlag) error {
	return invoke(func(call *abi.Call) {
		work := w.in(call)
		w.engine.pins.keep(tensor, released, func(ticket uint64) {
			check(C.headrace_work_attach_output(work, text(name), tensor.in(call),
				C.uint32_t(abi.Flags(flags)), C.uint64_t(ticket)))
		})
	})
}

// ReportLoss gives, in the last layer, the micro-batch's loss as a sum and its weight. A step
// divides the total of the sums, and the gradients, by the total of the weights.
func (w *Work) ReportLoss(sum, weight float64) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_work_report_loss(w.in(call), C.double(sum), C.double(weight)))
	})
}

// ReportLossTensors is [Work.ReportLoss] with tensors of one integer or real, on the CPU or the
// engine's GPU. Those on the GPU are read only when the run ends, so nothing waits. A bad weight
// there fails the job then, before its update.
func (w *Work) ReportLossTensors(sum, weight Tensor) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_work_report_loss_tensors(w.in(call), sum.in(call), weight.in(call)))
	})
}

// AddLossTerm adds, in any layer, a named sum to the loss. It shares the last layer's weight.
func (w *Work) AddLossTerm(name string, sum float64) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_work_add_loss_term(w.in(call), text(name), C.double(sum)))
	})
}

// AddLossTermTensor is [Work.AddLossTerm] with a tensor, as for [Work.ReportLossTensors].
func (w *Work) AddLossTermTensor(name string, sum Tensor) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_work_add_loss_term_tensor(w.in(call), text(name), sum.in(call)))
	})
}

// LossFactor returns, in a backward, the gradient of a loss sum or loss term. It may change with
// each step, and a step whose gradients were made without it fails the job.
func (w *Work) LossFactor() float64 {
	return askFloat(func(call *abi.Call) C.double { return C.headrace_work_loss_factor(w.in(call)) })
}

// AddToLoss adds, in the last layer's backward, a tensor of one element to the sum that its forward
// reported with the whole weight. So the loss and its gradient can be computed together.
func (w *Work) AddToLoss(sum Tensor) error {
	return invoke(func(call *abi.Call) { check(C.headrace_work_add_to_loss(w.in(call), sum.in(call))) })
}

// HasOutputGradient reports whether a consumer gave the output a gradient. If not, what it was made
// from may be unused.
func (w *Work) HasOutputGradient(name string) bool {
	return askBool(func(call *abi.Call) C.int32_t {
		return C.headrace_work_has_output_gradient(w.in(call), text(name))
	})
}

// OutputGradient lends the gradient of a differentiable output, for reading.
func (w *Work) OutputGradient(name string) (Tensor, error) {
	return lend(w, func(call *abi.Call, view *C.DLTensor) {
		check(C.headrace_work_output_gradient(w.in(call), text(name), view))
	})
}

// AllocateInputGradient lends uninitialized memory for the gradient of a differentiable input. A
// gradient that is not given counts as zero.
func (w *Work) AllocateInputGradient(name string) (Tensor, error) {
	return lend(w, func(call *abi.Call, view *C.DLTensor) {
		check(C.headrace_work_allocate_input_gradient(w.in(call), text(name), view))
	})
}

// SetInputGradient gives an input's gradient by copying a tensor.
func (w *Work) SetInputGradient(name string, tensor Tensor) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_work_set_input_gradient(w.in(call), text(name), tensor.in(call)))
	})
}

// AttachInputGradient gives an input's gradient as [Work.AttachOutput] gives an output.
func (w *Work) AttachInputGradient(name string, tensor Tensor, released func()) error {
	return invoke(func(call *abi.Call) {
		work := w.in(call)
		w.engine.pins.keep(tensor, released, func(ticket uint64) {
			check(C.headrace_work_attach_input_gradient(work, text(name), tensor.in(call), C.uint64_t(ticket)))
		})
	})
}

// ParameterIsFrozen reports whether a parameter is frozen now, and so takes no gradient.
func (w *Work) ParameterIsFrozen(name string) bool {
	return askBool(func(call *abi.Call) C.int32_t {
		return C.headrace_work_parameter_is_frozen(w.in(call), text(name))
	})
}

// ParameterGradient lends a parameter's F32 accumulator. Add to it; do not overwrite it. The engine's
// optimizer leaves a parameter alone if no item of the step borrows this or adds a gradient.
func (w *Work) ParameterGradient(name string) (Tensor, error) {
	return lend(w, func(call *abi.Call, view *C.DLTensor) {
		check(C.headrace_work_parameter_gradient(w.in(call), text(name), view))
	})
}

// AddParameterGradient adds an F32, F16 or BF16 tensor to a parameter's accumulator.
func (w *Work) AddParameterGradient(name string, gradient Tensor) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_work_add_parameter_gradient(w.in(call), text(name), gradient.in(call)))
	})
}

// AddSparseGradient adds rows[i] to row indices[i] of a parameter's gradient. The indices are of
// any integer type that fits I64, and may repeat.
func (w *Work) AddSparseGradient(name string, indices, rows Tensor) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_work_add_sparse_gradient(w.in(call), text(name), indices.in(call), rows.in(call)))
	})
}

// AllocateStash lends uninitialized memory, aligned to 64 bytes, that the layer keeps for its later
// items on this micro-batch: from a forward for the backward, or from one half for the other.
func (w *Work) AllocateStash(name string, dtype DType, shape []int) (Tensor, error) {
	return lend(w, func(call *abi.Call, view *C.DLTensor) {
		check(C.headrace_work_allocate_stash(w.in(call), text(name), C.headrace_dtype(dtype),
			narrow(len(shape)), lengths(shape), view))
	})
}

// HasStash reports whether the layer has allocated this stash for this micro-batch.
func (w *Work) HasStash(name string) bool {
	return askBool(func(call *abi.Call) C.int32_t { return C.headrace_work_has_stash(w.in(call), text(name)) })
}

// Stash lends again what [Work.AllocateStash] gave under this name.
func (w *Work) Stash(name string) (Tensor, error) {
	return lend(w, func(call *abi.Call, view *C.DLTensor) {
		check(C.headrace_work_stash(w.in(call), text(name), view))
	})
}
