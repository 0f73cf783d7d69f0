package headrace

// #include <headrace/work.h>
import "C"

import "headrace.invalid/headrace.git/bindings/go/internal/abi"

// A Shard is the part of a flattened parameter that this rank updates. Its weights and its gradient
// are F32 vectors. Its tensors are on loan until the item is finished.
type Shard struct {
	Name           string
	Offset, Length int
	RateScale      float64 // The lr_scale of the parameter's group.
	WeightDecay    float64
	HasGradient    bool // False if the step did not use the parameter: leave the shard alone.

	work  *Work
	index C.int32_t
}

// LearningRate returns the rate that the config's scheduler, or [Engine.SetLearningRate], gives this update.
func (w *Work) LearningRate() float64 {
	return askFloat(func(call *abi.Call) C.double { return C.headrace_work_learning_rate(w.in(call)) })
}

// ReportLearningRate gives, for a program with a scheduler of its own, the rate that results and
// monitors are to show instead.
func (w *Work) ReportLearningRate(rate float64) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_work_report_learning_rate(w.in(call), C.double(rate)))
	})
}

// UpdatePart returns which of the update's items this is, and their number. That is 1, but under an
// offload there is one for each of the stage's trained parameters. See [UpdateInParts].
func (w *Work) UpdatePart() (index, count int, err error) {
	var part, parts C.int32_t
	err = invoke(func(call *abi.Call) { check(C.headrace_work_update_part(w.in(call), &part, &parts)) })
	return int(part), int(parts), err
}

// Shards returns what an [Update] item is to update.
func (w *Work) Shards() ([]Shard, error) {
	return obtain(func(call *abi.Call) []Shard {
		work := w.in(call)
		count := int(C.headrace_work_shard_count(work))
		if count < 0 {
			abi.Refuse("only an Update has shards, and the item is a %v", w.Kind())
		}
		return abi.List(count, func(index int) Shard {
			var name *C.char
			var offset, length C.int64_t
			var rateScale, weightDecay C.double
			check(C.headrace_work_shard(work, narrow(index), &name, &offset, &length))
			check(C.headrace_work_shard_group(work, narrow(index), &rateScale, &weightDecay))
			return Shard{
				Name:        C.GoString(name),
				Offset:      int(offset),
				Length:      int(length),
				RateScale:   float64(rateScale),
				WeightDecay: float64(weightDecay),
				HasGradient: C.headrace_work_shard_has_gradient(work, narrow(index)) != 0,
				work:        w,
				index:       narrow(index),
			}
		})
	})
}

// Weights lends the weights to change, which are master weights if the parameter is narrower.
func (s Shard) Weights() (Tensor, error) {
	return lend(s.work, func(call *abi.Call, view *C.DLTensor) {
		check(C.headrace_work_shard_weights(s.work.in(call), s.index, view))
	})
}

// Gradient lends the final gradient, already reduced, divided and clipped.
func (s Shard) Gradient() (Tensor, error) {
	return lend(s.work, func(call *abi.Call, view *C.DLTensor) {
		check(C.headrace_work_shard_gradient(s.work.in(call), s.index, view))
	})
}

// State lends a named F32 vector, such as "exp_avg", which is zeros at first and is kept from update to
// update and in checkpoints.
func (s Shard) State(name string) (Tensor, error) {
	return lend(s.work, func(call *abi.Call, view *C.DLTensor) {
		check(C.headrace_work_shard_state(s.work.in(call), s.index, text(name), view))
	})
}

// TypedState is [Shard.State] with elements of any type. A name keeps its first type.
func (s Shard) TypedState(name string, dtype DType) (Tensor, error) {
	return lend(s.work, func(call *abi.Call, view *C.DLTensor) {
		check(C.headrace_work_shard_typed_state(s.work.in(call), s.index, text(name), C.headrace_dtype(dtype), view))
	})
}

// ParameterState is [Shard.State] of any type and shape, and for the whole parameter, such as a
// count of steps. Every rank with a shard of the parameter has a copy: keep those alike.
func (s Shard) ParameterState(name string, dtype DType, shape []int) (Tensor, error) {
	return lend(s.work, func(call *abi.Call, view *C.DLTensor) {
		check(C.headrace_work_parameter_state(s.work.in(call), s.index, text(name), C.headrace_dtype(dtype),
			narrow(len(shape)), lengths(shape), view))
	})
}
