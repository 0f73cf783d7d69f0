#include "host.h"

#include <headrace/api_table.h>
#include <math.h>
#include <string.h>

#include "client.h"

const char* const matrix_names[LAYERS] = {"0.matrix", "1.matrix", "2.matrix", "3.matrix"};
const char* const bias_names[LAYERS] = {"0.bias", "1.bias", "2.bias", "3.bias"};

headrace_graph* describe_network(void) {
  headrace_graph* graph = NULL;
  CALL(headrace_graph_new(&graph));
  for (int index = 0; index < LAYERS; ++index) {
    const int64_t shape[] = {widths[index + 1], widths[index]};
    int32_t layer = -1;
    CALL(headrace_graph_add_layer(graph, "dense", 1, &layer));
    CALL(headrace_graph_split_backward(graph, layer));
    CALL(headrace_graph_add_parameter(graph, layer, matrix_names[layer], HEADRACE_DTYPE_F32, 2,
                                      shape, 0));
    CALL(headrace_graph_add_parameter(graph, layer, bias_names[layer], HEADRACE_DTYPE_BF16, 1,
                                      shape, 0));
  }
  CALL(headrace_graph_add_input(graph, LAYERS - 1, "target"));
  EXPECT(headrace_graph_layer_count(graph) == LAYERS);
  return graph;
}

static void forward(Host* host, headrace_work* work, int layer) {
  const int64_t width = widths[layer + 1];
  DLTensor input, matrix, bias, output;
  CALL(headrace_work_input(work, NULL, &input));
  CALL(headrace_work_parameter(work, matrix_names[layer], &matrix));
  CALL(headrace_work_parameter(work, bias_names[layer], &bias));
  EXPECT(headrace_tensor_elements(&input) == widths[layer]);
  EXPECT(headrace_tensor_dtype(&bias) == HEADRACE_DTYPE_BF16);

  EXPECT(!headrace_work_has_stash(work, NULL));
  CALL(headrace_work_allocate_stash(work, NULL, HEADRACE_DTYPE_F32, 1, &width, &output));
  layer_forward(layer, matrix.data, bias.data, input.data, output.data);
  if (layer < LAYERS - 1) {
    CALL(headrace_work_set_output(work, NULL, &output, HEADRACE_OUTPUT_DIFFERENTIABLE));
  } else {
    DLTensor target, kept;
    float unused[OUTPUTS];
    CALL(headrace_work_input(work, "target", &target));
    const double error = squared_error(output.data, target.data, 1, unused);
    CALL(headrace_work_report_loss(work, error, 1));
    CALL(headrace_work_report_metric(work, "error", error, 1, HEADRACE_METRIC_SUM));
    if (headrace_work_wants_outputs(work)) {
      CALL(headrace_work_allocate_output(work, NULL, HEADRACE_DTYPE_F32, 1, &width, 0, &kept));
      memcpy(kept.data, output.data, width * sizeof(float));
    }
  }
  if (layer == 0 && headrace_work_is_training(work) && headrace_work_is_boundary(work)) {
    host->boundary_key = headrace_work_random_key(work, 0);
  }
}

static void input_half(const Host* host, headrace_work* work, int layer) {
  const int64_t width = widths[layer + 1];
  float loss_gradient[OUTPUTS];
  DLTensor output, output_gradient, matrix, inner;
  CALL(headrace_work_stash(work, NULL, &output));
  if (layer < LAYERS - 1) {
    CALL(headrace_work_output_gradient(work, NULL, &output_gradient));
  } else {
    DLTensor target;
    CALL(headrace_work_input(work, "target", &target));
    const double factor = host->overflows ? INFINITY : headrace_work_loss_factor(work);
    squared_error(output.data, target.data, factor, loss_gradient);
    headrace_tensor_wrap(loss_gradient, HEADRACE_DTYPE_F32, 1, &width, &output_gradient);
  }

  float unwanted[WIDEST];
  DLTensor input_gradient = {.data = unwanted};
  if (headrace_work_input_is_differentiable(work, NULL)) {
    CALL(headrace_work_allocate_input_gradient(work, NULL, &input_gradient));
  }
  CALL(headrace_work_parameter(work, matrix_names[layer], &matrix));
  CALL(headrace_work_allocate_stash(work, "inner", HEADRACE_DTYPE_F32, 1, &width, &inner));
  layer_backward(layer, matrix.data, output.data, output_gradient.data, inner.data,
                 input_gradient.data);
}

static void weight_half(headrace_work* work, int layer) {
  DLTensor input, inner, sum;
  CALL(headrace_work_input(work, NULL, &input));
  CALL(headrace_work_stash(work, "inner", &inner));
  CALL(headrace_work_parameter_gradient(work, matrix_names[layer], &sum));
  add_matrix_gradient(layer, input.data, inner.data, sum.data);
  CALL(headrace_work_add_parameter_gradient(work, bias_names[layer], &inner));
}

/* SGD with momentum, by way of the table, down to its last member. */
static void update(headrace_work* work) {
  const headrace_api* api = headrace_get_api(HEADRACE_API_VERSION);
  const double rate = api->work_learning_rate(work);
  for (int32_t shard = 0; shard < api->work_shard_count(work); ++shard) {
    const char* name = NULL;
    int64_t offset = 0, length = 0;
    double rate_scale = 0, decay = 0;
    DLTensor weights, gradient, state;
    CALL(api->work_shard(work, shard, &name, &offset, &length));
    CALL(api->work_shard_group(work, shard, &rate_scale, &decay));
    CALL(api->work_shard_weights(work, shard, &weights));
    CALL(api->work_shard_gradient(work, shard, &gradient));
    CALL(api->work_shard_state(work, shard, "velocity", &state));
    float* values = weights.data;
    float* velocity = state.data;
    const float* slopes = gradient.data;
    for (int64_t index = 0; index < length; ++index) {
      velocity[index] = (float)((0.9 * velocity[index]) + slopes[index] + (decay * values[index]));
      values[index] -= (float)(rate * rate_scale * velocity[index]);
    }
  }
  CALL(api->work_report_learning_rate(work, rate));
}

headrace_error* compute_item(void* context, headrace_work* work) {
  Host* host = context;
  const int32_t kind = headrace_work_kind(work);
  const int32_t layer = headrace_work_layer(work);
  switch (kind) {
    case HEADRACE_WORK_FORWARD: forward(host, work, layer); break;
    case HEADRACE_WORK_BACKWARD_INPUT: input_half(host, work, layer); break;
    case HEADRACE_WORK_BACKWARD_WEIGHT: weight_half(work, layer); break;
    case HEADRACE_WORK_UPDATE: update(work); break;
    case HEADRACE_WORK_BACKWARD:
      input_half(host, work, layer);
      weight_half(work, layer);
      break;
    default: return headrace_error_new(HEADRACE_ERROR_HOST, -1, "a kind of work that 0.1 lacks");
  }
  ++host->items_of_kind[kind];
  return NULL;
}
