// The C entry points of model.h.
#include <headrace/model.h>

#include <memory>
#include <optional>

#include "capi/entry/guard.hpp"
#include "models/families/families.hpp"
#include "models/hugging_face/save.hpp"
#include "models/kernels/cpu/onednn.hpp"
#include "models/kernels/cpu/simd/kernels.hpp"
#include "models/kernels/devices.hpp"
#include "models/runtime/runner.hpp"
#include "models/runtime/setup.hpp"

using namespace headrace;
using namespace headrace::capi;
using namespace headrace::models;

struct headrace_model : Handle<headrace_model> {
  static constexpr std::string_view type_name = "headrace_model";

  explicit headrace_model(Model made) : model(std::move(made)) {}

  Model model;
  std::optional<Runner> runner;  // Once attached.
  std::vector<std::string> notices;
  Exclusive exclusive;
};

namespace {

// Runs `body`, which changes the handle and returns a Status, as a C function.
template <typename Body>
headrace_error* change(headrace_model* model, const Body& body,
                       std::source_location caller = std::source_location::current()) {
  const auto checked = [&]() -> Status {
    TRY(check_handle(model));
    return model->exclusive.run(body);
  };
  return guarded(checked, caller);
}

Status check_not_attached(const headrace_model& model) {
  if (model.runner) {
    return fail(Code::order, "the model is attached to an engine already");
  }
  return {};
}

Result<std::int64_t> integer_in(const headrace_config* config, const char* key) {
  std::int64_t value = 0;
  TRY(adopt(headrace_config_get_integer(config, key, &value)));
  return value;
}

// Where the engine will be on rank 0, which is the first rank of its machine.
Result<DLDevice> device_in(const headrace_config* config) {
  const char* name = nullptr;
  TRY(adopt(headrace_config_get_text(config, "headrace.device", &name)));
  if (std::string_view(name) != "cuda") {
    return DLDevice{kDLCPU, 0};
  }
  constexpr const char* index_key = "headrace.device_index";
  const bool has_index = headrace_config_has(config, index_key) != 0;
  return DLDevice{kDLCUDA, has_index ? static_cast<int>(TRY(integer_in(config, index_key))) : 0};
}

Result<std::unique_ptr<Backend>> backend_for(DLDevice device, const headrace_config* config,
                                             int threads) {
  if (device.device_type == kDLCPU) {
    return make_cpu_backend(threads);
  }
  const bool is_narrow = TRY(integer_in(config, "bf16.enabled")) != 0;
  return make_cuda_backend(device.device_id, is_narrow ? DType::bf16 : DType::f32);
}

Result<std::vector<std::string>> notices_for(const headrace_config* config,
                                             const Backend& backend) {
  std::vector<std::string> notices;
  for (const char* key : {"fp16.enabled", "bf16.enabled"}) {
    if (TRY(integer_in(config, key)) != 0 && backend.dtype() == DType::f32) {
      notices.push_back(fmt::format("{} is set, but the built-in layers compute in fp32", key));
    }
  }
  return notices;
}

Status open_handle(const char* folder, const std::optional<std::string>& config,
                   headrace_model** model) {
  TRY(check_not_null(folder, "folder"));
  TRY(check_not_null(model, "model"));
  Model opened = TRY(open_model(folder, config));
  *model = new headrace_model(std::move(opened));
  return {};
}

}  // namespace

headrace_error* headrace_model_open(const char* folder, headrace_model** model) {
  return guarded([&] { return open_handle(folder, std::nullopt, model); });
}

headrace_error* headrace_model_open_as(const char* folder, const char* config,
                                       headrace_model** model) {
  return guarded([&]() -> Status {
    TRY(check_not_null(config, "config"));
    return open_handle(folder, config, model);
  });
}

headrace_error* headrace_model_new(headrace_model** model) {
  return guarded([&]() -> Status {
    TRY(check_not_null(model, "model"));
    *model = new headrace_model(Model());
    return {};
  });
}

void headrace_model_free(headrace_model* model) { free_handle(model); }

headrace_error* headrace_model_add_embedding(headrace_model* model, const char* name,
                                             int64_t vocabulary, int64_t width) {
  return change(model, [&]() -> Status {
    TRY(check_not_null(name, "name"));
    return model->model.description.add_embedding(name, vocabulary, width);
  });
}

headrace_error* headrace_model_add_positions(headrace_model* model, const char* name,
                                             int64_t positions, int64_t width) {
  return change(model, [&]() -> Status {
    TRY(check_not_null(name, "name"));
    return model->model.description.add_positions(name, positions, width);
  });
}

headrace_error* headrace_model_add_linear(headrace_model* model, const char* name, int64_t inputs,
                                          int64_t outputs) {
  return change(model, [&]() -> Status {
    TRY(check_not_null(name, "name"));
    return model->model.description.add_linear(name, inputs, outputs);
  });
}

headrace_error* headrace_model_add_head(headrace_model* model, const char* name, int64_t vocabulary,
                                        int64_t width) {
  return change(model, [&]() -> Status {
    TRY(check_not_null(name, "name"));
    return model->model.description.add_head(name, vocabulary, width);
  });
}

headrace_error* headrace_model_add_layer_norm(headrace_model* model, const char* name,
                                              int64_t width, double epsilon) {
  return change(model, [&]() -> Status {
    TRY(check_not_null(name, "name"));
    return model->model.description.add_layer_norm(name, width, epsilon);
  });
}

headrace_error* headrace_model_add_gelu(headrace_model* model) {
  return change(model, [&] { return model->model.description.add_gelu(); });
}

headrace_error* headrace_model_add_attention(headrace_model* model, int64_t heads, double scale,
                                             double dropout) {
  return change(model,
                [&] { return model->model.description.add_attention(heads, scale, dropout); });
}

headrace_error* headrace_model_add_dropout(headrace_model* model, double probability) {
  return change(model, [&] { return model->model.description.add_dropout(probability); });
}

headrace_error* headrace_model_begin_residual(headrace_model* model, const char* name) {
  return change(model, [&]() -> Status {
    TRY(check_not_null(name, "name"));
    return model->model.description.begin_residual(name);
  });
}

headrace_error* headrace_model_end_residual(headrace_model* model) {
  return change(model, [&] { return model->model.description.end_residual(); });
}

headrace_error* headrace_model_add_cross_entropy(headrace_model* model) {
  return change(model, [&] { return model->model.description.add_loss(Loss::cross_entropy); });
}

headrace_error* headrace_model_add_mean_squared_error(headrace_model* model) {
  return change(model, [&] { return model->model.description.add_loss(Loss::mean_squared_error); });
}

headrace_error* headrace_model_set_initial_deviation(headrace_model* model, double deviation) {
  return change(model, [&] { return model->model.description.set_initial_deviation(deviation); });
}

headrace_error* headrace_model_set_weights(headrace_model* model, const char* path) {
  return change(model, [&]() -> Status {
    TRY(check_not_null(path, "path"));
    TRY(model->model.description.check_finished());
    TRY(check_not_attached(*model));
    SafetensorsReader file = TRY(SafetensorsReader::open(path));
    std::vector<SafetensorsReader> files;
    files.push_back(std::move(file));
    const auto as_named = [](const std::string& name) { return std::vector{name}; };
    model->model.weights =
        TRY(WeightFiles::match(std::move(files), model->model.description, as_named));
    return {};
  });
}

int64_t headrace_model_vocabulary(const headrace_model* model) {
  return is_valid(model) ? model->model.description.vocabulary() : -1;
}

int64_t headrace_model_positions(const headrace_model* model) {
  return is_valid(model) ? model->model.description.positions() : -1;
}

int64_t headrace_model_parameter_elements(const headrace_model* model) {
  return is_valid(model) ? model->model.description.parameter_count() : -1;
}

int32_t headrace_model_has_weights(const headrace_model* model) {
  return is_valid(model) && model->model.weights ? 1 : 0;
}

const char* headrace_model_architecture(const headrace_model* model) {
  if (!is_valid(model)) {
    return nullptr;
  }
  const std::optional<std::string>& architecture = model->model.architecture;
  return architecture ? architecture->c_str() : nullptr;
}

headrace_error* headrace_model_fingerprint(const headrace_model* model, uint64_t* fingerprint) {
  return guarded([&]() -> Status {
    TRY(check_handle(model));
    TRY(check_not_null(fingerprint, "fingerprint"));
    const std::optional<WeightFiles>& weights = model->model.weights;
    *fingerprint = weights ? TRY(weights->fingerprint(model->model.description)) : 0;
    return {};
  });
}

headrace_error* headrace_model_describe_kernels(char* text, int64_t capacity) {
  return guarded([&]() -> Status {
    TRY(check_not_null(text, "text"));
    if (capacity < 1) {
      return fail(Code::argument, "a capacity of {} has no room for the final zero", capacity);
    }
    const std::string line =
        fmt::format("fp32, {}, {}", describe_products(), best_kernels().instructions);
    text[line.copy(text, static_cast<std::size_t>(capacity) - 1)] = '\0';
    return {};
  });
}

headrace_error* headrace_model_graph(const headrace_model* model, headrace_graph** graph) {
  return guarded([&]() -> Status {
    TRY(check_handle(model));
    TRY(check_not_null(graph, "graph"));
    TRY(model->model.description.check_finished());
    headrace_graph* made = nullptr;
    TRY(adopt(headrace_graph_new(&made)));
    std::unique_ptr<headrace_graph, decltype(&headrace_graph_free)> owner(made,
                                                                          headrace_graph_free);
    TRY(describe_graph(model->model.description, made));
    *graph = owner.release();
    return {};
  });
}

headrace_error* headrace_model_measure(const headrace_model* model, const headrace_config* config,
                                       int64_t rows, int64_t positions, headrace_graph* graph) {
  return guarded([&]() -> Status {
    TRY(check_handle(model));
    TRY(check_not_null(graph, "graph"));
    TRY(model->model.description.check_finished());
    const auto threads = static_cast<int>(TRY(integer_in(config, "headrace.threads")));
    const DLDevice device = TRY(device_in(config));
    const std::unique_ptr<Backend> backend = TRY(backend_for(device, config, threads));
    return measure_graph(model->model.description, {rows, positions}, *backend, threads, graph);
  });
}

headrace_error* headrace_model_attach(headrace_model* model, headrace_engine* engine,
                                      const headrace_config* config) {
  return change(model, [&]() -> Status {
    TRY(check_not_null(engine, "engine"));
    TRY(model->model.description.check_finished());
    TRY(check_not_attached(*model));
    const auto threads = static_cast<int>(TRY(integer_in(config, "headrace.threads")));
    const auto seed = static_cast<std::uint64_t>(TRY(integer_in(config, "headrace.seed")));
    DLDevice device;
    TRY(adopt(headrace_engine_device(engine, &device)));
    std::unique_ptr<Backend> backend = TRY(backend_for(device, config, threads));
    std::vector<std::string> notices = TRY(notices_for(config, *backend));
    TRY(load_parameters(model->model, engine, *backend, seed, threads));
    model->runner.emplace(model->model.description, std::move(backend));
    model->notices = std::move(notices);
    return {};
  });
}

int32_t headrace_model_notice_count(const headrace_model* model) {
  return is_valid(model) ? static_cast<int32_t>(model->notices.size()) : -1;
}

const char* headrace_model_notice(const headrace_model* model, int32_t index) {
  return index >= 0 && index < headrace_model_notice_count(model) ? model->notices[index].c_str()
                                                                  : nullptr;
}

headrace_error* headrace_model_compute(void* model, headrace_work* work) {
  auto* handle = static_cast<headrace_model*>(model);
  return change(handle, [&]() -> Status {
    TRY(check_not_null(work, "work"));
    if (!handle->runner) {
      return fail(Code::order, "the model is not attached: call headrace_model_attach first");
    }
    return handle->runner->compute(work);
  });
}

headrace_error* headrace_model_save(const headrace_model* model, headrace_engine* engine,
                                    const char* folder) {
  return guarded([&]() -> Status {
    TRY(check_handle(model));
    TRY(check_not_null(folder, "folder"));
    if (!model->runner) {
      return fail(Code::order,
                  "the model is not attached, so the engine does not hold its weights");
    }
    return save(model->model, engine, folder);
  });
}
