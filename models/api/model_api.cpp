// The C entry points of model.h, but for those that append operations.
#include <headrace/model.h>

#include <cmath>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <sstream>

#include "base/hash.hpp"
#include "models/api/model_handle.hpp"
#include "models/families/families.hpp"
#include "models/graph/quantization.hpp"
#include "models/hugging_face/peft.hpp"
#include "models/kernels/cpu/bf16.hpp"
#include "models/kernels/cpu/simd/kernels.hpp"
#include "models/kernels/devices.hpp"
#include "models/runtime/setup.hpp"
#include "models/runtime/shared_folder.hpp"

using namespace headrace;
using namespace headrace::capi;
using namespace headrace::models;

namespace {

// What is resident of this library.
constexpr std::int64_t library_bytes = 4 << 20;

Status check_not_attached(const headrace_model& model) {
  if (model.runner) {
    return fail(Code::order, "the model is attached to an engine already");
  }
  return {};
}

Status check_can_change(const headrace_model& model) {
  TRY(model.model.description.check_finished());
  return check_not_attached(model);
}

// Without quantizing, f16 is widened: released checkpoints have checksums of that.
Status quantize_model(Model& model, Quantization format) {
  const auto is_f16 = [&](ParameterId id) { return model.is_stored_as(id, DType::f16); };
  Description description = TRY(quantized(model.frozen_description(), format, is_f16));
  if (model.architecture) {
    nlohmann::json keys = nlohmann::json::parse(*model.architecture);
    keys["quantization"] = name_of(format);
    model.architecture = keys.dump();
  }
  model.description = std::move(description);
  return {};
}

std::vector<std::string> names_between_commas(const char* text) {
  std::string spaced = text == nullptr ? "" : text;
  std::ranges::replace(spaced, ',', ' ');
  std::istringstream words(spaced);
  return {std::istream_iterator<std::string>(words), {}};
}

Status check_can_save(const headrace_model* model, const char* folder) {
  TRY(check_handle(model));
  TRY(check_not_null(folder, "folder"));
  if (!model->runner) {
    return fail(Code::order, "the model is not attached, so the engine does not hold its weights");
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

Result<DType> product_dtype_in(const headrace_config* config) {
  return TRY(integer_in(config, "bf16.enabled")) != 0 ? DType::bf16 : DType::f32;
}

// Under ZeRO 3 no rank may hold its whole stage, which copies would.
Result<bool> keeps_weight_copies(const headrace_config* config) {
  return TRY(integer_in(config, "zero_optimization.stage")) < 3;
}

Result<std::unique_ptr<Backend>> backend_for(DLDevice device, const headrace_config* config,
                                             int threads) {
  const DType dtype = TRY(product_dtype_in(config));
  std::unique_ptr<Backend> backend = device.device_type == kDLCPU
                                         ? make_cpu_backend(threads, dtype)
                                         : TRY(make_cuda_backend(device.device_id, dtype));
  backend->keep_weight_copies(TRY(keeps_weight_copies(config)));
  return backend;
}

// Checks the arguments that measuring and counting share.
Result<std::vector<LayerBytes>> bytes_for(const headrace_model* model,
                                          const headrace_config* config, MicroBatchSize size,
                                          const headrace_graph* graph) {
  TRY(check_handle(model));
  TRY(check_not_null(graph, "graph"));
  const Description& description = model->model.description;
  TRY(description.check_finished());
  TRY(check_is_graph_of(description, graph));
  TRY(size.check());
  const auto threads = static_cast<int>(TRY(integer_in(config, "headrace.threads")));
  const std::unique_ptr<Footprint> footprint =
      TRY(device_in(config)).device_type == kDLCPU
          ? make_cpu_footprint(threads)
          : make_gpu_footprint(TRY(product_dtype_in(config)));
  return count_layer_bytes(description, size, *footprint, TRY(keeps_weight_copies(config)));
}

Result<std::vector<LayerCosts>> times_for(const Description& model, const headrace_config* config,
                                          MicroBatchSize size) {
  std::int64_t ranks = 1;
  for (const char* key : {"pipeline.stages", "headrace.replicas"}) {
    ranks *= headrace_config_has(config, key) != 0 ? TRY(integer_in(config, key)) : 1;
  }
  std::int64_t room = room_for_timing(model, ranks);
  if (headrace_config_has(config, "headrace.device_memory") != 0) {
    room = std::min(room, TRY(integer_in(config, "headrace.device_memory")) / 2);
  }
  const auto threads = static_cast<int>(TRY(integer_in(config, "headrace.threads")));
  const DLDevice device = TRY(device_in(config));
  const std::unique_ptr<Backend> backend = TRY(backend_for(device, config, threads));
  return measure_layers(model, size, *backend, threads, room);
}

Result<std::vector<std::string>> notices_for(const headrace_config* config,
                                             const Backend& backend) {
  std::vector<std::string> notices;
  if (backend.product_dtype() != DType::f32) {
    return notices;
  }
  if (TRY(integer_in(config, "fp16.enabled")) != 0) {
    notices.emplace_back("fp16.enabled is set, but the built-in layers compute in fp32");
  }
  if (TRY(integer_in(config, "bf16.enabled")) != 0) {
    notices.emplace_back(
        "bf16.enabled is set, but the built-in layers compute in fp32, since this CPU lacks "
        "AVX-512 BF16");
  }
  return notices;
}

Status fill_parameters(const headrace_model& model, headrace_engine* engine,
                       const headrace_config* config, Backend& backend, Filling filling) {
  const auto threads = static_cast<int>(TRY(integer_in(config, "headrace.threads")));
  const auto seed = static_cast<std::uint64_t>(TRY(integer_in(config, "headrace.seed")));
  return load_parameters(model.model, engine, backend, seed, threads, filling);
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

headrace_error* headrace_model_open_with_config(const char* folder, const char* config_json,
                                                headrace_model** model) {
  return guarded([&]() -> Status {
    TRY(check_not_null(config_json, "config_json"));
    return open_handle(folder, config_json, model);
  });
}

headrace_error* headrace_model_open_shared(headrace_world* world, const char* folder,
                                           const char* config_json, headrace_model** model) {
  return guarded([&]() -> Status {
    TRY(check_not_null(model, "model"));
    const auto text =
        config_json == nullptr ? std::nullopt : std::optional<std::string>(config_json);
    const SharedFolder shared = TRY(SharedFolder::share(world, folder));
    if (headrace_world_rank(world) == 0) {
      return open_handle(folder, text, model);
    }
    Model opened = TRY(open_model_to_read(shared, text));
    *model = new headrace_model(std::move(opened));
    return {};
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

headrace_error* headrace_model_set_weights(headrace_model* model, const char* path) {
  return change_handle(model, [&]() -> Status {
    TRY(check_not_null(path, "path"));
    TRY(check_can_change(*model));
    if (model->model.is_frozen()) {
      return fail(Code::order, "the weights must be set before the model is frozen or adapted");
    }
    SafetensorsReader file = TRY(SafetensorsReader::open(path));
    std::vector<SafetensorsReader> files;
    files.push_back(std::move(file));
    const auto as_named = [](const std::string& name) { return std::vector{name}; };
    model->model.weights =
        TRY(WeightFiles::match(std::move(files), model->model.own_parameters(), as_named));
    return {};
  });
}

headrace_error* headrace_model_freeze(headrace_model* model) {
  return change_handle(model, [&]() -> Status {
    TRY(check_can_change(*model));
    model->model.description = model->model.frozen_description();
    return {};
  });
}

headrace_error* headrace_model_add_lora(headrace_model* model, int64_t rank, double alpha,
                                        double dropout, const char* targets) {
  return change_handle(model, [&]() -> Status {
    TRY(check_can_change(*model));
    return add_new_lora(model->model, {rank, alpha, dropout, names_between_commas(targets)});
  });
}

headrace_error* headrace_model_load_adapter(headrace_model* model, const char* folder) {
  return change_handle(model, [&]() -> Status {
    TRY(check_not_null(folder, "folder"));
    TRY(check_can_change(*model));
    return load_adapter(model->model, DiskFolder(folder));
  });
}

headrace_error* headrace_model_load_shared_adapter(headrace_model* model, headrace_world* world,
                                                   const char* folder) {
  return change_handle(model, [&]() -> Status {
    TRY(check_can_change(*model));
    return load_adapter(model->model, TRY(SharedFolder::share(world, folder)));
  });
}

headrace_error* headrace_model_quantize(headrace_model* model, const char* format) {
  return change_handle(model, [&]() -> Status {
    TRY(check_not_null(format, "format"));
    TRY(check_can_change(*model));
    return quantize_model(model->model, TRY(quantization_named(format)));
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

int64_t headrace_model_trainable_elements(const headrace_model* model) {
  if (!is_valid(model)) {
    return -1;
  }
  std::int64_t count = 0;
  for (const spec::Parameter& parameter : model->model.description.parameters()) {
    count += parameter.is_base ? 0 : parameter.layout.elements();
  }
  return count;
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
    std::uint64_t hash = weights ? TRY(weights->fingerprint()) : 0;
    if (const std::optional<Adaptation>& lora = model->model.lora; lora && lora->weights) {
      hash = mix(hash, TRY(lora->weights->fingerprint()));
    }
    *fingerprint = hash;
    return {};
  });
}

headrace_error* headrace_model_describe_kernels(char* text, int64_t capacity) {
  return guarded([&]() -> Status {
    TRY(check_not_null(text, "text"));
    if (capacity < 1) {
      return fail(Code::argument, "a capacity of {} has no room for the final zero", capacity);
    }
    std::string line = fmt::format("fp32 with {}", best_kernels().instructions);
    if (const char* instructions = bf16_instructions()) {
      line += fmt::format(", bf16 with {}", instructions);
    }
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

headrace_error* headrace_model_estimate_memory(const headrace_model* model,
                                               const headrace_config* config, int64_t rows,
                                               int64_t positions, headrace_graph* graph) {
  return guarded([&]() -> Status {
    const std::vector<LayerBytes> bytes = TRY(bytes_for(model, config, {rows, positions}, graph));
    TRY(set_layer_memory(bytes, graph));
    return adopt(headrace_graph_set_program_memory(graph, library_bytes, 0, 0, 0));
  });
}

headrace_error* headrace_model_measure(const headrace_model* model, const headrace_config* config,
                                       int64_t rows, int64_t positions, headrace_graph* graph) {
  return guarded([&]() -> Status {
    const std::vector<LayerBytes> bytes = TRY(bytes_for(model, config, {rows, positions}, graph));
    const Description& description = model->model.description;
    const MicroBatchSize size{rows, positions, model->labelled_share};
    const std::vector<LayerCosts> costs =
        TRY(model->speed > 0 ? estimate_layers(description, size, model->speed)
                             : times_for(description, config, size));
    return set_layer_costs(costs, bytes, graph);
  });
}

headrace_error* headrace_model_set_speed(headrace_model* model, double flops) {
  return change_handle(model, [&]() -> Status {
    if (!std::isfinite(flops) || flops < 0) {
      return fail(Code::argument, "a speed must be finite and not negative, but is {}", flops);
    }
    model->speed = flops;
    return {};
  });
}

headrace_error* headrace_model_set_labelled_share(headrace_model* model, double share) {
  return change_handle(model, [&]() -> Status {
    if (std::isnan(share) || share < 0 || share > 1) {
      return fail(Code::argument, "a share must be from 0 to 1, not {}", share);
    }
    model->labelled_share = share;
    return {};
  });
}

headrace_error* headrace_model_attach(headrace_model* model, headrace_engine* engine,
                                      const headrace_config* config) {
  return change_handle(model, [&]() -> Status {
    TRY(check_not_null(engine, "engine"));
    TRY(check_can_change(*model));
    const auto threads = static_cast<int>(TRY(integer_in(config, "headrace.threads")));
    DLDevice device;
    TRY(adopt(headrace_engine_device(engine, &device)));
    std::unique_ptr<Backend> backend = TRY(backend_for(device, config, threads));
    std::vector<std::string> notices = TRY(notices_for(config, *backend));
    TRY(fill_parameters(*model, engine, config, *backend,
                        model->defers_weights ? Filling::base_weights : Filling::all));
    model->runner.emplace(model->model.description, std::move(backend));
    model->notices = std::move(notices);
    return {};
  });
}

headrace_error* headrace_model_defer_weights(headrace_model* model) {
  return change_handle(model, [&]() -> Status {
    TRY(check_not_attached(*model));
    model->defers_weights = true;
    return {};
  });
}

headrace_error* headrace_model_load_weights(headrace_model* model, headrace_engine* engine,
                                            const headrace_config* config) {
  return change_handle(model, [&]() -> Status {
    TRY(check_not_null(engine, "engine"));
    TRY(check_attached(*model));
    if (!model->defers_weights) {
      return fail(Code::order, "the model's weights were not deferred, or have been loaded");
    }
    TRY(fill_parameters(*model, engine, config, model->runner->backend(),
                        Filling::all_but_base_weights));
    model->defers_weights = false;
    return adopt(headrace_engine_reload_parameters(engine));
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
  return change_handle(handle, [&]() -> Status {
    TRY(check_not_null(work, "work"));
    TRY(check_attached(*handle));
    return handle->runner->compute(work);
  });
}

headrace_error* headrace_model_save(const headrace_model* model, headrace_engine* engine,
                                    const char* folder) {
  return guarded([&]() -> Status {
    TRY(check_can_save(model, folder));
    return save(model->model, model->save_format, engine, folder);
  });
}

headrace_error* headrace_model_set_save_format(headrace_model* model, headrace_dtype dtype,
                                               int64_t shard_bytes) {
  return change_handle(model, [&]() -> Status {
    if (dtype != 0 && !is_trainable(DType{dtype})) {
      return fail(Code::argument, "a model is saved as f32, f16 or bf16, not {}",
                  to_string(DType{dtype}));
    }
    if (shard_bytes < 0) {
      return fail(Code::argument, "a shard cannot have {} bytes", shard_bytes);
    }
    model->save_format = {
        .dtype = dtype == 0 ? std::nullopt : std::optional(DType{dtype}),
        .shard_bytes = shard_bytes == 0 ? SaveFormat::usual_shard_bytes : shard_bytes};
    return {};
  });
}

headrace_error* headrace_model_save_adapter(const headrace_model* model, headrace_engine* engine,
                                            const char* folder, const char* base) {
  return guarded([&]() -> Status {
    TRY(check_can_save(model, folder));
    if (!model->model.lora) {
      return fail(Code::order, "the model has no adapter");
    }
    return save_adapter(model->model, base == nullptr ? model->model.folder : base, engine, folder);
  });
}
