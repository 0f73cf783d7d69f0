/* A job runs the training loop around an engine. It resumes from its folder, tells the host what to
 * do next and with which rows, logs, saves on schedule and stops cleanly. docs/jobs.md shows the
 * loop and describes the files.
 *
 * All ranks make a job, and set it up with the same arguments. It may be freed before or after its
 * engine, but once the engine is freed, headrace_job_begin and headrace_job_next fail with
 * HEADRACE_ERROR_ORDER. Those two use the engine, so no other thread may be using it meanwhile.
 */
#ifndef HEADRACE_JOB_H
#define HEADRACE_JOB_H

#include <headrace/checkpoint.h>
#include <headrace/engine.h>
#include <headrace/error.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct headrace_job headrace_job;

/* ---- Setting up ---- */

enum {
  /* From headrace_job_begin until the job is freed, SIGINT and SIGTERM ask it to stop, with their
   * number as the reason, and a second one kills the process. A host whose language has its own
   * handlers calls headrace_engine_request_stop from those instead. */
  HEADRACE_JOB_CATCH_SIGNALS = 1,
  /* Make headrace_job_next give HEADRACE_TASK_PREPARE_SAVE before each save. */
  HEADRACE_JOB_ANNOUNCE_SAVES = 2,
  /* Do not save merely because the job is done. For a host that saves the final weights itself. */
  HEADRACE_JOB_NO_FINAL_CHECKPOINT = 4,
  /* Make headrace_job_next give HEADRACE_TASK_ADOPT_LAYERS after each move. */
  HEADRACE_JOB_ANNOUNCE_MOVES = 8
};

/* Makes a job whose files are in `folder`, which only rank 0 need see. No file is touched until
 * headrace_job_begin. `flags` are HEADRACE_JOB_ values. */
headrace_error* headrace_job_new(headrace_engine* engine, const char* folder, uint32_t flags,
                                 headrace_job** job);

/* Unlocks the folder, and restores any signal handlers that the job replaced. It saves nothing. */
void headrace_job_free(headrace_job* job);

/* The next five functions must be called before headrace_job_begin. */

/* Ends the job at step `steps`, or after `epochs` passes over its rows, whichever comes first. 0
 * means no such limit. With neither limit, the job makes one pass. */
headrace_error* headrace_job_set_length(headrace_job* job, int64_t steps, int64_t epochs);

/* Says that the training data has `rows` rows, which the job then deals out through
 * headrace_job_rows. If `shuffle` is not 0, each epoch has an order of its own. That depends only
 * on headrace.seed and the epoch, and is the order of headrace_dataset_shuffle. Without this call
 * the host chooses its own data, and finds its place in it by headrace_job_step. */
headrace_error* headrace_job_set_data(headrace_job* job, int64_t rows, int32_t shuffle);

/* Asks for an evaluation after every step that is a multiple of `interval`, or if that is 0, only
 * after the last step. The job deals out the `rows` rows of the evaluation data in order. If `rows`
 * is 0, the host chooses its own. */
headrace_error* headrace_job_set_evaluation(headrace_job* job, int64_t rows, int64_t interval);

/* Saves after every step that is a multiple of `interval`, and after that step's evaluation. With
 * 0, the default, it saves only when it stops or is done. */
headrace_error* headrace_job_set_save_interval(headrace_job* job, int64_t interval);

/* States something that must be the same for the job to resume, such as a hash of its data. A
 * checkpoint that has another value for `name`, or none, is refused. Only rank 0's facts count. */
headrace_error* headrace_job_set_fact(headrace_job* job, const char* name, const char* value);

/* Locks the folder, and loads its newest whole checkpoint, if it has one. A checkpoint is refused
 * if its model, its number of rows, its shuffling or its facts differ from the job's. If the config
 * has no scheduler.params.total_num_steps, the learning rate's scheduler gets the job's length.
 *
 * `from` is usually null. To go back to an earlier checkpoint of this job, give its name or its
 * path. For that purpose this function may also be called again, in place of headrace_job_next. No
 * file changes until the next headrace_job_next, so the host can still reject the checkpoint.
 *
 * `checkpoint`, which may be null, receives what was loaded, or null if nothing was. Its blob is
 * the one that was given to headrace_job_set_blob. Collective, after the host has set its
 * parameters and added its buffers; blocks. */
headrace_error* headrace_job_begin(headrace_job* job, const char* from,
                                   headrace_checkpoint** checkpoint);

/* ---- The loop ---- */

enum {
  /* Train for exactly one step. */
  HEADRACE_TASK_TRAIN = 1,
  /* Run an evaluation. If the host runs several, the first is the job's. */
  HEADRACE_TASK_EVALUATE = 2,
  /* The job is about to save, or to end. The host may update its blob and buffers, or check the
   * weights and give up. Only with HEADRACE_JOB_ANNOUNCE_SAVES. */
  HEADRACE_TASK_PREPARE_SAVE = 3,
  /* The last step is done and saved. */
  HEADRACE_TASK_DONE = 4,
  /* A rank asked to stop before the last step, and the step that was reached is saved. */
  HEADRACE_TASK_STOPPED = 5,
  /* Layers have moved, as headrace_engine_layer_change tells. The host sets up those that it has
   * gained; the built-in layers do so by themselves. Only with HEADRACE_JOB_ANNOUNCE_MOVES. */
  HEADRACE_TASK_ADOPT_LAYERS = 6
};

/* Finishes the last task and gives the next. It logs the step or evaluation that the host has just
 * run, saves or rebalances if that is due, and sets `task` to a HEADRACE_TASK_ value. It fails, and
 * changes nothing, if the host has not done the last task. Before the call the host may do more
 * than the task, such as evaluate, change its buffers or set the rate, and a save at this step
 * includes those changes.
 *
 * A checkpoint that cannot be written gives only a warning, unless it is the job's last. Then this
 * call fails with HEADRACE_ERROR_FILE or HEADRACE_ERROR_MEMORY, and the next call gives the task
 * that ends the job. Weights that have diverged are never saved, and a job that ends with such
 * weights fails with HEADRACE_ERROR_OVERFLOW. Collective, between windows; blocks while it
 * saves. */
headrace_error* headrace_job_next(headrace_job* job, int32_t* task);

/* The `limit` to pass to headrace_engine_train or headrace_engine_evaluate, so that one run does
 * the task. It is the same on all ranks. For an evaluation whose rows the job does not know, it is
 * gradient_accumulation_steps. */
int64_t headrace_job_limit(const headrace_job* job);

/* The number of micro-batches that this rank must push for the task, which is 0 unless it has layer
 * 0. Where the job deals out rows, an epoch's last step and an evaluation may have fewer than the
 * limit. The run then takes just those, so the host need not mark an end of data. */
int64_t headrace_job_micro_batches(const headrace_job* job);

/* Lends the indices of the rows that make up one of those micro-batches. They stay valid until the
 * next call that changes the job, which includes the next call of this function. There are
 * train_micro_batch_size_per_gpu of them, or 1 if that is not set, but the data's last micro-batch
 * may have fewer. A step has the same rows on any layout. */
headrace_error* headrace_job_rows(headrace_job* job, int64_t micro_batch, const int64_t** rows,
                                  int64_t* count);

/* Makes the job save once the present step and its evaluation are over. With a `name`, the
 * checkpoint is kept as by headrace_engine_save_named; `name` may be null. All ranks must call it
 * with the same arguments. */
headrace_error* headrace_job_request_save(headrace_job* job, const char* name);

/* Gives state of the host's own, of up to 32 MiB, to be stored in every later checkpoint. Only rank
 * 0's counts. When headrace_job_begin loads a checkpoint, that checkpoint's blob replaces this
 * one. */
headrace_error* headrace_job_set_blob(headrace_job* job, const void* blob, int64_t blob_size);

/* ---- Progress, as of the latest headrace_job_begin or headrace_job_next ---- */

/* The number of steps that are done, and the number at which the job will end. */
int64_t headrace_job_step(const headrace_job* job);
int64_t headrace_job_last_step(const headrace_job* job);

/* The next step's epoch, from 0, and how many rows of that epoch the replicas have taken together.
 * Both are 0 without headrace_job_set_data. */
int64_t headrace_job_epoch(const headrace_job* job);
int64_t headrace_job_rows_taken(const headrace_job* job);

/* The time that its steps have taken in this process: the sum of their step_seconds. */
double headrace_job_seconds(const headrace_job* job);

/* The reason that a rank gave for stopping, or 0. A host that a signal has stopped should exit with
 * 128 plus this. */
int32_t headrace_job_stop_reason(const headrace_job* job);

/* On rank 0, the warnings of that latest call, each a line with its newline; usually none. The job
 * has already printed them on standard error, unless headrace.print_log is false. */
const char* headrace_job_warnings(const headrace_job* job);

#ifdef __cplusplus
}
#endif

#endif
