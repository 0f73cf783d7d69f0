package tests

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"headrace.invalid/headrace.git/bindings/go/headrace"
	"headrace.invalid/headrace.git/bindings/go/models"
)

type referenceStep struct {
	Step         int
	Weight, Loss float64
	GradientNorm float64 `json:"grad_norm"`
	LearningRate float64 `json:"lr"`
}

func readSteps(path string) (steps []referenceStep) {
	for decoder := json.NewDecoder(bytes.NewReader(must(os.ReadFile(path)))); decoder.More(); {
		var step referenceStep
		check(decoder.Decode(&step))
		steps = append(steps, step)
	}
	return steps
}

func readTensors(path string) map[string][]float64 {
	file := must(os.ReadFile(path))
	headerEnd := 8 + binary.LittleEndian.Uint64(file)
	var header map[string]struct {
		DType   string
		Offsets [2]int `json:"data_offsets"`
	}
	check(json.Unmarshal(file[8:headerEnd], &header))
	tensors := map[string][]float64{}
	for name, entry := range header {
		var values []float64
		for data := file[headerEnd:][entry.Offsets[0]:entry.Offsets[1]]; len(data) > 0; {
			if entry.DType == "F64" {
				values, data = append(values, math.Float64frombits(binary.LittleEndian.Uint64(data))), data[8:]
			} else {
				values, data = append(values, float64(math.Float32frombits(binary.LittleEndian.Uint32(data)))), data[4:]
			}
		}
		tensors[name] = values
	}
	delete(tensors, "__metadata__")
	return tensors
}

func attach(t *testing.T, world *headrace.World, model *models.Model, config *headrace.Config) *headrace.Engine {
	engine := closing(t, must(headrace.NewEngine(background, world, config, closing(t, must(model.Graph())))))
	check(model.Attach(engine, config))
	return engine
}

// feed gives a queue that a goroutine fills with the reference's data, two rows at a time.
func feed(t *testing.T, engine *headrace.Engine, model *models.Model, reference string) *headrace.Queue {
	if !engine.OwnsLayer(0) {
		return nil
	}
	data := closing(t, must(models.OpenDataset(reference+"/data.safetensors", model.Vocabulary(), model.Positions(), 0)))
	check(data.Deal(2, engine.AxisIndex(headrace.ReplicaAxis), engine.AxisSize(headrace.ReplicaAxis)))
	queue := closing(t, must(headrace.NewQueue(2)))
	fed := make(chan error, 1)
	go func() { fed <- data.Feed(background, queue) }()
	t.Cleanup(func() {
		check(queue.Stop())
		equal(t, "Feed", <-fed, nil)
	})
	return queue
}

// The tolerances are those of tests/command/test_reference.py.
func reproduce(t *testing.T, optimizer string, replicas int, inC bool) {
	reference, saved := inCheckout(t, "tests/reference"), t.TempDir()
	onRanks(t, 2*replicas, func(world *headrace.World) {
		model := closing(t, must(models.Open(reference+"/model")))
		config := closing(t, must(headrace.LoadConfig(filepath.Join(reference, optimizer, "ds_config.json"))))
		check(config.Set("headrace.replicas", replicas))
		engine := attach(t, world, model, config)
		queue := feed(t, engine, model, reference)
		train := func() *headrace.Result {
			if inC {
				return must(model.Train(background, engine, queue, engine.AccumulationSteps()))
			}
			return must(engine.Train(background, model, queue, engine.AccumulationSteps()))
		}
		for _, want := range readSteps(filepath.Join(reference, optimizer, "metrics.jsonl")) {
			got := train()
			equal(t, "step", []any{got.Step, got.Weight, got.IsSkipped}, []any{want.Step, want.Weight, false})
			near(t, "loss", got.Loss, want.Loss, 1e-5)
			near(t, "norm", got.GradientNorm/want.GradientNorm, 1, 1e-4)
			near(t, "rate", got.LearningRate/want.LearningRate, 1, 1e-12)
		}
		equal(t, "end", []any{train().IsEndOfData, must(engine.Counter("samples"))}, []any{true, 87})
		check(model.Save(background, engine, saved))
	})

	got, want := readTensors(saved+"/model.safetensors"), readTensors(filepath.Join(reference, optimizer, "final.safetensors"))
	equal(t, "tensors", len(got), len(want))
	for name := range want {
		isClose := func(a, b float64) bool { return math.Abs(a-b) <= 1e-4 }
		equal(t, name+" is close", slices.EqualFunc(got[name], want[name], isClose), true)
	}
}

func TestGPT2ReproducesTheReferenceWithAdamW(t *testing.T) { reproduce(t, "adamw", 1, false) }
func TestGPT2ReproducesTheReferenceWithSGD(t *testing.T)   { reproduce(t, "sgd", 2, true) }

func TestGPT2ReproducesTheEvaluation(t *testing.T) {
	reference := inCheckout(t, "tests/reference")
	want, meet := readSteps(reference + "/eval.json")[0], meeting(2)
	onRanks(t, 2, func(world *headrace.World) {
		model := closing(t, must(models.Open(reference+"/model")))
		engine := attach(t, world, model, toyConfig(t, nil))
		var got *headrace.Result
		meet(func() { got = must(model.Evaluate(background, engine, feed(t, engine, model, reference), 100)) })
		equal(t, "weight", got.Weight, want.Weight)
		near(t, "loss", got.Loss, want.Loss, 1e-5)
		near(t, "perplexity", math.Log(got.Metrics["Perplexity"].Value), want.Loss, 1e-5)

		starved := closing(t, must(headrace.NewQueue(1)))
		ctx := []context.Context{soon(t), background}[world.Rank()]
		fails(t, errorOf(model.Train(ctx, engine, starved, 1)), "cancel", headrace.ErrCanceled)
	})
}

func TestAComposedGPT2IsTheReferenceToo(t *testing.T) {
	reference := inCheckout(t, "tests/reference")
	const vocabulary, positions, width, epsilon = 256, 32, 32, 1e-5
	operations := []models.Operation{
		models.Embedding("transformer.wte", vocabulary, width), models.Positions("transformer.wpe", positions, width), models.Dropout(0.5),
	}
	for block := range 6 {
		name := "transformer.h." + string(rune('0'+block))
		operations = append(operations,
			models.Residual(name+".attn", models.LayerNorm(name+".ln_1", width, epsilon), models.Linear(name+".attn.c_attn", width, 3*width),
				models.Attention(4, 0, 0.5), models.Linear(name+".attn.c_proj", width, width)),
			models.Residual(name+".mlp", models.LayerNorm(name+".ln_2", width, epsilon), models.Linear(name+".mlp.c_fc", width, 4*width),
				models.GELU(), models.Linear(name+".mlp.c_proj", 4*width, width)))
	}
	operations = append(operations,
		models.LayerNorm("transformer.ln_f", width, epsilon), models.Head("transformer.wte", vocabulary, width), models.CrossEntropy())
	model := closing(t, must(models.New(operations...)))
	equal(t, "has weights", model.HasWeights(), false)
	check(model.SetWeights(reference + "/model/model.safetensors"))
	const parameters = (vocabulary+positions+2)*width + 6*(12*width*width+13*width)
	equal(t, "facts", []any{model.HasWeights(), model.ParameterElements()}, []any{true, parameters})
	onRanks(t, 1, func(world *headrace.World) {
		engine := attach(t, world, model, toyConfig(t, nil))
		got := must(engine.Evaluate(background, model, feed(t, engine, model, reference), 100))
		near(t, "loss", got.Loss, readSteps(reference + "/eval.json")[0].Loss, 1e-5)
	})
}

func TestAMeasuredLinearModel(t *testing.T) {
	contains(t, must(models.DescribeKernels()), "fp32 with ")
	fails(t, errorOf(models.New(models.Linear("a", 2, 3), models.Linear("b", 4, 1))), "4", headrace.ErrArgument)
	fails(t, errorOf(models.New(models.Operation{})), "unset", headrace.ErrArgument)
	onRanks(t, 1, func(world *headrace.World) {
		model := closing(t, must(models.New(models.InitialDeviation(1000), models.Linear("line", 1, 1), models.MeanSquaredError())))
		config, graph := toyConfig(t, headrace.Settings{"fp16.enabled": true}), closing(t, must(model.Graph()))
		check(model.Measure(config, 1, 1, graph))
		engine := closing(t, must(headrace.NewEngine(background, world, config, graph)))
		_, isMeasured := engine.ExpectedStepTime()
		check(model.Attach(engine, config))
		contains(t, strings.Join(model.Notices(), "\n"), "fp16")
		weight := float64(floats(engine.Parameter("line.weight"))[0])
		equal(t, "measured, and of a wide deviation", []bool{isMeasured, math.Abs(weight) > 10}, []bool{true, true})

		queue, batch := closing(t, must(headrace.NewQueue(1))), closing(t, must(headrace.NewBatch()))
		check(batch.Set("", headrace.Wrap([]float32{2}, 1, 1)))
		check(batch.Set("targets", headrace.Wrap([]float32{5}, 1, 1)))
		check(queue.Push(background, batch))
		near(t, "loss", must(engine.Evaluate(background, model, queue, 1)).Loss/math.Pow(2*weight-5, 2), 1, 1e-6)
	})
}

func TestDataset(t *testing.T) {
	path := t.TempDir() + "/letters.bin"
	var tokens []byte
	for _, letter := range "abcdefghijklmnopq" {
		tokens = binary.LittleEndian.AppendUint16(tokens, uint16(letter))
	}
	check(os.WriteFile(path, tokens, 0o600))
	narrow := closing(t, must(models.OpenDataset(path, 'c', 2, 0)))
	fails(t, narrow.Check(), "vocabulary")
	data := closing(t, must(models.OpenDataset(path, 256, 4, 2)))
	check(data.Check())
	equal(t, "sizes", []int{data.Rows(), data.Predictions(), data.Remaining()}, []int{8, 2, 8})

	onToys(t, 1, nil, func(toy *toy) {
		// The first letter of each row that is left.
		rest := func() (letters []byte) {
			count := data.Remaining()
			go func() { check(data.Feed(background, toy.queue)) }()
			stage := headrace.StageFunc(func(work *headrace.Work) error {
				if work.Layer() == 1 {
					return nil
				}
				letters = append(letters, byte(must(headrace.Borrow[int64](work.Input("")))[0]))
				return work.SetOutput("", must(work.Input("")))
			})
			equal(t, "micro-batches", must(toy.Evaluate(background, stage, toy.queue, 99, headrace.NoLoss)).MicroBatches, count)
			equal(t, "end", must(toy.Evaluate(background, stage, toy.queue, 99, headrace.NoLoss)).IsEndOfData, true)
			return letters
		}
		check(data.SeekRow(0, 5))
		equal(t, "after seeking", string(rest()), "kmo")
		equal(t, "at the end", data.Next(closing(t, must(headrace.NewBatch()))), io.EOF)
		check(data.Shuffle(3))
		check(data.SeekRow(1, 0))
		shuffled := rest()
		equal(t, "in order", slices.IsSorted(shuffled), false)
		slices.Sort(shuffled)
		equal(t, "rows", string(shuffled), "acegikmo")

		check(data.Close())
		fails(t, data.Feed(background, toy.queue), "data set is closed", headrace.ErrClosed)
		fails(t, errorOf(toy.Train(background, headrace.StageFunc(computeToy), toy.queue, 2)), "queue", headrace.ErrOrder)
	})
}

func TestADatasetIsReadAsStatedAndKnownByItsBytes(t *testing.T) {
	path := t.TempDir() + "/tokens"
	var tokens []byte
	for token := range uint32(9) {
		tokens = binary.LittleEndian.AppendUint32(tokens, token+1)
	}
	check(os.WriteFile(path, tokens, 0o600))
	data := closing(t, must(models.OpenDatasetAs(path, "uint32", 256, 4, 2)))
	equal(t, "description", data.Description(), "a stream of uint32 tokens")
	equal(t, "sizes", []int{data.Rows(), data.Predictions()}, []int{4, 2})
	equal(t, "libxxhash's XXH3_64bits", must(data.Fingerprint()), uint64(11301156274475278522))
	fails(t, errorOf(models.OpenDatasetAs(path, "uint33", 256, 4, 0)), "uint33", headrace.ErrArgument)
}

func TestAModelIsKnownByItsArchitectureAndWeights(t *testing.T) {
	folder := inCheckout(t, "tests/reference/model")
	config := strings.Replace(string(must(os.ReadFile(folder+"/config.json"))), `"n_head": 4`, `"n_head": 2`, 1)
	model := closing(t, must(models.OpenWithConfig(folder, config)))
	contains(t, model.Architecture(), `"n_head":2`)
	equal(t, "a separate program's hash", must(model.Fingerprint()), uint64(7945091352428126610))
	composed := closing(t, must(models.New(models.Linear("line", 1, 1), models.MeanSquaredError())))
	equal(t, "composed", []any{composed.Architecture(), must(composed.Fingerprint())}, []any{"", uint64(0)})
}

func TestOnlyRank0NamesTheModelAndTheData(t *testing.T) {
	reference := inCheckout(t, "tests/reference")
	onRanks(t, 2, func(world *headrace.World) {
		folder := []string{reference + "/model", ""}[world.Rank()]
		model := closing(t, must(models.OpenShared(background, world, folder, "")))
		fails(t, model.LoadSharedAdapter(background, world, folder), "adapter_config")
		own := closing(t, must(models.OpenDataset(reference+"/data.safetensors", model.Vocabulary(), model.Positions(), 0)))
		if world.Rank() == 0 {
			check(own.Share(background, world))
		} else {
			equal(t, "rows", closing(t, must(models.OpenSharedDataset(background, world))).Rows(), own.Rows())
		}
		config := toyConfig(t, nil)
		check(model.DeferWeights())
		engine := attach(t, world, model, config)
		check(model.LoadWeights(background, engine, config))
		if name := "transformer.ln_f.weight"; world.Rank() == 1 {
			stored := readTensors(reference + "/model/model.safetensors")[name]
			equal(t, name, float64(floats(engine.Parameter(name))[1]), stored[1])
		}
		check(world.Barrier(background))
	})
}
