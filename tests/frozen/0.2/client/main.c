/* Usage: client [--write-jobs], in a copy of the folder of the stored files. */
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

/* Leaves room for fp32's rounding on any CPU. */
void expect_near(double value, double answer, const char* file, int line) {
  char text[80];
  snprintf(text, sizeof text, "%.9g is near %.9g", value, answer);
  expect_true(fabs(value - answer) <= 1e-6 + (1e-5 * fabs(answer)), text, file, line);
}

int main(int argc, char** argv) {
  if (argc == 2 && strcmp(argv[1], "--write-jobs") == 0) {
    write_jobs();
  } else {
    test_stored_config();
    test_stored_jobs();
  }
  return EXIT_SUCCESS;
}
