/* A batch holds the tensors of one micro-batch on their way into a queue. */
#ifndef HEADRACE_BATCH_H
#define HEADRACE_BATCH_H

#include <headrace/error.h>
#include <headrace/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct headrace_batch headrace_batch;

/* An empty batch. It can be filled and pushed again and again, and reuses its memory. */
headrace_error* headrace_batch_new(headrace_batch** batch);
void headrace_batch_free(headrace_batch* batch);

/* Copies `tensor`, which is in CPU memory, replacing any of that name. A null name is layer 0's
 * unnamed input. An engine on a GPU uploads it. */
headrace_error* headrace_batch_set(headrace_batch* batch, const char* name, const DLTensor* tensor);

/* Says how many samples the batch holds. The default is train_micro_batch_size_per_gpu, or 1. */
headrace_error* headrace_batch_set_samples(headrace_batch* batch, int64_t samples);

/* Says how many tokens it holds, for the counter "tokens". The default is 0. */
headrace_error* headrace_batch_set_tokens(headrace_batch* batch, int64_t tokens);

#ifdef __cplusplus
}
#endif

#endif
