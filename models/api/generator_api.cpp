#include <headrace/generator.h>

#include "models/api/model_handle.hpp"
#include "models/runtime/generator.hpp"

using namespace headrace;
using namespace headrace::capi;
using namespace headrace::models;

struct headrace_generator : Handle<headrace_generator> {
  static constexpr std::string_view type_name = "headrace_generator";

  headrace_generator(Generator made, headrace_model* own_model, headrace_engine* own_engine)
      : generator(std::move(made)), model(own_model), engine(own_engine) {}

  Generator generator;
  headrace_model* model;
  headrace_engine* engine;
  Exclusive exclusive;
};

namespace {

headrace_error* headrace_generator_compute(void* context, headrace_work* work) {
  auto& own = *static_cast<headrace_generator*>(context);
  return change_handle(own.model,
                       [&] { return own.model->runner->compute(work, &own.generator.cache()); });
}

}  // namespace

headrace_error* headrace_generator_new(headrace_model* model, headrace_engine* engine,
                                       const int64_t* prompt, int64_t count, int64_t max_new_tokens,
                                       headrace_generator** generator) {
  return change_handle(model, [&]() -> Status {
    TRY(check_not_null(engine, "engine"));
    TRY(check_not_null(generator, "generator"));
    TRY(check_attached(*model));
    const std::span<const std::int64_t> tokens = TRY(list_of(prompt, count, "prompt"));
    Generator made = TRY(Generator::make(model->model.description, tokens, max_new_tokens));
    made.set_end_tokens(model->model.end_tokens);
    *generator = new headrace_generator(std::move(made), model, engine);
    return {};
  });
}

void headrace_generator_free(headrace_generator* generator) { free_handle(generator); }

headrace_error* headrace_generator_set_sampling(headrace_generator* generator, double temperature,
                                                double top_p, uint64_t seed) {
  return change_handle(
      generator, [&] { return generator->generator.set_sampling({temperature, top_p, seed}); });
}

headrace_error* headrace_generator_set_end_tokens(headrace_generator* generator,
                                                  const int64_t* tokens, int64_t count) {
  return change_handle(generator, [&]() -> Status {
    generator->generator.set_end_tokens(TRY(list_of(tokens, count, "tokens")));
    return {};
  });
}

int32_t headrace_generator_is_done(const headrace_generator* generator) {
  return is_valid(generator) && generator->generator.is_done() ? 1 : 0;
}

headrace_error* headrace_generator_next(headrace_generator* generator, int64_t* token) {
  return change_handle(generator, [&]() -> Status {
    TRY(check_not_null(token, "token"));
    *token =
        TRY(generator->generator.next(generator->engine, headrace_generator_compute, generator));
    return {};
  });
}
