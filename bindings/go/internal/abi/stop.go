package abi

// #include <headrace/engine.h>
import "C"

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

// ErrStopped is a cause of the failure of a run that comes after a stop.
var ErrStopped = errors.New("stopped on request")

// How long a run whose context is done waits for a loader that pushes nothing.
const loaderPatience = 2 * time.Second

// A Stop is how far an engine has come in stopping.
type Stop struct {
	Jobs atomic.Int32 // Those that are open. They act on a stop themselves.

	isAsked       atomic.Bool // By a context of this rank.
	isKnown       atomic.Bool // To all ranks.
	isKnownAtStep atomic.Bool // An evaluation may tell it within a window, where no save can be.
}

// StopOf gives an engine's Stop.
func StopOf(engine Owner) *Stop { return &engine.base().stop }

// Learn notes that a result has told of a stop.
func (s *Stop) Learn(isStep bool) {
	s.isKnown.Store(true)
	if isStep {
		s.isKnownAtStep.Store(true)
	}
}

// Forget is for when a job has stopped, which meets the request.
func (s *Stop) Forget() {
	s.isAsked.Store(false)
	s.isKnown.Store(false)
	s.isKnownAtStep.Store(false)
}

// WatchEngine has ctx ask an engine that the call holds to stop; or cancel it, if another context
// has asked before.
func (c *Call) WatchEngine(ctx context.Context, owner Owner) {
	engine, stop := (*C.headrace_engine)(owner.base().pointer), StopOf(owner)
	// A context that was done already may be a child of the one that asked.
	isSecond := stop.isAsked.Load() && ctx.Err() == nil
	c.Watch(ctx, func() {
		if isSecond {
			C.headrace_error_free(C.headrace_engine_cancel(engine))
			return
		}
		// A launcher restarts a job that ends with any other signal's status.
		reason := syscall.SIGINT
		if errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
			reason = syscall.SIGTERM
		}
		C.headrace_error_free(C.headrace_engine_request_stop(engine, C.int32_t(reason)))
		stop.isAsked.Store(true)
	})
}

// WatchGeneration is WatchEngine for a generator, which cannot learn of a stop. So it is canceled,
// unless a job will act on the stop afterwards.
func (c *Call) WatchGeneration(ctx context.Context, owner Owner) {
	if StopOf(owner).Jobs.Load() > 0 {
		c.WatchEngine(ctx, owner)
		return
	}
	engine := (*C.headrace_engine)(owner.base().pointer)
	c.Watch(ctx, func() { C.headrace_error_free(C.headrace_engine_cancel(engine)) })
}

// WatchRun is WatchEngine for a whole run. Without a job, it sees that a program which never looks
// at a result's stop ends all the same. The call holds the queue, which may be nil.
func (c *Call) WatchRun(ctx context.Context, owner Owner, queue unsafe.Pointer, trains bool, limit int) {
	stop := StopOf(owner)
	if stop.Jobs.Load() == 0 && ctx.Done() != nil {
		// Not whether ctx is done, in which the ranks may differ.
		if stop.isKnownAtStep.Load() || (stop.isKnown.Load() && !trains) {
			panic(&Failure{
				Code:    C.HEADRACE_ERROR_CANCELLED,
				Rank:    -1,
				Message: "a rank has asked to stop, so the run was not begun",
				Err:     errors.Join(ErrStopped, cmp.Or(ctx.Err(), context.Canceled)),
			})
		}
		engine := (*C.headrace_engine)(owner.base().pointer)
		if queue != nil && C.headrace_engine_owns_layer(engine, 0) != 0 {
			c.watchLoader(ctx, engine, (*C.headrace_queue)(queue), limit)
		}
	}
	c.WatchEngine(ctx, owner)
}

// watchLoader cancels the job if ctx seems to have ended its loader before the run could start. One
// that has started has all its micro-batches, or a promise of them.
func (c *Call) watchLoader(ctx context.Context, engine *C.headrace_engine, queue *C.headrace_queue, limit int) {
	consumed := C.headrace_queue_consumed(queue)
	c.watchAside(ctx, func(ending <-chan struct{}) {
		for {
			size := C.headrace_queue_size(queue)
			select {
			case <-ending:
				return
			case <-time.After(loaderPatience):
			}
			hasGrown := C.headrace_queue_size(queue) != size
			if int(size) >= limit || C.headrace_queue_consumed(queue) != consumed {
				return
			}
			if !hasGrown {
				C.headrace_error_free(C.headrace_engine_cancel(engine))
				return
			}
		}
	})
}
