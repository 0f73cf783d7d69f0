package main

import (
	"errors"
	"fmt"
	"math"

	"headrace.invalid/headrace.git/bindings/go/headrace"
)

const (
	layers    = 4
	lastLayer = layers - 1
	rows      = 2 // In a micro-batch.
	width     = 4
)

func weightName(layer int) string { return fmt.Sprintf("layer%d.weight", layer) }

// describe declares the whole model, as every rank must.
func describe(graph *headrace.Graph) error {
	for layer := range layers {
		if _, err := graph.AddLayer(fmt.Sprintf("layer%d", layer), 1); err != nil {
			return err
		}
		if err := graph.AddParameter(layer, weightName(layer), headrace.F32, []int{width, width}); err != nil {
			return err
		}
	}
	return graph.AddInput(lastLayer, "targets")
}

// initialize fills in the weights of this rank's layers.
func initialize(engine *headrace.Engine) error {
	for layer := range layers {
		if !engine.OwnsLayer(layer) {
			continue
		}
		weight, err := headrace.Borrow[float32](engine.Parameter(weightName(layer)))
		if err != nil {
			return err
		}
		for i := range width {
			for j := range width {
				weight[i*width+j] = float32((7*layer+3*i+5*j)%11-5) / 8
			}
		}
	}
	return nil
}

func compute(work *headrace.Work) error {
	x, inputErr := headrace.Borrow[float32](work.Input(""))
	weight, weightErr := headrace.Borrow[float32](work.Parameter(weightName(work.Layer())))
	if err := errors.Join(inputErr, weightErr); err != nil {
		return err
	}
	if work.Kind() == headrace.Forward {
		return forward(work, x, weight)
	}
	return backward(work, x, weight)
}

func forward(work *headrace.Work, x, weight []float32) error {
	y, err := headrace.Borrow[float32](allocateActivation(work))
	if err != nil {
		return err
	}
	for row := range rows {
		for j := range width {
			var sum float32
			for i := range width {
				sum += x[row*width+i] * weight[i*width+j]
			}
			y[row*width+j] = float32(math.Tanh(float64(sum)))
		}
	}
	if work.Layer() != lastLayer {
		return nil
	}

	targets, err := headrace.Borrow[float32](work.Input("targets"))
	if err != nil {
		return err
	}
	var loss float64
	for index := range y {
		difference := float64(y[index] - targets[index])
		loss += difference * difference
	}
	return work.ReportLoss(loss, float64(len(y)))
}

// allocateActivation lends room for y. The last layer gives no output, so it keeps y in a stash.
func allocateActivation(work *headrace.Work) (headrace.Tensor, error) {
	if work.Layer() == lastLayer {
		return work.AllocateStash("y", headrace.F32, []int{rows, width})
	}
	return work.AllocateOutput("", headrace.F32, []int{rows, width}, headrace.Differentiable)
}

func backward(work *headrace.Work, x, weight []float32) error {
	y, yGradient, err := activationAndGradient(work)
	if err != nil {
		return err
	}
	weightGradient, err := headrace.Borrow[float32](work.ParameterGradient(weightName(work.Layer())))
	if err != nil {
		return err
	}
	xGradient := make([]float32, len(x))
	for row := range rows {
		for j := range width {
			place := row*width + j
			sumGradient := yGradient[place] * (1 - y[place]*y[place])
			for i := range width {
				weightGradient[i*width+j] += x[row*width+i] * sumGradient
				xGradient[row*width+i] += weight[i*width+j] * sumGradient
			}
		}
	}
	if !work.InputIsDifferentiable("") {
		return nil
	}
	return work.SetInputGradient("", headrace.Wrap(xGradient, rows, width))
}

// activationAndGradient gives y and its gradient, which comes from the next layer or from the loss.
func activationAndGradient(work *headrace.Work) (y, gradient []float32, err error) {
	if work.Layer() != lastLayer {
		y, outputErr := headrace.Borrow[float32](work.Output(""))
		gradient, gradientErr := headrace.Borrow[float32](work.OutputGradient(""))
		return y, gradient, errors.Join(outputErr, gradientErr)
	}
	y, stashErr := headrace.Borrow[float32](work.Stash("y"))
	targets, targetsErr := headrace.Borrow[float32](work.Input("targets"))
	if err := errors.Join(stashErr, targetsErr); err != nil {
		return nil, nil, err
	}
	factor := float32(work.LossFactor())
	gradient = make([]float32, len(y))
	for index := range y {
		gradient[index] = 2 * (y[index] - targets[index]) * factor
	}
	return y, gradient, nil
}
