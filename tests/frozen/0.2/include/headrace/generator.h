/* Generating text with a built-in language model, in libheadrace-models. The conventions of
 * headrace.h hold here too, but it does not include this header.
 *
 * A generator continues one prompt, a token at a time, on any stages. Each rank keeps its own
 * layers' keys and values, so earlier tokens are not computed again. All ranks make the same calls,
 * with the same arguments, and get the same tokens. Between tokens the engine is free for other
 * runs, but training would leave the kept keys and values out of date.
 */
#ifndef HEADRACE_GENERATOR_H
#define HEADRACE_GENERATOR_H

#include <headrace/engine.h>
#include <headrace/error.h>
#include <headrace/model.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct headrace_generator headrace_generator;

/* Makes a generator that continues the `count` tokens of `prompt`. It adds at most
 * `max_new_tokens`, or fewer if the model runs out of positions. By default it takes the likeliest
 * token each time, and ends with the eos_token_id of the model's folder.
 *
 * `model` must be attached to `engine`. The generator uses both, so once either has been freed, the
 * only call that is still allowed is headrace_generator_free. */
headrace_error* headrace_generator_new(headrace_model* model, headrace_engine* engine,
                                       const int64_t* prompt, int64_t count, int64_t max_new_tokens,
                                       headrace_generator** generator);

void headrace_generator_free(headrace_generator* generator);

/* Draws each token at random, from the softmax of the logits divided by `temperature`. Only the
 * smallest set of likeliest tokens whose probabilities add up to `top_p` takes part. A temperature
 * of 0 always takes the likeliest token. */
headrace_error* headrace_generator_set_sampling(headrace_generator* generator, double temperature,
                                                double top_p, uint64_t seed);

/* Replaces the tokens that end the text. `count` may be 0. */
headrace_error* headrace_generator_set_end_tokens(headrace_generator* generator,
                                                  const int64_t* tokens, int64_t count);

/* Whether the generator has given an end token, or as many tokens as it may. */
int32_t headrace_generator_is_done(const headrace_generator* generator);

/* Gives the next token, which may be an end token. Collective, between runs; blocks. */
headrace_error* headrace_generator_next(headrace_generator* generator, int64_t* token);

#ifdef __cplusplus
}
#endif

#endif
