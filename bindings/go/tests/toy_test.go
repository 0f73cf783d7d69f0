package tests

import (
	"maps"
	"testing"

	"headrace.invalid/headrace.git/bindings/go/headrace"
)

// The toy's two layers each multiply by a vector, and the loss is the mean of what comes out. On
// the micro-batches {1, 2} and {2, 2}, every figure is exact:
//
//	loss        (1.5 - 4 + 3 - 4) / 4
//	gradients   a: {3, -1} * {3, 4} / 4     b: {0.5, 2} * {3, 4} / 4
const toyLoss = -0.875

var (
	toyNames   = []string{"a", "b"}
	toyWeights = [][]float32{{0.5, 2}, {3, -1}}
	toyStepped = [][]float32{{-0.625, 2.5}, {2.8125, -2}} // After SGD at a rate of 0.5.
)

type toy struct {
	*headrace.Engine
	t     *testing.T
	rank  int
	queue *headrace.Queue
}

func toyConfig(t *testing.T, changes headrace.Settings) *headrace.Config {
	settings := headrace.Settings{
		"gradient_accumulation_steps":    2,
		"train_micro_batch_size_per_gpu": 1,
		"optimizer.type":                 "SGD",
		"optimizer.params.lr":            0.5,
		"headrace.print_log":             false,
	}
	maps.Copy(settings, changes)
	return closing(t, must(headrace.NewConfig(settings)))
}

func toyGraph(t *testing.T) *headrace.Graph {
	graph := closing(t, must(headrace.NewGraph()))
	for _, name := range toyNames {
		layer := must(graph.AddLayer(name, 1))
		check(graph.AddParameter(layer, name, headrace.F32, []int{2}))
		check(graph.SplitBackward(layer))
	}
	return graph
}

func newToy(t *testing.T, world *headrace.World, changes headrace.Settings, graph *headrace.Graph) *toy {
	engine := closing(t, must(headrace.NewEngine(background, world, toyConfig(t, changes), graph)))
	for layer, name := range toyNames {
		if engine.OwnsLayer(layer) {
			copy(floats(engine.Parameter(name)), toyWeights[layer])
		}
	}
	return &toy{engine, t, world.Rank(), closing(t, must(headrace.NewQueue(2)))}
}

func onToys(t *testing.T, ranks int, changes headrace.Settings, body func(*toy)) {
	meet := meeting(ranks)
	onRanks(t, ranks, func(world *headrace.World) {
		var made *toy
		meet(func() { made = newToy(t, world, changes, toyGraph(t)) })
		body(made)
	})
}

// push queues the micro-batches {first, 2}.
func (toy *toy) push(firsts ...float32) {
	if !toy.OwnsLayer(0) {
		return
	}
	batch := must(headrace.NewBatch())
	defer batch.Close()
	for _, first := range firsts {
		check(batch.Set("", headrace.Wrap([]float32{first, 2})))
		check(batch.SetSamples(3))
		check(batch.SetTokens(7))
		check(toy.queue.Push(background, batch))
	}
}

func (toy *toy) step(stage headrace.StageFunc, flags ...headrace.RunFlag) (*headrace.Result, error) {
	toy.push(1, 2)
	return toy.Train(background, stage, toy.queue, 2, flags...)
}

func (toy *toy) expectWeights(want [][]float32) {
	toy.t.Helper()
	for layer, name := range toyNames {
		if toy.OwnsLayer(layer) {
			equal(toy.t, "parameter "+name, floats(toy.Parameter(name)), want[layer])
		}
	}
}

func product(a, b []float32) []float32 { return []float32{a[0] * b[0], a[1] * b[1]} }

// A giver hands an output, in a forward, or else an input gradient to the engine.
type giver func(work *headrace.Work, values []float32) error

func giveCopy(work *headrace.Work, values []float32) error {
	if work.Kind() == headrace.Forward {
		return work.SetOutput("", headrace.Wrap(values), headrace.Differentiable)
	}
	return work.SetInputGradient("", headrace.Wrap(values))
}

func computeToy(work *headrace.Work) error { return computeToyWith(giveCopy, work) }

func computeToyWith(give giver, work *headrace.Work) error {
	name, isLast := toyNames[work.Layer()], work.Layer() == 1
	x, weight := floats(work.Input("")), floats(work.Parameter(name))
	if work.Kind() == headrace.Forward {
		y := product(x, weight)
		if !isLast {
			return give(work, y)
		}
		if work.WantsOutputs() {
			check(work.SetOutput("", headrace.Wrap(y, 1, 2)))
		}
		if work.WantsLoss() {
			check(work.ReportLoss(float64(y[0]+y[1]), 2))
		}
		return nil
	}

	yGradient := []float32{float32(work.LossFactor()), float32(work.LossFactor())}
	if !isLast {
		yGradient = floats(work.OutputGradient(""))
	}
	if work.Kind() != headrace.BackwardWeight && work.InputIsDifferentiable("") {
		check(give(work, product(yGradient, weight)))
	}
	if work.ParameterIsFrozen(name) {
		return nil
	}
	switch work.Kind() {
	case headrace.BackwardInput:
		copy(floats(work.AllocateStash("gradient", headrace.F32, []int{2})), product(yGradient, x))
		return nil
	case headrace.BackwardWeight:
		return work.AddParameterGradient(name, must(work.Stash("gradient")))
	default:
		return work.AddParameterGradient(name, headrace.Wrap(product(yGradient, x)))
	}
}
