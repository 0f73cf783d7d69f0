package headrace

// #include <headrace/engine.h>
import "C"

import "headrace.invalid/headrace.git/bindings/go/internal/abi"

// SetLearningRate makes rate that of every later update, in place of the config's rate and
// scheduler. A parameter group's lr_scale still applies.
//
// All ranks must set the live controls alike, between windows. Checkpoints hold them.
func (e *Engine) SetLearningRate(rate float64) error {
	return invoke(func(call *abi.Call) { check(C.headrace_engine_set_learning_rate(e.in(call), C.double(rate))) })
}

// UnsetLearningRate goes back to the config's rate and scheduler, which has kept count meanwhile.
func (e *Engine) UnsetLearningRate() error {
	return invoke(func(call *abi.Call) { check(C.headrace_engine_unset_learning_rate(e.in(call))) })
}

// LearningRate returns the rate that the next update will have.
func (e *Engine) LearningRate() float64 {
	return askFloat(func(call *abi.Call) C.double { return C.headrace_engine_learning_rate(e.in(call)) })
}

// SetSchedulerLength replaces scheduler.params.total_num_steps. It fails if the scheduler has no length.
func (e *Engine) SetSchedulerLength(steps int) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_engine_set_scheduler_length(e.in(call), C.int64_t(steps)))
	})
}

// SetFrozen freezes or unfreezes the parameter name, on whichever stage it is; or if there is none,
// all that match it as a shell wildcard. A frozen parameter keeps its optimizer state.
func (e *Engine) SetFrozen(name string, frozen bool) error {
	return invoke(func(call *abi.Call) { check(C.headrace_engine_set_frozen(e.in(call), text(name), truth(frozen))) })
}

// IsFrozen reports whether a parameter of any stage is frozen now.
func (e *Engine) IsFrozen(name string) (bool, error) {
	return obtain(func(call *abi.Call) bool {
		var frozen C.int32_t
		check(C.headrace_engine_is_frozen(e.in(call), text(name), &frozen))
		return frozen != 0
	})
}
