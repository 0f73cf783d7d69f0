/* A queue carries micro-batches from the host's loader to the first stage of one replica.
 * Any threads may use a queue at once.
 *
 * A run starts once the queue holds as many micro-batches as the run's limit, or the end of the
 * data, or a promise of the rest.
 */
#ifndef HEADRACE_QUEUE_H
#define HEADRACE_QUEUE_H

#include <headrace/batch.h>
#include <headrace/error.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct headrace_queue headrace_queue;

/* A queue with room for `capacity` micro-batches, or for more while a run waits to count them. */
headrace_error* headrace_queue_new(int64_t capacity, headrace_queue** queue);

/* Closes it too. No other thread may still be using the handle. */
void headrace_queue_free(headrace_queue* queue);

/* Moves the contents of `batch` into the queue, leaving it empty. Blocks while the queue is full,
 * for at most `timeout_ms`, then fails with HEADRACE_ERROR_TIMEOUT and leaves `batch` as it was.
 * With a negative timeout it blocks until there is room or the queue is closed.
 *
 * Once the job has failed, a push to a full queue fails with HEADRACE_ERROR_CANCELLED and the
 * cause. The job here is that of the last run that was given this queue. Before any such run, all
 * jobs of the process must have failed. */
headrace_error* headrace_queue_push(headrace_queue* queue, headrace_batch* batch,
                                    int64_t timeout_ms);

/* Marks the end of the data, after any promised pushes. Runs stop short at the mark. The first run
 * that finds every replica at its mark reports the end of data and removes it, and the queue serves
 * again. */
headrace_error* headrace_queue_end_data(headrace_queue* queue);

/* Promises `count` more pushes before the next end of data, so that a run can start early. */
headrace_error* headrace_queue_promise(headrace_queue* queue, int64_t count);

/* Makes every push, waiting or later, fail with HEADRACE_ERROR_CANCELLED: the way to stop a loader
 * thread. Runs can take what the queue holds; one that needs more fails. */
headrace_error* headrace_queue_close(headrace_queue* queue);

/* The micro-batches that wait in the queue, and those that runs have taken from it. */
int64_t headrace_queue_size(const headrace_queue* queue);
int64_t headrace_queue_consumed(const headrace_queue* queue);

#ifdef __cplusplus
}
#endif

#endif
