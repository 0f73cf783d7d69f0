// Package abi has what the packages headrace and models share in calling C.
//
// A call's arguments are converted where they are written, inside [Do]. A conversion that fails,
// like a C function that does, leaves by a panic that Do turns into its result. That panic crosses
// no C frame, and never reaches a user.
package abi

// #cgo pkg-config: headrace
// #include <headrace/error.h>
import "C"

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime"
	"strings"
	"unsafe"
)

// A Failure has the fields of headrace.Error, which this package cannot import.
type Failure struct {
	Code    int32
	Rank    int
	Message string
	Err     error
}

// A Call holds the handles and the Go memory that C functions are using.
type Call struct {
	runtime.Pinner
	held []*Handle
	// Each ends a watch, and gives the context's error if it has struck.
	unwatchers []func() error
}

// Do runs body, and then lets go of all that its Call holds.
func Do(body func(*Call)) (failure *Failure) {
	call := new(Call)
	defer func() {
		interruption := call.end()
		switch thrown := recover().(type) {
		case nil:
		case *Failure:
			failure = thrown
			// These are the failures that a watch can cause.
			if failure.Err == nil && (failure.Code == C.HEADRACE_ERROR_CANCELLED || failure.Code == C.HEADRACE_ERROR_HOST) {
				failure.Err = interruption
			}
		default:
			panic(thrown)
		}
	}()
	body(call)
	return nil
}

// Ask gives the answer of an accessor, or fallback if its arguments are refused.
func Ask[T any](fallback T, body func(*Call) T) T {
	answer := fallback
	Do(func(call *Call) { answer = body(call) })
	return answer
}

func (c *Call) end() (interruption error) {
	for _, unwatch := range c.unwatchers {
		interruption = cmp.Or(unwatch(), interruption)
	}
	c.Unpin()
	for _, held := range c.held {
		held.release()
	}
	return interruption
}

// Watch runs interrupt if ctx is done, now or before the call ends.
func (c *Call) Watch(ctx context.Context, interrupt func()) {
	if ctx.Err() != nil {
		interrupt()
		c.unwatchers = append(c.unwatchers, ctx.Err)
		return
	}
	c.watchAside(ctx, func(<-chan struct{}) { interrupt() })
}

// watchAside runs interrupt on another goroutine once ctx is done. The call's end closes `ending`,
// and waits for it.
func (c *Call) watchAside(ctx context.Context, interrupt func(ending <-chan struct{})) {
	ending, interrupted := make(chan struct{}), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		interrupt(ending)
		close(interrupted)
	})
	c.unwatchers = append(c.unwatchers, func() error {
		if stop() {
			return nil
		}
		// It uses handles that the call is about to release.
		close(ending)
		<-interrupted
		return ctx.Err()
	})
}

// Hold keeps an owner's C object, and that of its lender, from being freed until the call ends.
func (c *Call) Hold(owner Owner) {
	for h := owner.base(); h != nil; h = h.lender {
		if !h.acquire() {
			message := fmt.Sprintf("the %s is closed", h.noun)
			if h.lender != nil {
				message = fmt.Sprintf("the %s has been handed back", h.noun)
			}
			panic(&Failure{Code: C.HEADRACE_ERROR_ORDER, Rank: -1, Message: message, Err: ErrClosed})
		}
		c.held = append(c.held, h)
	}
}

// Use holds an owner's C object and gives its address. Nil gives null, for C to accept or refuse.
func Use[T any, Pointer interface {
	*T
	Owner
}](call *Call, owner Pointer) unsafe.Pointer {
	if owner == nil {
		return nil
	}
	call.Hold(owner)
	return owner.base().pointer
}

// Check frees a headrace_error and fails the call with it, unless it is null.
func Check(pointer unsafe.Pointer) {
	if pointer == nil {
		return
	}
	failure := (*C.headrace_error)(pointer)
	defer C.headrace_error_free(failure)
	panic(&Failure{
		Code:    int32(C.headrace_error_code(failure)),
		Rank:    int(C.headrace_error_rank(failure)),
		Message: C.GoString(C.headrace_error_message(failure)),
	})
}

// Refuse fails the call for a wrong argument.
func Refuse(format string, values ...any) {
	panic(&Failure{Code: C.HEADRACE_ERROR_ARGUMENT, Rank: -1, Message: fmt.Sprintf(format, values...)})
}

// Text gives a C string in Go's memory. It refuses text that C would cut short.
func Text(text string) unsafe.Pointer {
	if strings.IndexByte(text, 0) >= 0 {
		Refuse("%q holds a zero byte", text)
	}
	terminated := make([]byte, len(text)+1)
	copy(terminated, text)
	return unsafe.Pointer(&terminated[0])
}

// Narrow refuses a number that would wrap around in 32 bits.
func Narrow(number int) int32 {
	if number < math.MinInt32 || number > math.MaxInt32 {
		Refuse("%d does not fit in 32 bits", number)
	}
	return int32(number)
}

// Flags combines flags into one word.
func Flags[Flag ~uint32](flags []Flag) uint32 {
	var word uint32
	for _, flag := range flags {
		word |= uint32(flag)
	}
	return word
}

// Line gives the line of text that describe writes into a buffer of some capacity.
func Line(describe func(buffer unsafe.Pointer, capacity int)) string {
	buffer := make([]byte, 4096)
	describe(unsafe.Pointer(&buffer[0]), len(buffer))
	return C.GoString((*C.char)(unsafe.Pointer(&buffer[0])))
}

// List gives the items from 0 to count - 1, or nil if there are none.
func List[T any](count int, item func(index int) T) []T {
	var items []T
	for index := range count {
		items = append(items, item(index))
	}
	return items
}
