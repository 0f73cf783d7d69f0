/* Token files as micro-batches for the built-in language models, in libheadrace-models. The
 * conventions of headrace.h hold here too, but it does not include this header.
 *
 * A file's header tells its format, or else its name does:
 *
 * - Safetensors has integer `input_ids` [rows, length], and optional `labels` of that shape, in
 *   which -100 is ignored. Labels are shifted here, so a row gives length - 1 predictions. Tokens
 *   whose `attention_mask` is 0 are taken out, and the row is filled up with ignored targets.
 * - NumPy's `.npy` has integers: a stream, or [rows, length].
 * - llm.c's `.bin`, and Megatron's `.bin` with its `.idx`, are streams.
 * - Any other `.bin` is a stream of little-endian uint16 tokens.
 * - Anything else is text: a stream of bytes, for a vocabulary of 256.
 *
 * A file that is evidently something else, such as an archive or wider tokens, is refused.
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
 * means `positions` for a stream, and the file's own length otherwise. Checks no tokens. The data
 * set starts at the beginning of pass 0, unshuffled, with one replica and one row a micro-batch. */
headrace_error* headrace_dataset_open(const char* path, int64_t vocabulary, int64_t positions,
                                      int64_t predictions, headrace_dataset** dataset);

/* The same, for a file with no header whose `format` is known: "text", which takes its very
 * bytes, or a stream of little-endian "uint8", "uint16", "uint32", "uint64", "int8", "int16",
 * "int32" or "int64". A file that has a header is read by that. Null states nothing. */
headrace_error* headrace_dataset_open_as(const char* path, const char* format, int64_t vocabulary,
                                         int64_t positions, int64_t predictions,
                                         headrace_dataset** dataset);

void headrace_dataset_free(headrace_dataset* dataset);

/* The rows in a pass, and the predictions in a row. */
int64_t headrace_dataset_rows(const headrace_dataset* dataset);
int64_t headrace_dataset_predictions(const headrace_dataset* dataset);

/* How the file is read, as a phrase such as "a stream of uint32 tokens with llm.c's header". It
 * lasts as long as the data set. */
const char* headrace_dataset_description(const headrace_dataset* dataset);

/* A hash of every byte of the file, or of Megatron's two, which is the same in every version. It
 * does not cover a stated format. Blocks while it reads them, the first time. Call it soon after
 * opening: until then, a file of over 64 MiB counts as changed if its modification time has. */
headrace_error* headrace_dataset_fingerprint(const headrace_dataset* dataset,
                                             uint64_t* fingerprint);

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
 * none remains, or if the file's contents have changed. Blocks while it reads, and first takes the
 * fingerprint if nothing has. */
headrace_error* headrace_dataset_next(headrace_dataset* dataset, headrace_batch* batch);

#ifdef __cplusplus
}
#endif

#endif
