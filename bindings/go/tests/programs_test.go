package tests

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func output(t *testing.T, program string, arguments ...string) string {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		t.Skip(err)
	}
	var standardError strings.Builder
	command := exec.Command(program, arguments...)
	command.Stderr = &standardError
	printed, err := command.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", command, err, printed, &standardError)
	}
	return string(printed)
}

// build builds into the scratch folder, if there is one, where an unchanged program is not linked again.
func build(t *testing.T, name, source string) string {
	folder := os.Getenv("HEADRACE_SCRATCH")
	if folder == "" {
		folder = t.TempDir()
	}
	program := filepath.Join(folder, name)
	output(t, "go", "build", "-o", program, source)
	return program
}

// exampleLosses trains the example's model in float64, with gradients by central differences.
func exampleLosses() (losses []float64) {
	weights := make([]float64, 4*4*4)
	for index := range weights {
		layer, i, j := index/16, index/4%4, index%4
		weights[index] = float64((7*layer+3*i+5*j)%11-5) / 8
	}
	for step := range 5 {
		losses = append(losses, exampleLoss(weights, step))
		stepped := make([]float64, len(weights))
		for index, weight := range weights {
			const nudge = 1e-6
			weights[index] = weight + nudge
			above := exampleLoss(weights, step)
			weights[index] = weight - nudge
			below := exampleLoss(weights, step)
			weights[index] = weight
			stepped[index] = weight - 0.125*(above-below)/(2*nudge)
		}
		weights = stepped
	}
	return losses
}

func exampleLoss(weights []float64, step int) (loss float64) {
	for sample := range 8 {
		microBatch, row := 4*step+sample/2, sample%2
		var x [4]float64
		for i := range x {
			x[i] = float64((5*microBatch+3*row+i)%7-3) / 4
		}
		for layer := range 4 {
			var y [4]float64
			for j := range y {
				column := weights[16*layer+j:]
				y[j] = math.Tanh(x[0]*column[0] + x[1]*column[4] + x[2]*column[8] + x[3]*column[12])
			}
			x = y
		}
		for j, y := range x {
			miss := y - float64((3*microBatch+row+2*j)%5-2)/4
			loss += miss * miss / 32
		}
	}
	return loss
}

func TestTheExampleHasTheSameBitsOnTwoProcesses(t *testing.T) {
	stage := build(t, "stage", "../examples/stage")
	alone := output(t, stage)
	equal(t, "on two processes", output(t, "headrace", "launch", "-n", "2", "--", stage), alone)

	lines, losses := strings.Split(strings.TrimSpace(alone), "\n"), exampleLosses()
	if len(lines) != len(losses) {
		t.Fatalf("the example printed %q", alone)
	}
	for index, line := range lines {
		var step int
		var loss float64
		must(fmt.Sscanf(line, "step %d loss %g", &step, &loss))
		equal(t, "step", step, index+1)
		near(t, line, loss, losses[index], 1e-6)
	}
}

// guideBlocks gives the guide's code. The first block is one program, and the others are another.
func guideBlocks(t *testing.T) (blocks []string) {
	for _, rest := range strings.Split(string(must(os.ReadFile(inCheckout(t, "docs/bindings/go.md")))), "```go\n")[1:] {
		block, _, _ := strings.Cut(rest, "```")
		blocks = append(blocks, block)
	}
	return blocks
}

func TestTheGuidesTrainerLearnsAndResumesAfterAnyInterrupt(t *testing.T) {
	contains(t, string(must(os.ReadFile("../examples/trainer/main.go"))), "\n"+guideBlocks(t)[0])
	trainer, out := build(t, "trainer", "../examples/trainer"), t.TempDir()
	output(t, trainer, out, "60")
	evaluations := readSteps(out + "/eval.jsonl")
	near(t, "the last evaluation", evaluations[len(evaluations)-1].Loss, 0, 0.01)
	output(t, "python3", inCheckout(t, "bindings/together/interrupt.py"), "--", trainer)
}

func TestTheGuidesBuiltInModel(t *testing.T) {
	reference := inCheckout(t, "tests/reference")
	source := filepath.Join(t.TempDir(), "main.go")
	check(os.WriteFile(source, []byte(strings.Join(guideBlocks(t)[1:], "\n")), 0o600))
	equal(t, "what gofmt would change", output(t, "gofmt", "-l", source), "")

	want := ""
	for _, step := range readSteps(reference + "/adamw/metrics.jsonl") {
		want += fmt.Sprintf("step %d loss %.3f\n", step.Step, step.Loss)
	}
	got := output(t, "headrace", "launch", "-n", "2", "--", build(t, "guide", source),
		reference+"/model", reference+"/data.safetensors", reference+"/adamw/ds_config.json")
	equal(t, "output", got, want)
}
