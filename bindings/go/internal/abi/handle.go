package abi

import (
	"errors"
	"sync"
	"unsafe"
)

// ErrClosed is the cause of a call's failure on a closed handle.
var ErrClosed = errors.New("use of a closed handle")

// A Handle counts the calls that are using a C object, so that closing it at any time from any
// goroutine never frees the object under one of them.
//
// It has no exported methods, because a public type that embeds it would show them.
type Handle struct {
	pointer unsafe.Pointer
	noun    string
	free    func()  // Nil if the object is borrowed.
	lender  *Handle // Nil if it is owned.

	stop Stop // Only an engine uses it.

	mutex  sync.Mutex
	users  int
	closed bool
}

// An Owner is a pointer to a type that embeds a Handle.
type Owner interface {
	base() *Handle
}

func (h *Handle) base() *Handle { return h }

// Adopt makes a new owner responsible for a C object.
func Adopt(owner Owner, noun string, pointer unsafe.Pointer, free func()) {
	*owner.base() = Handle{pointer: pointer, noun: noun, free: free}
}

// Borrow gives a new owner a C object that lives no longer than its lender.
func Borrow(owner Owner, noun string, pointer unsafe.Pointer, lender Owner) {
	*owner.base() = Handle{pointer: pointer, noun: noun, lender: lender.base()}
}

// Close refuses new calls, and has the object freed once the calls in progress have returned.
func Close(owner Owner) {
	h := owner.base()
	h.mutex.Lock()
	isLast := !h.closed && h.users == 0
	h.closed = true
	h.mutex.Unlock()
	if isLast && h.free != nil {
		h.free()
	}
}

// IsOpen reports whether neither the owner nor its lender has been closed.
func IsOpen(owner Owner) bool {
	h := owner.base()
	h.mutex.Lock()
	closed := h.closed
	h.mutex.Unlock()
	return !closed && (h.lender == nil || IsOpen(h.lender))
}

// Retain keeps the C object of an owner that a call holds from being freed until release is called,
// even if the owner is closed.
func Retain(owner Owner) (release func()) {
	h := owner.base()
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.users++
	return h.release
}

func (h *Handle) acquire() bool {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.closed {
		return false
	}
	h.users++
	return true
}

func (h *Handle) release() {
	h.mutex.Lock()
	h.users--
	isLast := h.closed && h.users == 0
	h.mutex.Unlock()
	if isLast && h.free != nil {
		h.free()
	}
}
