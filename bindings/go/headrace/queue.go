package headrace

// #include <headrace/queue.h>
import "C"

import (
	"context"
	"errors"
	"unsafe"

	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// A Batch holds the tensors of one micro-batch on their way into a [Queue]. It can be filled and
// pushed again and again, and reuses its memory.
type Batch struct{ handle }

// NewBatch returns an empty batch.
func NewBatch() (*Batch, error) {
	return obtain(func(*abi.Call) *Batch {
		var made *C.headrace_batch
		check(C.headrace_batch_new(&made))
		batch := new(Batch)
		abi.Adopt(batch, "batch", unsafe.Pointer(made), func() { C.headrace_batch_free(made) })
		return batch
	})
}

func (b *Batch) in(call *abi.Call) *C.headrace_batch {
	return (*C.headrace_batch)(abi.Use(call, b))
}

// Close frees the batch. What it has pushed stays in the queue.
func (b *Batch) Close() error {
	abi.Close(b)
	return nil
}

// Set copies a tensor from CPU memory, replacing any of that name. "" is layer 0's unnamed input.
func (b *Batch) Set(name string, tensor Tensor) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_batch_set(b.in(call), text(name), tensor.in(call)))
	})
}

// SetSamples says how many samples the batch holds; by default, train_micro_batch_size_per_gpu.
func (b *Batch) SetSamples(samples int) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_batch_set_samples(b.in(call), C.int64_t(samples)))
	})
}

// SetTokens says how many tokens the batch holds, for the counter "tokens".
func (b *Batch) SetTokens(tokens int) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_batch_set_tokens(b.in(call), C.int64_t(tokens)))
	})
}

// A Queue carries micro-batches to the first stage of one replica. Any goroutines may use it at once.
//
// A run starts once the queue holds as many micro-batches as the run's limit, or the end of the
// data, or a promise of the rest.
type Queue struct{ handle }

// NewQueue returns a queue with room for capacity micro-batches, or for more while a run waits to
// count them.
func NewQueue(capacity int) (*Queue, error) {
	return obtain(func(*abi.Call) *Queue {
		var made *C.headrace_queue
		check(C.headrace_queue_new(C.int64_t(capacity), &made))
		queue := new(Queue)
		abi.Adopt(queue, "queue", unsafe.Pointer(made), func() { C.headrace_queue_free(made) })
		return queue
	})
}

func (q *Queue) in(call *abi.Call) *C.headrace_queue {
	return (*C.headrace_queue)(abi.Use(call, q))
}

// Close stops the queue and frees it.
func (q *Queue) Close() error {
	// A call that holds the queue may be waiting for pushes. Only a second Close makes Stop fail.
	_ = q.Stop()
	abi.Close(q)
	return nil
}

// Push moves a batch's contents into the queue, and waits while the queue is full. If ctx is done
// and there is no room, it returns ctx's error and leaves the batch as it was. So a rank that feeds
// itself can still take the step at which all stop.
//
// Once the job has failed, a push to a full queue fails with [ErrCanceled], and quotes the cause.
func (q *Queue) Push(ctx context.Context, batch *Batch) error {
	for {
		err := invoke(func(call *abi.Call) {
			check(C.headrace_queue_push(q.in(call), batch.in(call), pollMilliseconds))
		})
		if !errors.Is(err, ErrTimeout) {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

// EndData marks the end of the data, after any promised pushes. Runs stop short at the mark. The
// first that finds every replica there has [Result.IsEndOfData], and the queue then serves again.
func (q *Queue) EndData() error {
	return invoke(func(call *abi.Call) { check(C.headrace_queue_end_data(q.in(call))) })
}

// Promise promises more pushes before the next end of data, so that a run can start early.
func (q *Queue) Promise(count int) error {
	return invoke(func(call *abi.Call) { check(C.headrace_queue_promise(q.in(call), C.int64_t(count))) })
}

// Stop makes every push, waiting or later, fail with [ErrCanceled]. Runs can take what the queue
// holds, and one that needs more fails.
func (q *Queue) Stop() error {
	return invoke(func(call *abi.Call) { check(C.headrace_queue_close(q.in(call))) })
}

// Len returns the number of micro-batches that wait in the queue.
func (q *Queue) Len() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_queue_size(q.in(call)) })
}

// Consumed returns the number of micro-batches that runs have taken.
func (q *Queue) Consumed() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_queue_consumed(q.in(call)) })
}
