package headrace

// #include <headrace/work.h>
import "C"

import (
	"unsafe"

	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// A Hold keeps an engine's memory from being reused or freed until it is closed.
type Hold struct{ handle }

// Hold keeps the memory of a tensor that this item lent, for another library that goes on reading
// it after the loan. Parameters, their gradients and shards still change in place, and Go memory
// that was attached or bound stays pinned no longer than the engine lives.
func (w *Work) Hold(tensor Tensor) (*Hold, error) {
	return obtain(func(call *abi.Call) *Hold {
		var made *C.headrace_hold
		check(C.headrace_work_hold(w.in(call), tensor.in(call), &made))
		hold := new(Hold)
		abi.Adopt(hold, "hold", unsafe.Pointer(made), func() { C.headrace_hold_free(made) })
		return hold
	})
}

// Close lets the memory go.
func (h *Hold) Close() error {
	abi.Close(h)
	return nil
}
