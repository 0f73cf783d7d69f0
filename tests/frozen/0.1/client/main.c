/* Usage: client [--write-checkpoints], in the folder of the stored files. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client.h"

void expect_true(int holds, const char* condition, const char* file, int line) {
  if (!holds) {
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
    _Exit(EXIT_FAILURE);
  }
}

void expect_success(headrace_error* error, const char* file, int line) {
  if (error != NULL) {
    expect_true(0, headrace_error_message(error), file, line);
  }
}

void expect_refusal(headrace_error* error, headrace_code code, const char* file, int line) {
  expect_true(headrace_error_code(error) == code, "the error's code", file, line);
  headrace_error_free(error);
}

/* Leaves room for fp32's rounding on any CPU. */
void expect_near(double value, double answer, const char* file, int line) {
  char text[80];
  snprintf(text, sizeof text, "%.9g is near %.9g", value, answer);
  expect_true(fabs(value - answer) <= 1e-6 + (1e-5 * fabs(answer)), text, file, line);
}

int main(int argc, char** argv) {
  if (argc == 2 && strcmp(argv[1], "--write-checkpoints") == 0) {
    write_checkpoints();
    return EXIT_SUCCESS;
  }
  void (*const tests[])(void) = {
      test_training,        test_stored_checkpoints, test_window,         test_planner,
      test_stored_schedule, test_stored_config,      test_composed_model, test_stored_model,
  };
  const int count = sizeof tests / sizeof tests[0];
  for (int index = 0; index < count; ++index) {
    tests[index]();
  }
  printf("%d passed, 0 failed, 0 skipped\n", count);
  return EXIT_SUCCESS;
}
