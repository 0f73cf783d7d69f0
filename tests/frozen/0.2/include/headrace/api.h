/* The one symbol that a host needs if it loads the library with dlopen. */
#ifndef HEADRACE_API_H
#define HEADRACE_API_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A pointer to every function of headrace.h. <headrace/api_table.h> has the members. */
typedef struct headrace_api headrace_api;

/* A later version only adds members at the end of the table. */
enum { HEADRACE_API_VERSION = 2 };

/* The table, which is never freed; or null if this library is older than `version`. */
const headrace_api* headrace_get_api(uint32_t version);

#ifdef __cplusplus
}
#endif

#endif
