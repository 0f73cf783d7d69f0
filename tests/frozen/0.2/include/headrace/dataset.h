/* Token files as micro-batches for the built-in language models, in libheadrace-models. The
 * conventions of headrace.h hold here too, but it does not include this header.
 *
 * A file's header tells its format, or else its name does:
 *
 * - Safetensors has integer `input_ids` [rows, length], and optional `labels` of that shape, in
 *   which -100 is ignored. Labels are shifted here, so a row gives length - 1 predictions. Tokens
 *   whose `attention_mask` is 0 are taken out, and the row is filled up with ignored targets.
 * - JSON Lines has a record on each line: an object with `input_ids` of any length, and optional
 *   `labels` and `attention_mask` as above. A record is one row.
 * - NumPy's `.npy` has integers: a stream, or [rows, length].
 * - llm.c's `.bin`, and Megatron's `.bin` with its `.idx`, are streams.
 * - Any other `.bin` is a stream of little-endian uint16 tokens.
 * - Anything else is text: a stream of bytes, for a vocabulary of 256.
 *
 * A file that is evidently something else, such as an archive or wider tokens, is refused. So are
 * conversations and other text that needs a tokenizer: `headrace tokenize` makes JSON Lines of
 * them.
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
#include <headrace/world.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct headrace_dataset headrace_dataset;

/* Opens a file for a model with this vocabulary and this many positions. `predictions` is T; 0
 * means `positions` for a stream, and the file's own length for a table. For records it is the most
 * that one may give, and 0 means `positions`. Records are read through and checked here, which
 * blocks, but other formats' tokens are not. The data set starts at the beginning of pass 0,
 * unshuffled, with one replica and one row a micro-batch. */
headrace_error* headrace_dataset_open(const char* path, int64_t vocabulary, int64_t positions,
                                      int64_t predictions, headrace_dataset** dataset);

/* Like headrace_dataset_open, with the format of a file that has no header. `format` is "text", for
 * one token a byte, or a stream of little-endian "uint8", "uint16", "uint32", "uint64", "int8",
 * "int16", "int32" or "int64". A file that has a header is still read as the header says. With a
 * null `format` this is headrace_dataset_open. */
headrace_error* headrace_dataset_open_as(const char* path, const char* format, int64_t vocabulary,
                                         int64_t positions, int64_t predictions,
                                         headrace_dataset** dataset);

/* Sets `needs` to 1 if the file must go through `headrace tokenize` first, because it holds text or
 * conversations, or records in a form that only the command reads. Sets it to 0 if the file can be
 * opened as it is, or if a tokenizer would not help. `format` is as for headrace_dataset_open_as.
 * For JSON Lines of ids, it blocks while it reads the whole file. */
headrace_error* headrace_dataset_needs_tokenizer(const char* path, const char* format,
                                                 int64_t vocabulary, int32_t* needs);

/* These two share a file that only rank 0 need have. Rank 0 opens it, calls
 * headrace_dataset_set_long_records if need be, and then calls the first function, while every
 * other rank calls the second. Collective; blocks while rank 0 computes the fingerprint.
 *
 * The other ranks get a data set with the same rows, which they shuffle, deal and seek by
 * themselves. When it is first read, it looks for a file with the same bytes at rank 0's path. If
 * there is none, it fetches each micro-batch from rank 0, as sharing.h describes, which works until
 * rank 0 frees its data set. */
headrace_error* headrace_dataset_share(headrace_dataset* dataset, headrace_world* world);
headrace_error* headrace_dataset_open_shared(headrace_world* world, headrace_dataset** dataset);

void headrace_dataset_free(headrace_dataset* dataset);

/* The rows in a pass, and the predictions in the longest. */
int64_t headrace_dataset_rows(const headrace_dataset* dataset);
int64_t headrace_dataset_predictions(const headrace_dataset* dataset);

/* The number of tokens in all micro-batches of a pass, and the number of their targets that count
 * towards the loss. For a file of [rows, length], both include padding and ignored labels. */
int64_t headrace_dataset_tokens(const headrace_dataset* dataset);
int64_t headrace_dataset_labels(const headrace_dataset* dataset);

/* Whether the file has records, which are packed end to end in each micro-batch. */
int32_t headrace_dataset_is_packed(const headrace_dataset* dataset);

/* The number of long records in the file: those that would give more predictions than the data set
 * was opened for. Cutting or dropping them does not change this number. */
int64_t headrace_dataset_long_record_count(const headrace_dataset* dataset);

enum {
  /* Keep the beginning of a long record. */
  HEADRACE_LONG_RECORDS_CUT = 1,
  /* Leave a long record out of the data set. */
  HEADRACE_LONG_RECORDS_DROP = 2
};

/* Says what to do with long records. `treatment` is a HEADRACE_LONG_RECORDS_ value. Until this is
 * called, a data set that has long records can be neither checked nor read. The data set goes back
 * to the beginning of the pass. No other thread may be using it. */
headrace_error* headrace_dataset_set_long_records(headrace_dataset* dataset, int32_t treatment);

/* Copies out one row, numbered in the file's order: its token ids without padding, and an unshifted
 * label for each. `ids` and `labels` each have room for `capacity` elements, and `length` receives
 * the number of tokens. A capacity of headrace_dataset_predictions plus 1 is always enough. */
headrace_error* headrace_dataset_read_row(const headrace_dataset* dataset, int64_t row,
                                          int64_t* ids, int64_t* labels, int64_t capacity,
                                          int64_t* length);

/* How the file is read, as a phrase such as "a stream of uint32 tokens with llm.c's header". It
 * lasts as long as the data set. */
const char* headrace_dataset_description(const headrace_dataset* dataset);

/* Computes a hash of every byte of the file, or of Megatron's two files. The hash is the same in
 * every version, and does not depend on the `format` that was stated. The first call blocks while
 * it reads. Call it soon after opening: until then, a file of over 64 MiB counts as changed
 * whenever its modification time changes. */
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

/* Finds the size, in tokens, of the largest micro-batch that any replica will get among the first
 * `rows` rows, starting at pass 0, with the present dealing and shuffling. It continues into later
 * passes, but looks at no more than about a million rows. Blocks while it goes through the lengths
 * of the records. */
headrace_error* headrace_dataset_most_tokens(const headrace_dataset* dataset, int64_t rows,
                                             int64_t* tokens);

/* Puts this replica's next micro-batch in `batch`: I64 token ids [rows, T] as the unnamed input,
 * I64 "targets" [rows, T], "labelled", and the counts of samples and of tokens, which is rows times
 * T. Records, each less its last token, are packed into one row with "offsets", as model.h
 * describes, and each is a sample. Fails if none remains, or if the file's contents have changed.
 * Blocks while it reads, and first takes the fingerprint if nothing has. */
headrace_error* headrace_dataset_next(headrace_dataset* dataset, headrace_batch* batch);

#ifdef __cplusplus
}
#endif

#endif
