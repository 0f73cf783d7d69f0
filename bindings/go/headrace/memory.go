package headrace

// #include <headrace/memory.h>
import "C"

import (
	"context"

	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// A MemoryRequest says what an engine was refused on a GPU.
type MemoryRequest struct {
	Device Device
	Bytes  int
}

// AwaitMemoryRequest waits until any engine of the process lacks GPU memory. If ctx is done first,
// it returns ctx's error. It is for one goroutine, which then frees what another library has cached
// and calls [AnswerMemoryRequest]. The engine waits at most ten seconds for that, and tries again.
//
// Engines make requests only once this has been called. So before making any, call it with a
// context that is already done.
func AwaitMemoryRequest(ctx context.Context) (MemoryRequest, error) {
	for timeout := C.int64_t(0); ; timeout = pollMilliseconds {
		var gpu C.int32_t
		var bytes C.int64_t
		err := invoke(func(*abi.Call) { check(C.headrace_memory_await_request(timeout, &gpu, &bytes)) })
		switch {
		case err != nil:
			return MemoryRequest{}, err
		case gpu >= 0:
			return MemoryRequest{Device: Device{Type: CUDA, Index: int(gpu)}, Bytes: int(bytes)}, nil
		case ctx.Err() != nil:
			return MemoryRequest{}, ctx.Err()
		}
	}
}

// AnswerMemoryRequest says that the program has freed what it can for the request that it was given
// last. It fails if there is none to answer.
func AnswerMemoryRequest() error {
	return invoke(func(*abi.Call) { check(C.headrace_memory_answer_request()) })
}
