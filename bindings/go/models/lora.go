package models

// #include <headrace/model.h>
import "C"

import (
	"context"
	"strings"

	"headrace.invalid/headrace.git/bindings/go/headrace"
	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// LoRA describes a new adapter.
type LoRA struct {
	Rank    int
	Alpha   float64 // 0 means twice the rank.
	Dropout float64
	// Names, or their ends such as "q_proj". None means every linear or projection but the head.
	Targets []string
}

// A Quantization is a format for [Model.Quantize].
type Quantization string

// The formats.
const (
	Int8 Quantization = "int8" // With a scale for each output.
	NF4  Quantization = "nf4"  // QLoRA's four bits, with a scale for every 64 values.
)

// Freeze makes all parameters [headrace.Base] weights, for evaluating or generating. Call it once the
// weights are set, and before [Model.Graph].
func (m *Model) Freeze() error {
	return invoke(func(call *abi.Call) { check(C.headrace_model_freeze(m.in(call))) })
}

// AddLoRA is [Model.Freeze], and adds a new adapter to train.
func (m *Model) AddLoRA(lora LoRA) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_model_add_lora(m.in(call), C.int64_t(lora.Rank), C.double(lora.Alpha),
			C.double(lora.Dropout), text(strings.Join(lora.Targets, ","))))
	})
}

// LoadAdapter is [Model.Freeze], and adds the LoRA adapter in a folder of PEFT's.
func (m *Model) LoadAdapter(folder string) error {
	return invoke(func(call *abi.Call) { check(C.headrace_model_load_adapter(m.in(call), text(folder))) })
}

// Quantize is [Model.Freeze], and holds the projections in fewer bits. An adapter may be added
// before or after.
func (m *Model) Quantize(format Quantization) error {
	return invoke(func(call *abi.Call) { check(C.headrace_model_quantize(m.in(call), text(string(format)))) })
}

// SaveAdapter is [Model.Save] for the adapter alone, as a folder that PEFT loads. Its config names
// base as the base model, or if that is "", the folder that was opened.
func (m *Model) SaveAdapter(ctx context.Context, engine *headrace.Engine, folder, base string) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_model_save_adapter(m.in(call), watched(ctx, call, engine), text(folder), textOrNull(base)))
	})
}
