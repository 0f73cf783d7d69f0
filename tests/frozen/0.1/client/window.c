/* One window of two runs, on the host's own memory. The first layer looks up a row of a table, and
 * the second multiplies that by the table's last row, so the table is tied. */
#include <string.h>

#include "client.h"

enum { ROWS = 3, TICKET = 40 };

typedef struct {
  float table[ROWS];
  float looked_up[2]; /* Lent to the engine, one for each run. */
  int run;
} Lookup;

static float number(const DLTensor* view) { return *(const float*)view->data; }

static void look_up(Lookup* lookup, headrace_work* work) {
  const int64_t shape[] = {1, 1};
  DLTensor index, value;
  CALL(headrace_work_input(work, NULL, &index));
  if (headrace_work_kind(work) == HEADRACE_WORK_FORWARD) {
    float* output = &lookup->looked_up[lookup->run];
    *output = lookup->table[*(const int32_t*)index.data];
    headrace_tensor_wrap(output, HEADRACE_DTYPE_F32, 2, shape, &value);
    CALL(headrace_work_attach_output(work, "row", &value, HEADRACE_OUTPUT_DIFFERENTIABLE,
                                     TICKET + lookup->run));
  } else {
    CALL(headrace_work_output_gradient(work, "row", &value));
    CALL(headrace_work_add_sparse_gradient(work, "table", &index, &value));
  }
}

/* The loss is that product, plus a term "size", which is the row itself. */
static void multiply(const Lookup* lookup, headrace_work* work) {
  const float last = lookup->table[ROWS - 1];
  DLTensor row, gradient;
  CALL(headrace_work_input(work, "row", &row));
  if (headrace_work_kind(work) == HEADRACE_WORK_FORWARD) {
    CALL(headrace_work_report_loss(work, number(&row) * last, 1));
    CALL(headrace_work_add_loss_term(work, "size", number(&row)));
    return;
  }
  const float factor = (float)headrace_work_loss_factor(work);
  CALL(headrace_work_parameter_gradient(work, "table", &gradient));
  ((float*)gradient.data)[ROWS - 1] += factor * number(&row);
  float slope = factor * (last + 1);
  headrace_tensor_wrap(&slope, HEADRACE_DTYPE_F32, 2, row.shape, &gradient);
  CALL(headrace_work_set_input_gradient(work, "row", &gradient));
}

static headrace_error* compute_lookup(void* context, headrace_work* work) {
  if (headrace_work_layer(work) == 0) {
    look_up(context, work);
  } else {
    multiply(context, work);
  }
  return NULL;
}

static headrace_error* fail_on_purpose(void* context, headrace_work* work) {
  (void)work;
  return headrace_error_new(HEADRACE_ERROR_HOST, -1, context);
}

static headrace_engine* start_lookup(Lookup* lookup) {
  const int64_t shape[] = {ROWS, 1};
  headrace_config* config = NULL;
  headrace_world* world = NULL;
  headrace_graph* graph = NULL;
  headrace_engine* engine = NULL;
  DLTensor table;
  CALL(headrace_config_new(&config));
  CALL(headrace_config_set(config, "optimizer", "{type: SGD, params: {lr: 0.25}}"));
  CALL(headrace_world_new_local(config, 1, &world));
  CALL(headrace_graph_new(&graph));
  CALL(headrace_graph_add_layer(graph, "look up", 1, NULL));
  CALL(headrace_graph_add_parameter(graph, 0, "table", HEADRACE_DTYPE_F32, 2, shape,
                                    HEADRACE_PARAMETER_SPARSE));
  CALL(headrace_graph_add_output(graph, 0, "row"));
  CALL(headrace_graph_add_layer(graph, "multiply", 1, NULL));
  CALL(headrace_graph_add_parameter(graph, 1, "table", HEADRACE_DTYPE_F32, 2, shape, 0));
  CALL(headrace_graph_add_input(graph, 1, "row"));
  CALL(headrace_engine_new(world, config, graph, &engine));
  headrace_tensor_wrap(lookup->table, HEADRACE_DTYPE_F32, 2, shape, &table);
  CALL(headrace_engine_bind_parameter(engine, "table", &table));
  headrace_graph_free(graph);
  headrace_world_free(world);
  headrace_config_free(config);
  return engine;
}

static void push_index(headrace_queue* queue, int32_t index) {
  const int64_t length = 1;
  headrace_batch* batch = NULL;
  DLTensor view;
  headrace_tensor_wrap(&index, HEADRACE_DTYPE_I32, 1, &length, &view);
  CALL(headrace_batch_new(&batch));
  CALL(headrace_batch_set(batch, NULL, &view));
  CALL(headrace_queue_push(queue, batch, 0));
  headrace_batch_free(batch);
}

static void check_failure(headrace_engine* engine, headrace_queue* queue) {
  char reason[] = "on purpose";
  headrace_error* error = headrace_engine_train(engine, queue, 1, 0, fail_on_purpose, reason, NULL);
  EXPECT(headrace_error_code(error) == HEADRACE_ERROR_HOST && headrace_error_rank(error) == 0);
  EXPECT(strstr(headrace_error_message(error), reason) != NULL);
  headrace_error_free(error);
  REFUSED(headrace_engine_begin_evaluation(engine, queue, 1, 0), HEADRACE_ERROR_HOST);
}

void test_window(void) {
  Lookup lookup = {.table = {2, 5, 3}};
  headrace_engine* engine = start_lookup(&lookup);
  headrace_queue* queue = NULL;
  headrace_result* results[2];
  CALL(headrace_queue_new(ROWS, &queue));
  for (int32_t index = 0; index < ROWS; ++index) {
    push_index(queue, index);
  }
  for (int run = 0; run < 2; ++run) {
    uint64_t ticket = 0;
    lookup.run = run;
    CALL(headrace_engine_set_boundary(engine,
                                      run ? HEADRACE_BOUNDARY_CLOSE : HEADRACE_BOUNDARY_HOLD));
    EXPECT(headrace_engine_is_boundary(engine) == run);
    CALL(headrace_engine_train(engine, queue, 1, 0, compute_lookup, &lookup, &results[run]));
    EXPECT(headrace_result_is_step(results[run]) == run);
    EXPECT(headrace_engine_take_released(engine, &ticket) && ticket == (uint64_t)TICKET + run);
  }
  EXPECT(headrace_queue_consumed(queue) == 2 && headrace_queue_size(queue) == 1);

  const double mean_row = (2 + 5) / 2.0;
  const char* term = NULL;
  double size = 0;
  CALL(headrace_result_loss_term(results[1], 0, &term, &size));
  EXPECT(strcmp(term, "size") == 0 && !headrace_result_has_loss(results[0]));
  NEAR(size, mean_row);
  NEAR(headrace_result_loss(results[1]), mean_row * (3 + 1));
  NEAR(lookup.table[0], 2 - (0.25 * (3 + 1) / 2));
  NEAR(lookup.table[1], 5 - (0.25 * (3 + 1) / 2));
  NEAR(lookup.table[2], 3 - (0.25 * mean_row));

  check_failure(engine, queue);
  headrace_result_free(results[0]);
  headrace_result_free(results[1]);
  headrace_queue_free(queue);
  headrace_engine_free(engine);
}
