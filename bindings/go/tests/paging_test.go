package tests

import (
	"testing"

	"headrace.invalid/headrace.git/bindings/go/headrace"
)

func toyThatAllows(t *testing.T, world *headrace.World, changes headrace.Settings, allowance headrace.Allowance) *toy {
	graph := toyGraph(t)
	check(graph.Allow(allowance))
	engine := closing(t, must(headrace.NewEngine(background, world, toyConfig(t, changes), graph)))
	for layer, name := range toyNames {
		var values headrace.Tensor
		if world.Rank() == 0 {
			values = headrace.Wrap(toyWeights[layer])
		}
		check(engine.SetParameter(background, name, values))
	}
	return &toy{engine, t, world.Rank(), closing(t, must(headrace.NewQueue(2)))}
}

func TestZero3GivesTheLossesOfZero0(t *testing.T) {
	for _, zero := range []int{0, 3} {
		changes := headrace.Settings{"headrace.replicas": 2, "gradient_accumulation_steps": 1, "zero_optimization.stage": zero}
		onRanks(t, 2, func(world *headrace.World) {
			toy := toyThatAllows(t, world, changes, headrace.ParameterPaging)
			equal(t, "paged", toy.PagesParameters(), zero == 3)
			equal(t, "the engine's loan is refused", errorOf(toy.Parameter("a")) != nil, zero == 3)
			// The replicas share the toy's two micro-batches.
			for _, loss := range []float64{toyLoss, (3*-0.625*2.8125 + 4*2.5*-2) / 4} {
				toy.push(float32(1 + world.Rank()))
				equal(t, "loss", must(toy.Train(background, headrace.StageFunc(computeToy), toy.queue, 1)).Loss, loss)
			}
		})
	}
}

func TestZero3IsRefusedUnlessItIsAllowed(t *testing.T) {
	onRanks(t, 1, func(world *headrace.World) {
		config := toyConfig(t, headrace.Settings{"zero_optimization.stage": 3})
		fails(t, errorOf(headrace.NewEngine(background, world, config, toyGraph(t))), "PARAMETER_PAGING", headrace.ErrConfig)
	})
}

func TestAnOffloadedUpdateComesInParts(t *testing.T) {
	changes := headrace.Settings{
		"optimizer.type": "host",
		"zero_optimization.offload_optimizer.device":    "nvme",
		"zero_optimization.offload_optimizer.nvme_path": t.TempDir(),
	}
	onRanks(t, 1, func(world *headrace.World) {
		toy := toyThatAllows(t, world, changes, headrace.UpdateInParts)
		var parts [][2]int
		must(toy.step(func(work *headrace.Work) error {
			if work.Kind() != headrace.Update {
				return computeToy(work)
			}
			index, count, err := work.UpdatePart()
			parts = append(parts, [2]int{index, count})
			for _, shard := range must(work.Shards()) {
				weights := floats(shard.Weights())
				for place, gradient := range floats(shard.Gradient()) {
					weights[place] -= 0.5 * gradient
				}
			}
			return err
		}))
		equal(t, "parts", parts, [][2]int{{0, 2}, {1, 2}})
		toy.expectWeights(toyStepped)
	})
}
