package tests

import (
	"errors"
	"io"
	"math"
	"os"
	"slices"
	"testing"

	"headrace.invalid/headrace.git/bindings/go/headrace"
	"headrace.invalid/headrace.git/bindings/go/models"
)

func composeLlama() *models.Model {
	const block = "model.layers.0."
	project := func(name string, inputs, outputs int) models.Operation {
		return models.Projection(block+name+"_proj", inputs, outputs, false)
	}
	return must(models.New(
		models.InitialDeviation(0.5),
		models.Embedding("model.embed_tokens", 32, 16),
		models.Residual(block+"self_attn",
			models.RMSNorm(block+"input_layernorm", 16, 1e-6), models.Mark("x"),
			project("self_attn.q", 16, 16), models.Rotary(4, 1e4), models.Mark("half"),
			models.Sum("half"), models.Mark("q"), // Half the usual scale makes up for this.
			models.BranchFrom("x"), project("self_attn.k", 16, 8),
			models.ScaledRotary([]float64{1, 0.01}, 1), models.Mark("k"),
			models.BranchFrom("x"), project("self_attn.v", 16, 8), models.Mark("v"),
			models.GroupedAttention("q", "k", "v", 4, 0, 0.25, 0), project("self_attn.o", 16, 16)),
		models.Residual(block+"mlp",
			models.RMSNorm(block+"post_attention_layernorm", 16, 1e-6), models.Mark("x"),
			project("mlp.gate", 16, 24), models.Mark("gate"),
			models.BranchFrom("x"), project("mlp.up", 16, 24), models.Mark("up"),
			models.SwiGLU("gate", "up"), project("mlp.down", 24, 16)),
		models.RMSNorm("model.norm", 16, 1e-6),
		models.Head("lm_head", 32, 16),
		models.CrossEntropy()))
}

// counting gives one row, in which each of the tokens 1 to 8 is followed by the next.
func counting(t *testing.T) *headrace.Queue {
	tokens := []int64{1, 2, 3, 4, 5, 6, 7, 8, 9}
	queue, batch := closing(t, must(headrace.NewQueue(1))), closing(t, must(headrace.NewBatch()))
	check(batch.Set("", headrace.Wrap(tokens[:8], 1, 8)))
	check(batch.Set("targets", headrace.Wrap(tokens[1:], 1, 8)))
	check(queue.Push(background, batch))
	return queue
}

func loneWorld(t *testing.T) *headrace.World {
	return closing(t, must(headrace.NewLocalWorlds(nil, 1))[0])
}

func allTokens(generator *models.Generator) (tokens []int64) {
	defer generator.Close()
	for {
		token, err := generator.Next(background)
		if errors.Is(err, io.EOF) {
			return tokens
		}
		tokens = append(tokens, must(token, err))
	}
}

func TestALlamaIsComposedAdaptedAndGenerates(t *testing.T) {
	// It has no weights, so a parameter's name and the seed decide its values.
	folder, out := inCheckout(t, "bindings/tiny-llama"), t.TempDir()
	config := closing(t, must(headrace.NewConfig(headrace.Settings{"optimizer.type": "AdamW", "optimizer.params.lr": 0.03})))
	lossOf := func(model *models.Model, engine *headrace.Engine) float64 {
		return must(model.Evaluate(background, engine, counting(t), 1)).Loss
	}
	composed, model := closing(t, composeLlama()), closing(t, must(models.Open(folder)))
	check(composed.Freeze())
	check(model.AddLoRA(models.LoRA{Rank: 4, Targets: []string{"v_proj", "down_proj"}}))
	equal(t, "trainable", []int{composed.TrainableElements(), model.TrainableElements()}, []int{0, 4 * 64})
	engine := attach(t, loneWorld(t), model, config)
	near(t, "loss", lossOf(composed, attach(t, loneWorld(t), composed, config)), lossOf(model, engine), 1e-5)

	for range 100 {
		must(model.Train(background, engine, counting(t), 1))
	}
	trainedLoss := lossOf(model, engine)
	check(model.SaveAdapter(background, engine, out+"/adapter", "some/base"))
	contains(t, string(must(os.ReadFile(out+"/adapter/adapter_config.json"))), `"some/base"`)
	check(model.SetSaveFormat(headrace.BF16, 0))
	check(model.Save(background, engine, out+"/merged"))
	contains(t, string(must(os.ReadFile(out+"/merged/model.safetensors"))), `"BF16"`)

	model = closing(t, must(models.Open(folder)))
	check(model.LoadAdapter(out + "/adapter"))
	engine = attach(t, loneWorld(t), model, config)
	equal(t, "reloaded loss", lossOf(model, engine), trainedLoss)
	equal(t, "greedy", allTokens(must(model.Generate(engine, []int64{1, 2}, 20))), []int64{3, 4, 5, 6, 7})
	begin := func() *models.Generator { return closing(t, must(model.Generate(engine, []int64{1}, 8))) }
	endless := begin()
	check(endless.SetEndTokens())
	equal(t, "endless", allTokens(endless), []int64{2, 3, 4, 5, 6, 7, 8, 9})
	draw := func(seed uint64) []int64 {
		generator := begin()
		check(generator.SetSampling(9, 1, seed))
		return allTokens(generator)
	}
	equal(t, "seeds", []bool{slices.Equal(draw(1), draw(1)), slices.Equal(draw(1), draw(2))}, []bool{true, false})

	orphan := begin()
	check(model.Close())
	fails(t, errorOf(orphan.Next(background)), "the model is closed", headrace.ErrClosed)
	fails(t, errorOf(models.New(models.Residual("r", models.Sum("x")))), `marked "x"`)
}

func TestFewerBitsMoveTheLossFurther(t *testing.T) {
	folder, config := inCheckout(t, "bindings/tiny-llama"), toyConfig(t, nil)
	lossOf := func(formats ...models.Quantization) float64 {
		model := closing(t, must(models.Open(folder)))
		for _, format := range formats {
			check(model.Quantize(format))
		}
		return must(model.Evaluate(background, attach(t, loneWorld(t), model, config), counting(t), 1)).Loss
	}
	exact := lossOf()
	ofInt8, ofNF4 := math.Abs(lossOf(models.Int8)/exact-1), math.Abs(lossOf(models.NF4)/exact-1)
	equal(t, "the errors' order", slices.IsSorted([]float64{1e-9, ofInt8, 0.005, ofNF4, 0.1}), true)
}

func TestAForecastFollowsTheRowsAndTheStatedSpeed(t *testing.T) {
	model, config := closing(t, must(models.Open(inCheckout(t, "bindings/tiny-llama")))), toyConfig(t, nil)
	forecast := func(rows int, speed float64) (activations, seconds float64) {
		graph := closing(t, must(model.Graph()))
		check(model.SetSpeed(speed))
		check(model.Measure(config, 1, 32, graph))
		check(model.EstimateMemory(config, rows, 32, graph))
		plan := closing(t, must(graph.Forecast(config, 1)))
		return float64(must(plan.Bytes(0, "activations"))), plan.StepDuration.Seconds()
	}
	small, slow := forecast(10, 1000)
	large, fast := forecast(30, 2000)
	equal(t, "ratios", []float64{math.Round(large / small), math.Round(slow / fast)}, []float64{3, 2})
}

func TestABackwardAddsToTheLossAndABaseWeightIsFrozen(t *testing.T) {
	graph := closing(t, must(headrace.NewGraph()))
	check(graph.AddParameter(must(graph.AddLayer("only", 1)), "base", headrace.F32, []int{1}, headrace.Base))
	check(graph.AddParameter(0, "own", headrace.F32, []int{1}))
	config := toyConfig(t, headrace.Settings{"gradient_accumulation_steps": 1})
	engine := closing(t, must(headrace.NewEngine(background, loneWorld(t), config, graph)))
	lateLoss := func(work *headrace.Work) error {
		if work.Kind() == headrace.Forward {
			return work.ReportLoss(1, 2)
		}
		equal(t, "frozen", work.ParameterIsFrozen("base"), true)
		check(work.AddToLoss(headrace.Wrap([]float32{6})))
		return work.AddParameterGradient("own", headrace.Wrap([]float32{float32(work.LossFactor())}))
	}
	equal(t, "loss", must(engine.Train(background, headrace.StageFunc(lateLoss), counting(t), 1)).Loss, 3.5)
}

func TestLongRecordsAreCountedAndCutOrDropped(t *testing.T) {
	path, text := inCheckout(t, "bindings/tiny-llama/records.jsonl"), t.TempDir()+"/text.jsonl"
	data := closing(t, must(models.OpenDataset(path, 32, 4, 0)))
	check(data.SetLongRecords(models.Cut))
	equal(t, "facts", []any{data.IsPacked(), data.LongRecordCount(), data.Tokens(), data.Labels()}, []any{true, 1, 6, 5})
	ids, labels, err := data.ReadRow(0)
	equal(t, "record", []any{ids, labels, err}, []any{[]int64{1, 2, 3}, []int64{-100, -100, 3}, nil})
	equal(t, "most tokens", []int{must(data.MostTokens(1)), must(data.MostTokens(2))}, []int{2, 4})
	check(data.SetLongRecords(models.Drop))
	equal(t, "rows", data.Rows(), 1)
	check(os.WriteFile(text, []byte(`{"text": "Hello"}`), 0o600))
	needs := []bool{must(models.NeedsTokenizer(path, "", 32)), must(models.NeedsTokenizer(text, "", 32))}
	equal(t, "needs", needs, []bool{false, true})
}
