/* For test_exit.py: exiting-host FOLDER
 * Prints the weight that it loads from FOLDER. Then adds 1 to it, saves, and exits at once. */
#include <headrace/headrace.h>
#include <stdio.h>
#include <stdlib.h>

static void check(headrace_error* error) {
  if (error != NULL) {
    fprintf(stderr, "%s\n", headrace_error_message(error));
    exit(EXIT_FAILURE); /* NOLINT(concurrency-mt-unsafe) */
  }
}

int main(int count, char** arguments) {
  if (count != 2) {
    return EXIT_FAILURE;
  }
  headrace_config* config = NULL;
  headrace_graph* graph = NULL;
  headrace_world* world = NULL;
  headrace_engine* engine = NULL;
  /* Long enough to write that the process would be gone before. */
  const int64_t elements = 1 << 22;
  check(headrace_config_parse("optimizer.type: SGD\npipeline.stages: 1", &config));
  check(headrace_graph_new(&graph));
  check(headrace_graph_add_layer(graph, "only", 1, NULL));
  check(headrace_graph_add_parameter(graph, 0, "w", HEADRACE_DTYPE_F32, 1, &elements, 0));
  check(headrace_world_join(config, &world));
  check(headrace_engine_new(world, config, graph, &engine));
  headrace_graph_free(graph);
  headrace_config_free(config);

  DLTensor weight;
  check(headrace_engine_parameter(engine, "w", &weight));
  check(headrace_engine_load(engine, arguments[1], HEADRACE_LOAD_IF_PRESENT, NULL));
  float* last = (float*)weight.data + elements - 1;
  printf("%g\n", *last);
  *last += 1;
  check(headrace_engine_save(engine, arguments[1], NULL, 0));
  exit(EXIT_SUCCESS); /* NOLINT(concurrency-mt-unsafe) */
}
