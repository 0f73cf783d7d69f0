// The C entry points of model.h that append operations.
#include <cmath>

#include "models/api/model_handle.hpp"
#include "models/families/rope.hpp"

using namespace headrace;
using namespace headrace::capi;
using namespace headrace::models;

headrace_error* headrace_model_add_embedding(headrace_model* model, const char* name,
                                             int64_t vocabulary, int64_t width) {
  return change_handle(model, [&]() -> Status {
    TRY(check_not_null(name, "name"));
    return model->model.description.add_embedding(name, vocabulary, width);
  });
}

headrace_error* headrace_model_add_positions(headrace_model* model, const char* name,
                                             int64_t positions, int64_t width) {
  return change_handle(model, [&]() -> Status {
    TRY(check_not_null(name, "name"));
    return model->model.description.add_positions(name, positions, width);
  });
}

headrace_error* headrace_model_add_linear(headrace_model* model, const char* name, int64_t inputs,
                                          int64_t outputs) {
  return change_handle(model, [&]() -> Status {
    TRY(check_not_null(name, "name"));
    return model->model.description.add_linear(name, inputs, outputs);
  });
}

headrace_error* headrace_model_add_head(headrace_model* model, const char* name, int64_t vocabulary,
                                        int64_t width) {
  return change_handle(model, [&]() -> Status {
    TRY(check_not_null(name, "name"));
    return model->model.description.add_head(name, vocabulary, width);
  });
}

headrace_error* headrace_model_add_layer_norm(headrace_model* model, const char* name,
                                              int64_t width, double epsilon) {
  return change_handle(model, [&]() -> Status {
    TRY(check_not_null(name, "name"));
    return model->model.description.add_layer_norm(name, width, epsilon);
  });
}

headrace_error* headrace_model_add_gelu(headrace_model* model) {
  return change_handle(model, [&] { return model->model.description.add_gelu(); });
}

headrace_error* headrace_model_add_attention(headrace_model* model, int64_t heads, double scale,
                                             double dropout) {
  return change_handle(
      model, [&] { return model->model.description.add_attention(heads, scale, dropout); });
}

headrace_error* headrace_model_add_dropout(headrace_model* model, double probability) {
  return change_handle(model, [&] { return model->model.description.add_dropout(probability); });
}

headrace_error* headrace_model_begin_residual(headrace_model* model, const char* name) {
  return change_handle(model, [&]() -> Status {
    TRY(check_not_null(name, "name"));
    return model->model.description.begin_residual(name);
  });
}

headrace_error* headrace_model_end_residual(headrace_model* model) {
  return change_handle(model, [&] { return model->model.description.end_residual(); });
}

headrace_error* headrace_model_add_cross_entropy(headrace_model* model) {
  return change_handle(model,
                       [&] { return model->model.description.add_loss(Loss::cross_entropy); });
}

headrace_error* headrace_model_add_mean_squared_error(headrace_model* model) {
  return change_handle(model,
                       [&] { return model->model.description.add_loss(Loss::mean_squared_error); });
}

headrace_error* headrace_model_set_initial_deviation(headrace_model* model, double deviation) {
  return change_handle(model,
                       [&] { return model->model.description.set_initial_deviation(deviation); });
}

headrace_error* headrace_model_add_projection(headrace_model* model, const char* name,
                                              int64_t inputs, int64_t outputs, int32_t has_bias) {
  return change_handle(model, [&]() -> Status {
    TRY(check_not_null(name, "name"));
    return model->model.description.add_projection(name, inputs, outputs, has_bias != 0);
  });
}

headrace_error* headrace_model_add_rms_norm(headrace_model* model, const char* name, int64_t width,
                                            double epsilon) {
  return change_handle(model, [&]() -> Status {
    TRY(check_not_null(name, "name"));
    return model->model.description.add_rms_norm(name, width, epsilon);
  });
}

headrace_error* headrace_model_add_rotary(headrace_model* model, int64_t head_width, double theta) {
  return change_handle(model, [&]() -> Status {
    constexpr auto widest = static_cast<std::int64_t>(2 * most_rotary_frequencies);
    if (head_width < 2 || head_width > widest || head_width % 2 != 0) {
      return fail(Code::argument,
                  "rotary positions need heads of an even width from 2 to {}, not {}", widest,
                  head_width);
    }
    if (std::isnan(theta) || theta <= 0) {
      return fail(Code::argument, "theta must be positive, but is {}", theta);
    }
    return model->model.description.add_rotary(rotary_frequencies(head_width, theta), 1);
  });
}

headrace_error* headrace_model_add_scaled_rotary(headrace_model* model, const double* frequencies,
                                                 int64_t count, double scale) {
  return change_handle(model, [&]() -> Status {
    return model->model.description.add_rotary(TRY(list_of(frequencies, count, "frequencies")),
                                               scale);
  });
}

int64_t headrace_model_current_value(const headrace_model* model) {
  return is_valid(model) ? static_cast<int64_t>(model->model.description.current_value()) : -1;
}

headrace_error* headrace_model_branch_from(headrace_model* model, int64_t value) {
  return change_handle(
      model, [&] { return model->model.description.branch_from(static_cast<ValueId>(value)); });
}

headrace_error* headrace_model_add_sum(headrace_model* model, int64_t other) {
  return change_handle(
      model, [&] { return model->model.description.add_sum(static_cast<ValueId>(other)); });
}

headrace_error* headrace_model_add_swiglu(headrace_model* model, int64_t gate, int64_t up) {
  return change_handle(model, [&] {
    return model->model.description.add_swiglu(static_cast<ValueId>(gate),
                                               static_cast<ValueId>(up));
  });
}

headrace_error* headrace_model_add_grouped_attention(headrace_model* model, int64_t queries,
                                                     int64_t keys, int64_t values,
                                                     int64_t head_width, int64_t window,
                                                     double scale, double dropout) {
  return change_handle(model, [&] {
    return model->model.description.add_grouped_attention(
        {static_cast<ValueId>(queries), static_cast<ValueId>(keys), static_cast<ValueId>(values),
         head_width, window, scale, dropout});
  });
}
