package headrace

// #include <headrace/error.h>
import "C"

import (
	"fmt"
	"strings"

	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// A Code is a kind of failure. Test for one with [errors.Is]. A later library may add codes.
type Code int32

// The kinds of failure.
const (
	ErrArgument    Code = C.HEADRACE_ERROR_ARGUMENT    // A nil, wrong or out-of-range argument.
	ErrOrder       Code = C.HEADRACE_ERROR_ORDER       // The handle's state does not allow the call.
	ErrBusy        Code = C.HEADRACE_ERROR_BUSY        // Another goroutine is using the handle.
	ErrConfig      Code = C.HEADRACE_ERROR_CONFIG      // A setting is unknown, malformed or contradictory.
	ErrFile        Code = C.HEADRACE_ERROR_FILE        // A file is missing, damaged or cannot be written.
	ErrMismatch    Code = C.HEADRACE_ERROR_MISMATCH    // Two ranks disagree.
	ErrTimeout     Code = C.HEADRACE_ERROR_TIMEOUT     // A wait reached the config's deadline.
	ErrCanceled    Code = C.HEADRACE_ERROR_CANCELLED   // A rank canceled, or a queue is stopped or its job has failed.
	ErrPeer        Code = C.HEADRACE_ERROR_PEER        // A rank was lost, or sent something malformed.
	ErrHost        Code = C.HEADRACE_ERROR_HOST        // A stage failed, or a rank aborted its world.
	ErrMemory      Code = C.HEADRACE_ERROR_MEMORY      // Memory ran out.
	ErrUnavailable Code = C.HEADRACE_ERROR_UNAVAILABLE // A back end or system resource cannot be had.
	ErrOverflow    Code = C.HEADRACE_ERROR_OVERFLOW    // Gradients, or weights to be saved, are not finite.
	ErrInternal    Code = C.HEADRACE_ERROR_INTERNAL    // A fault in Headrace itself.
)

// ErrClosed is wrapped by the error for a handle that is closed, for a work item that has been
// handed back, and for a tensor that either of them lent.
var ErrClosed = abi.ErrClosed

// ErrStopped is wrapped by the error for a run that was not begun, on any rank, because they have
// all learned of a request to stop. The engine can still save.
var ErrStopped = abi.ErrStopped

var codeNames = map[Code]string{
	C.HEADRACE_OK:  "no error",
	ErrArgument:    "wrong argument",
	ErrOrder:       "call out of order",
	ErrBusy:        "handle in use",
	ErrConfig:      "wrong setting",
	ErrFile:        "unusable file",
	ErrMismatch:    "ranks disagree",
	ErrTimeout:     "timed out",
	ErrCanceled:    "canceled",
	ErrPeer:        "lost a rank",
	ErrHost:        "a host failed",
	ErrMemory:      "out of memory",
	ErrUnavailable: "unavailable",
	ErrOverflow:    "gradients overflow",
	ErrInternal:    "internal fault",
}

func (c Code) Error() string {
	if name, known := codeNames[c]; known {
		return "headrace: " + name
	}
	return fmt.Sprintf("headrace: error %d", int32(c))
}

// An Error tells what went wrong, and on which rank it began.
type Error struct {
	Code    Code
	Rank    int    // Where the failure began, or -1 if it concerns only this call.
	Message string // Names the operation, the offending values and that rank.
	Err     error  // This rank's own cause, if any: its stage's error, its context's, ErrStopped or ErrClosed.
}

func (e *Error) Error() string { return "headrace: " + e.Message }

// Is reports whether target is the error's Code.
func (e *Error) Is(target error) bool { return target == e.Code }

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// reasonFrom gives a cause's text for another Error to quote, which brings its own prefix.
func reasonFrom(cause error) string {
	reason := fmt.Sprint(cause)
	for _, failure := range errorsWithin(cause) {
		reason = strings.ReplaceAll(reason, failure.Error(), failure.Message)
	}
	return reason
}

// errorsWithin finds every Error that err wraps or joins, where errors.As finds only the first.
func errorsWithin(err error) (found []*Error) {
	switch err := err.(type) {
	case *Error:
		if err != nil {
			found = append(found, err)
		}
	case interface{ Unwrap() error }:
		found = errorsWithin(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, joined := range err.Unwrap() {
			found = append(found, errorsWithin(joined)...)
		}
	}
	return found
}
