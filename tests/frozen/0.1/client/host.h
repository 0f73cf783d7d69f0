/* The network of network.h as a host's own layers. */
#ifndef HOST_H
#define HOST_H

#include <headrace/headrace.h>

#include "network.h"

extern const char* const matrix_names[LAYERS];
extern const char* const bias_names[LAYERS];

typedef struct {
  int overflows; /* Whether to spoil this step's gradient. */

  /* What the items have shown. */
  int64_t items_of_kind[HEADRACE_WORK_BACKWARD_WEIGHT + 1];
  uint64_t boundary_key; /* The first layer's random key, in the last micro-batch of a step. */
} Host;

headrace_graph* describe_network(void);

/* A headrace_work_callback, whose context is a Host. */
headrace_error* compute_item(void* context, headrace_work* work);

#endif
