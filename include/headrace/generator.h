/* Generating text with a built-in language model, in libheadrace-models. The conventions of
 * headrace.h hold here too, but it does not include this header.
 *
 * A generator continues one prompt, a token at a time, on any stages. Each rank keeps its own
 * layers' keys and values, so a token costs one token's work. All ranks make the same calls, with
 * the same arguments, and get the same tokens. Between tokens the engine is free for other runs,
 * but training would leave the kept keys and values out of date.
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

/* Begins with the `count` tokens of `prompt`, to add at most `max_new_tokens`, or as many as the
 * model has positions for. It takes the likeliest token each time, and ends with the eos_token_id
 * of the model's folder. `model` is attached to `engine`, and both must outlive any call but the
 * one that frees it. */
headrace_error* headrace_generator_new(headrace_model* model, headrace_engine* engine,
                                       const int64_t* prompt, int64_t count, int64_t max_new_tokens,
                                       headrace_generator** generator);

void headrace_generator_free(headrace_generator* generator);

/* Draws each token from the softmax of the logits over `temperature`, among the fewest likeliest
 * tokens whose probabilities add up to `top_p`. A temperature of 0 takes the likeliest. */
headrace_error* headrace_generator_set_sampling(headrace_generator* generator, double temperature,
                                                double top_p, uint64_t seed);

/* Replaces the tokens with which it ends. There may be none. */
headrace_error* headrace_generator_set_end_tokens(headrace_generator* generator,
                                                  const int64_t* tokens, int64_t count);

/* Whether it has given an end token, or all that it may. */
int32_t headrace_generator_is_done(const headrace_generator* generator);

/* Gives the next token, which may be an end token. Collective, between runs; blocks. */
headrace_error* headrace_generator_next(headrace_generator* generator, int64_t* token);

#ifdef __cplusplus
}
#endif

#endif
