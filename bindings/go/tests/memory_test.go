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

func TestAJobThatIsTooLargeFitsOnceItMayRecompute(t *testing.T) {
	graph := toyGraph(t)
	config := toyConfig(t, headrace.Settings{"headrace.device_memory": 190 << 20, "gradient_accumulation_steps": 1})
	for layer := range toyNames {
		check(graph.SetLayerMemory(layer, headrace.LayerMemory{Kept: 100 << 20, Scratch: 3 << 20, Copies: 1 << 20}))
		check(graph.SetLayerCosts(layer, headrace.LayerCosts{Forward: time.Second, BackwardInput: 2 * time.Second}))
	}
	base := must(closing(t, must(graph.Forecast(config, 1))).Bytes(0, "base"))
	check(graph.SetProgramMemory(headrace.ProgramMemory{CPU: 7 << 20}))
	refused := closing(t, must(graph.Forecast(config, 1)))
	equal(t, "refused with a reason", !refused.Fits && refused.Choice != "", true)
	equal(t, "the program's share", must(refused.Bytes(0, "base"))-base, 7<<20)
	for name, megabytes := range map[string]int{"weights": 2, "activations": 200, "scratch": 3, "room": 190} {
		equal(t, name, must(refused.Bytes(0, name))>>20, megabytes)
	}
	check(graph.Allow(headrace.Recomputation))
	engine := closing(t, must(headrace.NewEngine(background, loneWorld(t), config, graph)))
	plan := closing(t, must(engine.Plan()))
	equal(t, "the plan", []bool{plan.Fits, plan.Recomputes(0), plan.Recomputes(1)}, []bool{true, true, false})
	equal(t, "a step", plan.StepDuration.Round(time.Second), 7*time.Second)
}
