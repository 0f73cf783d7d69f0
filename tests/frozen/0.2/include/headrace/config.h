/* Options: one space of dotted keys for the ABI, DeepSpeed config files and the command line.
 * docs/configuration.md lists the keys. */
#ifndef HEADRACE_CONFIG_H
#define HEADRACE_CONFIG_H

#include <headrace/error.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct headrace_config headrace_config;

/* An empty config. Gradient clipping starts off, so that a host sees its true gradients. */
headrace_error* headrace_config_new(headrace_config** config);

/* Reads a DeepSpeed config file, or its text. Keys that it omits take DeepSpeed's defaults. A
 * misspelt key, a wrong value and a feature that Headrace lacks, such as tensor parallelism, are
 * refused only when the config is resolved, so that headrace_config_set can still replace them. */
headrace_error* headrace_config_load(const char* path, headrace_config** config);
headrace_error* headrace_config_parse(const char* text, headrace_config** config);

void headrace_config_free(headrace_config* config);

/* Sets a key to a value written as in a file: `3e-4`, `true`, `[0.9, 0.95]`, `AdamW`.
 * `null` removes a key, or a whole section. */
headrace_error* headrace_config_set(headrace_config* config, const char* key, const char* value);

/* Like headrace_config_set, but only where the key is absent or "auto". */
headrace_error* headrace_config_set_default(headrace_config* config, const char* key,
                                            const char* value);

/* Read a key's value, or its default. Fail if it has neither, or if a file gave it a wrong one.
 * Booleans read as 0 or 1. Any value reads as text, a list as `[a, b]`. The text stays valid until
 * the config is changed. */
headrace_error* headrace_config_get_integer(const headrace_config* config, const char* key,
                                            int64_t* value);
headrace_error* headrace_config_get_real(const headrace_config* config, const char* key,
                                         double* value);
headrace_error* headrace_config_get_text(const headrace_config* config, const char* key,
                                         const char** value);

/* Whether the key was given a value other than "auto". */
int32_t headrace_config_has(const headrace_config* config, const char* key);

/* Writes the keys that have been given, including those set to "auto", as one flat JSON object.
 * Passing each member to headrace_config_set gives the same values again. The text is cut to
 * `capacity` bytes with the final zero, and `length` receives its whole length without that zero.
 * To learn only the length, pass null and a capacity of 0. */
headrace_error* headrace_config_to_json(const headrace_config* config, char* text, int64_t capacity,
                                        int64_t* length);

/* Checks the keys against each other for a world of `ranks`, and makes a copy in which the stages,
 * the replicas and the three batch sizes are filled in. An engine does this by itself. */
headrace_error* headrace_config_resolve(const headrace_config* config, int32_t ranks,
                                        headrace_config** resolved);

/* Lines to show the user once: keys that are ignored, and why. They stay valid until the config is
 * changed. */
int32_t headrace_config_notice_count(const headrace_config* config);
const char* headrace_config_notice(const headrace_config* config, int32_t index);

#ifdef __cplusplus
}
#endif

#endif
