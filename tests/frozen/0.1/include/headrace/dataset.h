/* Token files as micro-batches for the built-in language models, in libheadrace-models. The
 * conventions of headrace.h hold here too, but it does not include this header.
 *
 * A file's name tells its format:
 *
 * - `.safetensors` has integer `input_ids` [rows, length], and optional `labels` of that shape, in
 *   which -100 is ignored. Labels are shifted here, so a row gives length - 1 predictions.
 * - `.bin` is a stream of little-endian uint16 tokens.
 * - Anything else is a stream of bytes, for a vocabulary of 256.
 *
 * Row i of a stream, with T predictions a row, reads tokens iT to iT + T. What is left over at the
 * end is not used. Rows are read when they are needed, so memory does not grow with the file.
 *
 * A pass visits each row once. It is cut into micro-batches, the last of which may be short, and
 * these are dealt to the replicas in turn. So a step sees the same rows under any layout.
 */
#ifndef HEADRACE_DATASET_H
#define HEADRACE_DATASET_H

#include <headrace/batch.h>
#include <headrace/error.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct headrace_dataset headrace_dataset;

/* Opens a file for a model with this vocabulary and this many positions. `predictions` is T; 0
 * means `positions` for a stream, and the file's own length otherwise. Reads no tokens. The data
 * set starts at the beginning of pass 0, unshuffled, with one replica and one row a micro-batch. */
headrace_error* headrace_dataset_open(const char* path, int64_t vocabulary, int64_t positions,
                                      int64_t predictions, headrace_dataset** dataset);

void headrace_dataset_free(headrace_dataset* dataset);

/* The rows in a pass, and the predictions in a row. */
int64_t headrace_dataset_rows(const headrace_dataset* dataset);
int64_t headrace_dataset_predictions(const headrace_dataset* dataset);

/* Finds now any token outside the vocabulary, which would otherwise fail its micro-batch. Blocks
 * while it reads the whole file. */
headrace_error* headrace_dataset_check(const headrace_dataset* dataset);

/* Gives each pass an order of its own, which depends only on `seed` and the pass's number. */
headrace_error* headrace_dataset_shuffle(headrace_dataset* dataset, uint64_t seed);

/* Cuts passes into micro-batches of `rows`, and takes those of `replica` out of `replicas`. */
headrace_error* headrace_dataset_deal(headrace_dataset* dataset, int64_t rows, int32_t replica,
                                      int32_t replicas);

/* Goes to the place in a pass at which the replicas together have taken `rows` rows. */
headrace_error* headrace_dataset_seek(headrace_dataset* dataset, int64_t pass, int64_t rows);

/* The micro-batches that this replica has left in the pass. */
int64_t headrace_dataset_remaining(const headrace_dataset* dataset);

/* Puts this replica's next micro-batch in `batch`: I64 token ids [rows, T] as the unnamed input,
 * I64 "targets" [rows, T], and the counts of samples and of tokens, which is rows times T. Fails if
 * none remains. Blocks while it reads. */
headrace_error* headrace_dataset_next(headrace_dataset* dataset, headrace_batch* batch);

#ifdef __cplusplus
}
#endif

#endif
