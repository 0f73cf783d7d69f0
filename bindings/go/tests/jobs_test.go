package tests

import (
	"context"
	"errors"
	"testing"

	"headrace.invalid/headrace.git/bindings/go/headrace"
)

var toyStage = headrace.StageFunc(computeToy)

// fillToy gives the toy's two micro-batches in turn.
func fillToy() headrace.FillFunc {
	count := 0
	return func(batch *headrace.Batch, _ []int, _ headrace.Task) error {
		count++
		return batch.Set("", headrace.Wrap([]float32{float32(2 - count%2), 2}))
	}
}

// doneOn gives a context that can end, and has on one rank.
func (toy *toy) doneOn(rank int) context.Context {
	ctx, cancel := context.WithCancel(background)
	toy.t.Cleanup(cancel)
	if toy.rank == rank {
		cancel()
	}
	return ctx
}

func TestAJobDealsRowsStopsAndResumes(t *testing.T) {
	folder := t.TempDir()
	// It has more rows to evaluate than are made ahead.
	options := headrace.JobOptions{
		Epochs: 2, Rows: 3, NoShuffle: true, EvaluationRows: 50, LeaveSignals: true, Facts: map[string]string{"data": "1"},
	}
	var dealt []int
	fill := fillToy()
	note := func(batch *headrace.Batch, rows []int, task headrace.Task) error {
		dealt = append(dealt, rows...)
		return fill(batch, rows, task)
	}
	onToys(t, 2, nil, func(toy *toy) {
		ctx := toy.doneOn(1)
		job := must(toy.BeginJob(ctx, folder, options))
		check(job.SetBlob([]byte("mine")))
		equal(t, "ending", must(job.Run(ctx, toyStage, note)), headrace.TaskStopped)
		check(job.Close())
		equal(t, "status", job.ExitStatus(), 130)
	})
	onToys(t, 2, nil, func(toy *toy) {
		job := must(toy.BeginJob(background, folder, options))
		toy.expectWeights(toyStepped)
		equal(t, "blob", string(job.Resumed().Blob), "mine")
		equal(t, "place", []int{job.Step(), job.LastStep(), job.Epoch(), job.RowsTaken()}, []int{1, 4, 0, 2})
		equal(t, "ending", must(job.Run(background, toyStage, note)), headrace.TaskDone)
		equal(t, "status", job.ExitStatus(), 0)
		equal(t, "took time", job.TrainingTime() > 0, true)
		check(job.Close())
		other := options
		other.Facts = map[string]string{"data": "2"}
		fails(t, errorOf(toy.BeginJob(background, folder, other)), "data")
	})
	want := []int{0, 1, 2, 0, 1, 2}
	for row := range 50 {
		want = append(want, row)
	}
	equal(t, "rows", dealt, want)
}

func TestAProgramTakesTheTasksAndGoesBack(t *testing.T) {
	folder, cause := t.TempDir(), errors.New("no such row")
	meet := meeting(2)
	onToys(t, 2, nil, func(toy *toy) {
		options := headrace.JobOptions{Steps: 5, AnnounceSaves: true, LeaveSignals: true}
		job, fill := closing(t, must(toy.BeginJob(background, folder, options))), fillToy()
		equal(t, "task", must(job.Next(background)), headrace.TaskTrain)
		equal(t, "loss", must(job.Perform(background, toyStage, fill)).Loss, toyLoss)
		fails(t, errorOf(job.Perform(background, toyStage, fill)), "neither", headrace.ErrOrder)
		check(job.RequestSave("first"))
		equal(t, "task", must(job.Next(background)), headrace.TaskPrepareSave)
		equal(t, "task", must(job.Next(background)), headrace.TaskTrain)
		must(job.Perform(background, toyStage, fill))
		must(job.GoBack(background, "first"))
		toy.expectWeights(toyStepped)

		meet(func() { must(job.Next(background)) })
		_, err := job.Perform(background, toyStage, func(*headrace.Batch, []int, headrace.Task) error { return cause })
		fails(t, err, "no such row", headrace.ErrHost)
		equal(t, "wraps the cause", errors.Is(err, cause), toy.rank == 0)
	})
}

func TestWithoutAJobAContextStopsAllRanksAtOneStepAndTheyCanSave(t *testing.T) {
	folder := t.TempDir()
	onRanks(t, 2, func(world *headrace.World) {
		toy := newToy(t, world, nil, toyGraph(t))
		ctx := toy.doneOn(0)
		check(world.Barrier(ctx))
		batch := closing(t, must(headrace.NewBatch()))
		for toy.rank == 0 && toy.queue.Len() < 2 {
			check(batch.Set("", headrace.Wrap([]float32{float32(1 + toy.queue.Len()), 2})))
			check(toy.queue.Push(ctx, batch))
		}
		equal(t, "reason", must(toy.Train(ctx, toyStage, toy.queue, 2)).StopReason, 2)
		fails(t, errorOf(toy.Train(ctx, toyStage, toy.queue, 2)), "stop", headrace.ErrStopped, context.Canceled)
		fails(t, errorOf(toy.Evaluate(ctx, toyStage, toy.queue, 2)), "stop", headrace.ErrStopped)
		check(toy.Save(ctx, folder, nil))
		must(toy.step(computeToy)) // A context that cannot end still trains.
		must(toy.Load(ctx, folder))
		toy.expectWeights(toyStepped)
	})
}

func TestASecondContextCancels(t *testing.T) {
	onToys(t, 1, nil, func(toy *toy) {
		check(toy.AwaitSave(toy.doneOn(0)))
		second, cancel := context.WithCancel(background)
		defer cancel()
		toy.push(1)
		check(toy.queue.Promise(1)) // It never comes.
		_, err := toy.Evaluate(second, headrace.StageFunc(func(work *headrace.Work) error {
			cancel()
			return computeToy(work)
		}), toy.queue, 2)
		fails(t, err, "the host cancelled", headrace.ErrCanceled, context.Canceled)
	})
}

func TestARunDoesNotOutwaitALoaderThatItsContextHasEnded(t *testing.T) {
	onToys(t, 2, nil, func(toy *toy) {
		_, err := toy.Train(toy.doneOn(0), toyStage, toy.queue, 2)
		fails(t, err, "cancel", headrace.ErrCanceled)
		equal(t, "wraps the context's error", errors.Is(err, context.Canceled), toy.rank == 0)
	})
}
