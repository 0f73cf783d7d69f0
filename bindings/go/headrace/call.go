package headrace

// #cgo pkg-config: headrace
// #include <headrace/error.h>
import "C"

import (
	"math"
	"strings"
	"unsafe"

	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// The alias keeps the embedded field unexported.
type handle = abi.Handle

// How long a wait stays in C before it looks at its context. What it waits for wakes it at once.
const pollMilliseconds = 20

// invoke runs a body in which check, text, narrow and the handles' `in` methods may fail.
func invoke(body func(*abi.Call)) error {
	failure := abi.Do(body)
	if failure == nil {
		return nil
	}
	return &Error{Code: Code(failure.Code), Rank: failure.Rank, Message: failure.Message, Err: failure.Err}
}

// obtain is invoke for a body that gives a value.
func obtain[T any](body func(*abi.Call) T) (value T, err error) {
	err = invoke(func(call *abi.Call) { value = body(call) })
	return value, err
}

// obtainText copies the text that fill writes, while the call still holds the handle that owns it.
func obtainText(fill func(*abi.Call, **C.char)) (string, error) {
	return obtain(func(call *abi.Call) string {
		var written *C.char
		fill(call, &written)
		return C.GoString(written)
	})
}

func check(failure *C.headrace_error) { abi.Check(unsafe.Pointer(failure)) }
func text(value string) *C.char       { return (*C.char)(abi.Text(value)) }
func narrow(value int) C.int32_t      { return C.int32_t(abi.Narrow(value)) }

// prose is text that is never refused, since the reason for a failure must get through.
func prose(message string) *C.char {
	return text(strings.ToValidUTF8(strings.ReplaceAll(message, "\x00", "\uFFFD"), "\uFFFD"))
}

func askInt[T C.int32_t | C.int64_t](body func(*abi.Call) T) int { return int(abi.Ask(-1, body)) }
func askBool(body func(*abi.Call) C.int32_t) bool                { return abi.Ask(0, body) != 0 }

func askFloat(body func(*abi.Call) C.double) float64 {
	return float64(abi.Ask(C.double(math.NaN()), body))
}

func askText(body func(*abi.Call) *C.char) string {
	return abi.Ask("", func(call *abi.Call) string { return C.GoString(body(call)) })
}

func truth(value bool) C.int32_t {
	if value {
		return 1
	}
	return 0
}

func textOrNull(value string) *C.char {
	if value == "" {
		return nil
	}
	return text(value)
}
