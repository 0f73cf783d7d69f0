package headrace

// #include <headrace/engine.h>
import "C"

import (
	"math"
	"time"
	"unsafe"

	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// A Result tells what one run did. A figure that this rank does not know is NaN.
type Result struct {
	IsEndOfData  bool // Every replica was at the end of its data, so nothing ran.
	IsStep       bool // The run closed a window.
	IsSkipped    bool // That step made no update: a gradient was not finite, or the weight was 0.
	Step         int  // The steps counted so far, this one included.
	MicroBatches int  // What this replica ran.
	StopReason   int  // The largest that any rank has given to [Engine.RequestStop], or 0.

	// HasLoss is false while a window is open, when the weight is 0, and with NoLossBroadcast
	// anywhere but on the last stage.
	HasLoss   bool
	Loss      float64            // The mean over all replicas, loss terms included.
	Weight    float64            // The total weight behind the loss.
	LossTerms map[string]float64 // The named parts of the loss, each divided by the weight.
	Losses    []Loss             // On the last stage, with KeepLosses: one for each micro-batch.
	Metrics   map[string]Metric  // Over all micro-batches and ranks.

	GradientNorm float64 // Before clipping.
	LearningRate float64
	LossScale    float64

	// The rest is for a program's own logger, and only rank 0 has it.

	Records []Record // The points that the monitors get, whether or not one is enabled.
	// Timers has, by rank and name, the time since timers were last reported, if they are now.
	Timers map[int]map[string]time.Duration
	// Log and Warnings are lines that the engine has printed, unless headrace.print_log is false.
	Log, Warnings string
}

// A Loss is that of one micro-batch, loss terms included.
type Loss struct{ Sum, Weight float64 }

// A Metric is the total of what layers gave to [Work.ReportMetric] under one name.
type Metric struct{ Value, Weight float64 }

// A Record is one point of a series.
type Record struct {
	Tag      string
	Value    float64
	Position int // The samples so far for a tag in Train/Samples/, and otherwise the step.
}

// Result returns the result of the run that ended last.
func (e *Engine) Result() (*Result, error) {
	return obtain(func(call *abi.Call) *Result {
		var result *C.headrace_result
		check(C.headrace_engine_result(e.in(call), &result))
		defer C.headrace_result_free(result)
		if C.headrace_result_stop_reason(result) != 0 {
			abi.StopOf(e).Learn(C.headrace_result_is_step(result) != 0)
		}
		return &Result{
			IsEndOfData:  C.headrace_result_is_end_of_data(result) != 0,
			IsStep:       C.headrace_result_is_step(result) != 0,
			IsSkipped:    C.headrace_result_is_skipped(result) != 0,
			Step:         int(C.headrace_result_step(result)),
			MicroBatches: int(C.headrace_result_micro_batches(result)),
			StopReason:   int(C.headrace_result_stop_reason(result)),
			HasLoss:      C.headrace_result_has_loss(result) != 0,
			Loss:         float64(C.headrace_result_loss(result)),
			Weight:       float64(C.headrace_result_weight(result)),
			LossTerms:    lossTermsOf(result),
			Losses:       lossesOf(result),
			Metrics:      metricsOf(result),
			GradientNorm: float64(C.headrace_result_gradient_norm(result)),
			LearningRate: float64(C.headrace_result_learning_rate(result)),
			LossScale:    float64(C.headrace_result_loss_scale(result)),
			Records:      recordsOf(result),
			Timers:       timersOf(result, e.AxisSize(StageAxis)*e.AxisSize(ReplicaAxis)),
			Log:          C.GoString(C.headrace_result_log(result)),
			Warnings:     C.GoString(C.headrace_result_warnings(result)),
		}
	})
}

// WriteCosts gives each layer of a graph like the engine's the median of its times in the run that
// ended last, which was a [Trial].
func (e *Engine) WriteCosts(graph *Graph) error {
	return invoke(func(call *abi.Call) {
		var result *C.headrace_result
		check(C.headrace_engine_result(e.in(call), &result))
		defer C.headrace_result_free(result)
		check(C.headrace_result_write_costs(result, graph.in(call)))
	})
}

func lossTermsOf(result *C.headrace_result) map[string]float64 {
	terms := make(map[string]float64)
	for index := range C.headrace_result_loss_term_count(result) {
		var name *C.char
		var mean C.double
		check(C.headrace_result_loss_term(result, index, &name, &mean))
		terms[C.GoString(name)] = float64(mean)
	}
	return terms
}

func lossesOf(result *C.headrace_result) []Loss {
	var losses []Loss
	for index := range C.headrace_result_micro_batches(result) {
		var sum, weight C.double
		// Only this failure tells that the losses were not kept on this rank.
		if failure := C.headrace_result_micro_batch_loss(result, index, &sum, &weight); failure != nil {
			C.headrace_error_free(failure)
			return nil
		}
		losses = append(losses, Loss{Sum: float64(sum), Weight: float64(weight)})
	}
	return losses
}

func metricsOf(result *C.headrace_result) map[string]Metric {
	metrics := make(map[string]Metric)
	for index := range C.headrace_result_metric_count(result) {
		var name *C.char
		var value, weight C.double
		check(C.headrace_result_metric(result, index, &name, &value, &weight))
		metrics[C.GoString(name)] = Metric{Value: float64(value), Weight: float64(weight)}
	}
	return metrics
}

func recordsOf(result *C.headrace_result) []Record {
	return abi.List(int(C.headrace_result_record_count(result)), func(index int) Record {
		var tag *C.char
		var value C.double
		var position C.int64_t
		check(C.headrace_result_record(result, narrow(index), &tag, &value, &position))
		return Record{Tag: C.GoString(tag), Value: float64(value), Position: int(position)}
	})
}

func timersOf(result *C.headrace_result, ranks int) map[int]map[string]time.Duration {
	names := TimerNames()
	timers := make(map[int]map[string]time.Duration)
	for rank := range ranks {
		for _, name := range names {
			milliseconds := float64(C.headrace_result_timer(result, narrow(rank), text(name)))
			if math.IsNaN(milliseconds) {
				break // A rank has all its timers or none.
			}
			if timers[rank] == nil {
				timers[rank] = make(map[string]time.Duration, len(names))
			}
			timers[rank][name] = duration(milliseconds, time.Millisecond)
		}
	}
	return timers
}

// Outputs hold what the last layer gave in an evaluation with [KeepOutputs]. They outlive their
// engine, and goroutines may share them.
type Outputs struct{ handle }

// Outputs returns, on the last stage, the outputs of the run that ended last.
func (e *Engine) Outputs() (*Outputs, error) {
	return obtain(func(call *abi.Call) *Outputs {
		var result *C.headrace_result
		check(C.headrace_engine_result(e.in(call), &result))
		outputs := new(Outputs)
		abi.Adopt(outputs, "set of outputs", unsafe.Pointer(result), func() { C.headrace_result_free(result) })
		return outputs
	})
}

// Close frees the outputs and ends their loans.
func (o *Outputs) Close() error {
	abi.Close(o)
	return nil
}

// Tensor lends one output of one of this replica's micro-batches. "" is the unnamed output.
func (o *Outputs) Tensor(microBatch int, name string) (Tensor, error) {
	return lend(o, func(call *abi.Call, view *C.DLTensor) {
		result := (*C.headrace_result)(abi.Use(call, o))
		check(C.headrace_result_output(result, C.int64_t(microBatch), text(name), view))
	})
}
