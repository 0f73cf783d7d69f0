package headrace

// #include <headrace/api.h>
// #include <headrace/library.h>
import "C"

import (
	"unsafe"

	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// Version returns the loaded library's version, such as "0.2.0".
func Version() string { return C.GoString(C.headrace_library_version()) }

// Compatible reports whether the loaded library has the ABI that this program was built for.
func Compatible() bool { return C.headrace_get_api(C.HEADRACE_API_VERSION) != nil }

// TimerNames returns the names that [Engine.Timer] takes.
func TimerNames() []string {
	return listNames(func(index C.int32_t) *C.char { return C.headrace_library_timer_name(index) })
}

// ScheduleNames returns the names of the fixed schedules, simplest first.
func ScheduleNames() []string {
	return listNames(func(index C.int32_t) *C.char { return C.headrace_library_schedule_name(index) })
}

// listNames gives the names from index 0 up to the first nil.
func listNames(nameAt func(index C.int32_t) *C.char) []string {
	var names []string
	for {
		name := nameAt(C.int32_t(len(names)))
		if name == nil {
			return names
		}
		names = append(names, C.GoString(name))
	}
}

// DescribeBackend loads the back end "cpu", "cuda" or "ucx", and returns one line about it or the
// reason that it cannot be used.
func DescribeBackend(name string) (string, error) {
	return obtain(func(*abi.Call) string {
		return abi.Line(func(buffer unsafe.Pointer, capacity int) {
			check(C.headrace_library_describe_backend(text(name), (*C.char)(buffer), C.int64_t(capacity)))
		})
	})
}
