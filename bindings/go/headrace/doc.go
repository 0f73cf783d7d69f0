// Package headrace trains a model across pipeline stages, through libheadrace.
//
// Every rank joins a [World], describes the whole model as a [Graph], and makes an [Engine] of the
// two with a [Config]. The engine then asks a [Stage] for one [Work] item after another: a layer's
// forward or backward on one micro-batch. Micro-batches reach the first stage through a [Queue].
// A [Job] adds the rest of a trainer: it resumes, deals out rows, logs, saves and stops cleanly.
// The package models has ready-made layers.
//
// # Handles
//
// A value with a Close method holds C memory until it is closed. Handles may be closed in any
// order, twice, and from any goroutine. Close returns nil and does not wait for calls in progress;
// the memory is freed when the last of them returns. Later calls fail with [ErrClosed], and
// accessors answer -1, false, NaN or nothing. There are no finalizers, because the collector cannot
// see the slices that still point into a handle's memory.
//
// # Goroutines
//
// A handle is for one goroutine at a time, on any thread, unless its documentation says otherwise.
// Calls that overlap fail with [ErrBusy].
//
// # Contexts
//
// Every rank must make a collective call, in the same order. One rank cannot leave such a call
// alone, so a context that is done before or during it only asks all ranks to stop, and the call
// goes on. They learn of that at the same step. A [Job] then saves and ends. Without one, the next
// [Engine.Train] or [Engine.Evaluate] gives [ErrStopped] on every rank, if its context is one that
// can end; and the engine can still save.
//
// The second time, when a fresh context ends during a later call, the job is canceled on all ranks,
// and the local error wraps the context's. So it is at once while the world has no engine.
// [Engine.Next], [Queue.Push] and [AwaitMemoryRequest] just stop waiting.
package headrace
