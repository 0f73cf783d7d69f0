package tests

import (
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"testing"
	"time"

	"headrace.invalid/headrace.git/bindings/go/headrace"
)

func TestAStepHasTheExactFigures(t *testing.T) {
	onToys(t, 2, nil, func(toy *toy) {
		result := must(toy.step(func(work *headrace.Work) error {
			if work.Kind() == headrace.Forward && work.Layer() == 0 {
				value := float64(work.MicroBatch() + 1)
				check(work.AddLossTerm("penalty", value))
				check(work.ReportMetric("mean", value, 2, headrace.Mean))
				check(work.ReportMetric("sum", value, 2, headrace.Sum))
				check(work.ReportMetric("exp", value, 2, headrace.ExpOfMean))
			}
			return computeToy(work)
		}, headrace.KeepLosses))
		toy.expectWeights(toyStepped)
		equal(t, "flags", []bool{result.IsStep, result.HasLoss, result.IsSkipped, result.IsEndOfData}, []bool{true, true, false, false})
		equal(t, "counts", []int{result.Step, result.MicroBatches}, []int{1, 2})
		equal(t, "figures", []float64{result.Loss, result.Weight, result.LearningRate, result.LossScale}, []float64{toyLoss + 0.75, 4, 0.5, 1})
		near(t, "norm", result.GradientNorm, math.Sqrt(2.25*2.25+1+0.375*0.375+4), 1e-6)
		equal(t, "terms", result.LossTerms["penalty"], 0.75)
		equal(t, "mean", result.Metrics["mean"], headrace.Metric{Value: 0.75, Weight: 4})
		equal(t, "sum", result.Metrics["sum"].Value, 3.0)
		near(t, "exp", result.Metrics["exp"].Value, math.Exp(0.75), 1e-12)
		equal(t, "losses", result.Losses, [][]headrace.Loss{nil, {{Sum: -2.5 + 1, Weight: 2}, {Sum: -1 + 2, Weight: 2}}}[toy.rank])
		record := headrace.Record{Tag: "Train/Samples/train_loss", Value: result.Loss, Position: 6}
		equal(t, "has the record", slices.Contains(result.Records, record), toy.rank == 0)
		equal(t, "tokens", must(toy.Counter("tokens")), 14)
		equal(t, "consumed", toy.queue.Consumed(), []int{2, 0}[toy.rank])
	})
}

func TestLossesTermsAndMetricsCanBeTensors(t *testing.T) {
	onToys(t, 2, nil, func(toy *toy) {
		result := must(toy.step(func(work *headrace.Work) error {
			if work.Kind() != headrace.Forward || work.Layer() == 0 {
				return computeToy(work)
			}
			sum, weight := headrace.Wrap([]float32{6}), headrace.Wrap([]int64{4})
			pair := headrace.Wrap([]float32{1, 2})
			fails(t, work.ReportLossTensors(sum, pair), "weight: the tensor is f32[2]", headrace.ErrArgument)
			check(work.AddLossTermTensor("penalty", headrace.Wrap([]float64{0.5})))
			check(work.ReportMetricTensors("sum", sum, weight, headrace.Sum))
			return work.ReportLossTensors(sum, weight)
		}))
		equal(t, "loss and weight", []float64{result.Loss, result.Weight}, []float64{(6 + 0.5) / 4, 8})
		equal(t, "term", result.LossTerms["penalty"], 0.5/4)
		equal(t, "metric", result.Metrics["sum"], headrace.Metric{Value: 12, Weight: 8})
	})
}

func TestAWrongIndexIsNamedWithItsPlace(t *testing.T) {
	ids := headrace.Wrap([]int16{0, 4, -100, 1, 2, 5}, 2, 3)
	onToys(t, 1, nil, func(toy *toy) {
		must(toy.step(func(work *headrace.Work) error {
			check(work.CheckIndices(ids, 6, -100, "no such class"))
			fails(t, work.CheckIndices(ids, 5, -100, "no such class"),
				"no such class: 5, at [1, 2], is not from 0 to 4, nor -100", headrace.ErrArgument)
			fails(t, work.CheckIndices(ids, 6, 0, "no such class"), "-100, at [0, 2]", headrace.ErrArgument)
			return computeToy(work)
		}))
		toy.expectWeights(toyStepped)
	})
}

func TestGivingInPlaceAndWithStrides(t *testing.T) {
	inPlace := func(work *headrace.Work, values []float32) error {
		if work.Kind() == headrace.Forward {
			copy(floats(work.AllocateOutput("", headrace.F32, []int{2}, headrace.Differentiable)), values)
		} else {
			copy(floats(work.AllocateInputGradient("")), values)
		}
		return nil
	}
	strided := func(work *headrace.Work, values []float32) error {
		spread := headrace.Wrap([]float32{values[0], 9, 9, values[1]}).View([]int{2}, []int{3})
		if work.Kind() == headrace.Forward {
			return work.SetOutput("", spread, headrace.Differentiable)
		}
		return work.SetInputGradient("", spread)
	}
	for _, give := range []giver{inPlace, strided} {
		onToys(t, 2, nil, func(toy *toy) {
			must(toy.step(func(work *headrace.Work) error { return computeToyWith(give, work) }))
			toy.expectWeights(toyStepped)
		})
	}
}

func TestAttachedMemorySurvivesCollectionsAndIsReleased(t *testing.T) {
	onToys(t, 1, nil, func(toy *toy) {
		attached, released := 0, 0
		collected := make(chan bool, 4)
		attach := func(work *headrace.Work, values []float32) error {
			// Large enough to have an allocation, and so a finalizer, of its own.
			memory := new([16]float32)
			copy(memory[:], values)
			isReleased := false
			release := func() { released, isReleased = released+1, true }
			runtime.SetFinalizer(memory, func(*[16]float32) { collected <- isReleased })
			attached++
			if work.Kind() == headrace.Forward {
				return work.AttachOutput("", headrace.Wrap(memory[:2]), release, headrace.Differentiable)
			}
			return work.AttachInputGradient("", headrace.Wrap(memory[:2]), release)
		}
		must(toy.step(func(work *headrace.Work) error {
			runtime.GC()
			return computeToyWith(attach, work)
		}))
		toy.expectWeights(toyStepped)
		equal(t, "attached and released", []int{attached, released}, []int{4, 4})
		for remaining := attached; remaining > 0; {
			runtime.GC()
			select {
			case wasReleased := <-collected:
				equal(t, "released before it was collected", wasReleased, true)
				remaining--
			case <-time.After(100 * time.Millisecond):
			}
		}
	})
}

func TestSplitBackwardsAndRecomputation(t *testing.T) {
	kindsUnder := func(changes headrace.Settings) map[string]bool {
		seen := map[string]bool{}
		onToys(t, 2, changes, func(toy *toy) {
			must(toy.step(func(work *headrace.Work) error {
				if toy.rank == 1 {
					seen[fmt.Sprint(work.Kind(), work.KeepsState(), work.IsRecomputation())] = true
				}
				return computeToy(work)
			}))
			toy.expectWeights(toyStepped)
		})
		return seen
	}
	split := kindsUnder(headrace.Settings{"headrace.schedule": "zb-h1"})
	equal(t, "halves", split["BackwardInput false false"] && split["BackwardWeight false false"], true)
	recomputed := kindsUnder(headrace.Settings{"headrace.schedule": "gpipe", "pipeline.activation_checkpoint_interval": 1})
	equal(t, "repeats", recomputed["Forward false false"] && recomputed["Forward true true"], true)
}

func TestOwnLoopSeesEveryItem(t *testing.T) {
	onToys(t, 1, nil, func(toy *toy) {
		toy.push(1, 2)
		check(toy.BeginTraining(toy.queue, 2))
		var items []string
		keys := map[[2]int]uint64{}
		for {
			work, err := toy.Next(background)
			if err == io.EOF {
				break
			}
			check(err)
			items = append(items, fmt.Sprint(work.Kind(), work.Layer(), work.MicroBatch(), work.IsBoundary()))
			equal(t, "facts", []any{work.Chunk(), work.Run(), work.IsTraining(), work.HasInput(""), toy.IsDone()}, []any{0, 0, true, true, false})
			equal(t, "stream", work.Stream(), headrace.Stream(0))
			fails(t, work.SetStream(1), "no streams", headrace.ErrOrder)
			fails(t, errorOf(work.Shards()), "only an Update", headrace.ErrArgument)

			place := [2]int{work.Layer(), work.MicroBatch()}
			if work.Kind() == headrace.Forward {
				keys[place] = work.RandomKey(0)
				must(headrace.Borrow[int64](work.AllocateStash("", headrace.I64, []int{1, 2})))[1] = int64(keys[place])
				fails(t, errorOf(work.AllocateStash("", headrace.U8, nil)), "already", headrace.ErrOrder)
				fails(t, errorOf(work.AllocateStash("other", headrace.U8, []int{-1})), "-1", headrace.ErrArgument)
			} else {
				equal(t, "has an output gradient", work.HasOutputGradient(""), work.Layer() == 0)
				stash := must(work.Stash(""))
				equal(t, "stash", stash.String(), "I64[1 2]")
				equal(t, "stashed key", uint64(must(headrace.Slice[int64](stash))[1]), work.RandomKey(0))
				equal(t, "stashes", []bool{work.HasStash(""), work.HasStash("other")}, []bool{true, false})
				fails(t, errorOf(work.Stash("other")), "other", headrace.ErrOrder)
			}
			check(computeToy(work))
			check(work.Finish())
		}
		equal(t, "items", items, []string{
			"Forward 0 0 false", "Forward 1 0 false", "Backward 1 0 false", "Backward 0 0 false",
			"Forward 0 1 true", "Forward 1 1 true", "Backward 1 1 true", "Backward 0 1 true",
		})
		equal(t, "keys differ", keys[[2]int{0, 0}] != keys[[2]int{0, 1}], true)
		equal(t, "loss", must(toy.Result()).Loss, toyLoss)
	})
}

func TestBoundaryRules(t *testing.T) {
	onToys(t, 2, nil, func(toy *toy) {
		stage := headrace.StageFunc(computeToy)
		equal(t, "boundary of 2", toy.IsBoundary(), false)
		check(toy.SetAccumulationSteps(1))
		equal(t, "boundary of 1", []any{toy.IsBoundary(), toy.AccumulationSteps()}, []any{true, 1})
		check(toy.SetBoundary(headrace.BoundaryHold))
		held := must(toy.step(stage))
		equal(t, "held", []bool{held.IsStep, held.HasLoss, math.IsNaN(held.Loss)}, []bool{false, false, true})
		toy.expectWeights(toyWeights)
		check(toy.SetBoundary(headrace.BoundaryClose))
		equal(t, "loss", must(toy.Train(background, stage, nil, 0)).Loss, toyLoss)
		toy.expectWeights(toyStepped)
		check(toy.SetBoundary(headrace.BoundaryAutomatic))
		check(toy.queue.EndData())
		equal(t, "end of data", must(toy.Train(background, stage, toy.queue, 2)).IsEndOfData, true)
	})
}

func TestEvaluation(t *testing.T) {
	onToys(t, 2, nil, func(toy *toy) {
		evaluate := func(flags ...headrace.RunFlag) *headrace.Result {
			toy.push(1, 2)
			return must(toy.Evaluate(background, headrace.StageFunc(computeToy), toy.queue, 2, flags...))
		}
		equal(t, "loss", evaluate().Loss, toyLoss)
		equal(t, "without broadcast", evaluate(headrace.NoLossBroadcast).HasLoss, toy.rank == 1)
		equal(t, "without loss", evaluate(headrace.NoLoss, headrace.KeepOutputs).HasLoss, false)
		toy.expectWeights(toyWeights)
		if toy.rank == 1 {
			outputs := must(toy.Outputs())
			check(toy.Close())
			output := must(outputs.Tensor(1, ""))
			equal(t, "output", []any{output.Shape(), floats(output, nil)}, []any{[]int{1, 2}, []float32{3, -4}})
			check(outputs.Close())
			fails(t, errorOf(output.Bytes()), "outputs is closed", headrace.ErrClosed)
		}
	})
}

func TestOwnOptimizerOnShards(t *testing.T) {
	changes := headrace.Settings{
		"optimizer.type": "host", "headrace.replicas": 2, "zero_optimization.stage": 1,
		"headrace.parameter_groups.slow.match":        "b",
		"headrace.parameter_groups.slow.lr_scale":     0.25,
		"headrace.parameter_groups.slow.weight_decay": 0.125,
	}
	onToys(t, 2, changes, func(toy *toy) {
		updates := float32(0)
		stage := func(work *headrace.Work) error {
			if work.Kind() != headrace.Update {
				return computeToy(work)
			}
			for _, shard := range must(work.Shards()) {
				weights, count := floats(shard.Weights()), floats(shard.State("count"))
				equal(t, "length", len(weights), shard.Length)
				if updates == 0 {
					initial := toyWeights[slices.Index(toyNames, shard.Name)]
					equal(t, "weights", weights, initial[shard.Offset:][:shard.Length])
				}
				if shard.Name == "b" {
					equal(t, "decay", shard.WeightDecay, 0.125)
				}
				for index, gradient := range floats(shard.Gradient()) {
					equal(t, "state", count[index], updates)
					count[index]++
					weights[index] -= float32(work.LearningRate()*shard.RateScale) * gradient
				}
			}
			updates++
			return work.ReportLearningRate(0.375)
		}
		must(toy.step(stage))
		toy.expectWeights([][]float32{toyStepped[0], {3 - 0.375/8, -1 - 2.0/8}})
		equal(t, "reported rate", must(toy.step(stage)).LearningRate, 0.375)
		equal(t, "updates", updates, float32(2))
	})
}

func TestWhatAStepDidNotUseHasNoGradient(t *testing.T) {
	onToys(t, 1, headrace.Settings{"optimizer.type": "host"}, func(toy *toy) {
		hasGradient := map[string]bool{}
		must(toy.step(func(work *headrace.Work) error {
			switch {
			case work.Kind() == headrace.Forward:
				return computeToy(work)
			case work.Kind() == headrace.Update:
				for _, shard := range must(work.Shards()) {
					hasGradient[shard.Name] = shard.HasGradient
				}
			case work.Layer() == 1:
				return work.AddParameterGradient("b", headrace.Wrap([]float32{float32(work.LossFactor()), 0}))
			default:
				equal(t, "has an output gradient", work.HasOutputGradient(""), false)
			}
			return nil
		}))
		equal(t, "has a gradient", hasGradient, map[string]bool{"a": false, "b": true})
	})
}

func TestSparseFrozenAndNamedTensors(t *testing.T) {
	onRanks(t, 2, func(world *headrace.World) {
		graph := toyGraph(t)
		check(graph.AddParameter(0, "table", headrace.F32, []int{3, 2}, headrace.Sparse))
		check(graph.AddParameter(0, "fixed", headrace.BF16, nil, headrace.Frozen))
		check(graph.AddOutput(0, "mask"))
		check(graph.AddInput(1, "mask"))
		toy := newToy(t, world, nil, graph)
		must(toy.step(func(work *headrace.Work) error {
			switch {
			case work.Layer() == 1:
				equal(t, "mask", must(headrace.Borrow[bool](work.Input("mask"))), []bool{false, true})
			case work.Kind() == headrace.Forward:
				check(work.SetOutput("mask", headrace.Wrap([]bool{false, true})))
			default:
				equal(t, "frozen", []bool{work.ParameterIsFrozen("fixed"), work.ParameterIsFrozen("a")}, []bool{true, false})
				unit := float32(work.LossFactor())
				rows := headrace.Wrap([]float32{unit, 2 * unit, 4 * unit, 0, unit, unit}, 3, 2)
				check(work.AddSparseGradient("table", headrace.Wrap([]uint8{2, 0, 2}), rows))
			}
			return computeToy(work)
		}))
		// Rank 1 does not hold the table. Two micro-batches, a weight of 4 and a rate of 0.5 make -1/4.
		table := make([]float32, 6)
		check(toy.FetchParameter(background, "table", 1, []headrace.Tensor{{}, headrace.Wrap(table, 3, 2)}[toy.rank]))
		if toy.rank == 1 {
			equal(t, "table", table, []float32{-1, 0, 0, 0, -0.5, -0.75})
		}
	})
}

func TestBoundParametersAndReloading(t *testing.T) {
	onToys(t, 2, headrace.Settings{"headrace.replicas": 2}, func(toy *toy) {
		home := slices.Clone(toyWeights[0])
		check(toy.BindParameter("a", headrace.Wrap(home)))
		fails(t, toy.BindParameter("b", must(toy.Parameter("a"))), "on loan", headrace.ErrArgument)
		fails(t, toy.BindParameter("c", headrace.Wrap(home)), `"c"`, headrace.ErrArgument)
		runtime.GC()
		must(toy.step(computeToy))
		equal(t, "home", home, toyStepped[0])
		if toy.rank == 0 {
			copy(home, toyWeights[0])
			copy(floats(toy.Parameter("b")), toyWeights[1])
		}
		check(toy.ReloadParameters())
		equal(t, "loss", must(toy.step(computeToy)).Loss, toyLoss)
	})
}

func TestCheckpointLoadsOnAnotherLayout(t *testing.T) {
	folder := t.TempDir()
	onToys(t, 2, headrace.Settings{"headrace.seed": 41}, func(toy *toy) {
		equal(t, "is absent", must(toy.Load(background, folder, headrace.IfPresent)) == nil, true)
		fails(t, errorOf(toy.Load(background, folder)), folder, headrace.ErrFile)
		check(toy.AddBuffer("seen", headrace.Wrap([]int64{5, 6})))
		must(toy.step(computeToy))
		check(toy.SaveInBackground(background, folder, []byte("a\x00b")))
		check(toy.AwaitSave(background))
	})
	for steps, flags := range [][]headrace.LoadFlag{{headrace.WeightsOnly}, nil} {
		onToys(t, 1, nil, func(toy *toy) {
			seen := make([]int64, 2)
			check(toy.AddBuffer("seen", headrace.Wrap(seen)))
			loaded := must(toy.Load(background, folder, flags...))
			toy.expectWeights(toyStepped)
			contains(t, loaded.Path, folder)
			equal(t, "loaded", []any{loaded.Seed, string(loaded.Blob), loaded.Warnings, seen}, []any{int64(41), "a\x00b", "", []int64{5, 6}})
			equal(t, "steps", must(toy.Counter("steps")), steps)
		})
	}
}

func TestACheckpointWithAnotherAttributeIsRefused(t *testing.T) {
	withHeads := func(heads string) *toy {
		graph := toyGraph(t)
		check(graph.SetAttribute("heads", heads))
		return newToy(t, closing(t, must(headrace.NewLocalWorlds(nil, 1))[0]), nil, graph)
	}
	folder := t.TempDir()
	check(withHeads("4").Save(background, folder, nil))
	must(withHeads("4").Load(background, folder))
	fails(t, errorOf(withHeads("2").Load(background, folder)), "heads", headrace.ErrMismatch)
}

func TestTimersAndLog(t *testing.T) {
	changes := headrace.Settings{"wall_clock_breakdown": true, "steps_per_print": 1, "headrace.timer_ranks": "all"}
	onToys(t, 2, changes, func(toy *toy) {
		const nap = 2 * time.Millisecond
		result := must(toy.step(func(work *headrace.Work) error {
			time.Sleep(nap)
			return computeToy(work)
		}))
		forward := must(toy.Timer("forward"))
		equal(t, "the timer covers the naps", forward >= 2*nap, true)
		if toy.rank == 0 {
			equal(t, "timers", []int{len(result.Timers), len(result.Timers[1])}, []int{2, len(headrace.TimerNames())})
			near(t, "reported", result.Timers[0]["forward"].Seconds(), forward.Seconds(), 1e-6)
			contains(t, result.Log, "forward")
		}
	})
}

func TestTopologyAndMeasuredCosts(t *testing.T) {
	onRanks(t, 6, func(world *headrace.World) {
		graph := toyGraph(t)
		equal(t, "layers", graph.LayerNames(), toyNames)
		for layer := range toyNames {
			costs := headrace.LayerCosts{Forward: time.Second, BackwardInput: 2 * time.Second, BackwardWeight: 4 * time.Second, ActivationBytes: 8}
			check(graph.SetLayerCosts(layer, costs))
		}
		toy := newToy(t, world, headrace.Settings{"pipeline.stages": 2, "headrace.schedule": "gpipe"}, graph)
		const stage, replica = headrace.StageAxis, headrace.ReplicaAxis
		equal(t, "sizes", []int{world.Size(), toy.AxisSize(stage), toy.AxisSize(replica)}, []int{6, 2, 3})
		equal(t, "place", []int{toy.AxisIndex(stage), toy.AxisIndex(replica)}, []int{toy.rank / 3, toy.rank % 3})
		equal(t, "others", []int{toy.RankIndex(5, replica), toy.RankAlong(2, stage, 1), toy.RankIndex(1<<32, stage)}, []int{2, 5, -1})
		equal(t, "layers", []int{toy.LayerStage(1), toy.LayerChunk(1), toy.LayerStage(2)}, []int{1, 1, -1})
		equal(t, "engine", []any{toy.Schedule(), must(toy.Device())}, []any{"gpipe", headrace.Device{Type: headrace.CPU}})
		expected, known := toy.ExpectedStepTime()
		equal(t, "(micro-batches + stages - 1) * 7 s", []any{expected, known}, []any{21 * time.Second, true})
		check(world.Barrier(background))
	})
}

func TestEveryRankHearsOneRanksRequestToStop(t *testing.T) {
	onToys(t, 2, nil, func(toy *toy) {
		equal(t, "before", must(toy.step(computeToy)).StopReason, 0)
		if toy.rank == 1 {
			check(toy.RequestStop(15))
		}
		equal(t, "after", must(toy.step(computeToy)).StopReason, 15)
	})
}

func TestAJobsPlanTellsItsCuts(t *testing.T) {
	onRanks(t, 1, func(world *headrace.World) {
		plan := closing(t, must(headrace.PlanJob(background, world, toyConfig(t, nil), toyGraph(t))))
		equal(t, "chunks", plan.Chunks, []headrace.Chunk{{Stage: 0, Layers: 2}})
	})
}
