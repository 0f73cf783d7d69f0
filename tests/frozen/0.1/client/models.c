/* The built-in layers and data sets, on one rank. */
#include <headrace/dataset.h>
#include <headrace/model.h>
#include <math.h>

#include "client.h"

typedef struct {
  headrace_model* model;
  headrace_engine* engine;
  headrace_queue* queue;
  headrace_batch* batch;
} Trainer;

static Trainer start_trainer(headrace_model* model) {
  Trainer trainer = {.model = model};
  headrace_config* config = NULL;
  headrace_world* world = NULL;
  headrace_graph* graph = NULL;
  CALL(headrace_config_new(&config));
  CALL(headrace_config_set(config, "optimizer", "{type: SGD, params: {lr: 0.125}}"));
  CALL(headrace_world_new_local(config, 1, &world));
  CALL(headrace_model_graph(model, &graph));
  CALL(headrace_engine_new(world, config, graph, &trainer.engine));
  CALL(headrace_model_attach(model, trainer.engine, config));
  CALL(headrace_queue_new(64, &trainer.queue));
  CALL(headrace_batch_new(&trainer.batch));
  headrace_graph_free(graph);
  headrace_world_free(world);
  headrace_config_free(config);
  return trainer;
}

static void free_trainer(const Trainer* trainer) {
  headrace_batch_free(trainer->batch);
  headrace_queue_free(trainer->queue);
  headrace_engine_free(trainer->engine);
  headrace_model_free(trainer->model);
}

static float* parameter_values(const Trainer* trainer, const char* name) {
  DLTensor view;
  CALL(headrace_engine_parameter(trainer->engine, name, &view));
  return view.data;
}

static double gelu(double x) {
  return x * (1 + tanh(0.7978845608028654 * (x + (0.044715 * x * x * x)))) / 2;
}

/* One step of gelu(x W + b) towards a target. */
void test_composed_model(void) {
  headrace_model* model = NULL;
  CALL(headrace_model_new(&model));
  CALL(headrace_model_add_linear(model, "fit", 2, 1));
  CALL(headrace_model_add_gelu(model));
  CALL(headrace_model_add_mean_squared_error(model));
  EXPECT(headrace_model_parameter_elements(model) == 3);
  const Trainer trainer = start_trainer(model);
  float* weight = parameter_values(&trainer, "fit.weight");
  weight[0] = 0.5F;
  weight[1] = -0.25F;

  float input[] = {3, 2}, target = 2;
  const int64_t input_shape[] = {1, 2}, target_shape[] = {1, 1};
  DLTensor view;
  headrace_tensor_wrap(input, HEADRACE_DTYPE_F32, 2, input_shape, &view);
  CALL(headrace_batch_set(trainer.batch, NULL, &view));
  headrace_tensor_wrap(&target, HEADRACE_DTYPE_F32, 2, target_shape, &view);
  CALL(headrace_batch_set(trainer.batch, "targets", &view));
  CALL(headrace_queue_push(trainer.queue, trainer.batch, 0));
  headrace_result* result = NULL;
  CALL(headrace_engine_train(trainer.engine, trainer.queue, 1, 0, headrace_model_compute, model,
                             &result));

  const double miss = gelu(1) - target;
  const double slope = 2 * miss * (gelu(1 + 1e-5) - gelu(1 - 1e-5)) / 2e-5;
  NEAR(headrace_result_loss(result), miss * miss);
  NEAR(weight[0], 0.5 - (0.125 * slope * input[0]));
  NEAR(weight[1], -0.25 - (0.125 * slope * input[1]));
  NEAR(*parameter_values(&trainer, "fit.bias"), -0.125 * slope);
  headrace_result_free(result);
  free_trainer(&trainer);
}

void test_stored_model(void) {
  /* What `transformers` gives for this model on the rows of this text. */
  const double loss = 4.56055997;
  const int64_t rows = 35;

  headrace_model* model = NULL;
  headrace_dataset* data = NULL;
  CALL(headrace_model_open("job/model", &model));
  EXPECT(headrace_model_has_weights(model));
  CALL(headrace_dataset_open("text.txt", headrace_model_vocabulary(model),
                             headrace_model_positions(model), 0, &data));
  EXPECT(headrace_dataset_rows(data) == rows && headrace_dataset_predictions(data) == 8);
  CALL(headrace_dataset_check(data));
  CALL(headrace_dataset_shuffle(data, 1));
  CALL(headrace_dataset_deal(data, 5, 0, 1));

  const Trainer trainer = start_trainer(model);
  while (headrace_dataset_remaining(data) > 0) {
    CALL(headrace_dataset_next(data, trainer.batch));
    CALL(headrace_queue_push(trainer.queue, trainer.batch, 0));
  }
  CALL(headrace_queue_end_data(trainer.queue));
  headrace_result* result = NULL;
  CALL(headrace_engine_evaluate(trainer.engine, trainer.queue, 64, 0, headrace_model_compute, model,
                                &result));
  NEAR(headrace_result_loss(result), loss);
  NEAR(headrace_result_weight(result), (double)rows * 8);
  headrace_result_free(result);
  headrace_dataset_free(data);
  free_trainer(&trainer);
}
