/* The planner, by way of the table, against the formulas of docs/schedules.md. */
#include <headrace/api_table.h>
#include <stdio.h>
#include <string.h>

#include "client.h"

/* Each of a stage's three computations takes 1. */
static void check_plan(const headrace_api* api, const headrace_planner* planner, double idle_time,
                       int computations_a_chunk) {
  headrace_plan* plan = NULL;
  CALL(api->planner_plan(planner, &plan));
  const int64_t micro_batches = api->plan_micro_batches(plan);
  const double step_time = (3.0 * (double)micro_batches) + idle_time;
  NEAR(api->plan_step_time(plan), step_time);
  NEAR(api->plan_bubble(plan), idle_time / step_time);
  NEAR(api->plan_peak_activations(plan), api->plan_stages(plan));

  int64_t entries = 0;
  int32_t kind = 0, chunk = -1, micro_batch = -1;
  double start = -1, end = -1;
  CALL(api->plan_entry_count(plan, &entries));
  EXPECT(entries == micro_batches * api->plan_chunk_count(plan) * computations_a_chunk);
  CALL(api->plan_entry(plan, 1, &kind, &chunk, &micro_batch, &start, &end));
  EXPECT(kind == HEADRACE_WORK_FORWARD && chunk == 0 && micro_batch == 1);
  NEAR(start, (double)api->plan_stages(plan) / api->plan_chunk_count(plan));
  NEAR(end, 2 * start);
  api->plan_free(plan);
}

static void check_partition(const headrace_api* api, headrace_planner* planner) {
  const double times[] = {3, 1, 1, 1};
  headrace_plan* plan = NULL;
  for (int layer = 0; layer < 4; ++layer) {
    CALL(api->planner_add_layer(planner, times[layer], times[layer], times[layer], 1, 1));
  }
  CALL(api->planner_set_stages(planner, 2));
  CALL(api->planner_set_schedule(planner, "1f1b"));
  CALL(api->planner_plan(planner, &plan));
  EXPECT(strcmp(api->plan_name(plan), "1f1b") == 0);
  EXPECT(api->plan_chunk_layer_count(plan, 1) == 3 && api->plan_chunk_stage(plan, 1) == 1);
  NEAR(api->plan_step_time(plan), (8 + 1) * 9);
  api->plan_free(plan);
}

void test_planner(void) {
  const headrace_api* api = headrace_get_api(HEADRACE_API_VERSION);
  EXPECT(api != NULL && headrace_get_api(UINT32_MAX) == NULL);
  headrace_planner* planner = NULL;
  CALL(api->planner_new(&planner));
  CALL(api->planner_set_stages(planner, 4));
  CALL(api->planner_set_micro_batches(planner, 8));
  CALL(api->planner_set_schedule(planner, "1f1b"));
  check_plan(api, planner, 9, 2);
  CALL(api->planner_set_schedule(planner, "zb-v"));
  check_plan(api, planner, 1.5, 3);
  check_partition(api, planner);
  REFUSED(api->planner_set_stages(NULL, 1), HEADRACE_ERROR_ARGUMENT);
  api->planner_free(planner);
}

/* The file is zb-v for two stages. */
void test_stored_schedule(void) {
  const headrace_api* api = headrace_get_api(HEADRACE_API_VERSION);
  char text[1024] = "";
  FILE* file = fopen("schedule.txt", "r");
  EXPECT(file != NULL && fread(text, 1, sizeof text - 1, file) > 0 && fclose(file) == 0);
  headrace_planner* planner = NULL;
  CALL(api->planner_new(&planner));
  CALL(api->planner_set_schedule_text(planner, text));
  check_plan(api, planner, 0.5, 3);
  api->planner_free(planner);
}
