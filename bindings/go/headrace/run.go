package headrace

// #include <headrace/engine.h>
import "C"

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/cgo"
	"unsafe"

	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// A Stage computes this rank's layers.
type Stage interface {
	// Compute does what the item asks, and leaves it to the caller to finish. An error ends the job.
	Compute(work *Work) error
}

// StageFunc makes a [Stage] of a function.
type StageFunc func(work *Work) error

// Compute calls f.
func (f StageFunc) Compute(work *Work) error { return f(work) }

// A RunFlag changes what a run computes and keeps.
type RunFlag uint32

const (
	// NoLossBroadcast lets only the last stage learn the loss, unless a monitor is enabled.
	NoLossBroadcast RunFlag = C.HEADRACE_RUN_NO_LOSS_BROADCAST
	// KeepLosses fills in the last stage's [Result.Losses].
	KeepLosses RunFlag = C.HEADRACE_RUN_KEEP_LOSSES
	// KeepOutputs keeps an evaluation's outputs for [Engine.Outputs].
	KeepOutputs RunFlag = C.HEADRACE_RUN_KEEP_OUTPUTS
	// NoLoss computes no loss in an evaluation.
	NoLoss RunFlag = C.HEADRACE_RUN_NO_LOSS
	// Trial times each layer for [Engine.WriteCosts], in training. It changes no training state.
	Trial RunFlag = C.HEADRACE_RUN_TRIAL
)

// Train makes one run of at most limit micro-batches a replica, and passes each item to stage on
// the calling goroutine. Only the owner of layer 0 reads queue; other ranks may pass nil. Collective.
//
// If the stage fails, every rank gets [ErrHost], and this rank's error wraps the stage's. If it
// panics, the other ranks get the same before the panic goes on.
//
// If ctx is done, the run goes on, and a later one gives [ErrStopped] on all ranks.
func (e *Engine) Train(ctx context.Context, stage Stage, queue *Queue, limit int, flags ...RunFlag) (*Result, error) {
	return e.run(ctx, runOrder{stage: stage, queue: queue, trains: true, limit: limit, flags: flags})
}

// Evaluate is [Engine.Train] with forwards only. It changes no training state.
func (e *Engine) Evaluate(ctx context.Context, stage Stage, queue *Queue, limit int, flags ...RunFlag) (*Result, error) {
	return e.run(ctx, runOrder{stage: stage, queue: queue, limit: limit, flags: flags})
}

// TimeLayers times the layers in a [Trial], and writes their costs into graph. An engine that is
// then made of it plans by them. Give it three micro-batches or more, since the first is slow.
// Collective, between windows.
func (e *Engine) TimeLayers(ctx context.Context, stage Stage, queue *Queue, limit int, graph *Graph) error {
	if _, err := e.Train(ctx, stage, queue, limit, Trial); err != nil {
		return err
	}
	return e.WriteCosts(graph)
}

// BeginTraining begins a run whose items the program takes from [Engine.Next] itself. It takes the
// arguments of [Engine.Train], and is collective but does not block.
func (e *Engine) BeginTraining(queue *Queue, limit int, flags ...RunFlag) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_engine_begin_training(e.in(call), queue.in(call), C.int64_t(limit),
			C.uint32_t(abi.Flags(flags))))
	})
}

// BeginEvaluation is [Engine.BeginTraining] for an evaluation.
func (e *Engine) BeginEvaluation(queue *Queue, limit int, flags ...RunFlag) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_engine_begin_evaluation(e.in(call), queue.in(call), C.int64_t(limit),
			C.uint32_t(abi.Flags(flags))))
	})
}

// Next waits for the run's next item, which must be finished or failed before another is taken. It
// returns [io.EOF] when the run is done. If ctx is done first it returns ctx's error, and the run
// can still go on.
func (e *Engine) Next(ctx context.Context) (*Work, error) {
	for ctx.Err() == nil {
		work, isDone, err := e.poll()
		e.releaseAttached()
		if work != nil || err != nil {
			return work, err
		}
		if isDone {
			return nil, io.EOF
		}
	}
	return nil, ctx.Err()
}

// IsDone reports whether no run is in progress.
func (e *Engine) IsDone() bool {
	return askBool(func(call *abi.Call) C.int32_t { return C.headrace_engine_is_done(e.in(call)) })
}

func (e *Engine) poll() (work *Work, isDone bool, err error) {
	err = invoke(func(call *abi.Call) {
		engine := e.in(call)
		var item *C.headrace_work
		check(C.headrace_engine_next(engine, pollMilliseconds, &item))
		if item == nil {
			isDone = C.headrace_engine_is_done(engine) != 0
			return
		}
		work = &Work{engine: e}
		abi.Borrow(work, "work item", unsafe.Pointer(item), e)
	})
	return work, isDone, err
}

func (e *Engine) releaseAttached() {
	abi.Do(func(call *abi.Call) {
		engine := e.in(call)
		var ticket C.uint64_t
		for C.headrace_engine_take_released(engine, &ticket) != 0 {
			e.pins.release(cgo.Handle(ticket))
		}
	})
}

// A runOrder describes a whole run.
type runOrder struct {
	stage  Stage
	queue  *Queue
	trains bool
	limit  int
	flags  []RunFlag
	refill func() error // Unless nil, it is called before each wait for an item.
}

// run holds the engine throughout, so that a Close elsewhere frees nothing that the stage is using.
func (e *Engine) run(ctx context.Context, order runOrder) (*Result, error) {
	begin := e.BeginEvaluation
	if order.trains {
		begin = e.BeginTraining
	}
	var runErr error
	err := invoke(func(call *abi.Call) {
		if order.stage == nil {
			abi.Refuse("the stage is nil")
		}
		if e != nil {
			call.Hold(e)
			call.WatchRun(ctx, e, abi.Use(call, order.queue), order.trains, order.limit)
		}
		if runErr = begin(order.queue, order.limit, order.flags...); runErr == nil {
			runErr = e.serve(order)
		}
	})
	switch {
	case err != nil:
		return nil, err
	case errors.Is(runErr, ErrCanceled):
		return nil, withCause(runErr, ctx.Err())
	case runErr != nil:
		return nil, runErr
	}
	return e.Result()
}

func (e *Engine) serve(order runOrder) error {
	var hostErr error
	for {
		if order.refill != nil && hostErr == nil {
			if hostErr = order.refill(); hostErr != nil {
				e.abort(hostErr)
			}
		}
		work, isDone, err := e.poll()
		e.releaseAttached()
		switch {
		case err != nil:
			return withCause(err, hostErr)
		case isDone:
			return nil
		case work != nil:
			if err := compute(order.stage, work); err != nil {
				hostErr = err
				work.endJob(err)
			}
		}
	}
}

// compute has the stage compute an item, and finishes it.
func compute(stage Stage, work *Work) error {
	hasReturned := false
	defer func() {
		if hasReturned {
			return
		}
		// Something further up may recover, and the other ranks must not wait for this one.
		if thrown := recover(); thrown != nil {
			work.endJob(fmt.Errorf("panic: %v", thrown))
			panic(thrown)
		}
		work.endJob(errors.New("the stage ended its goroutine"))
	}()
	err := stage.Compute(work)
	hasReturned = true
	if err == nil && abi.IsOpen(work) {
		return work.Finish()
	}
	return err
}

// endJob fails the item, or aborts the job if the stage has handed the item back already.
func (w *Work) endJob(cause error) {
	if w.Fail(cause) != nil {
		w.engine.abort(cause)
	}
}

// withCause gives an error that has just been made a cause, unless it has one.
func withCause(err, cause error) error {
	var failure *Error
	if errors.As(err, &failure) && failure.Err == nil {
		failure.Err = cause
	}
	return err
}
