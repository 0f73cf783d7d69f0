package tests

import (
	"context"
	"testing"
	"time"

	"headrace.invalid/headrace.git/bindings/go/headrace"
)

func TestReleasedMemoryIsAllocatedAnew(t *testing.T) {
	onToys(t, 1, nil, func(toy *toy) {
		must(toy.step(func(work *headrace.Work) error {
			fails(t, toy.ReleaseMemory(), "a run is in progress", headrace.ErrOrder)
			return computeToy(work)
		}))
		kept := must(toy.Counter("pool_bytes"))
		check(toy.ReleaseMemory())
		equal(t, "the pool has shrunk", must(toy.Counter("pool_bytes")) < kept, true)
		// The micro-batches add up to {3, 4}, which meet the stepped weights.
		equal(t, "loss", must(toy.step(computeToy)).Loss, (3*-0.625*2.8125+4*2.5*-2)/4)
	})
}

// Only an engine on a GPU makes requests.
func TestAWaitForAMemoryRequestEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(background, 50*time.Millisecond)
	defer cancel()
	fails(t, errorOf(headrace.AwaitMemoryRequest(ctx)), "deadline", context.DeadlineExceeded)
	fails(t, headrace.AnswerMemoryRequest(), "no request", headrace.ErrOrder)
}

func TestHeldMemoryStaysUntilTheHoldIsClosed(t *testing.T) {
	onToys(t, 1, nil, func(toy *toy) {
		var hold *headrace.Hold
		must(toy.step(func(work *headrace.Work) error {
			if hold == nil && work.Layer() == 1 {
				hold = must(work.Hold(must(work.Input(""))))
			}
			return computeToy(work)
		}))
		check(toy.ReleaseMemory())
		held := must(toy.Counter("pool_bytes"))
		check(hold.Close())
		check(toy.ReleaseMemory())
		equal(t, "the pool has shrunk", must(toy.Counter("pool_bytes")) < held, true)
	})
}
