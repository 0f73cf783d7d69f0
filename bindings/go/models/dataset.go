package models

// #include <headrace/dataset.h>
import "C"

import (
	"context"
	"io"
	"unsafe"

	"headrace.invalid/headrace.git/bindings/go/headrace"
	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// A Dataset cuts a token file into micro-batches, and reads rows as they are needed. It reads
// safetensors with input_ids and perhaps labels and attention_mask, NumPy's .npy, and llm.c's and
// Megatron's .bin. Any other .bin is a stream of uint16, and any other file is text, as bytes. What
// is evidently something else is refused.
//
// JSON Lines has those three keys in a record on each line. A record is a row of any length up to a
// limit, and micro-batches are packed.
//
// A pass visits each row once. Its micro-batches are dealt to the replicas in turn, so a step sees
// the same rows under any layout.
type Dataset struct{ handle }

// OpenDataset opens a file for a model with this vocabulary and this many positions. A row has that
// many predictions; 0 means positions for a stream, and the file's own length for a table. For
// records it is the limit, and 0 means positions. The data set starts at pass 0, unshuffled, with
// one replica and one row a micro-batch.
func OpenDataset(path string, vocabulary, positions, predictions int) (dataset *Dataset, err error) {
	err = invoke(func(*abi.Call) {
		var made *C.headrace_dataset
		check(C.headrace_dataset_open(text(path), C.int64_t(vocabulary), C.int64_t(positions),
			C.int64_t(predictions), &made))
		dataset = adoptDataset(made)
	})
	return dataset, err
}

// OpenDatasetAs is [OpenDataset] for a file with no header whose format is known: "text", which
// takes its very bytes, or a stream of little-endian integers, such as "uint32" or "int64".
func OpenDatasetAs(path, format string, vocabulary, positions, predictions int) (dataset *Dataset, err error) {
	err = invoke(func(*abi.Call) {
		var made *C.headrace_dataset
		check(C.headrace_dataset_open_as(text(path), text(format), C.int64_t(vocabulary),
			C.int64_t(positions), C.int64_t(predictions), &made))
		dataset = adoptDataset(made)
	})
	return dataset, err
}

// NeedsTokenizer reports whether the file must go through "headrace tokenize" before it can be opened.
// The format is as for [OpenDatasetAs], or "".
func NeedsTokenizer(path, format string, vocabulary int) (bool, error) {
	var needs C.int32_t
	err := invoke(func(*abi.Call) {
		check(C.headrace_dataset_needs_tokenizer(text(path), textOrNull(format), C.int64_t(vocabulary), &needs))
	})
	return needs != 0, err
}

func adoptDataset(made *C.headrace_dataset) *Dataset {
	dataset := new(Dataset)
	abi.Adopt(dataset, "data set", unsafe.Pointer(made), func() { C.headrace_dataset_free(made) })
	return dataset
}

func (d *Dataset) in(call *abi.Call) *C.headrace_dataset {
	return (*C.headrace_dataset)(abi.Use(call, d))
}

// Close closes the file.
func (d *Dataset) Close() error {
	abi.Close(d)
	return nil
}

// Rows returns the number of rows in a pass.
func (d *Dataset) Rows() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_dataset_rows(d.in(call)) })
}

// Predictions returns the number of predictions in the longest row.
func (d *Dataset) Predictions() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_dataset_predictions(d.in(call)) })
}

// Tokens returns the number of tokens in a pass's micro-batches.
func (d *Dataset) Tokens() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_dataset_tokens(d.in(call)) })
}

// Labels returns how many targets count in a pass. For a table, the ignored ones are included.
func (d *Dataset) Labels() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_dataset_labels(d.in(call)) })
}

// IsPacked reports whether the file has records, whose micro-batches are packed.
func (d *Dataset) IsPacked() bool {
	return abi.Ask(false, func(call *abi.Call) bool { return C.headrace_dataset_is_packed(d.in(call)) != 0 })
}

// LongRecordCount returns how many records are over the limit, whatever is done with them.
func (d *Dataset) LongRecordCount() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_dataset_long_record_count(d.in(call)) })
}

// A Treatment says what to do with a record that is over the limit.
type Treatment int32

const (
	// Cut keeps its beginning.
	Cut Treatment = C.HEADRACE_LONG_RECORDS_CUT
	// Drop leaves it out.
	Drop Treatment = C.HEADRACE_LONG_RECORDS_DROP
)

// SetLongRecords says what to do with long records, without which a data set that has any fails to
// check and to read. It goes back to the beginning of the pass. No other goroutine may be using the
// data set.
func (d *Dataset) SetLongRecords(treatment Treatment) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_dataset_set_long_records(d.in(call), C.int32_t(treatment)))
	})
}

// ReadRow returns a row, counted in the file's order: its ids without padding, and a label for each,
// unshifted.
func (d *Dataset) ReadRow(row int) (ids, labels []int64, err error) {
	var length C.int64_t
	err = invoke(func(call *abi.Call) {
		capacity := C.headrace_dataset_predictions(d.in(call)) + 1
		ids, labels = make([]int64, capacity), make([]int64, capacity)
		check(C.headrace_dataset_read_row(d.in(call), C.int64_t(row), firstToken(ids), firstToken(labels),
			capacity, &length))
	})
	return ids[:length], labels[:length], err
}

// Description returns how the file is read, as a phrase such as "a stream of uint32 tokens".
func (d *Dataset) Description() string {
	return askText(func(call *abi.Call) *C.char { return C.headrace_dataset_description(d.in(call)) })
}

// Fingerprint returns a hash of every byte of the file, which is the same in every version. The
// first call may read them all.
func (d *Dataset) Fingerprint() (uint64, error) {
	var hash C.uint64_t
	err := invoke(func(call *abi.Call) { check(C.headrace_dataset_fingerprint(d.in(call), &hash)) })
	return uint64(hash), err
}

// Remaining returns the number of micro-batches that this replica has left in the pass.
func (d *Dataset) Remaining() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_dataset_remaining(d.in(call)) })
}

// MostTokens returns the tokens in the largest micro-batch, as they are now dealt and shuffled,
// among the first rows of all passes.
func (d *Dataset) MostTokens(rows int) (int, error) {
	var tokens C.int64_t
	err := invoke(func(call *abi.Call) { check(C.headrace_dataset_most_tokens(d.in(call), C.int64_t(rows), &tokens)) })
	return int(tokens), err
}

// Check reads the whole file, to find now any token outside the vocabulary.
func (d *Dataset) Check() error {
	return invoke(func(call *abi.Call) { check(C.headrace_dataset_check(d.in(call))) })
}

// Shuffle gives each pass an order of its own, which depends only on seed and the pass's number.
func (d *Dataset) Shuffle(seed uint64) error {
	return invoke(func(call *abi.Call) { check(C.headrace_dataset_shuffle(d.in(call), C.uint64_t(seed))) })
}

// Deal cuts passes into micro-batches of that many rows, and takes those of one of the replicas.
func (d *Dataset) Deal(rows, replica, replicas int) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_dataset_deal(d.in(call), C.int64_t(rows), narrow(replica), narrow(replicas)))
	})
}

// SeekRow goes to the place in a pass at which the replicas together have taken that many rows.
func (d *Dataset) SeekRow(pass, rows int) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_dataset_seek(d.in(call), C.int64_t(pass), C.int64_t(rows)))
	})
}

// Next puts this replica's next micro-batch in batch, or returns [io.EOF] at the end of the pass.
// It fails if the file's contents have changed.
func (d *Dataset) Next(batch *headrace.Batch) error {
	if d.Remaining() == 0 {
		return io.EOF
	}
	return invoke(func(call *abi.Call) {
		check(C.headrace_dataset_next(d.in(call), (*C.headrace_batch)(abi.Use(call, batch))))
	})
}

// Feed pushes the rest of the pass and then the end of the data. It waits while the queue is full,
// so run it on a goroutine of its own. If it fails it stops the queue, so that no run waits for it.
func (d *Dataset) Feed(ctx context.Context, queue *headrace.Queue) error {
	err := d.pushAll(ctx, queue)
	if err != nil {
		_ = queue.Stop() // The first error is the one to report.
	}
	return err
}

func (d *Dataset) pushAll(ctx context.Context, queue *headrace.Queue) error {
	batch, err := headrace.NewBatch()
	if err != nil {
		return err
	}
	defer batch.Close()
	var remaining int
	err = invoke(func(call *abi.Call) { remaining = int(C.headrace_dataset_remaining(d.in(call))) })
	if err != nil {
		return err
	}
	// With the end known from the start, runs begin early and the last step closes its window.
	if err := queue.Promise(remaining); err != nil {
		return err
	}
	if err := queue.EndData(); err != nil {
		return err
	}
	for range remaining {
		if err := d.Next(batch); err != nil {
			return err
		}
		if err := queue.Push(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}
