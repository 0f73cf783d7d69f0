package models

// #cgo pkg-config: headrace-models
// #include <headrace/error.h>
import "C"

import (
	"unsafe"

	"headrace.invalid/headrace.git/bindings/go/headrace"
	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// These repeat those of package headrace, because cgo gives every package its own C types.

type handle = abi.Handle

func invoke(body func(*abi.Call)) error {
	if failure := abi.Do(body); failure != nil {
		code := headrace.Code(failure.Code)
		return &headrace.Error{Code: code, Rank: failure.Rank, Message: failure.Message, Err: failure.Err}
	}
	return nil
}

func check(failure *C.headrace_error) { abi.Check(unsafe.Pointer(failure)) }
func text(value string) *C.char       { return (*C.char)(abi.Text(value)) }
func narrow(value int) C.int32_t      { return C.int32_t(abi.Narrow(value)) }

func textOrNull(value string) *C.char {
	if value == "" {
		return nil
	}
	return text(value)
}

func firstToken(tokens []int64) *C.int64_t { return (*C.int64_t)(unsafe.SliceData(tokens)) }

func askInt(body func(*abi.Call) C.int64_t) int { return int(abi.Ask(-1, body)) }

func askText(body func(*abi.Call) *C.char) string {
	return abi.Ask("", func(call *abi.Call) string { return C.GoString(body(call)) })
}
