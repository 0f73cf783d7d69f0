/* An engine is one rank's share of a pipeline: it decides what runs when, moves the tensors, keeps
 * and reduces the gradients, updates the parameters and keeps count.
 *
 * A failure on any rank poisons the engine on every rank, and later calls repeat the first cause.
 * No wait for a peer or a queue lasts longer than headrace.wait_limit_seconds.
 */
#ifndef HEADRACE_ENGINE_H
#define HEADRACE_ENGINE_H

#include <headrace/config.h>
#include <headrace/error.h>
#include <headrace/graph.h>
#include <headrace/queue.h>
#include <headrace/result.h>
#include <headrace/tensor.h>
#include <headrace/work.h>
#include <headrace/world.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct headrace_engine headrace_engine;

/* ---- Setting up ---- */

/* Checks that all ranks have the same graph and config, plans, and gives each stage its layers.
 * Collective; blocks. */
headrace_error* headrace_engine_new(headrace_world* world, const headrace_config* config,
                                    const headrace_graph* graph, headrace_engine** engine);

/* Freeing an engine during a run cancels the job. */
void headrace_engine_free(headrace_engine* engine);

/* The size of an axis of the topology, "stage" or "replica", and this rank's index along it. */
int32_t headrace_engine_axis_size(const headrace_engine* engine, const char* axis);
int32_t headrace_engine_axis_index(const headrace_engine* engine, const char* axis);

/* Any rank's index along an axis; and the rank that is like `rank`, but at `index` along it. */
int32_t headrace_engine_rank_index(const headrace_engine* engine, int32_t rank, const char* axis);
int32_t headrace_engine_rank_along(const headrace_engine* engine, int32_t rank, const char* axis,
                                   int32_t index);

/* Where the tensors that the engine lends are: the CPU, or under headrace.device "cuda" one GPU. */
headrace_error* headrace_engine_device(const headrace_engine* engine, DLDevice* device);

/* The name of the schedule in use, which for `auto` is the one chosen. */
const char* headrace_engine_schedule(const headrace_engine* engine);

/* The simulated time of the forwards and backwards of gradient_accumulation_steps micro-batches.
 * NaN unless the layers' costs were measured. */
double headrace_engine_expected_seconds(const headrace_engine* engine);

/* A layer's chunk, the stage that runs it, and whether that is this rank's. The "first stage" is
 * the owner of layer 0, and the "last stage" that of the last layer: under a V schedule, stage 0
 * too. */
int32_t headrace_engine_layer_chunk(const headrace_engine* engine, int32_t layer);
int32_t headrace_engine_layer_stage(const headrace_engine* engine, int32_t layer);
int32_t headrace_engine_owns_layer(const headrace_engine* engine, int32_t layer);

/* ---- Parameters ---- */

/* On a GPU, nothing of the engine's is under way between runs. What the host writes to parameters
 * then must have completed, on whichever stream, before it next calls the engine. */

/* Lends a parameter of one of this rank's layers for as long as it has the layer. It starts as
 * zeros. The first run copies each parameter from its first holder to its replicas and tied copies.
 */
headrace_error* headrace_engine_parameter(const headrace_engine* engine, const char* name,
                                          DLTensor* view);

/* Makes the host's contiguous memory, on the engine's device, the home of a parameter, before the
 * first run. The memory must stay valid until the engine is freed, or the layer has moved away. */
headrace_error* headrace_engine_bind_parameter(headrace_engine* engine, const char* name,
                                               const DLTensor* tensor);

/* Whether parameters are paged: a layer's weights are whole on the device only during its work
 * items, as under ZeRO 3 with several replicas or with offload_param. If so,
 * headrace_engine_parameter and headrace_engine_bind_parameter fail. */
int32_t headrace_engine_pages_parameters(const headrace_engine* engine);

/* Writes a whole parameter of one of this rank's layers, paged or not. The first replica gives its
 * values, in contiguous CPU memory; the others may pass null. It counts as a call of
 * headrace_engine_reload_parameters on this rank.
 *
 * Collective over the stage's replicas, between windows; blocks. */
headrace_error* headrace_engine_set_parameter(headrace_engine* engine, const char* name,
                                              const DLTensor* values);

/* Says that the host has overwritten parameters since the last run. The next run copies them as the
 * first does. The next training or save takes master weights anew for the elements that then
 * differ. All ranks must call it, between windows. */
headrace_error* headrace_engine_reload_parameters(headrace_engine* engine);

/* Copies a parameter, wherever it lives, into the contiguous `destination`, in CPU memory, on rank
 * `root`. Other ranks may pass null. An F32 destination gets the master weights of a 16-bit
 * parameter. Collective, between runs; blocks. */
headrace_error* headrace_engine_fetch_parameter(headrace_engine* engine, const char* name,
                                                int32_t root, const DLTensor* destination);

/* Like headrace_engine_fetch_parameter, for `count` elements in row-major order from element
 * `first`, so that no rank needs room for the whole parameter. `destination` has the shape
 * [count]. */
headrace_error* headrace_engine_fetch_elements(headrace_engine* engine, const char* name,
                                               int64_t first, int64_t count, int32_t root,
                                               const DLTensor* destination);

/* ---- Live controls ---- */

/* All ranks must make these calls with the same arguments, between windows. If they differ, the
 * next run or save is refused. A checkpoint holds these settings, and loading it restores them,
 * except where the config or the graph now gives another value for the same thing. */

/* Uses `rate` for every later update, in place of the config's rate and scheduler. A parameter
 * group's lr_scale still applies. */
headrace_error* headrace_engine_set_learning_rate(headrace_engine* engine, double rate);

/* Goes back to the config's rate and scheduler. The scheduler has kept counting steps meanwhile. */
headrace_error* headrace_engine_unset_learning_rate(headrace_engine* engine);

/* The rate that the next update will have. */
double headrace_engine_learning_rate(const headrace_engine* engine);

/* Replaces scheduler.params.total_num_steps, the step at which the learning rate's decay ends.
 * Fails if the scheduler has no such length. */
headrace_error* headrace_engine_set_scheduler_length(headrace_engine* engine, int64_t steps);

/* Freezes or unfreezes the parameter `name`, on whichever stage it is. If no parameter has that
 * name, it is taken as a shell wildcard, and all that match are changed. As in PyTorch, a frozen
 * parameter keeps its optimizer state, and Adam does not count the updates that it misses. A
 * HEADRACE_PARAMETER_BASE parameter cannot be unfrozen. */
headrace_error* headrace_engine_set_frozen(headrace_engine* engine, const char* name,
                                           int32_t frozen);

/* Sets `frozen` to 1 if the parameter, which may be on any stage, is frozen now, and otherwise to
 * 0. Fails if no parameter has that name. */
headrace_error* headrace_engine_is_frozen(const headrace_engine* engine, const char* name,
                                          int32_t* frozen);

/* ---- Moving layers ---- */

/* These need HEADRACE_ALLOW_MOVES. A move hands layers to other stages, with their weights,
 * optimizer state and buffers. If the results do not depend on the cuts, it changes no bit of them.
 * Layer 0 stays where it is and each rank keeps its stage, but the schedule, the chunks and the
 * last layer's stage may change.
 *
 * A parameter that a rank keeps stays at its address. One that it gains is in the engine's memory,
 * and one that it loses can be read until the next run or move begins. See docs/machines.md. */

/* Moves layers if the ranks' speeds have changed lastingly and a move would save more time than it
 * costs. Sets `moved` to 1 if it did, and otherwise to 0. `steps_left` is the number of steps still
 * to come, or -1 if that is not known. It does nothing unless headrace.rebalance is on, which is
 * the default under the schedule "auto".
 *
 * Call it after every step, unless you use a headrace_job, which does so itself. Collective,
 * between windows. It exchanges a few numbers about once a second, and blocks while layers move. */
headrace_error* headrace_engine_rebalance(headrace_engine* engine, int64_t steps_left,
                                          int32_t* moved);

/* Moves layers so that chunk i has `layer_counts[i]` of them. The array has `chunks` elements. If
 * the move is refused, nothing has changed. Collective, between windows; blocks. */
headrace_error* headrace_engine_move_layers(headrace_engine* engine, int32_t chunks,
                                            const int32_t* layer_counts);

enum {
  /* The layer has come to this rank. */
  HEADRACE_LAYER_GAINED = 1,
  /* It has left this rank. */
  HEADRACE_LAYER_LOST = 2
};

/* What the latest move did with a layer: a HEADRACE_LAYER_ value, or 0 for neither. */
int32_t headrace_engine_layer_change(const headrace_engine* engine, int32_t layer);

/* A line for people that says what the latest move did and why; empty before the first move. The
 * text stays valid until the next move, as does that of headrace_engine_schedule. */
const char* headrace_engine_move_description(const headrace_engine* engine);

/* Keeps the memory that headrace_engine_parameter lends valid until headrace_hold_free, even if the
 * layer moves away or the engine is freed. It cannot do so for memory that the host has bound,
 * which the host must keep valid itself. */
headrace_error* headrace_engine_hold_parameter(const headrace_engine* engine, const char* name,
                                               headrace_hold** hold);

/* ---- Running ---- */

enum {
  /* Only the last stage learns the loss. Without effect while a monitor is enabled. */
  HEADRACE_RUN_NO_LOSS_BROADCAST = 1,
  /* The last stage's result has each micro-batch's loss. */
  HEADRACE_RUN_KEEP_LOSSES = 2,
  /* Evaluation only: the last stage's result has the last layer's outputs for each micro-batch. */
  HEADRACE_RUN_KEEP_OUTPUTS = 4,
  /* Evaluation only: no loss is computed. */
  HEADRACE_RUN_NO_LOSS = 8,
  /* Training only, between windows: a trial that times each layer, for
   * headrace_result_write_costs. Its gradients are dropped, and it counts no step or sample. Give
   * it three micro-batches or more, since the first is slow. */
  HEADRACE_RUN_TRIAL = 16
};

/* Begin a run of at most `limit` micro-batches a replica. Only the owner of layer 0 reads `queue`;
 * other ranks may pass null. `flags` are HEADRACE_RUN_ values. Collective, but does not block.
 * If ranks disagree, headrace_engine_next fails on all of them, and the engines stay usable. */
headrace_error* headrace_engine_begin_training(headrace_engine* engine, headrace_queue* queue,
                                               int64_t limit, uint32_t flags);
headrace_error* headrace_engine_begin_evaluation(headrace_engine* engine, headrace_queue* queue,
                                                 int64_t limit, uint32_t flags);

/* Lends the next work item, blocking for at most `timeout_ms`; if that is negative, until there is
 * one. Writes null if the time is up or the run is done; headrace_engine_is_done tells which. */
headrace_error* headrace_engine_next(headrace_engine* engine, int64_t timeout_ms,
                                     headrace_work** work);

/* Whether no run is in progress. */
int32_t headrace_engine_is_done(const headrace_engine* engine);

/* The result of the run that ended last. */
headrace_error* headrace_engine_result(const headrace_engine* engine, headrace_result** result);

/* Computes one item, without finishing it. An error that it returns is freed and fails the work. */
typedef headrace_error* (*headrace_work_callback)(void* context, headrace_work* work);

/* A whole run in one call: `callback` gets each item on the calling thread. `result` may be null.
 * Collective; blocks. */
headrace_error* headrace_engine_train(headrace_engine* engine, headrace_queue* queue, int64_t limit,
                                      uint32_t flags, headrace_work_callback callback,
                                      void* context, headrace_result** result);
headrace_error* headrace_engine_evaluate(headrace_engine* engine, headrace_queue* queue,
                                         int64_t limit, uint32_t flags,
                                         headrace_work_callback callback, void* context,
                                         headrace_result** result);

/* Asks all ranks to stop. They all learn of it at the same step, from headrace_result_stop_reason,
 * and it is then up to the hosts to save and leave. `reason` is from 1 to 255, such as a signal's
 * number. It sends no message of its own, and is safe from any thread and from a signal handler. */
headrace_error* headrace_engine_request_stop(headrace_engine* engine, int32_t reason);

/* Ends the job: every rank gets HEADRACE_ERROR_CANCELLED. Safe from any thread at any time. */
headrace_error* headrace_engine_cancel(headrace_engine* engine);

/* Writes the ticket of an attached tensor that the engine no longer needs, and returns 1; or
 * returns 0 if there is none. Every tensor of a run that has no hold on it is released by the time
 * that the run is done. */
int32_t headrace_engine_take_released(headrace_engine* engine, uint64_t* ticket);

/* Frees the memory that the engine keeps for reuse. Later runs allocate it again. Between runs. */
headrace_error* headrace_engine_release_memory(headrace_engine* engine);

/* ---- The accumulation boundary ---- */

enum {
  /* A run closes the window once the limits of the window's runs add up to
   * gradient_accumulation_steps, or the data has ended on every replica. */
  HEADRACE_BOUNDARY_AUTOMATIC = 0,
  /* No run closes the window. */
  HEADRACE_BOUNDARY_HOLD = 1,
  /* Every run closes the window, even a run with a limit of 0. */
  HEADRACE_BOUNDARY_CLOSE = 2
};

/* Choose when windows close, until chosen again. All ranks must call them alike, between runs. */
headrace_error* headrace_engine_set_boundary(headrace_engine* engine, int32_t rule);
headrace_error* headrace_engine_set_accumulation_steps(headrace_engine* engine, int64_t steps);

/* gradient_accumulation_steps: the limit that makes each run one step. */
int64_t headrace_engine_accumulation_steps(const headrace_engine* engine);

/* During a run, headrace_work_is_boundary of the latest item. Between runs, whether a run of one
 * micro-batch would close the window. */
int32_t headrace_engine_is_boundary(const headrace_engine* engine);

/* ---- Counters ---- */

/* Reads a counter, such as "steps" or "samples". docs/embedding.md lists them. */
headrace_error* headrace_engine_counter(const headrace_engine* engine, const char* name,
                                        int64_t* value);

/* Reads this rank's total for a timer, such as "forward", since its first run began. */
headrace_error* headrace_engine_timer(const headrace_engine* engine, const char* name,
                                      double* milliseconds);

#ifdef __cplusplus
}
#endif

#endif
