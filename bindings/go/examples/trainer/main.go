// Trainer is a whole trainer with two layers of its own: trainer OUT STEPS.
package main

import (
	"context"
	"errors"
	"log"
	"math"
	"os"
	"strconv"

	"headrace.invalid/headrace.git/bindings/go/headrace"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: trainer OUT STEPS")
	}
	os.Exit(train(context.Background(), os.Args[1], must(strconv.Atoi(os.Args[2]))))
}

func train(ctx context.Context, out string, steps int) (exitStatus int) {
	config := must(headrace.NewConfig(headrace.Settings{
		"optimizer.type": "SGD", "optimizer.params.lr": 0.02, "optimizer.params.momentum": 0.5,
		"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 4,
	}))
	defer config.Close()
	graph := must(headrace.NewGraph())
	defer graph.Close()
	for _, name := range weights {
		layer := must(graph.AddLayer(name, 1))
		check(graph.AddParameter(layer, name, headrace.F32, []int{1}))
	}
	check(graph.AddInput(1, "target"))

	world := must(headrace.Join(ctx, config)) // The launcher's ranks, or else a world of one.
	defer world.Close()
	engine := must(headrace.NewEngine(ctx, world, config, graph))
	defer engine.Close()
	for layer, name := range weights {
		if engine.OwnsLayer(layer) {
			check(engine.BindParameter(name, headrace.Wrap([]float32{1})))
		}
	}

	job := must(engine.BeginJob(ctx, out, headrace.JobOptions{
		Steps: steps, Rows: 102, EvaluationRows: 10, EvaluationInterval: 5, SaveInterval: 20,
	}))
	defer job.Close()
	must(job.Run(ctx, headrace.StageFunc(multiply), fill))
	return job.ExitStatus()
}

// fill makes rows of y = 3x, with noise in those for training.
func fill(batch *headrace.Batch, rows []int, task headrace.Task) error {
	x, target := make([]float32, len(rows)), make([]float32, len(rows))
	for i, row := range rows {
		x[i] = float32(math.Sin(float64(row)))
		target[i] = 3 * x[i]
		if task == headrace.TaskTrain {
			target[i] += float32(row%5-2) / 20
		}
	}
	return errors.Join(batch.Set("", headrace.Wrap(x)), batch.Set("target", headrace.Wrap(target)))
}

var weights = []string{"first.weight", "last.weight"}

// multiply computes two layers, each of which multiplies by one weight.
func multiply(work *headrace.Work) error {
	name, isLast := weights[work.Layer()], work.Layer() == 1
	x, weight := floats(work.Input("")), floats(work.Parameter(name))[0]
	y := scaled(x, weight)
	if isLast {
		for i, target := range floats(work.Input("target")) {
			y[i] -= target
		}
	}
	switch {
	case work.Kind() == headrace.Forward && isLast:
		return work.ReportLoss(float64(dot(y, y)), float64(len(y)))
	case work.Kind() == headrace.Forward:
		return work.SetOutput("", headrace.Wrap(y), headrace.Differentiable)
	case isLast:
		dy := scaled(y, 2*float32(work.LossFactor()))
		floats(work.ParameterGradient(name))[0] += dot(dy, x)
		return work.SetInputGradient("", headrace.Wrap(scaled(dy, weight)))
	default:
		floats(work.ParameterGradient(name))[0] += dot(floats(work.OutputGradient("")), x)
		return nil
	}
}

// floats gives a slice over the engine's memory, without a copy.
func floats(tensor headrace.Tensor, err error) []float32 {
	return must(headrace.Borrow[float32](tensor, err))
}

func scaled(values []float32, factor float32) (products []float32) {
	for _, value := range values {
		products = append(products, factor*value)
	}
	return products
}

func dot(a, b []float32) (sum float32) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
