package models

// #include <headrace/model.h>
import "C"

import (
	"unsafe"

	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// An Operation is a part of a model, for [New]. Each reads what the one before it gives. One called
// NAME has the parameters NAME.weight and NAME.bias, and operations of one name share them.
//
// A pipeline can be cut between layers. A [Residual] is one layer. Outside one, each [Linear],
// [Projection] or [Head] starts a layer, together with a norm that comes just before it.
type Operation struct {
	appendTo func(*draft)
}

// A draft is a model that is being composed.
type draft struct {
	model *C.headrace_model
	marks map[string]C.int64_t // Those of the open residual connection, or else nil.
}

func (d *draft) appendAll(operations []Operation) {
	for index, operation := range operations {
		if operation.appendTo == nil {
			abi.Refuse("operation %d is unset", index)
		}
		operation.appendTo(d)
	}
}

// Embedding looks up token ids in a table [vocabulary, width]. It can only come first.
func Embedding(name string, vocabulary, width int) Operation {
	return Operation{func(to *draft) {
		check(C.headrace_model_add_embedding(to.model, text(name), C.int64_t(vocabulary), C.int64_t(width)))
	}}
}

// Positions adds row t of a table [positions, width] to the token at position t.
func Positions(name string, positions, width int) Operation {
	return Operation{func(to *draft) {
		check(C.headrace_model_add_positions(to.model, text(name), C.int64_t(positions), C.int64_t(width)))
	}}
}

// Linear is x W + b, where W is [inputs, outputs].
func Linear(name string, inputs, outputs int) Operation {
	return Operation{func(to *draft) {
		check(C.headrace_model_add_linear(to.model, text(name), C.int64_t(inputs), C.int64_t(outputs)))
	}}
}

// Projection is x Wᵀ + b, where W is [outputs, inputs], as in PyTorch. Without hasBias there is no b.
func Projection(name string, inputs, outputs int, hasBias bool) Operation {
	var bias C.int32_t
	if hasBias {
		bias = 1
	}
	return Operation{func(to *draft) {
		check(C.headrace_model_add_projection(to.model, text(name), C.int64_t(inputs), C.int64_t(outputs), bias))
	}}
}

// Head is x Wᵀ, where W is [vocabulary, width]. Give it the embedding's name to tie the two.
func Head(name string, vocabulary, width int) Operation {
	return Operation{func(to *draft) {
		check(C.headrace_model_add_head(to.model, text(name), C.int64_t(vocabulary), C.int64_t(width)))
	}}
}

// LayerNorm normalizes the last axis.
func LayerNorm(name string, width int, epsilon float64) Operation {
	return Operation{func(to *draft) {
		check(C.headrace_model_add_layer_norm(to.model, text(name), C.int64_t(width), C.double(epsilon)))
	}}
}

// RMSNorm divides by the root mean square, and scales. If width is a part of what it reads, such as
// a head, each part is normalized alone.
func RMSNorm(name string, width int, epsilon float64) Operation {
	return Operation{func(to *draft) {
		check(C.headrace_model_add_rms_norm(to.model, text(name), C.int64_t(width), C.double(epsilon)))
	}}
}

// Rotary gives queries or keys rotary positions, as in transformers.
func Rotary(headWidth int, theta float64) Operation {
	return Operation{func(to *draft) {
		check(C.headrace_model_add_rotary(to.model, C.int64_t(headWidth), C.double(theta)))
	}}
}

// ScaledRotary is [Rotary] with any frequencies, one for each pair of a head's columns, and with the
// result multiplied by scale.
func ScaledRotary(frequencies []float64, scale float64) Operation {
	return Operation{func(to *draft) {
		first := (*C.double)(unsafe.SliceData(frequencies))
		check(C.headrace_model_add_scaled_rotary(to.model, first, C.int64_t(len(frequencies)), C.double(scale)))
	}}
}

// GELU is the tanh form, which Hugging Face calls gelu_new.
func GELU() Operation {
	return Operation{func(to *draft) { check(C.headrace_model_add_gelu(to.model)) }}
}

// Attention is causal self-attention, from queries, keys and values side by side. A scale of 0
// means 1 / sqrt(width / heads). In training, attention weights are dropped with probability dropout.
func Attention(heads int, scale, dropout float64) Operation {
	return Operation{func(to *draft) {
		check(C.headrace_model_add_attention(to.model, C.int64_t(heads), C.double(scale), C.double(dropout)))
	}}
}

// Dropout, in training, drops each value with this probability and scales the rest up.
func Dropout(probability float64) Operation {
	return Operation{func(to *draft) {
		check(C.headrace_model_add_dropout(to.model, C.double(probability)))
	}}
}

// Residual is a layer that gives x + f(x), where f is the operations. Residuals do not nest.
func Residual(name string, operations ...Operation) Operation {
	return Operation{func(to *draft) {
		check(C.headrace_model_begin_residual(to.model, text(name)))
		to.marks = map[string]C.int64_t{}
		to.appendAll(operations)
		to.marks = nil
		check(C.headrace_model_end_residual(to.model))
	}}
}

// CrossEntropy is the loss for integer "targets", one for each row of logits. -100 is ignored.
func CrossEntropy() Operation {
	return Operation{func(to *draft) { check(C.headrace_model_add_cross_entropy(to.model)) }}
}

// MeanSquaredError is the loss for F32 "targets" in the shape of the predictions.
func MeanSquaredError() Operation {
	return Operation{func(to *draft) { check(C.headrace_model_add_mean_squared_error(to.model)) }}
}

// InitialDeviation makes the weights of the operations after it start from a normal distribution
// with this standard deviation. 0, the default, means 1 / sqrt(inputs) for a Linear and else 0.02.
func InitialDeviation(deviation float64) Operation {
	return Operation{func(to *draft) {
		check(C.headrace_model_set_initial_deviation(to.model, C.double(deviation)))
	}}
}
