/* A work item asks the host for one layer's forward or backward on one micro-batch, or for an
 * update.
 *
 * The item belongs to its engine, and is valid until it is finished or failed. Do not keep the
 * pointer: the next item may have the same one. In each function a null tensor name means the
 * layer's unnamed input, output or stash.
 *
 * Inputs, outputs and stashes stay valid and unchanged until the last backward of the same chunk
 * and micro-batch is finished, so a tape can keep them; with recomputation, until the layer's own
 * backward is. Where headrace_work_keeps_state is false, and for all other views but a parameter's,
 * the loan ends with the item. So it does for all that headrace_graph_allow has let the engine
 * move.
 */
#ifndef HEADRACE_WORK_H
#define HEADRACE_WORK_H

#include <headrace/error.h>
#include <headrace/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct headrace_work headrace_work;
typedef struct headrace_hold headrace_hold;

enum {
  /* Read inputs and fill outputs. The last layer reports the loss. */
  HEADRACE_WORK_FORWARD = 1,
  /* Read output gradients, fill input gradients and add to parameter gradients. */
  HEADRACE_WORK_BACKWARD = 2,
  /* Update the listed shards. Only when optimizer.type is "host". */
  HEADRACE_WORK_UPDATE = 3,
  /* A backward in two halves, only for a layer given to headrace_graph_split_backward. The first
   * must fill the input gradients, and leaves what it can of the parameter gradients to the second.
   * Both read the same output gradients. */
  HEADRACE_WORK_BACKWARD_INPUT = 4,
  HEADRACE_WORK_BACKWARD_WEIGHT = 5
};

enum {
  /* A gradient returns for this output. It must be F64, F32, F16 or BF16. */
  HEADRACE_OUTPUT_DIFFERENTIABLE = 1
};

/* How a metric's sums and weights, totalled over micro-batches and ranks, make its value. */
enum {
  HEADRACE_METRIC_MEAN = 0,        /* sum / weight */
  HEADRACE_METRIC_EXP_OF_MEAN = 1, /* exp(sum / weight), as perplexity is */
  HEADRACE_METRIC_SUM = 2          /* sum */
};

/* ---- What the item is ---- */

int32_t headrace_work_kind(const headrace_work* work);

/* The layer's index in the graph, its chunk, and the micro-batch's index in the run. -1 in an
 * update. */
int32_t headrace_work_layer(const headrace_work* work);
int32_t headrace_work_chunk(const headrace_work* work);
int64_t headrace_work_micro_batch(const headrace_work* work);

/* A small index under which to keep a forward's state for its backward. No two micro-batches in
 * flight through one layer share a slot. */
int32_t headrace_work_slot(const headrace_work* work);

/* Counts the engine's runs. Parameters are constant within a run, so this can key a cache. */
int64_t headrace_work_run(const headrace_work* work);

/* The number of times that the engine has moved layers. When it changes, drop what you have cached
 * for layers that this rank no longer has. */
int64_t headrace_work_moves(const headrace_work* work);

/* Whether this is training. If not, no backward follows. */
int32_t headrace_work_is_training(const headrace_work* work);

/* Whether a backward will read what this forward leaves. None does in an evaluation, nor if the
 * forward is to be repeated under pipeline.activation_checkpoint_interval. */
int32_t headrace_work_keeps_state(const headrace_work* work);

/* Whether this is such a repeat. It has the first forward's slot and random keys, and must give the
 * same outputs. Its loss, loss terms and metrics are ignored. */
int32_t headrace_work_is_recomputation(const headrace_work* work);

/* Whether this micro-batch is the last of its accumulation window. True in an update. A
 * replica with no micro-batch in the run that closes the window sees no other such item. */
int32_t headrace_work_is_boundary(const headrace_work* work);

/* Whether the last layer is to report a loss, and whether the run keeps that layer's outputs. */
int32_t headrace_work_wants_loss(const headrace_work* work);
int32_t headrace_work_wants_outputs(const headrace_work* work);

/* 64 random bits that depend only on headrace.seed, the step, the layer and the place in the global
 * batch of this micro-batch's sample `row`. They are the same in forward and backward. */
uint64_t headrace_work_random_key(const headrace_work* work, int64_t row);

/* ---- Metrics ---- */

/* Any item, an update too, adds to a metric of this step or evaluation. `name` has at most 200
 * bytes, and a rank can report 1024 names a step. `combination` is a HEADRACE_METRIC_ value, always
 * the same for one name. A name that begins with an underscore is in the result, but not in the
 * monitors. */
headrace_error* headrace_work_report_metric(headrace_work* work, const char* name, double sum,
                                            double weight, int32_t combination);

/* ---- Streams ---- */

/* On a GPU, all that an item lends is device memory, and tensors that the host gives must be too.
 * They are ready, and are read, in the order of the item's stream: the host queues its kernels
 * there, and may finish the item without waiting for them. This is that cudaStream_t, or null on
 * the CPU. */
void* headrace_work_stream(const headrace_work* work);

/* Makes the host's own cudaStream_t, where null is the default stream, the item's. The stream is
 * made to wait for what the engine has queued, and the engine later waits for the stream. Neither
 * blocks. Fails on the CPU. */
headrace_error* headrace_work_set_stream(headrace_work* work, void* stream);

/* Like headrace_work_report_loss, headrace_work_add_loss_term and headrace_work_report_metric, but
 * each number is a tensor of one integer or real, on the CPU or on the engine's GPU. One on the GPU
 * is copied in the order of the item's stream, and read only when the run ends, so nothing waits.
 * The results have the same bits. A bad weight among those fails the job then, before its update.
 */
headrace_error* headrace_work_report_loss_tensors(headrace_work* work, const DLTensor* sum,
                                                  const DLTensor* weight);
headrace_error* headrace_work_add_loss_term_tensor(headrace_work* work, const char* name,
                                                   const DLTensor* sum);
headrace_error* headrace_work_report_metric_tensors(headrace_work* work, const char* name,
                                                    const DLTensor* sum, const DLTensor* weight,
                                                    int32_t combination);

/* In a forward or a backward, checks that every element of `indices` is from 0 to `size` - 1, or
 * equals `ignored`. The tensor is on the engine's device, and may have any integer dtype that fits
 * I64. The error's message has `complaint`, the first wrong value and its position.
 *
 * On the CPU this call returns that error. On a GPU it does not wait: the job fails when the run
 * ends, before its update, so until then the host's kernels must tolerate wrong values. */
headrace_error* headrace_work_check_indices(headrace_work* work, const DLTensor* indices,
                                            int64_t size, int64_t ignored, const char* complaint);

/* ---- Forward and backward ---- */

/* Whether the producer gave this input for this micro-batch, and whether a gradient is to return.
 */
int32_t headrace_work_has_input(const headrace_work* work, const char* name);
int32_t headrace_work_input_is_differentiable(const headrace_work* work, const char* name);

/* Lend, for reading: an input, an output that the layer has given, and a parameter's values. */
headrace_error* headrace_work_input(const headrace_work* work, const char* name, DLTensor* view);
headrace_error* headrace_work_output(const headrace_work* work, const char* name, DLTensor* view);
headrace_error* headrace_work_parameter(const headrace_work* work, const char* name,
                                        DLTensor* view);

/* A stash is a tensor that a layer keeps for its later items on the same micro-batch: from the
 * forward for the backward, or from the input half for the weight half. The first function lends a
 * new one, uninitialised and aligned to 64 bytes, and the last lends it again. Names that begin
 * with "headrace." are for the built-in layers. */
headrace_error* headrace_work_allocate_stash(headrace_work* work, const char* name,
                                             headrace_dtype dtype, int32_t dimensions,
                                             const int64_t* shape, DLTensor* view);
int32_t headrace_work_has_stash(const headrace_work* work, const char* name);
headrace_error* headrace_work_stash(const headrace_work* work, const char* name, DLTensor* view);

/* ---- Forward ---- */

/* Lends uninitialised memory in which to compute an output. `flags` are HEADRACE_OUTPUT_ values. */
headrace_error* headrace_work_allocate_output(headrace_work* work, const char* name,
                                              headrace_dtype dtype, int32_t dimensions,
                                              const int64_t* shape, uint32_t flags, DLTensor* view);

/* Gives an output by copying `tensor`. */
headrace_error* headrace_work_set_output(headrace_work* work, const char* name,
                                         const DLTensor* tensor, uint32_t flags);

/* Gives an output without a copy. The host keeps the memory valid and unchanged until
 * headrace_engine_take_released returns `ticket`, or the engine is freed. */
headrace_error* headrace_work_attach_output(headrace_work* work, const char* name,
                                            const DLTensor* tensor, uint32_t flags,
                                            uint64_t ticket);

/* The last layer gives the micro-batch's loss as a sum and its weight, such as the labelled tokens.
 * A step divides the total of the sums, and the gradients, by the total of the weights. */
headrace_error* headrace_work_report_loss(headrace_work* work, double sum, double weight);

/* Any layer adds a named sum to the loss. It shares the weight that the last layer reports. */
headrace_error* headrace_work_add_loss_term(headrace_work* work, const char* name, double sum);

/* ---- Backward ---- */

/* The gradient of a loss sum or loss term: multiply by this where backpropagation begins. It
 * may change with each step, and a step whose gradients were made without it fails the job. */
double headrace_work_loss_factor(const headrace_work* work);

/* Adds to the loss sum that the last layer's forward reported. That forward must have reported the
 * whole weight. This lets a layer leave its loss to the backward, and there compute the loss and
 * its gradient together, a few tokens at a time. `sum` is a tensor of one number, as for
 * headrace_work_report_loss_tensors. */
headrace_error* headrace_work_add_to_loss(headrace_work* work, const DLTensor* sum);

/* Whether any consumer gave this output a gradient. If none did, the parameters that it was
 * computed from may be unused in this step. */
int32_t headrace_work_has_output_gradient(const headrace_work* work, const char* name);

/* Lends the gradient of a differentiable output, for reading. Zeros if no consumer gave one. */
headrace_error* headrace_work_output_gradient(headrace_work* work, const char* name,
                                              DLTensor* view);

/* Give the gradient of a differentiable input, in the three ways that an output is given. It has
 * the input's dtype and shape. One that is not given counts as zero. */
headrace_error* headrace_work_allocate_input_gradient(headrace_work* work, const char* name,
                                                      DLTensor* view);
headrace_error* headrace_work_set_input_gradient(headrace_work* work, const char* name,
                                                 const DLTensor* tensor);
headrace_error* headrace_work_attach_input_gradient(headrace_work* work, const char* name,
                                                    const DLTensor* tensor, uint64_t ticket);

/* Whether the parameter is frozen now, and so takes no gradient. */
int32_t headrace_work_parameter_is_frozen(const headrace_work* work, const char* name);

/* Lends the F32 accumulator of this layer's use of a parameter. Add to it; do not overwrite it. It
 * stays in the same place until the run ends, unless parameters are paged.
 *
 * A parameter is unused in a step if no item, on any rank, borrows this or adds a gradient. The
 * engine's optimizer then leaves it and its state alone, as PyTorch's do with a gradient of None.
 */
headrace_error* headrace_work_parameter_gradient(headrace_work* work, const char* name,
                                                 DLTensor* view);

/* Adds an F32, F16 or BF16 tensor of the parameter's shape to that accumulator. */
headrace_error* headrace_work_add_parameter_gradient(headrace_work* work, const char* name,
                                                     const DLTensor* gradient);

/* Adds `rows[i]` to row `indices[i]` of a parameter's gradient. `indices` is a vector of integers
 * that fit I64, and may repeat; `rows` is F32, F16 or BF16. On a GPU the indices may be in either
 * memory. Those on the GPU are checked as by headrace_work_check_indices, and only under
 * sparse_gradients cost a wait for the item's stream. */
headrace_error* headrace_work_add_sparse_gradient(headrace_work* work, const char* name,
                                                  const DLTensor* indices, const DLTensor* rows);

/* ---- Update ---- */

/* An update is normally one item. With an offload under HEADRACE_ALLOW_UPDATE_IN_PARTS, it is one
 * item for each of the stage's parameters that is not frozen, in the same order on all replicas,
 * and each item has only that parameter's shards. This writes the item's index, and the number of
 * items. */
headrace_error* headrace_work_update_part(const headrace_work* work, int32_t* index,
                                          int32_t* count);

/* The shards that this rank updates: `length` elements from `offset` of the flattened parameter.
 * A frozen parameter has none, so their number and indices change with headrace_engine_set_frozen.
 */
int32_t headrace_work_shard_count(const headrace_work* work);
headrace_error* headrace_work_shard(const headrace_work* work, int32_t index, const char** name,
                                    int64_t* offset, int64_t* length);

/* Lend a shard as F32 vectors: the weights to change, which are master weights if the parameter is
 * narrower, and the final gradient, already reduced, divided and clipped. */
headrace_error* headrace_work_shard_weights(headrace_work* work, int32_t index, DLTensor* view);
headrace_error* headrace_work_shard_gradient(headrace_work* work, int32_t index, DLTensor* view);

/* Whether the step used the shard's parameter. If not, its gradient is zeros: leave it alone. */
int32_t headrace_work_shard_has_gradient(const headrace_work* work, int32_t index);

/* Lends an F32 vector of the shard's length, such as "exp_avg", which is zeros at first and is kept
 * from update to update. Checkpoints hold it, and share it out anew for another layout. */
headrace_error* headrace_work_shard_state(headrace_work* work, int32_t index, const char* name,
                                          DLTensor* view);

/* Like headrace_work_shard_state, with elements of any dtype, such as moments in BF16. A name keeps
 * the dtype with which it was first used. */
headrace_error* headrace_work_shard_typed_state(headrace_work* work, int32_t index,
                                                const char* name, headrace_dtype dtype,
                                                DLTensor* view);

/* Lends state of any dtype and shape that belongs to the whole parameter of shard `index`, such as
 * a count of steps or Adafactor's row sums. Like a shard's state, it starts as zeros, is kept from
 * update to update, and loads on any layout. But it is not divided: every rank with a shard of the
 * parameter has a whole copy, and the hosts must keep those copies equal. */
headrace_error* headrace_work_parameter_state(headrace_work* work, int32_t index, const char* name,
                                              headrace_dtype dtype, int32_t dimensions,
                                              const int64_t* shape, DLTensor* view);

/* What the config asks for the shard's parameter: its group's lr_scale, and its weight decay. */
headrace_error* headrace_work_shard_group(const headrace_work* work, int32_t index,
                                          double* rate_scale, double* weight_decay);

/* The rate that the config's scheduler, or headrace_engine_set_learning_rate, gives this update.
 * The updates before it number the counter "steps" less "skipped_steps". */
double headrace_work_learning_rate(const headrace_work* work);

/* For a host with a scheduler of its own: the rate that results and monitors are to show instead.
 */
headrace_error* headrace_work_report_learning_rate(headrace_work* work, double rate);

/* ---- Keeping a loan ---- */

/* Keeps the memory of a view that this item has lent from being reused or freed until
 * headrace_hold_free, even after the item is finished or the engine is freed. Use it when something
 * that the host cannot wait for may still be reading the view.
 *
 * Parameters, their gradients and shards are still changed in place. The array that holds the
 * view's shape is not kept. Memory that the host attached or bound must be kept valid by the host,
 * and the ticket of attached memory is not released while it is held. */
headrace_error* headrace_work_hold(const headrace_work* work, const DLTensor* view,
                                   headrace_hold** hold);

/* Safe from any thread. */
void headrace_hold_free(headrace_hold* hold);

/* ---- Handing it back ---- */

headrace_error* headrace_work_finish(headrace_work* work);

/* Ends the job: every rank gets HEADRACE_ERROR_HOST with `message` and this rank. */
headrace_error* headrace_work_fail(headrace_work* work, const char* message);

#ifdef __cplusplus
}
#endif

#endif
