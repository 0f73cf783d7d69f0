/* A host's job, with all that 0.2 added to checkpoints: names, live controls, missed updates, typed
 * and whole-parameter optimizer state, each replica's buffers, a base weight, attributes and facts.
 *
 * Each weight is pulled towards a target that depends on the row, so that a plain loop in double
 * precision gives the answers.
 */
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "client.h"

enum { LAYERS = 2, WIDTH = 2, ROWS = 16, ROWS_A_STEP = 2, MOST_RANKS = 4 };

/* The controls are set, and the named checkpoint is saved, after EARLY_STEP. */
enum { EARLY_STEP = 2, SAVED_STEP = 4, LAST_STEP = 8 };

/* The controls freeze FIRST. Only every third step uses RARE. */
enum { FIRST, LAST, RARE, PARAMETERS };
static const char* const names[PARAMETERS] = {"first", "last", "rare"};
static const int layer_of[PARAMETERS] = {0, 1, 1};

enum { BASE_WEIGHT = -3, NEW_SCHEDULER_LENGTH = 20 };
static const double new_rate = 0.03;
static const char blob[] = "a blob\0with a zero";

static const char* const settings =
    "{train_batch_size: 2, train_micro_batch_size_per_gpu: 1, gradient_clipping: 0,"
    " optimizer: {params: {betas: [0.8, 0.9], eps: 1e-3}},"
    " scheduler: {type: WarmupDecayLR, params: {warmup_type: linear, warmup_num_steps: 2,"
    "             total_num_steps: 6, warmup_min_lr: 0.05, warmup_max_lr: 0.25}},"
    " headrace: {print_log: false}}";

typedef struct {
  int has_own_optimizer;
  int ranks;
  const char* replicas;
  const char* from; /* A checkpoint's name, or null. */
  int first_step;   /* The step of the checkpoint that it must load, or 0. */
  int last_step;
} Course;

typedef struct {
  const Course* course;
  const headrace_config* config;
  headrace_world* world;
  int step;
  int64_t sum_of_rows; /* A buffer: the rows that this replica has been fed. */
} Rank;

static double target_of(int parameter, int index, int64_t row) {
  return (double)((row % 5) + 1) * (parameter + index + 1) / 4;
}

static int is_used(int parameter, int step) { return parameter != RARE || step % 3 == 1; }

/* ---- The answers ---- */

static double rate_of(int has_own_optimizer, int step) {
  if (has_own_optimizer && step > EARLY_STEP) {
    return new_rate;
  }
  const double done = step < 2 ? 0 : step - 2; /* DeepSpeed's scheduler runs two behind. */
  const double height =
      done < 2 ? done / 2 : (NEW_SCHEDULER_LENGTH - done) / (NEW_SCHEDULER_LENGTH - 2);
  return 0.05 + (0.2 * height);
}

static double final_weight(int has_own_optimizer, int parameter, int index) {
  double weight = 0, mean = 0, square = 0;
  int updates = 0;
  for (int step = 1; step <= (parameter == FIRST ? EARLY_STEP : LAST_STEP); ++step) {
    if (!is_used(parameter, step)) {
      continue;
    }
    double gradient = 0;
    for (int row = (step - 1) * ROWS_A_STEP; row < step * ROWS_A_STEP; ++row) {
      gradient += (weight - target_of(parameter, index, row)) / ROWS_A_STEP;
    }
    ++updates;
    mean = (0.8 * mean) + (0.2 * gradient);
    square = (0.9 * square) + (0.1 * gradient * gradient);
    const double spread = sqrt(square / (1 - pow(0.9, updates))) + 1e-3;
    const double adam = mean / (1 - pow(0.8, updates)) / spread;
    weight -= rate_of(has_own_optimizer, step) * (has_own_optimizer ? mean * updates : adam);
  }
  return weight;
}

/* ---- The host ---- */

static void update(headrace_work* work) {
  for (int shard = 0; shard < headrace_work_shard_count(work); ++shard) {
    if (!headrace_work_shard_has_gradient(work, shard)) {
      continue;
    }
    const int64_t table_shape[] = {2, 3};
    DLTensor weights, gradient, means, table;
    CALL(headrace_work_shard_weights(work, shard, &weights));
    CALL(headrace_work_shard_gradient(work, shard, &gradient));
    CALL(headrace_work_shard_typed_state(work, shard, "mean", HEADRACE_DTYPE_F64, &means));
    CALL(headrace_work_parameter_state(work, shard, "table", HEADRACE_DTYPE_I64, 2, table_shape,
                                       &table));
    const int64_t updates = ++((int64_t*)table.data)[4];
    for (int index = 0; index < headrace_tensor_elements(&weights); ++index) {
      double* mean = (double*)means.data + index;
      *mean = (0.8 * *mean) + (0.2 * ((float*)gradient.data)[index]);
      const double change = headrace_work_learning_rate(work) * *mean * (double)updates;
      ((float*)weights.data)[index] -= (float)change;
    }
  }
}

static void add_gradients(headrace_work* work, int step, int64_t row) {
  for (int parameter = 0; parameter < PARAMETERS; ++parameter) {
    const char* name = names[parameter];
    if (layer_of[parameter] != headrace_work_layer(work) || !is_used(parameter, step) ||
        headrace_work_parameter_is_frozen(work, name)) {
      continue;
    }
    DLTensor weights, gradient;
    CALL(headrace_work_parameter(work, name, &weights));
    CALL(headrace_work_parameter_gradient(work, name, &gradient));
    for (int index = 0; index < WIDTH; ++index) {
      const double miss = ((float*)weights.data)[index] - target_of(parameter, index, row);
      ((float*)gradient.data)[index] += (float)(miss * headrace_work_loss_factor(work));
    }
  }
}

/* What goes through the layers is the row's number. */
static headrace_error* compute(void* context, headrace_work* work) {
  const Rank* rank = context;
  if (headrace_work_kind(work) == HEADRACE_WORK_UPDATE) {
    update(work);
    return NULL;
  }
  DLTensor input;
  CALL(headrace_work_input(work, NULL, &input));
  const float row = *(float*)input.data;
  if (headrace_work_kind(work) == HEADRACE_WORK_BACKWARD) {
    add_gradients(work, rank->step, (int64_t)row);
    return NULL;
  }
  return headrace_work_layer(work) == LAYERS - 1
             ? headrace_work_report_loss(work, row, 1)
             : headrace_work_set_output(work, NULL, &input, HEADRACE_OUTPUT_DIFFERENTIABLE);
}

static headrace_engine* make_engine(Rank* rank) {
  const int64_t one = 1, width = WIDTH;
  headrace_graph* graph = NULL;
  headrace_engine* engine = NULL;
  CALL(headrace_graph_new(&graph));
  CALL(headrace_graph_add_layer(graph, "front", 1, NULL));
  CALL(headrace_graph_add_layer(graph, "back", 1, NULL));
  for (int parameter = 0; parameter < PARAMETERS; ++parameter) {
    CALL(headrace_graph_add_parameter(graph, layer_of[parameter], names[parameter],
                                      HEADRACE_DTYPE_F32, 1, &width, 0));
  }
  CALL(headrace_graph_add_parameter(graph, 0, "base", HEADRACE_DTYPE_I8, 1, &one,
                                    HEADRACE_PARAMETER_BASE));
  CALL(headrace_graph_set_attribute(graph, "heads", "2"));
  CALL(headrace_engine_new(rank->world, rank->config, graph, &engine));
  headrace_graph_free(graph);

  if (headrace_engine_owns_layer(engine, 0)) {
    DLTensor view;
    CALL(headrace_engine_parameter(engine, "base", &view));
    *(int8_t*)view.data = BASE_WEIGHT;
    headrace_tensor_wrap(&rank->sum_of_rows, HEADRACE_DTYPE_I64, 1, &one, &view);
    CALL(headrace_engine_add_buffer(engine, "sum_of_rows", &view));
  }
  return engine;
}

static void feed(Rank* rank, headrace_job* job, headrace_queue* queue) {
  headrace_batch* batch = NULL;
  CALL(headrace_batch_new(&batch));
  for (int64_t index = 0; index < headrace_job_micro_batches(job); ++index) {
    const int64_t* rows = NULL;
    int64_t count = 0;
    CALL(headrace_job_rows(job, index, &rows, &count));
    float row = (float)rows[0];
    DLTensor view;
    headrace_tensor_wrap(&row, HEADRACE_DTYPE_F32, 1, &count, &view);
    CALL(headrace_batch_set(batch, NULL, &view));
    CALL(headrace_queue_push(queue, batch, -1));
    rank->sum_of_rows += rows[0];
  }
  headrace_batch_free(batch);
}

static void set_controls(const Course* course, headrace_engine* engine, headrace_job* job) {
  CALL(headrace_engine_set_frozen(engine, names[FIRST], 1));
  CALL(course->has_own_optimizer
           ? headrace_engine_set_learning_rate(engine, new_rate)
           : headrace_engine_set_scheduler_length(engine, NEW_SCHEDULER_LENGTH));
  CALL(headrace_job_set_blob(job, blob, sizeof blob));
  CALL(headrace_job_request_save(job, "early"));
}

/* ---- The checks ---- */

static void check_loaded(const Rank* rank, const headrace_engine* engine,
                         const headrace_checkpoint* checkpoint) {
  EXPECT(headrace_checkpoint_blob_size(checkpoint) == sizeof blob);
  EXPECT(memcmp(headrace_checkpoint_blob(checkpoint), blob, sizeof blob) == 0);
  EXPECT(strcmp(headrace_checkpoint_warnings(checkpoint), "") == 0);
  if (headrace_engine_owns_layer(engine, 0)) {
    /* Of the two replicas that saved it, one had the even rows and one the odd. */
    const int steps = rank->course->first_step;
    const int replica = headrace_engine_axis_index(engine, "replica");
    EXPECT(rank->sum_of_rows == steps * (steps - 1 + replica));
  }
}

static void check_weights(const Course* course, const headrace_engine* engine) {
  for (int parameter = 0; parameter < PARAMETERS; ++parameter) {
    if (!headrace_engine_owns_layer(engine, layer_of[parameter])) {
      continue;
    }
    DLTensor view;
    CALL(headrace_engine_parameter(engine, names[parameter], &view));
    for (int index = 0; index < WIDTH; ++index) {
      NEAR(((float*)view.data)[index], final_weight(course->has_own_optimizer, parameter, index));
    }
  }
}

static void* run_rank(void* argument) {
  Rank* rank = argument;
  const Course* course = rank->course;
  headrace_engine* engine = make_engine(rank);
  headrace_queue* queue = NULL;
  headrace_job* job = NULL;
  headrace_checkpoint* checkpoint = NULL;
  CALL(headrace_queue_new(ROWS_A_STEP, &queue));
  CALL(headrace_job_new(engine, course->has_own_optimizer ? "host/own" : "host/adamw", 0, &job));
  CALL(headrace_job_set_length(job, course->last_step, 0));
  CALL(headrace_job_set_data(job, ROWS, 0));
  CALL(headrace_job_set_fact(job, "data", "sixteen rows"));
  CALL(headrace_job_begin(job, course->from, &checkpoint));
  EXPECT(headrace_job_step(job) == course->first_step);
  if (course->first_step > 0) {
    check_loaded(rank, engine, checkpoint);
  }

  int32_t task = 0;
  for (CALL(headrace_job_next(job, &task)); task == HEADRACE_TASK_TRAIN;
       CALL(headrace_job_next(job, &task))) {
    rank->step = (int)headrace_job_step(job) + 1;
    feed(rank, job, queue);
    CALL(headrace_engine_train(engine, queue, headrace_job_limit(job), 0, compute, rank, NULL));
    if (rank->step == EARLY_STEP) {
      set_controls(course, engine, job);
    }
  }
  EXPECT(task == HEADRACE_TASK_DONE && rank->step == course->last_step);
  if (course->last_step == LAST_STEP) {
    check_weights(course, engine);
  }

  CALL(headrace_world_barrier(rank->world));
  headrace_checkpoint_free(checkpoint);
  headrace_job_free(job);
  headrace_queue_free(queue);
  headrace_engine_free(engine);
  headrace_world_free(rank->world);
  return NULL;
}

static void run_course(const Course* course, const char* zero_stage) {
  headrace_config* config = NULL;
  headrace_world* worlds[MOST_RANKS];
  pthread_t threads[MOST_RANKS];
  Rank ranks[MOST_RANKS];
  CALL(headrace_config_parse(settings, &config));
  CALL(headrace_config_set(config, "optimizer.type", course->has_own_optimizer ? "host" : "AdamW"));
  CALL(headrace_config_set(config, "headrace.replicas", course->replicas));
  CALL(headrace_config_set(config, "zero_optimization.stage", zero_stage));
  CALL(headrace_world_new_local(config, course->ranks, worlds));
  for (int index = 0; index < course->ranks; ++index) {
    ranks[index] = (Rank){.course = course, .config = config, .world = worlds[index]};
    EXPECT(pthread_create(&threads[index], NULL, run_rank, &ranks[index]) == 0);
  }
  for (int index = 0; index < course->ranks; ++index) {
    EXPECT(pthread_join(threads[index], NULL) == 0);
  }
  headrace_config_free(config);
}

void write_jobs(void) {
  for (int own = 0; own < 2; ++own) {
    const Course course = {
        .has_own_optimizer = own, .ranks = 2, .replicas = "2", .last_step = SAVED_STEP};
    run_course(&course, "1");
  }
}

void test_stored_jobs(void) {
  for (int own = 0; own < 2; ++own) {
    const Course from_newest = {.has_own_optimizer = own,
                                .ranks = 4,
                                .replicas = "2",
                                .first_step = SAVED_STEP,
                                .last_step = LAST_STEP};
    const Course from_named = {.has_own_optimizer = own,
                               .ranks = 1,
                               .replicas = "1",
                               .from = "early",
                               .first_step = EARLY_STEP,
                               .last_step = LAST_STEP};
    run_course(&from_newest, "2");
    run_course(&from_named, "0");
  }
}
