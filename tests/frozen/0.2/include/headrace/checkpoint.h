/* Checkpoints: all that training depends on, in files that load on any stages, replicas, schedule
 * and ZeRO stage. Only rank 0 need see their folder. docs/checkpoints.md has the format.
 *
 * If a file cannot be written or read on any rank, all ranks get that error, and the engine and the
 * earlier checkpoints stay as they were. Only a file that fails after it was checked, when a load
 * is half done, ends the job.
 */
#ifndef HEADRACE_CHECKPOINT_H
#define HEADRACE_CHECKPOINT_H

#include <headrace/engine.h>
#include <headrace/error.h>
#include <headrace/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What was loaded. It does not change, and outlives its engine. */
typedef struct headrace_checkpoint headrace_checkpoint;

/* Registers contiguous memory of the host's, such as a layer's running statistics, to be saved and
 * loaded under a model-wide name. The memory must stay valid until the engine is freed. A save
 * takes each replica's copy, from the first stage that has added the buffer. A load fills the
 * buffer on every rank that has added it; a replica that the checkpoint lacks gets replica 0's
 * copy.
 *
 * If a checkpoint that has this buffer was loaded earlier, this call fills the buffer at once, or
 * fails if there has been a run since that load. A name that begins with "headrace.optimizer."
 * marks an optimizer's state, which HEADRACE_LOAD_WEIGHTS_ONLY leaves alone. */
headrace_error* headrace_engine_add_buffer(headrace_engine* engine, const char* name,
                                           const DLTensor* tensor);

/* Like headrace_engine_add_buffer, for a buffer that belongs to one of this rank's layers and moves
 * with it. Once the layer has moved away, the engine no longer uses this memory. The rank that
 * gains the layer must call this before its next run, save, load or move, and the call fills its
 * memory with the values that came with the layer. */
headrace_error* headrace_engine_add_layer_buffer(headrace_engine* engine, int32_t layer,
                                                 const char* name, const DLTensor* tensor);

/* Adds a checkpoint to `folder`, and removes all but those of the last headrace.checkpoints_kept
 * steps that were saved, the one with the best recent loss, and those with names. It holds rank 0's
 * `blob`, of up to 64 MiB, which may be null if its size is 0.
 *
 * Collective, between windows. Blocks while it copies this rank's share of the state; a thread then
 * writes the copy while training goes on. It first awaits any earlier save, and if that one failed,
 * returns its error and saves nothing. Under ZeRO 3 or offload, or where a copy would not fit, it
 * makes none, and blocks until the files are written. */
headrace_error* headrace_engine_save(headrace_engine* engine, const char* folder, const void* blob,
                                     int64_t blob_size);

/* Like headrace_engine_save, but the checkpoint is kept until another is saved under the same name,
 * and does not count towards headrace.checkpoints_kept. `name` has at most 128 bytes, and no slash
 * or control character. */
headrace_error* headrace_engine_save_named(headrace_engine* engine, const char* folder,
                                           const char* name, const void* blob, int64_t blob_size);

/* Blocks until the latest save, if any, is on the disk, and returns its error. Collective, between
 * runs. Freeing the engine, or calling exit(), waits for the save too, and prints any failure on
 * standard error. */
headrace_error* headrace_engine_await_save(headrace_engine* engine);

enum {
  /* If there is no checkpoint, load nothing and write null, rather than fail. */
  HEADRACE_LOAD_IF_PRESENT = 1,
  /* Load only parameters and buffers, as for evaluating or for training anew. */
  HEADRACE_LOAD_WEIGHTS_ONLY = 2,
  /* Leave out the optimizer's state, which starts anew. It may be another optimizer. */
  HEADRACE_LOAD_NEW_OPTIMIZER = 4,
  /* Start the scheduler anew, and leave out any rate or length that the host had set. */
  HEADRACE_LOAD_NEW_SCHEDULER = 8,
  /* Skip the parameters and buffers that only the model has, or only the checkpoint. */
  HEADRACE_LOAD_NOT_STRICT = 16
};

/* Loads the newest whole checkpoint in `folder`, or the one that `folder` itself is: parameters,
 * master weights, optimizer state, loss scale, counters, seed, live controls and buffers. The
 * counter "samples" then tells how much data was consumed. With its next step, the monitors set
 * aside their points for later steps. `flags` are HEADRACE_LOAD_ values, and `checkpoint` may be
 * null.
 *
 * Collective, between windows, and after any headrace_engine_bind_parameter; blocks. */
headrace_error* headrace_engine_load(headrace_engine* engine, const char* folder, uint32_t flags,
                                     headrace_checkpoint** checkpoint);

/* Like headrace_engine_load, for the checkpoint in `folder` that was saved under `name`. */
headrace_error* headrace_engine_load_named(headrace_engine* engine, const char* folder,
                                           const char* name, uint32_t flags,
                                           headrace_checkpoint** checkpoint);

void headrace_checkpoint_free(headrace_checkpoint* checkpoint);

/* The checkpoint's own folder. */
const char* headrace_checkpoint_path(const headrace_checkpoint* checkpoint);

/* The headrace.seed with which the job began. The engine goes on with it, not the config's. */
int64_t headrace_checkpoint_seed(const headrace_checkpoint* checkpoint);

const void* headrace_checkpoint_blob(const headrace_checkpoint* checkpoint);
int64_t headrace_checkpoint_blob_size(const headrace_checkpoint* checkpoint);

/* A line, with its newline, for each newer checkpoint that was damaged; usually none. */
const char* headrace_checkpoint_warnings(const headrace_checkpoint* checkpoint);

#ifdef __cplusplus
}
#endif

#endif
