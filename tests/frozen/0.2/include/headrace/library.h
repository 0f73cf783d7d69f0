/* Facts about the library that is loaded. */
#ifndef HEADRACE_LIBRARY_H
#define HEADRACE_LIBRARY_H

#include <headrace/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The version, such as "0.2.0". */
const char* headrace_library_version(void);

/* The name of each timer, from index 0; null past the last. docs/observability.md has them. */
const char* headrace_library_timer_name(int32_t index);

/* The name of each fixed schedule, simplest first, from index 0; null past the last. */
const char* headrace_library_schedule_name(int32_t index);

/* Loads the back end `name` ("cpu", "cuda" or "ucx") if need be, and writes one line that describes
 * it, cut to `capacity` bytes with the final zero. Fails with the reason if it cannot be used. */
headrace_error* headrace_library_describe_backend(const char* name, char* text, int64_t capacity);

#ifdef __cplusplus
}
#endif

#endif
