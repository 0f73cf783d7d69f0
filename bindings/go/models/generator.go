package models

// #include <headrace/generator.h>
import "C"

import (
	"context"
	"io"
	"unsafe"

	"headrace.invalid/headrace.git/bindings/go/headrace"
	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// A Generator continues one prompt, a token at a time. All ranks make the same calls, and get the
// same tokens. Between tokens the engine is free for other runs, but training would leave the kept
// keys and values out of date.
type Generator struct {
	handle
	model  *Model
	engine *headrace.Engine
}

// Generate begins with prompt, on the engine to which the model is attached. The generator takes
// the likeliest token each time, and ends with the eos_token_id of the model's folder.
func (m *Model) Generate(engine *headrace.Engine, prompt []int64, maxNewTokens int) (generator *Generator, err error) {
	err = invoke(func(call *abi.Call) {
		var made *C.headrace_generator
		check(C.headrace_generator_new(m.in(call), (*C.headrace_engine)(abi.Use(call, engine)),
			firstToken(prompt), C.int64_t(len(prompt)), C.int64_t(maxNewTokens), &made))
		generator = &Generator{model: m, engine: engine}
		abi.Adopt(generator, "generator", unsafe.Pointer(made), func() { C.headrace_generator_free(made) })
	})
	return generator, err
}

func (g *Generator) in(call *abi.Call) *C.headrace_generator {
	return (*C.headrace_generator)(abi.Use(call, g))
}

// Close frees the kept keys and values.
func (g *Generator) Close() error {
	abi.Close(g)
	return nil
}

// SetSampling draws each token from the softmax of the logits over temperature, among the fewest
// likeliest tokens whose probabilities add up to topP. A temperature of 0 takes the likeliest.
func (g *Generator) SetSampling(temperature, topP float64, seed uint64) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_generator_set_sampling(g.in(call), C.double(temperature), C.double(topP), C.uint64_t(seed)))
	})
}

// SetEndTokens replaces the tokens with which it ends. There may be none.
func (g *Generator) SetEndTokens(tokens ...int64) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_generator_set_end_tokens(g.in(call), firstToken(tokens), C.int64_t(len(tokens))))
	})
}

// Next returns the next token, which may be an end token, and after the last one [io.EOF]. It fails
// if the model or the engine has been closed. Collective, between runs.
//
// A context that is done ends the job on all ranks, or with a [headrace.Job] open, asks that to stop.
func (g *Generator) Next(ctx context.Context) (int64, error) {
	var token C.int64_t
	isDone := false
	err := invoke(func(call *abi.Call) {
		generator := g.in(call)
		if isDone = C.headrace_generator_is_done(generator) != 0; !isDone {
			call.Hold(g.model)
			call.Hold(g.engine)
			call.WatchGeneration(ctx, g.engine)
			check(C.headrace_generator_next(generator, &token))
		}
	})
	if isDone {
		return 0, io.EOF
	}
	return int64(token), err
}
