/* A graph describes a model: its layers in order, their parameters and the tensors between them.
 * Every rank describes the whole model, which takes no tensor memory.
 *
 * A layer's unnamed output is the next layer's unnamed input, and the first layer's comes from the
 * queue, so a plain chain needs no names. Any other tensor has a name, one producer and any number
 * of later consumers. An input that no earlier layer produces comes from the queue.
 */
#ifndef HEADRACE_GRAPH_H
#define HEADRACE_GRAPH_H

#include <headrace/error.h>
#include <headrace/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct headrace_graph headrace_graph;

enum {
  /* The parameter has no gradient and is not updated, until headrace_engine_set_frozen. */
  HEADRACE_PARAMETER_FROZEN = 1,
  /* This layer gives the gradient as rows, through headrace_work_add_sparse_gradient. */
  HEADRACE_PARAMETER_SPARSE = 2,
  /* The parameter is frozen, and part of a base model that the host loads on every rank before any
   * checkpoint. A checkpoint holds only its checksum, and is refused if the values differ. */
  HEADRACE_PARAMETER_BASE = 4
};

headrace_error* headrace_graph_new(headrace_graph** graph);
void headrace_graph_free(headrace_graph* graph);

/* Appends a layer. `cost` estimates its time, in any unit; stages get runs of about equal cost.
 * `layer`, which may be null, receives its index. */
headrace_error* headrace_graph_add_layer(headrace_graph* graph, const char* name, double cost,
                                         int32_t* layer);

/* Replaces a layer's estimate with what one micro-batch was measured to take: the seconds of its
 * forward and of its backward's two halves, and the bytes that it holds from the one to the other.
 * Measure every layer or none. Rank 0's costs count, unless others' show them to be faster. */
headrace_error* headrace_graph_set_layer_costs(headrace_graph* graph, int32_t layer,
                                               double forward_seconds,
                                               double backward_input_seconds,
                                               double backward_weight_seconds,
                                               int64_t activation_bytes);

/* Says how much memory a layer needs on the device for one micro-batch, whether the engine or the
 * host allocates it. docs/fitting.md tells how the planner uses this. Give 0 for what is not known.
 * Without this call, a layer is taken to keep the `activation_bytes` of its costs, if it has any.
 * Only rank 0's figures count.
 * - `kept_bytes` stay from the forward to the backward, besides the layer's inputs and outputs.
 *   Recomputation frees these.
 * - `output_bytes` is the size of its outputs.
 * - `weight_half_bytes` stay from the input half of a split backward to its weight half.
 * - `scratch_bytes` is the most that one work item needs only while it runs, besides the gradients
 *   of its input and output. A stage needs this for one layer at a time. */
headrace_error* headrace_graph_set_layer_memory(headrace_graph* graph, int32_t layer,
                                                int64_t kept_bytes, int64_t output_bytes,
                                                int64_t weight_half_bytes, int64_t scratch_bytes);

/* Says how many bytes the host spends on its own copies of a layer's weights, such as copies in
 * another dtype or layout, which stay on the device for as long as it has the layer. Only rank 0's
 * figures count. */
headrace_error* headrace_graph_set_layer_copy_bytes(headrace_graph* graph, int32_t layer,
                                                    int64_t bytes);

/* Says how much memory the host needs apart from its layers. Give 0 for what is not known.
 * - `cpu_bytes` and `gpu_bytes` are what each rank needs whichever layers it has: for the program,
 *   its libraries and their workspaces, and its data.
 * - `optimizer_bytes` is the state that an optimizer of type "host" keeps for each trained element,
 *   without the master weight: 8 for Adam.
 * - `loaded_bytes` is the size of the weights that this process already has on the device, and will
 *   bind or free.
 *
 * Each rank gives its own `loaded_bytes`. For the other three, only rank 0's figures count. */
headrace_error* headrace_graph_set_program_memory(headrace_graph* graph, int64_t cpu_bytes,
                                                  int64_t gpu_bytes, int64_t optimizer_bytes,
                                                  int64_t loaded_bytes);

/* Says that a layer can take HEADRACE_WORK_BACKWARD_INPUT and, later, HEADRACE_WORK_BACKWARD_WEIGHT
 * in place of a whole backward. It must still take whole ones. Other layers get only those, under
 * any schedule. */
headrace_error* headrace_graph_split_backward(headrace_graph* graph, int32_t layer);

/* Declare that a layer reads, or produces, the tensor called `name`. */
headrace_error* headrace_graph_add_input(headrace_graph* graph, int32_t layer, const char* name);
headrace_error* headrace_graph_add_output(headrace_graph* graph, int32_t layer, const char* name);

/* Declares that a layer uses a parameter of dtype F32, F16 or BF16. A base weight may also be of
 * integers, such as a quantized one's codes. Names are model-wide: layers that declare the same
 * name share one tied weight. `flags` are HEADRACE_PARAMETER_ values. */
headrace_error* headrace_graph_add_parameter(headrace_graph* graph, int32_t layer, const char* name,
                                             headrace_dtype dtype, int32_t dimensions,
                                             const int64_t* shape, uint32_t flags);

/* Sets a fact about the model that its parameters' shapes do not show, such as the number of
 * attention heads. Checkpoints record it, and one that has another value for it is refused. */
headrace_error* headrace_graph_set_attribute(headrace_graph* graph, const char* name,
                                             const char* value);

enum {
  /* ZeRO 3. The host gives first values by headrace_engine_set_parameter, and keeps no address of a
   * parameter or of its gradient beyond the item that lent it. */
  HEADRACE_ALLOW_PARAMETER_PAGING = 1,
  /* Offload under optimizer.type "host". An update may come as several items, and the host keeps no
   * address of a shard or its state beyond one. See headrace_work_update_part. */
  HEADRACE_ALLOW_UPDATE_IN_PARTS = 2,
  /* activation_checkpointing.cpu_checkpointing. The host keeps no address of an input, an output or
   * a stash beyond the item that lent it. */
  HEADRACE_ALLOW_ACTIVATION_OFFLOAD = 4,
  /* The planner may choose to recompute layers, to make a job fit. A forward that is repeated must
   * give the same bits, so its random numbers must come from headrace_work_random_key. */
  HEADRACE_ALLOW_RECOMPUTATION = 8,
  /* Layers may move between stages, in headrace_engine_rebalance or headrace_job_next. The host
   * must be able to compute any layer, and keeps no address from a layer that it has lost. */
  HEADRACE_ALLOW_MOVES = 16
};

/* Turns on features that the engine uses only if the host is written for them. `flags` are
 * HEADRACE_ALLOW_ values, and add to those given before. A config that needs a feature that is not
 * allowed is refused. */
headrace_error* headrace_graph_allow(headrace_graph* graph, uint32_t flags);

int32_t headrace_graph_layer_count(const headrace_graph* graph);
const char* headrace_graph_layer_name(const headrace_graph* graph, int32_t layer);

#ifdef __cplusplus
}
#endif

#endif
