/* Errors: what went wrong, and on which rank it began. */
#ifndef HEADRACE_ERROR_H
#define HEADRACE_ERROR_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct headrace_error headrace_error;

typedef int32_t headrace_code;
enum {
  HEADRACE_OK = 0,
  HEADRACE_ERROR_ARGUMENT = 1,     /* A null, wrong or out-of-range argument. */
  HEADRACE_ERROR_ORDER = 2,        /* A call that is not valid in the handle's present state. */
  HEADRACE_ERROR_BUSY = 3,         /* Another thread is changing the same handle. */
  HEADRACE_ERROR_CONFIG = 4,       /* A setting is unknown, malformed or contradicts another. */
  HEADRACE_ERROR_FILE = 5,         /* A file is missing, damaged or cannot be written. */
  HEADRACE_ERROR_MISMATCH = 6,     /* Two ranks disagree. */
  HEADRACE_ERROR_TIMEOUT = 7,      /* A wait reached its deadline. */
  HEADRACE_ERROR_CANCELLED = 8,    /* A host cancelled, or freed its engine during a run. */
  HEADRACE_ERROR_PEER = 9,         /* A rank was lost, or sent something malformed. */
  HEADRACE_ERROR_HOST = 10,        /* A host failed its work. */
  HEADRACE_ERROR_MEMORY = 11,      /* Memory ran out. */
  HEADRACE_ERROR_UNAVAILABLE = 12, /* A back end or system resource cannot be had. */
  HEADRACE_ERROR_OVERFLOW = 13,    /* Gradients are not finite, step after step. */
  HEADRACE_ERROR_INTERNAL = 14     /* A fault in Headrace itself. */
};

/* Makes an error for a callback to return. `rank` is where it began, or -1. Never returns null. */
headrace_error* headrace_error_new(headrace_code code, int32_t rank, const char* message);

void headrace_error_free(headrace_error* error);

/* HEADRACE_OK for null. */
headrace_code headrace_error_code(const headrace_error* error);

/* Names the operation, the offending values and any rank where the failure began. */
const char* headrace_error_message(const headrace_error* error);

/* The rank where the failure began, or -1 for one that concerns only this call. */
int32_t headrace_error_rank(const headrace_error* error);

#ifdef __cplusplus
}
#endif

#endif
