// Package models has Headrace's built-in layers and language models, and reads token files for them.
// It links libheadrace-models. The conventions of package headrace hold here too.
//
// Each rank makes the same [Model], makes an engine from its [Model.Graph], and attaches the model
// to that engine. The layers compute on the engine's device, in F32 unless the config has
// bf16.enabled and the device has instructions for that. A micro-batch has the model's input as "",
// and what the loss compares with as "targets".
package models

// #include <headrace/model.h>
import "C"

import (
	"context"
	"unsafe"

	"headrace.invalid/headrace.git/bindings/go/headrace"
	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// A Model is a chain of built-in layers. Once attached, it is a [headrace.Stage].
type Model struct{ handle }

var _ headrace.Stage = (*Model)(nil)

// Open opens a Hugging Face folder of the type gpt2, llama, mistral, qwen2 or qwen3. If it holds no
// weights, they start from headrace.seed.
func Open(folder string) (model *Model, err error) {
	err = invoke(func(*abi.Call) {
		var made *C.headrace_model
		check(C.headrace_model_open(text(folder), &made))
		model = adoptModel(made)
	})
	return model, err
}

// OpenWithConfig is [Open] with the text config in place of the folder's config.json.
func OpenWithConfig(folder, config string) (model *Model, err error) {
	err = invoke(func(*abi.Call) {
		var made *C.headrace_model
		check(C.headrace_model_open_with_config(text(folder), text(config), &made))
		model = adoptModel(made)
	})
	return model, err
}

// New composes a model of operations, the last of which is a loss.
func New(operations ...Operation) (*Model, error) {
	var model *Model
	err := invoke(func(*abi.Call) {
		var made *C.headrace_model
		check(C.headrace_model_new(&made))
		model = adoptModel(made)
		(&draft{model: made}).appendAll(operations)
	})
	if err != nil && model != nil {
		model.Close()
		model = nil
	}
	return model, err
}

// DescribeKernels returns one line that names the instructions that the kernels use on this CPU, such as
// "fp32 with AVX-512, bf16 with AVX-512 BF16".
func DescribeKernels() (line string, err error) {
	err = invoke(func(*abi.Call) {
		line = abi.Line(func(buffer unsafe.Pointer, capacity int) {
			check(C.headrace_model_describe_kernels((*C.char)(buffer), C.int64_t(capacity)))
		})
	})
	return line, err
}

func adoptModel(made *C.headrace_model) *Model {
	model := new(Model)
	abi.Adopt(model, "model", unsafe.Pointer(made), func() { C.headrace_model_free(made) })
	return model
}

func (m *Model) in(call *abi.Call) *C.headrace_model {
	return (*C.headrace_model)(abi.Use(call, m))
}

// Close frees the model and ends its threads.
func (m *Model) Close() error {
	abi.Close(m)
	return nil
}

// SetWeights makes the model start from a safetensors file that has all its parameters.
func (m *Model) SetWeights(path string) error {
	return invoke(func(call *abi.Call) { check(C.headrace_model_set_weights(m.in(call), text(path))) })
}

// HasWeights reports whether the weights come from a file rather than from headrace.seed.
func (m *Model) HasWeights() bool {
	return abi.Ask(false, func(call *abi.Call) bool { return C.headrace_model_has_weights(m.in(call)) != 0 })
}

// Architecture returns a JSON object of the keys of config.json that decide what the model computes,
// or "" for a model that was not opened. Two configs that mean the same give the same text.
func (m *Model) Architecture() string {
	return askText(func(call *abi.Call) *C.char { return C.headrace_model_architecture(m.in(call)) })
}

// Fingerprint reads the weights' files, and returns a hash of their values that is the same in every
// version. It is 0 without files.
func (m *Model) Fingerprint() (uint64, error) {
	var hash C.uint64_t
	err := invoke(func(call *abi.Call) { check(C.headrace_model_fingerprint(m.in(call), &hash)) })
	return uint64(hash), err
}

// Vocabulary returns the number of tokens that the embedding knows, or 0 if there is none.
func (m *Model) Vocabulary() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_model_vocabulary(m.in(call)) })
}

// Positions returns the length of the longest row, or 0 if the model has no such limit.
func (m *Model) Positions() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_model_positions(m.in(call)) })
}

// ParameterElements returns the elements of all parameters, counting tied weights once.
func (m *Model) ParameterElements() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_model_parameter_elements(m.in(call)) })
}

// TrainableElements returns the elements of the parameters that are no base weights.
func (m *Model) TrainableElements() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_model_trainable_elements(m.in(call)) })
}

// Graph describes the model, for [headrace.NewEngine].
func (m *Model) Graph() (graph *headrace.Graph, err error) {
	err = invoke(func(call *abi.Call) {
		var made *C.headrace_graph
		check(C.headrace_model_graph(m.in(call), &made))
		graph = new(headrace.Graph)
		abi.Adopt(graph, "graph", unsafe.Pointer(made), func() { C.headrace_graph_free(made) })
	})
	return graph, err
}

// Measure times the layers on this machine, for micro-batches of that many rows and positions, and
// puts their costs in the model's graph.
func (m *Model) Measure(config *headrace.Config, rows, positions int, graph *headrace.Graph) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_model_measure(m.in(call), (*C.headrace_config)(abi.Use(call, config)),
			C.int64_t(rows), C.int64_t(positions), (*C.headrace_graph)(abi.Use(call, graph))))
	})
}

// SetSpeed makes [Model.Measure] time nothing, and take matrix products to run at this many
// floating-point operations a second. With 0, as at first, it times the layers.
func (m *Model) SetSpeed(speed float64) error {
	return invoke(func(call *abi.Call) { check(C.headrace_model_set_speed(m.in(call), C.double(speed))) })
}

// EstimateMemory puts in the model's graph the memory that its layers need for a job's largest
// micro-batch, in which packed samples are one row. The engine then plans to fit.
func (m *Model) EstimateMemory(config *headrace.Config, rows, positions int, graph *headrace.Graph) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_model_estimate_memory(m.in(call), (*C.headrace_config)(abi.Use(call, config)),
			C.int64_t(rows), C.int64_t(positions), (*C.headrace_graph)(abi.Use(call, graph))))
	})
}

// SetLabelledShare tells [Model.Measure] what share of the tokens have a label, which is 1 at first.
func (m *Model) SetLabelledShare(share float64) error {
	return invoke(func(call *abi.Call) { check(C.headrace_model_set_labelled_share(m.in(call), C.double(share))) })
}

// Attach readies the model, once, for the engine that was made from its graph and from config. It
// reads or initializes the parameters of this rank's layers alone.
func (m *Model) Attach(engine *headrace.Engine, config *headrace.Config) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_model_attach(m.in(call), (*C.headrace_engine)(abi.Use(call, engine)),
			(*C.headrace_config)(abi.Use(call, config))))
	})
}

// DeferWeights is for a job that may resume: [Model.Attach] is to fill only the weights that no
// checkpoint holds.
func (m *Model) DeferWeights() error {
	return invoke(func(call *abi.Call) { check(C.headrace_model_defer_weights(m.in(call))) })
}

// LoadWeights fills the rest, if no checkpoint has been loaded after all. Collective.
func (m *Model) LoadWeights(ctx context.Context, engine *headrace.Engine, config *headrace.Config) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_model_load_weights(m.in(call), watched(ctx, call, engine),
			(*C.headrace_config)(abi.Use(call, config))))
	})
}

// Notices returns, once attached, lines to show the user: what the config asks that the layers do not do.
func (m *Model) Notices() []string {
	return abi.Ask(nil, func(call *abi.Call) []string {
		model := m.in(call)
		return abi.List(int(C.headrace_model_notice_count(model)), func(index int) string {
			return C.GoString(C.headrace_model_notice(model, narrow(index)))
		})
	})
}

// Compute computes a forward, a backward or a half of one, without finishing the item.
func (m *Model) Compute(work *headrace.Work) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_model_compute(abi.Use(call, m), (*C.headrace_work)(abi.Use(call, work))))
	})
}

// Train is [headrace.Engine.Train] with the model as the stage. The whole run stays in C.
func (m *Model) Train(
	ctx context.Context, engine *headrace.Engine, queue *headrace.Queue, limit int, flags ...headrace.RunFlag,
) (*headrace.Result, error) {
	return resultOf(engine, func(call *abi.Call) {
		check(C.headrace_engine_train(watchedRun(ctx, call, engine, queue, true, limit),
			(*C.headrace_queue)(abi.Use(call, queue)),
			C.int64_t(limit), C.uint32_t(abi.Flags(flags)), computeInC, abi.Use(call, m), nil))
	})
}

// Evaluate is [Model.Train] with forwards only.
func (m *Model) Evaluate(
	ctx context.Context, engine *headrace.Engine, queue *headrace.Queue, limit int, flags ...headrace.RunFlag,
) (*headrace.Result, error) {
	return resultOf(engine, func(call *abi.Call) {
		check(C.headrace_engine_evaluate(watchedRun(ctx, call, engine, queue, false, limit),
			(*C.headrace_queue)(abi.Use(call, queue)),
			C.int64_t(limit), C.uint32_t(abi.Flags(flags)), computeInC, abi.Use(call, m), nil))
	})
}

// Save has rank 0 write the engine's parameters to model.safetensors in folder, with the config.json,
// tokenizer and generation files of a model that was opened. An adapter is merged into them. If the
// weights are not finite or writing fails, only rank 0 gets the error. Collective, between runs.
func (m *Model) Save(ctx context.Context, engine *headrace.Engine, folder string) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_model_save(m.in(call), watched(ctx, call, engine), text(folder)))
	})
}

// SetSaveFormat chooses how [Model.Save] writes. A dtype of 0 keeps those of the model's files, and a
// shardBytes of 0 means 5 GB.
func (m *Model) SetSaveFormat(dtype headrace.DType, shardBytes int) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_model_set_save_format(m.in(call), C.headrace_dtype(dtype), C.int64_t(shardBytes)))
	})
}

var computeInC = C.headrace_work_callback(C.headrace_model_compute)

// watched gives the engine for a collective call, in which ctx asks all ranks to stop.
func watched(ctx context.Context, call *abi.Call, owner *headrace.Engine) *C.headrace_engine {
	engine := (*C.headrace_engine)(abi.Use(call, owner))
	if owner != nil {
		call.WatchEngine(ctx, owner)
	}
	return engine
}

// watchedRun is watched for a whole run.
func watchedRun(
	ctx context.Context, call *abi.Call, owner *headrace.Engine, queue *headrace.Queue, trains bool, limit int,
) *C.headrace_engine {
	engine := (*C.headrace_engine)(abi.Use(call, owner))
	if owner != nil {
		call.WatchRun(ctx, owner, abi.Use(call, queue), trains, limit)
	}
	return engine
}

func resultOf(engine *headrace.Engine, run func(*abi.Call)) (*headrace.Result, error) {
	if err := invoke(run); err != nil {
		return nil, err
	}
	return engine.Result()
}
