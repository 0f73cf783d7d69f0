/* The host's layers on several ranks of this process, against the plain loop of network.h. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "client.h"
#include "host.h"

enum { MOST_RANKS = 4, SEED = 2718, TOKENS_A_SAMPLE = 7 };

/* By the save, the loss scale has doubled, lost some hysteresis and begun another window. */
enum { FIRST_OVERFLOW = 4, SAVED_STEP = 5, LAST_STEP = 9 };

/* What 0.1 gives as Host.boundary_key in the last step. */
static const uint64_t last_boundary_key = 0x91dc84b1d1e6c23bU;

static const char saved_blob[] = "a blob\0with a zero";
static const int64_t saved_buffer[] = {3, -141, 59265358979};

typedef struct {
  const char* type;
  Rule rule;
  const char* checkpoints;
} Optimizer;

enum { OPTIMIZERS = 3 };
static const Optimizer optimizers[OPTIMIZERS] = {
    {"AdamW", ADAMW, "checkpoints/adamw"},
    {"SGD", MOMENTUM, "checkpoints/sgd"},
    {"host", MOMENTUM, "checkpoints/host"},
};

typedef enum { TRAIN_THROUGH, TRAIN_AND_SAVE, LOAD_AND_TRAIN } Course;

typedef struct {
  Course course;
  const Optimizer* optimizer;
  int ranks;
  const char* settings[3][2];
  int splits_backwards;
  int second_overflow; /* A step, or 0. */
} Job;

typedef struct {
  const Job* job;
  const headrace_config* config;
  headrace_world* world;
  headrace_engine* engine;
  headrace_queue* queue;
  int64_t buffer[3];
  Host host;
  Reference reference;
} Rank;

static int64_t counter(const Rank* rank, const char* name) {
  int64_t value = -1;
  CALL(headrace_engine_counter(rank->engine, name, &value));
  return value;
}

/* Queues this replica's share of a step's samples. */
static void feed(Rank* rank, int64_t first_sample) {
  if (!headrace_engine_owns_layer(rank->engine, 0)) {
    return;
  }
  const int replicas = headrace_engine_axis_size(rank->engine, "replica");
  const int64_t inputs = INPUTS, outputs = OUTPUTS;
  headrace_batch* batch = NULL;
  CALL(headrace_batch_new(&batch));
  for (int index = headrace_engine_axis_index(rank->engine, "replica"); index < SAMPLES_A_STEP;
       index += replicas) {
    float input[INPUTS], target[OUTPUTS];
    DLTensor view;
    make_sample(first_sample + index, input, target);
    headrace_tensor_wrap(input, HEADRACE_DTYPE_F32, 1, &inputs, &view);
    CALL(headrace_batch_set(batch, NULL, &view));
    headrace_tensor_wrap(target, HEADRACE_DTYPE_F32, 1, &outputs, &view);
    CALL(headrace_batch_set(batch, "target", &view));
    CALL(headrace_batch_set_tokens(batch, TOKENS_A_SAMPLE));
    CALL(headrace_queue_push(rank->queue, batch, -1));
  }
  headrace_batch_free(batch);
}

static void train_step(Rank* rank, int step) {
  headrace_engine* engine = rank->engine;
  rank->host.overflows = step == FIRST_OVERFLOW || step == rank->job->second_overflow;
  feed(rank, counter(rank, "samples"));
  CALL(headrace_engine_begin_training(engine, rank->queue,
                                      headrace_engine_accumulation_steps(engine), 0));
  while (!headrace_engine_is_done(engine)) {
    headrace_work* work = NULL;
    CALL(headrace_engine_next(engine, 100, &work));
    if (work != NULL) {
      CALL(compute_item(&rank->host, work));
      CALL(headrace_work_finish(work));
    }
  }

  const Figures answer = reference_step(&rank->reference, rank->host.overflows);
  headrace_result* result = NULL;
  CALL(headrace_engine_result(engine, &result));
  EXPECT(headrace_result_is_step(result) && headrace_result_step(result) == step);
  EXPECT(headrace_result_is_skipped(result) == rank->host.overflows);
  NEAR(headrace_result_loss(result), answer.loss);
  NEAR(headrace_result_weight(result), SAMPLES_A_STEP);
  NEAR(headrace_result_loss_scale(result), answer.loss_scale);
  if (!rank->host.overflows) {
    NEAR(headrace_result_gradient_norm(result), answer.norm);
    NEAR(headrace_result_learning_rate(result), answer.rate);
  }
  headrace_result_free(result);
}

static void check_evaluation(Rank* rank) {
  const int64_t unseen = 100;
  const int replicas = headrace_engine_axis_size(rank->engine, "replica");
  const int replica = headrace_engine_axis_index(rank->engine, "replica");
  headrace_result* result = NULL;
  feed(rank, unseen);
  CALL(headrace_engine_evaluate(rank->engine, rank->queue, SAMPLES_A_STEP / replicas,
                                HEADRACE_RUN_KEEP_LOSSES | HEADRACE_RUN_KEEP_OUTPUTS, compute_item,
                                &rank->host, &result));
  double total = 0, value = 0, weight = 0;
  for (int index = 0; index < SAMPLES_A_STEP; ++index) {
    float prediction[OUTPUTS];
    const double error = reference_predict(&rank->reference, unseen + index, prediction);
    total += error;
    if (index % replicas == replica && headrace_engine_owns_layer(rank->engine, LAYERS - 1)) {
      DLTensor output;
      CALL(headrace_result_micro_batch_loss(result, index / replicas, &value, &weight));
      CALL(headrace_result_output(result, index / replicas, NULL, &output));
      NEAR(value, error);
      NEAR(((const float*)output.data)[1], prediction[1]);
    }
  }
  const char* name = NULL;
  CALL(headrace_result_metric(result, 0, &name, &value, &weight));
  EXPECT(strcmp(name, "error") == 0);
  NEAR(value, total);
  NEAR(headrace_result_loss(result), total / SAMPLES_A_STEP);
  headrace_result_free(result);
}

static void check_matrices(Rank* rank) {
  const int root = rank->job->ranks - 1;
  for (int layer = 0; layer < LAYERS; ++layer) {
    const int64_t shape[] = {widths[layer + 1], widths[layer]};
    float matrix[MATRIX_ROOM];
    DLTensor view;
    headrace_tensor_wrap(matrix, HEADRACE_DTYPE_F32, 2, shape, &view);
    CALL(headrace_engine_fetch_parameter(rank->engine, matrix_names[layer], root, &view));
    if (headrace_world_rank(rank->world) == root) {
      for (int index = 0; index < shape[0] * shape[1]; ++index) {
        NEAR(matrix[index], rank->reference.weights[layer][index]);
      }
    }
  }
}

static void check_the_end(Rank* rank) {
  EXPECT(counter(rank, "steps") == LAST_STEP);
  EXPECT(counter(rank, "skipped_steps") == LAST_STEP - rank->reference.updates);
  EXPECT(counter(rank, "micro_batches") == (int64_t)LAST_STEP * SAMPLES_A_STEP);
  EXPECT(counter(rank, "tokens") == (int64_t)LAST_STEP * SAMPLES_A_STEP * TOKENS_A_SAMPLE);
  EXPECT((rank->host.items_of_kind[HEADRACE_WORK_BACKWARD_WEIGHT] > 0) ==
         rank->job->splits_backwards);
  const int last_replica = headrace_engine_axis_size(rank->engine, "replica") - 1;
  if (headrace_engine_owns_layer(rank->engine, 0) &&
      headrace_engine_axis_index(rank->engine, "replica") == last_replica) {
    EXPECT(rank->host.boundary_key == last_boundary_key);
  }
  check_evaluation(rank);
  check_matrices(rank);
}

static void initialise(Rank* rank) {
  for (int layer = 0; layer < LAYERS; ++layer) {
    if (headrace_engine_owns_layer(rank->engine, layer)) {
      DLTensor matrix;
      CALL(headrace_engine_parameter(rank->engine, matrix_names[layer], &matrix));
      for (int index = 0; index < headrace_tensor_elements(&matrix); ++index) {
        ((float*)matrix.data)[index] = initial_weight(layer, index);
      }
    }
  }
  memcpy(rank->buffer, saved_buffer, sizeof saved_buffer);
}

static void load(Rank* rank) {
  headrace_checkpoint* checkpoint = NULL;
  REFUSED(headrace_engine_load(rank->engine, "absent", 0, NULL), HEADRACE_ERROR_FILE);
  CALL(headrace_engine_load(rank->engine, rank->job->optimizer->checkpoints, 0, &checkpoint));
  EXPECT(headrace_checkpoint_seed(checkpoint) == SEED);
  EXPECT(headrace_checkpoint_blob_size(checkpoint) == sizeof saved_blob);
  EXPECT(memcmp(headrace_checkpoint_blob(checkpoint), saved_blob, sizeof saved_blob) == 0);
  EXPECT(memcmp(rank->buffer, saved_buffer, sizeof saved_buffer) == 0);
  EXPECT(strcmp(headrace_checkpoint_warnings(checkpoint), "") == 0);
  headrace_checkpoint_free(checkpoint);
  for (int step = 1; step <= SAVED_STEP; ++step) {
    reference_step(&rank->reference, step == FIRST_OVERFLOW);
  }
}

static void* run_rank(void* argument) {
  Rank* rank = argument;
  const Job* job = rank->job;
  const int64_t buffer_length = 3;
  DLTensor buffer;
  headrace_graph* graph = describe_network();
  CALL(headrace_engine_new(rank->world, rank->config, graph, &rank->engine));
  CALL(headrace_queue_new(SAMPLES_A_STEP, &rank->queue));
  headrace_tensor_wrap(rank->buffer, HEADRACE_DTYPE_I64, 1, &buffer_length, &buffer);
  CALL(headrace_engine_add_buffer(rank->engine, "statistics", &buffer));
  reference_begin(&rank->reference, job->optimizer->rule);

  if (job->course == LOAD_AND_TRAIN) {
    load(rank);
  } else {
    initialise(rank);
  }
  const int last_step = job->course == TRAIN_AND_SAVE ? SAVED_STEP : LAST_STEP;
  for (int step = rank->reference.steps + 1; step <= last_step; ++step) {
    train_step(rank, step);
  }
  if (job->course == TRAIN_AND_SAVE) {
    CALL(headrace_engine_save(rank->engine, job->optimizer->checkpoints, saved_blob,
                              sizeof saved_blob));
    CALL(headrace_engine_await_save(rank->engine));
  } else {
    check_the_end(rank);
  }

  CALL(headrace_world_barrier(rank->world));
  headrace_graph_free(graph);
  headrace_engine_free(rank->engine);
  headrace_queue_free(rank->queue);
  headrace_world_free(rank->world);
  return NULL;
}

static headrace_config* configure(const Job* job) {
  headrace_config* config = NULL;
  CALL(headrace_config_parse(reference_config, &config));
  CALL(headrace_config_set(config, "optimizer.type", job->optimizer->type));
  if (job->optimizer->rule == ADAMW) {
    CALL(headrace_config_set(config, "optimizer.params.betas", "[0.8, 0.9]"));
    CALL(headrace_config_set(config, "optimizer.params.eps", "1e-3"));
  } else {
    CALL(headrace_config_set(config, "optimizer.params.momentum", "0.9"));
  }
  /* A resumed job must take its seed from the checkpoint. */
  CALL(headrace_config_set(config, "headrace.seed", job->course == LOAD_AND_TRAIN ? "1" : "2718"));
  for (int index = 0; index < 3 && job->settings[index][0] != NULL; ++index) {
    CALL(headrace_config_set(config, job->settings[index][0], job->settings[index][1]));
  }
  return config;
}

static void run_job(const Job* job) {
  headrace_config* config = configure(job);
  headrace_world* worlds[MOST_RANKS];
  pthread_t threads[MOST_RANKS];
  Rank* ranks = calloc(job->ranks, sizeof(Rank));
  EXPECT(ranks != NULL);
  CALL(headrace_world_new_local(config, job->ranks, worlds));
  for (int index = 0; index < job->ranks; ++index) {
    ranks[index].job = job;
    ranks[index].config = config;
    ranks[index].world = worlds[index];
    EXPECT(pthread_create(&threads[index], NULL, run_rank, &ranks[index]) == 0);
  }
  for (int index = 0; index < job->ranks; ++index) {
    EXPECT(pthread_join(threads[index], NULL) == 0);
  }
  free(ranks);
  headrace_config_free(config);
}

void test_training(void) {
  for (int index = 0; index < OPTIMIZERS; ++index) {
    run_job(&(Job){.course = TRAIN_THROUGH, .optimizer = &optimizers[index], .ranks = 2});
  }
  run_job(&(Job){.course = TRAIN_THROUGH,
                 .optimizer = &optimizers[0],
                 .ranks = 2,
                 .settings = {{"headrace.schedule_file", "schedule.txt"}},
                 .splits_backwards = 1});
}

void write_checkpoints(void) {
  for (int index = 0; index < OPTIMIZERS; ++index) {
    run_job(&(Job){.course = TRAIN_AND_SAVE,
                   .optimizer = &optimizers[index],
                   .ranks = 4,
                   .settings = {{"headrace.replicas", "2"},
                                {"zero_optimization.stage", "1"},
                                {"zero_optimization.reduce_bucket_size", "1024"}}});
  }
}

/* Only an overflow shows the loss scale's hysteresis, and only the lack of one its window. */
void test_stored_checkpoints(void) {
  for (int index = 0; index < OPTIMIZERS; ++index) {
    run_job(&(Job){.course = LOAD_AND_TRAIN, .optimizer = &optimizers[index], .ranks = 3});
    run_job(&(Job){.course = LOAD_AND_TRAIN,
                   .optimizer = &optimizers[index],
                   .ranks = 4,
                   .settings = {{"headrace.replicas", "4"}, {"zero_optimization.stage", "2"}},
                   .second_overflow = SAVED_STEP + 1});
  }
}
