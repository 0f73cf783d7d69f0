package tests

import (
	"os"
	"os/exec"
	"testing"

	"headrace.invalid/headrace.git/bindings/go/headrace"
)

// Enough that a process would end long before it was written.
const largeBlobBytes = 16 << 20

func saveAndEnd(t *testing.T, ending string) {
	toy := newToy(t, must(headrace.Join(background, nil)), nil, toyGraph(t))
	must(toy.step(computeToy))
	blob := make([]byte, largeBlobBytes)
	if ending == "close" {
		check(toy.SaveInBackground(background, ".", blob))
		check(toy.Close())
	} else {
		check(toy.Save(background, ".", blob))
	}
	if ending == "panic" {
		go func() { panic("broken") }() // On another goroutine, so that nothing closes the engine.
		select {}
	}
	os.Exit(3) // With 0, the race detector would call C's exit, as no ordinary program does.
}

func TestASaveOutlastsItsProcess(t *testing.T) {
	const variable = "HEADRACE_TEST_ENDING"
	if ending := os.Getenv(variable); ending != "" {
		saveAndEnd(t, ending)
	}
	for ending, status := range map[string]int{"exit": 3, "panic": 2, "close": 3} {
		child := exec.Command(must(os.Executable()), "-test.run="+t.Name())
		child.Dir, child.Env = t.TempDir(), append(os.Environ(), variable+"="+ending)
		printed, _ := child.CombinedOutput()
		equal(t, "status after "+string(printed), child.ProcessState.ExitCode(), status)
		onToys(t, 1, nil, func(toy *toy) {
			equal(t, "blob", len(must(toy.Load(background, child.Dir)).Blob), largeBlobBytes)
			toy.expectWeights(toyStepped)
		})
	}
}
