/* A whole trainer with layers written by hand. Each of four multiplies by one weight, and together
 * they learn y = 3x from noisy rows. It prints the same on 1 to 4 ranks. After Ctrl-C, the same
 * command goes on:
 *
 *   cc own_stage.c $(pkg-config --cflags --libs headrace) -o own-stage
 *   headrace launch -n 2 -- ./own-stage out 100
 *   headrace report out
 */
#include <headrace/headrace.h>
#include <stdio.h>
#include <stdlib.h>

enum { LAYERS = 4, ROWS = 102, EVALUATION_ROWS = 10, MICRO_BATCH = 4 };
static const char* const weights[LAYERS] = {"w0", "w1", "w2", "w3"};
static const char* const settings =
    "{optimizer: {type: SGD, params: {lr: 0.02, momentum: 0.5}}, gradient_clipping: 0,"
    " train_micro_batch_size_per_gpu: 4, gradient_accumulation_steps: 4}";

static void check(headrace_error* error) {
  if (error != NULL) {
    fprintf(stderr, "%s\n", headrace_error_message(error));
    _Exit(EXIT_FAILURE);
  }
}

static float* values(const DLTensor* view) { return view->data; }

/* ---- The layers. A null name is the tensor that goes from one to the next. ---- */

static void forward(headrace_work* work, const DLTensor* x, float weight) {
  DLTensor y;
  if (headrace_work_layer(work) < LAYERS - 1) {
    check(headrace_work_allocate_output(work, NULL, HEADRACE_DTYPE_F32, 1, x->shape,
                                        HEADRACE_OUTPUT_DIFFERENTIABLE, &y));
    for (int64_t row = 0; row < x->shape[0]; ++row) {
      values(&y)[row] = weight * values(x)[row];
    }
    return;
  }
  check(headrace_work_input(work, "target", &y));
  double sum = 0;
  for (int64_t row = 0; row < x->shape[0]; ++row) {
    const double miss = (weight * values(x)[row]) - values(&y)[row];
    sum += miss * miss;
  }
  check(headrace_work_report_loss(work, sum, (double)x->shape[0]));
}

static void backward(headrace_work* work, const DLTensor* x, float weight) {
  const int layer = headrace_work_layer(work);
  const int is_last = layer == LAYERS - 1;
  DLTensor given, weight_gradient, x_gradient;
  check(is_last ? headrace_work_input(work, "target", &given)
                : headrace_work_output_gradient(work, NULL, &given));
  check(headrace_work_parameter_gradient(work, weights[layer], &weight_gradient));
  if (layer > 0) {
    check(headrace_work_allocate_input_gradient(work, NULL, &x_gradient));
  }
  for (int64_t row = 0; row < x->shape[0]; ++row) {
    float slope = values(&given)[row];
    if (is_last) {
      slope = 2 * ((weight * values(x)[row]) - slope) * (float)headrace_work_loss_factor(work);
    }
    *values(&weight_gradient) += slope * values(x)[row];
    if (layer > 0) {
      values(&x_gradient)[row] = slope * weight;
    }
  }
}

static headrace_error* compute(void* context, headrace_work* work) {
  (void)context;
  DLTensor x, weight;
  check(headrace_work_input(work, NULL, &x));
  check(headrace_work_parameter(work, weights[headrace_work_layer(work)], &weight));
  if (headrace_work_kind(work) == HEADRACE_WORK_FORWARD) {
    forward(work, &x, *values(&weight));
  } else {
    backward(work, &x, *values(&weight));
  }
  return NULL;
}

/* Every rank describes the whole model, and then sets the weights of the layers that it is given.
 */
static headrace_engine* make_engine(headrace_world* world) {
  headrace_config* config = NULL;
  headrace_graph* graph = NULL;
  headrace_engine* engine = NULL;
  check(headrace_config_parse(settings, &config));
  check(headrace_graph_new(&graph));
  for (int layer = 0; layer < LAYERS; ++layer) {
    check(headrace_graph_add_layer(graph, "multiply", 1, NULL));
    check(
        headrace_graph_add_parameter(graph, layer, weights[layer], HEADRACE_DTYPE_F32, 0, NULL, 0));
  }
  check(headrace_graph_add_input(graph, LAYERS - 1, "target"));
  check(headrace_engine_new(world, config, graph, &engine));
  for (int layer = 0; layer < LAYERS; ++layer) {
    if (headrace_engine_owns_layer(engine, layer)) {
      DLTensor weight;
      check(headrace_engine_parameter(engine, weights[layer], &weight));
      *values(&weight) = 1;
    }
  }
  headrace_graph_free(graph);
  headrace_config_free(config);
  return engine;
}

/* ---- The data. Only the first stage is fed, and the engine takes the targets to the last. ---- */

static void push_rows(headrace_queue* queue, const int64_t* rows, int64_t count, int is_training) {
  float x[MICRO_BATCH], target[MICRO_BATCH];
  for (int64_t index = 0; index < count; ++index) {
    const float noise = is_training ? (float)((rows[index] % 5) - 2) / 16 : 0;
    x[index] = (float)(rows[index] + 1) / (float)(is_training ? ROWS : EVALUATION_ROWS);
    target[index] = (3 * x[index]) + noise;
  }
  headrace_batch* batch = NULL;
  DLTensor view;
  check(headrace_batch_new(&batch));
  headrace_tensor_wrap(x, HEADRACE_DTYPE_F32, 1, &count, &view);
  check(headrace_batch_set(batch, NULL, &view));
  headrace_tensor_wrap(target, HEADRACE_DTYPE_F32, 1, &count, &view);
  check(headrace_batch_set(batch, "target", &view));
  check(headrace_batch_set_samples(batch, count));
  check(headrace_queue_push(queue, batch, 0));
  headrace_batch_free(batch);
}

/* ---- The trainer ---- */

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s OUT STEPS\n", argv[0]);
    return EXIT_FAILURE;
  }
  headrace_world* world = NULL;
  headrace_queue* queue = NULL;
  headrace_job* job = NULL;
  check(headrace_world_join(NULL, &world));
  check(headrace_queue_new(64, &queue));
  headrace_engine* engine = make_engine(world);
  check(headrace_job_new(engine, argv[1], HEADRACE_JOB_CATCH_SIGNALS, &job));
  check(headrace_job_set_length(job, strtoll(argv[2], NULL, 10), 0));
  check(headrace_job_set_data(job, ROWS, 1));
  check(headrace_job_set_evaluation(job, EVALUATION_ROWS, 5));
  check(headrace_job_set_save_interval(job, 20));
  check(headrace_job_begin(job, NULL, NULL));

  int32_t task = 0;
  for (check(headrace_job_next(job, &task));
       task == HEADRACE_TASK_TRAIN || task == HEADRACE_TASK_EVALUATE;
       check(headrace_job_next(job, &task))) {
    const int trains = task == HEADRACE_TASK_TRAIN;
    for (int64_t index = 0; index < headrace_job_micro_batches(job); ++index) {
      const int64_t* rows = NULL;
      int64_t count = 0;
      check(headrace_job_rows(job, index, &rows, &count));
      push_rows(queue, rows, count, trains);
    }
    headrace_result* result = NULL;
    check((trains ? headrace_engine_train : headrace_engine_evaluate)(
        engine, queue, headrace_job_limit(job), 0, compute, NULL, &result));
    if (!trains && headrace_world_rank(world) == 0) {
      printf("step %d loss %g\n", (int)headrace_job_step(job), headrace_result_loss(result));
    }
    headrace_result_free(result);
  }

  const int status = task == HEADRACE_TASK_STOPPED ? 128 + headrace_job_stop_reason(job) : 0;
  headrace_job_free(job);
  headrace_engine_free(engine);
  headrace_queue_free(queue);
  headrace_world_free(world);
  return status;
}
