package headrace

// #include <headrace/graph.h>
import "C"

import (
	"time"
	"unsafe"

	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// A Graph describes a model: its layers in order, their parameters and the tensors between them.
// Every rank describes the whole model, which takes no tensor memory.
//
// A layer's output "" is the next layer's input "", and the first layer's comes from the queue. Any
// other tensor has a name, one producer and any number of later consumers. An input that no earlier
// layer produces comes from the queue.
type Graph struct{ handle }

// A ParameterFlag changes how a layer uses a parameter.
type ParameterFlag uint32

const (
	// Frozen says that the parameter has no gradient and is never updated.
	Frozen ParameterFlag = C.HEADRACE_PARAMETER_FROZEN
	// Sparse says that the layer gives the gradient through [Work.AddSparseGradient].
	Sparse ParameterFlag = C.HEADRACE_PARAMETER_SPARSE
	// Base says that it is frozen, and part of a base model that the host loads on every rank before
	// any checkpoint. A checkpoint holds only its checksum. It may be of integers.
	Base ParameterFlag = C.HEADRACE_PARAMETER_BASE
)

// An Allowance is a feature that a stage must be written for: see [Graph.Allow]. Each lets the engine
// move what an item has lent, so the program must drop its slices of that when the item is finished.
type Allowance uint32

const (
	// ParameterPaging is ZeRO 3, which moves parameters and their gradients. First values go in by
	// [Engine.SetParameter].
	ParameterPaging Allowance = C.HEADRACE_ALLOW_PARAMETER_PAGING
	// UpdateInParts is offload with the program's own optimizer, which moves shards and their state.
	// See [Work.UpdatePart].
	UpdateInParts Allowance = C.HEADRACE_ALLOW_UPDATE_IN_PARTS
	// ActivationOffload is activation_checkpointing.cpu_checkpointing, which moves inputs, outputs
	// and stashes.
	ActivationOffload Allowance = C.HEADRACE_ALLOW_ACTIVATION_OFFLOAD
	// Recomputation lets the planner repeat forwards to make a job fit. They must give the same bits,
	// so their random numbers come from [Work.RandomKey].
	Recomputation Allowance = C.HEADRACE_ALLOW_RECOMPUTATION
	// Moves lets layers move between stages, so the stage can compute any. See [Engine.Rebalance].
	Moves Allowance = C.HEADRACE_ALLOW_MOVES
)

// LayerCosts are what one micro-batch was measured to take in a layer.
type LayerCosts struct {
	Forward, BackwardInput, BackwardWeight time.Duration
	ActivationBytes                        int // Held from the forward to the backward.
}

// LayerMemory is the bytes that a layer needs on the device for one micro-batch. 0 is for what is
// not known.
type LayerMemory struct {
	Kept       int // From the forward to the backward, besides inputs and outputs.
	Output     int
	WeightHalf int // Added by an input half, and kept until the weight half.
	Scratch    int // The most that one item needs only while it runs.
	Copies     int // The program's own copies of its weights, whatever the micro-batches.
}

// ProgramMemory is the bytes that a rank needs besides its layers'. 0 is for what is not known.
type ProgramMemory struct {
	CPU, GPU  int // The program, its libraries and its data.
	Optimizer int // What the program's own optimizer keeps for each trained element: 8 for Adam.
	Loaded    int // The weights that this process has on the device already, and will bind or free.
}

// NewGraph returns a graph with no layers.
func NewGraph() (*Graph, error) {
	return obtain(func(*abi.Call) *Graph {
		var made *C.headrace_graph
		check(C.headrace_graph_new(&made))
		graph := new(Graph)
		abi.Adopt(graph, "graph", unsafe.Pointer(made), func() { C.headrace_graph_free(made) })
		return graph
	})
}

func (g *Graph) in(call *abi.Call) *C.headrace_graph {
	return (*C.headrace_graph)(abi.Use(call, g))
}

// Close frees the graph. An engine has its own copy.
func (g *Graph) Close() error {
	abi.Close(g)
	return nil
}

// AddLayer appends a layer and returns its index. The cost estimates its time, in any unit.
func (g *Graph) AddLayer(name string, cost float64) (int, error) {
	return obtain(func(call *abi.Call) int {
		var layer C.int32_t
		check(C.headrace_graph_add_layer(g.in(call), text(name), C.double(cost), &layer))
		return int(layer)
	})
}

// SetLayerCosts replaces a layer's estimate. Measure every layer or none. Rank 0's costs count,
// unless others' show them to be faster.
func (g *Graph) SetLayerCosts(layer int, costs LayerCosts) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_graph_set_layer_costs(g.in(call), narrow(layer),
			C.double(costs.Forward.Seconds()), C.double(costs.BackwardInput.Seconds()),
			C.double(costs.BackwardWeight.Seconds()), C.int64_t(costs.ActivationBytes)))
	})
}

// SetLayerMemory tells the planner what a layer needs. Only rank 0's figures count.
func (g *Graph) SetLayerMemory(layer int, memory LayerMemory) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_graph_set_layer_memory(g.in(call), narrow(layer), C.int64_t(memory.Kept),
			C.int64_t(memory.Output), C.int64_t(memory.WeightHalf), C.int64_t(memory.Scratch)))
		check(C.headrace_graph_set_layer_copy_bytes(g.in(call), narrow(layer), C.int64_t(memory.Copies)))
	})
}

// SetProgramMemory tells the planner what each rank needs besides its layers'.
func (g *Graph) SetProgramMemory(memory ProgramMemory) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_graph_set_program_memory(g.in(call), C.int64_t(memory.CPU), C.int64_t(memory.GPU),
			C.int64_t(memory.Optimizer), C.int64_t(memory.Loaded)))
	})
}

// SplitBackward says that a layer can take [BackwardInput] and, later, [BackwardWeight] in place of
// a whole [Backward]. It must still take whole ones.
func (g *Graph) SplitBackward(layer int) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_graph_split_backward(g.in(call), narrow(layer)))
	})
}

// AddInput declares that a layer reads a named tensor.
func (g *Graph) AddInput(layer int, name string) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_graph_add_input(g.in(call), narrow(layer), text(name)))
	})
}

// AddOutput declares that a layer produces a named tensor.
func (g *Graph) AddOutput(layer int, name string) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_graph_add_output(g.in(call), narrow(layer), text(name)))
	})
}

// AddParameter declares that a layer uses a parameter of type F32, F16 or BF16; a base weight may
// also be of integers. Layers that declare the same name share one tied weight.
func (g *Graph) AddParameter(layer int, name string, dtype DType, shape []int, flags ...ParameterFlag) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_graph_add_parameter(g.in(call), narrow(layer), text(name),
			C.headrace_dtype(dtype), narrow(len(shape)), lengths(shape), C.uint32_t(abi.Flags(flags))))
	})
}

// SetAttribute sets a fact about the model that its parameters' shapes do not show, such as the
// number of attention heads. Checkpoints record it, and one that has another value for it is refused.
func (g *Graph) SetAttribute(name, value string) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_graph_set_attribute(g.in(call), text(name), text(value)))
	})
}

// Allow turns on features that the stage must be written for, in addition to those given before. A
// config that needs a feature that is not allowed is refused.
func (g *Graph) Allow(allowances ...Allowance) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_graph_allow(g.in(call), C.uint32_t(abi.Flags(allowances))))
	})
}

// LayerNames returns the layers' names, in order.
func (g *Graph) LayerNames() []string {
	return abi.Ask(nil, func(call *abi.Call) []string {
		graph := g.in(call)
		return abi.List(int(C.headrace_graph_layer_count(graph)), func(layer int) string {
			return C.GoString(C.headrace_graph_layer_name(graph, narrow(layer)))
		})
	})
}
