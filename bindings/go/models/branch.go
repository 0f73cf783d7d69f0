package models

// #include <headrace/model.h>
import "C"

import "headrace.invalid/headrace.git/bindings/go/internal/abi"

// Mark names the value that the next operation would read, until its [Residual] ends. With marks,
// operations can branch and meet. Every branch must be read in the end.
func Mark(name string) Operation {
	return Operation{func(to *draft) {
		if to.marks == nil {
			abi.Refuse("the mark %q is outside a residual connection", name)
		}
		to.marks[name] = C.headrace_model_current_value(to.model)
	}}
}

func (d *draft) marked(name string) C.int64_t {
	value, isMarked := d.marks[name]
	if !isMarked {
		abi.Refuse("no value of this residual connection is marked %q", name)
	}
	return value
}

// BranchFrom makes the next operation read a marked value.
func BranchFrom(mark string) Operation {
	return Operation{func(to *draft) { check(C.headrace_model_branch_from(to.model, to.marked(mark))) }}
}

// Sum is the current value plus a marked one.
func Sum(other string) Operation {
	return Operation{func(to *draft) { check(C.headrace_model_add_sum(to.model, to.marked(other))) }}
}

// SwiGLU is silu(gate) * up, of two marked values.
func SwiGLU(gate, up string) Operation {
	return Operation{func(to *draft) {
		check(C.headrace_model_add_swiglu(to.model, to.marked(gate), to.marked(up)))
	}}
}

// GroupedAttention is causal self-attention over three marked values, of which the keys and values
// may have fewer heads. With a window above 0, a token sees only that many, up to itself. The scale
// and the dropout are as for [Attention].
func GroupedAttention(queries, keys, values string, headWidth, window int, scale, dropout float64) Operation {
	return Operation{func(to *draft) {
		check(C.headrace_model_add_grouped_attention(to.model, to.marked(queries), to.marked(keys),
			to.marked(values), C.int64_t(headWidth), C.int64_t(window), C.double(scale), C.double(dropout)))
	}}
}
