/* A result tells what one run did. It does not change, and outlives its engine. */
#ifndef HEADRACE_RESULT_H
#define HEADRACE_RESULT_H

#include <headrace/error.h>
#include <headrace/graph.h>
#include <headrace/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct headrace_result headrace_result;

void headrace_result_free(headrace_result* result);

/* Whether every replica was at the end of its data, so that nothing ran and no step was counted. */
int32_t headrace_result_is_end_of_data(const headrace_result* result);

/* Whether the run closed a window, and whether that step's update was skipped because a gradient
 * was not finite or the weight was zero. */
int32_t headrace_result_is_step(const headrace_result* result);
int32_t headrace_result_is_skipped(const headrace_result* result);

/* The largest reason that any rank has given to headrace_engine_request_stop, or 0. It is the same
 * on all ranks. Only two kinds of result report it: a step's, and that of an evaluation whose loss
 * is broadcast. */
int32_t headrace_result_stop_reason(const headrace_result* result);

/* The steps counted so far, this one included. */
int64_t headrace_result_step(const headrace_result* result);

/* The micro-batches that this replica ran. */
int64_t headrace_result_micro_batches(const headrace_result* result);

/* Whether this rank knows the loss. It does not while a window is open, when the weight is zero,
 * or, without loss broadcast, anywhere but on the last stage. */
int32_t headrace_result_has_loss(const headrace_result* result);

/* The mean loss of the step or evaluation over all replicas, loss terms included; or NaN. */
double headrace_result_loss(const headrace_result* result);

/* The total weight behind the loss, or NaN where this rank does not know it. */
double headrace_result_weight(const headrace_result* result);

/* The named parts of the loss, in order of name, each divided by the weight. */
int32_t headrace_result_loss_term_count(const headrace_result* result);
headrace_error* headrace_result_loss_term(const headrace_result* result, int32_t index,
                                          const char** name, double* mean);

/* A step's gradient norm before clipping, its learning rate and its loss scale; else NaN. */
double headrace_result_gradient_norm(const headrace_result* result);
double headrace_result_learning_rate(const headrace_result* result);
double headrace_result_loss_scale(const headrace_result* result);

/* On the last stage, with HEADRACE_RUN_KEEP_LOSSES: the loss of one of this replica's
 * micro-batches. */
headrace_error* headrace_result_micro_batch_loss(const headrace_result* result, int64_t micro_batch,
                                                 double* sum, double* weight);

/* On the last stage, with HEADRACE_RUN_KEEP_OUTPUTS: lends an output of the last layer for as long
 * as the result lives. A null name is the unnamed output. */
headrace_error* headrace_result_output(const headrace_result* result, int64_t micro_batch,
                                       const char* name, DLTensor* view);

/* The metrics of the step or evaluation, in order of name, over all micro-batches and ranks. In an
 * evaluation without loss broadcast, a stage has only those that its own layers reported. */
int32_t headrace_result_metric_count(const headrace_result* result);
headrace_error* headrace_result_metric(const headrace_result* result, int32_t index,
                                       const char** name, double* value, double* weight);

/* After a run with HEADRACE_RUN_TRIAL, gives each layer of `graph` the median of its measured
 * times, as headrace_graph_set_layer_costs does. `graph` must describe the engine's model. An
 * engine that is then made from it plans by those times. */
headrace_error* headrace_result_write_costs(const headrace_result* result, headrace_graph* graph);

/* ---- For a host's own logger. Only rank 0's results have any of this. ---- */

/* The points that the monitors get, whether or not one is enabled: one for each series of the step
 * or evaluation. `position` is the samples so far for a tag in Train/Samples/, else the step. */
int32_t headrace_result_record_count(const headrace_result* result);
headrace_error* headrace_result_record(const headrace_result* result, int32_t index,
                                       const char** tag, double* value, int64_t* position);

/* The milliseconds on a rank's timer since timers were last reported. NaN unless they are reported
 * at this step and headrace.timer_ranks chooses that rank. */
double headrace_result_timer(const headrace_result* result, int32_t rank, const char* name);

/* The lines for standard output and for standard error, each with its newline; often none. The
 * engine has printed them already, unless headrace.print_log is false. */
const char* headrace_result_log(const headrace_result* result);
const char* headrace_result_warnings(const headrace_result* result);

#ifdef __cplusplus
}
#endif

#endif
