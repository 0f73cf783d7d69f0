/* Sharing a GPU's memory with a host that keeps a cache of its own, as PyTorch does.
 *
 * The host runs a thread that waits for a request, frees what its cache holds, and answers. An
 * engine that cannot allocate memory makes a request, waits at most ten seconds for the answer, and
 * tries once more. When that run ends, the engine frees the memory that it is not using, so that
 * the host can have it back.
 *
 * These functions concern every engine of the process, and are for one thread at a time.
 */
#ifndef HEADRACE_MEMORY_H
#define HEADRACE_MEMORY_H

#include <headrace/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Blocks until an engine lacks memory, for at most `timeout_ms`, or without limit if that is
 * negative. Writes the GPU's number and the bytes wanted, or -1 and 0 if the time is up. Engines
 * make requests only once this has been called, so call it with a timeout of 0 before you make an
 * engine. */
headrace_error* headrace_memory_await_request(int64_t timeout_ms, int32_t* device_id,
                                              int64_t* bytes);

/* Says that the host has freed what it can for the request that it was given last. */
headrace_error* headrace_memory_answer_request(void);

#ifdef __cplusplus
}
#endif

#endif
