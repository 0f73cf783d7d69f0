/* Trains a LoRA adapter for one pass over records of token ids, with one stage for each rank. It
 * saves the adapter as PEFT's folder OUT, and continues a prompt of token ids with it:
 *
 *   hf download HuggingFaceTB/SmolLM2-135M-Instruct --local-dir smol \
 *       --include '*.json' --include model.safetensors
 *   headrace tokenize --model smol --data chats.jsonl > ids.jsonl
 *   cc fine_tune.c $(pkg-config --cflags --libs headrace-models) -o fine-tune
 *   headrace launch -n 2 -- ./fine-tune smol ids.jsonl OUT 1 4093 198
 */
#include <headrace/dataset.h>
#include <headrace/generator.h>
#include <headrace/headrace.h>
#include <headrace/model.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { lora_rank = 16, step_records = 4, longest_prompt = 1024, most_new_tokens = 32 };

static void check(headrace_error* error) {
  if (error != NULL) {
    fprintf(stderr, "%s\n", headrace_error_message(error));
    _Exit(EXIT_FAILURE);
  }
}

/* A micro-batch is one record, and a step is `step_records` of them. */
static headrace_config* make_config(void) {
  headrace_config* config = NULL;
  check(headrace_config_parse("{}", &config));
  check(headrace_config_set(config, "optimizer.type", "AdamW"));
  check(headrace_config_set(config, "optimizer.params.lr", "3e-4"));
  check(headrace_config_set(config, "train_micro_batch_size_per_gpu", "1"));
  check(headrace_config_set(config, "gradient_accumulation_steps", "4"));
  check(headrace_config_set(config, "headrace.replicas", "1"));
  return config;
}

/* Only the first stage reads the data. The last step takes what is left. */
static void train(headrace_engine* engine, headrace_model* model, headrace_dataset* data) {
  const int is_first_stage = headrace_engine_owns_layer(engine, 0);
  headrace_queue* queue = NULL;
  headrace_batch* batch = NULL;
  check(headrace_queue_new(step_records, &queue));
  check(headrace_batch_new(&batch));

  for (int64_t left = headrace_dataset_rows(data); left > 0; left -= step_records) {
    for (int64_t index = 0; is_first_stage && index < step_records && index < left; ++index) {
      check(headrace_dataset_next(data, batch));
      check(headrace_queue_push(queue, batch, 0));
    }
    if (left <= step_records) {
      check(headrace_queue_end_data(queue));
    }
    headrace_result* result = NULL;
    check(headrace_engine_train(engine, queue, step_records, 0, headrace_model_compute, model,
                                &result));
    if (is_first_stage) {
      printf("loss %f\n", headrace_result_loss(result));
    }
    headrace_result_free(result);
  }
  headrace_batch_free(batch);
  headrace_queue_free(queue);
}

/* Every rank gets every token, and the first stage prints them. */
static void generate(headrace_engine* engine, headrace_model* model, char** words, int count) {
  int64_t prompt[longest_prompt];
  for (int index = 0; index < count; ++index) {
    prompt[index] = strtoll(words[index], NULL, 10);
  }
  headrace_generator* generator = NULL;
  check(headrace_generator_new(model, engine, prompt, count, most_new_tokens, &generator));
  while (!headrace_generator_is_done(generator)) {
    int64_t token = 0;
    check(headrace_generator_next(generator, &token));
    if (headrace_engine_owns_layer(engine, 0)) {
      printf("%" PRId64 "%c", token, headrace_generator_is_done(generator) ? '\n' : ',');
    }
  }
  headrace_generator_free(generator);
}

int main(int argc, char** argv) {
  if (argc < 5 || argc - 4 > longest_prompt) {
    fprintf(stderr, "usage: %s MODEL DATA OUT TOKEN...\n", argv[0]);
    return EXIT_FAILURE;
  }
  headrace_model* model = NULL;
  headrace_dataset* data = NULL;
  check(headrace_model_open(argv[1], &model));
  check(headrace_model_add_lora(model, lora_rank, 0, 0, NULL));
  check(headrace_dataset_open(argv[2], headrace_model_vocabulary(model),
                              headrace_model_positions(model), 0, &data));
  check(headrace_dataset_check(data));
  check(headrace_dataset_shuffle(data, 0));

  headrace_config* config = make_config();
  headrace_world* world = NULL;
  headrace_graph* graph = NULL;
  headrace_engine* engine = NULL;
  check(headrace_model_graph(model, &graph));
  check(headrace_world_join(config, &world));
  check(headrace_engine_new(world, config, graph, &engine));
  check(headrace_model_attach(model, engine, config));

  train(engine, model, data);
  check(headrace_model_save_adapter(model, engine, argv[3], NULL));
  generate(engine, model, argv + 4, argc - 4);

  headrace_engine_free(engine);
  headrace_world_free(world);
  headrace_graph_free(graph);
  headrace_config_free(config);
  headrace_dataset_free(data);
  headrace_model_free(model);
  return EXIT_SUCCESS;
}
