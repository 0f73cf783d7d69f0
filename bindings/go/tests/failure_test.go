package tests

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"headrace.invalid/headrace.git/bindings/go/headrace"
)

// soon gives a context that ends while a call that nothing else would end is waiting.
func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(background, 30*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

// onLastLayer gives the toy's stage, with another function for layer 1.
func onLastLayer(compute headrace.StageFunc) headrace.StageFunc {
	return func(work *headrace.Work) error {
		if work.Layer() == 1 {
			return compute(work)
		}
		return computeToy(work)
	}
}

func TestAStagesErrorReachesEveryRank(t *testing.T) {
	cause := errors.New("no more \x00 coal")
	onToys(t, 2, nil, func(toy *toy) {
		_, err := toy.step(onLastLayer(func(*headrace.Work) error { return cause }))
		fails(t, err, "no more \uFFFD coal", headrace.ErrHost)
		var failure *headrace.Error
		equal(t, "is an Error", errors.As(fmt.Errorf("wrapped: %w", err), &failure), true)
		equal(t, "origin", []any{failure.Code, failure.Rank}, []any{headrace.ErrHost, 1})
		equal(t, "wraps the cause", errors.Is(err, cause), toy.rank == 1)
		equal(t, "is another kind", errors.Is(err, headrace.ErrPeer), false)
		fails(t, toy.BeginTraining(toy.queue, 2), "coal", headrace.ErrHost)
	})
}

func TestAnItemThatLacksItsLossEndsTheJob(t *testing.T) {
	onToys(t, 2, nil, func(toy *toy) {
		_, err := toy.step(onLastLayer(func(*headrace.Work) error { return nil }))
		fails(t, err, "reported no loss", headrace.ErrHost)
		saysOnce(t, err, "the forward of layer 1")
		saysOnce(t, err, "headrace: ")
	})
}

func TestTheLibrarysErrorsAreQuotedWithoutTheirPrefix(t *testing.T) {
	onToys(t, 2, nil, func(toy *toy) {
		_, err := toy.step(onLastLayer(func(work *headrace.Work) error {
			wrapped := fmt.Errorf("reading: %w", errorOf(work.Input("absent")))
			return errors.Join(wrapped, errorOf(work.Stash("unmade")))
		}))
		fails(t, err, "reading: headrace_work_input", headrace.ErrHost)
		fails(t, err, "unmade")
		saysOnce(t, err, "headrace: ")
	})
}

func saysOnce(t *testing.T, err error, words string) {
	t.Helper()
	if count := strings.Count(err.Error(), words); count != 1 {
		t.Errorf("%q has %q %d times", err, words, count)
	}
}

func TestAStageMayFinishItsOwnItems(t *testing.T) {
	cause := errors.New("too late")
	onToys(t, 2, nil, func(toy *toy) {
		finish := func(work *headrace.Work) error { return errors.Join(computeToy(work), work.Finish()) }
		equal(t, "loss", must(toy.step(finish)).Loss, toyLoss)
		_, err := toy.step(onLastLayer(func(work *headrace.Work) error { return errors.Join(finish(work), cause) }))
		fails(t, err, "rank 1: too late", headrace.ErrHost)
		equal(t, "wraps the cause", errors.Is(err, cause), toy.rank == 1)
	})
}

func TestAnErrorAfterTheLastItemEndsTheJobThoughTheWorldIsClosed(t *testing.T) {
	cause := errors.New("too late")
	world := must(headrace.NewLocalWorlds(nil, 1))[0]
	toy := newToy(t, world, nil, toyGraph(t))
	check(world.Close())
	toy.push(1)
	stage := onLastLayer(func(work *headrace.Work) error {
		return errors.Join(computeToy(work), work.Finish(), cause)
	})
	fails(t, errorOf(toy.Evaluate(background, stage, toy.queue, 1)), "too late", headrace.ErrHost, cause)
	fails(t, toy.BeginTraining(toy.queue, 1), "too late", headrace.ErrHost)
}

func TestAStageThatNeverReturnsEndsTheJob(t *testing.T) {
	leavers := map[string]func(){"panic: on fire": func() { panic("on fire") }, "ended its goroutine": runtime.Goexit}
	for words, leave := range leavers {
		onToys(t, 2, nil, func(toy *toy) {
			if toy.rank == 1 && words == "panic: on fire" {
				defer func() { equal(t, "the panic", recover(), "on fire") }()
			}
			_, err := toy.step(onLastLayer(func(*headrace.Work) error {
				leave()
				return nil
			}))
			equal(t, "the rank that returns", toy.rank, 0)
			fails(t, err, words, headrace.ErrHost)
		})
	}
}

func TestAContextEndsAWorldThatHasNoEngine(t *testing.T) {
	lonely := func() *headrace.World {
		worlds := must(headrace.NewLocalWorlds(nil, 2))
		closing(t, worlds[1])
		return closing(t, worlds[0])
	}
	fails(t, lonely().Barrier(soon(t)), "deadline", context.DeadlineExceeded)
	fails(t, errorOf(headrace.NewEngine(soon(t), lonely(), toyConfig(t, nil), toyGraph(t))), "deadline", context.DeadlineExceeded)
}

func TestNextAndPushOnlyStopWaiting(t *testing.T) {
	onToys(t, 1, nil, func(toy *toy) {
		check(toy.BeginEvaluation(toy.queue, 2))
		equal(t, "Next", errorOf(toy.Next(soon(t))), context.DeadlineExceeded)
		toy.push(1, 2)
		batch := closing(t, must(headrace.NewBatch()))
		equal(t, "Push", toy.queue.Push(soon(t), batch), context.DeadlineExceeded)
		equal(t, "queued", toy.queue.Len(), 2)
		for work, err := toy.Next(background); err != io.EOF; work, err = toy.Next(background) {
			check(err)
			check(errors.Join(computeToy(work), work.Finish()))
		}
		equal(t, "loss", must(toy.Result()).Loss, toyLoss)
		check(toy.queue.Stop())
		fails(t, toy.queue.Push(background, batch), "closed", headrace.ErrCanceled)
	})
}

func TestRanksThatDisagreeCanGoOn(t *testing.T) {
	onToys(t, 2, nil, func(toy *toy) {
		_, err := toy.Train(background, headrace.StageFunc(computeToy), toy.queue, toy.rank)
		fails(t, err, "limit", headrace.ErrMismatch)
		equal(t, "loss", must(toy.step(computeToy)).Loss, toyLoss)
	})
}

func TestLoansEnd(t *testing.T) {
	onToys(t, 1, nil, func(toy *toy) {
		parameter := must(toy.Parameter("a"))
		toy.push(1, 2)
		check(toy.BeginTraining(toy.queue, 2))
		first := must(toy.Next(background))
		input := must(first.Input(""))
		released := 0
		output := headrace.Wrap([]float32{1, 2})
		check(first.AttachOutput("", output, func() { released++ }, headrace.Differentiable))
		fails(t, first.AttachOutput("", output, func() { released += 10 }), "already")
		check(first.Finish())

		// In C, the two items have the same address.
		second := must(toy.Next(background))
		equal(t, "layers", []int{first.Layer(), second.Layer()}, []int{-1, 1})
		fails(t, second.Finish(), "loss", headrace.ErrOrder)
		fails(t, first.Finish(), "handed back", headrace.ErrOrder, headrace.ErrClosed)
		fails(t, errorOf(headrace.Slice[float32](input)), "handed back", headrace.ErrClosed)
		fails(t, second.SetOutput("", input), "handed back", headrace.ErrClosed)
		equal(t, "pointers", []bool{input.Pointer() == nil, parameter.Pointer() == nil}, []bool{true, false})

		equal(t, "released early", released, 0)
		check(toy.Close())
		equal(t, "released by Close", released, 1)
		fails(t, errorOf(second.Input("")), "engine is closed", headrace.ErrClosed)
		fails(t, errorOf(headrace.Slice[float32](parameter)), "engine is closed", headrace.ErrClosed)
		equal(t, "accessors", []any{toy.AccumulationSteps(), toy.Schedule(), toy.OwnsLayer(0)}, []any{-1, "", false})
	})
}

func TestBindingAParameterEndsItsLoan(t *testing.T) {
	onToys(t, 1, nil, func(toy *toy) {
		replaced, other := must(toy.Parameter("a")), must(toy.Parameter("b"))
		fails(t, toy.BindParameter("b", headrace.Wrap([]float32{1})), "b", headrace.ErrArgument)
		check(toy.BindParameter("a", headrace.Wrap([]float32{7, 8})))

		fails(t, errorOf(headrace.Slice[float32](replaced)), "handed back", headrace.ErrClosed)
		equal(t, "has a pointer", replaced.Pointer() != nil, false)
		equal(t, "a new loan", floats(toy.Parameter("a")), []float32{7, 8})
		equal(t, "the loan of one that was not bound", floats(other, nil), toyWeights[1])
	})
}

func TestClosingDuringACallFreesNothingEarly(t *testing.T) {
	onToys(t, 2, nil, func(toy *toy) {
		isFreed := false
		_, err := toy.step(onLastLayer(func(work *headrace.Work) error {
			check(work.AttachOutput("", headrace.Wrap([]float32{1}), func() { isFreed = true }))
			closed := make(chan error)
			go func() { closed <- toy.Close() }()
			check(<-closed)
			equal(t, "freed under the stage", isFreed, false)
			return nil
		}))
		fails(t, err, "engine", []error{headrace.ErrCanceled, headrace.ErrClosed}[toy.rank])
		equal(t, "freed afterwards", isFreed, toy.rank == 1)
	})
}

func TestClosingAQueueEndsAWaitingPush(t *testing.T) {
	queue, batch := must(headrace.NewQueue(1)), closing(t, must(headrace.NewBatch()))
	check(queue.Push(background, batch))
	time.AfterFunc(30*time.Millisecond, func() { check(queue.Close()) })
	fails(t, queue.Push(background, batch), "closed")
}

func TestAPushToAFullQueueGivesTheCauseOfAFailure(t *testing.T) {
	onToys(t, 1, nil, func(toy *toy) {
		_, err := toy.step(func(*headrace.Work) error { return errors.New("no more coal") })
		fails(t, err, "coal", headrace.ErrHost)
		batch := closing(t, must(headrace.NewBatch()))
		for toy.queue.Len() < 2 {
			check(toy.queue.Push(background, batch))
		}
		fails(t, toy.queue.Push(background, batch), "no more coal", headrace.ErrCanceled)
	})
}

func TestAnEngineThatIsNeverClosedDoesNotUpsetTheCollector(t *testing.T) {
	world := closing(t, must(headrace.NewLocalWorlds(nil, 1))[0])
	engine := must(headrace.NewEngine(background, world, toyConfig(t, nil), toyGraph(t)))
	check(engine.BindParameter("a", headrace.Wrap(make([]float32, 2))))
	// The runtime would panic in a finalizer. Those of an earlier collection run before this one.
	runtime.GC()
	runtime.GC()
	finalized := make(chan bool)
	runtime.SetFinalizer(new([64]byte), func(*[64]byte) { close(finalized) })
	runtime.GC()
	<-finalized
	check(world.Barrier(background))
}

func TestJoiningThroughALobby(t *testing.T) {
	lobby := closing(t, must(headrace.NewLobby("")))
	joined := make(chan *headrace.World)
	go func() { joined <- must(headrace.JoinAt(background, nil, 1, 2, lobby.Address())) }()
	first := closing(t, must(lobby.Join(background, nil, 2)))
	second := closing(t, <-joined)
	equal(t, "places", []int{first.Rank(), second.Rank(), second.Size()}, []int{0, 1, 2})
	check(second.Abort("enough"))
	fails(t, first.Barrier(background), "headrace: rank 1: enough", headrace.ErrHost)
}

func TestGivingUpOnAJoin(t *testing.T) {
	lobby := closing(t, must(headrace.NewLobby("")))
	brief := toyConfig(t, headrace.Settings{"headrace.join_timeout_seconds": 0.05})
	fails(t, errorOf(lobby.Join(background, brief, 2)), "1", headrace.ErrTimeout)

	lobby = closing(t, must(headrace.NewLobby("")))
	equal(t, "Join", errorOf(lobby.Join(&laterDone{Context: soon(t)}, nil, 2)), context.DeadlineExceeded)
	// A rank that comes late must not wait for the one that gave up.
	late, err := headrace.JoinAt(background, nil, 1, 2, lobby.Address())
	if err == nil {
		err = closing(t, late).Barrier(background)
	}
	fails(t, err, "gave up joining", headrace.ErrHost)
}

// laterDone is live when first asked, however slow the machine.
type laterDone struct {
	context.Context
	wasAsked atomic.Bool
}

func (c *laterDone) Err() error {
	if !c.wasAsked.Swap(true) {
		return nil
	}
	return c.Context.Err()
}
