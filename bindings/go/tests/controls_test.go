package tests

import (
	"testing"

	"headrace.invalid/headrace.git/bindings/go/headrace"
)

func TestControlsTakeEffectAndReturnWithANamedCheckpoint(t *testing.T) {
	folder := t.TempDir()
	onToys(t, 2, nil, func(toy *toy) {
		controls := func() []any { return []any{toy.LearningRate(), must(toy.IsFrozen("a"))} }
		check(toy.SetLearningRate(0.25))
		check(toy.SetFrozen("a", true))
		must(toy.step(computeToy))
		toy.expectWeights([][]float32{toyWeights[0], {2.90625, -1.5}})
		check(toy.SaveNamed(background, folder, "best", []byte("kept")))

		check(toy.UnsetLearningRate())
		check(toy.SetFrozen("*", false))
		equal(t, "unset", controls(), []any{0.5, false})
		must(toy.step(computeToy))
		check(toy.Save(background, folder, []byte("newer")))
		equal(t, "blob", string(must(toy.LoadNamed(background, folder, "best")).Blob), "kept")
		equal(t, "restored", controls(), []any{0.25, true})
		fails(t, toy.SetSchedulerLength(5), "schedule")
	})
}

func TestAnUpdateKeepsAnyStateAndReportsMetrics(t *testing.T) {
	count := func(work *headrace.Work) error {
		if work.Kind() != headrace.Update {
			return computeToy(work)
		}
		shard := must(work.Shards())[0]
		own := must(headrace.Borrow[int16](shard.TypedState("own", headrace.I16)))
		whole := must(headrace.Borrow[int64](shard.ParameterState("whole", headrace.I64, []int{3})))
		own[1]++
		whole[2] += 10
		return work.ReportMetric("count", float64(own[1])+float64(whole[2]), 1, headrace.Sum)
	}
	onToys(t, 1, headrace.Settings{"optimizer.type": "host"}, func(toy *toy) {
		for _, want := range []float64{11, 22} {
			equal(t, "count", must(toy.step(count)).Metrics["count"].Value, want)
		}
	})
}

func TestTimingLayersGivesAGraphItsCostsAndTrainsNothing(t *testing.T) {
	onRanks(t, 1, func(world *headrace.World) {
		graph := toyGraph(t)
		toy := newToy(t, world, nil, graph)
		_, wasKnown := toy.ExpectedStepTime()
		toy.push(1, 2)
		check(toy.TimeLayers(background, headrace.StageFunc(computeToy), toy.queue, 2, graph))
		toy.expectWeights(toyWeights)
		_, isKnown := newToy(t, world, nil, graph).ExpectedStepTime()
		equal(t, "the step's time is known", []bool{wasKnown, isKnown}, []bool{false, true})
	})
}
