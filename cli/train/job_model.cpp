#include "cli/train/job_model.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "cli/helper/folder_stamp.hpp"
#include "cli/train/config_entries.hpp"

namespace headrace::cli {
namespace {

Status add_new_adapter(headrace_model& model, std::int64_t rank, const headrace_config& config) {
  double alpha = 0;
  if (has(config, lora_alpha_key)) {
    alpha = TRY(get<double>(headrace_config_get_real, &config, lora_alpha_key));
  }
  const double dropout = TRY(get<double>(headrace_config_get_real, &config, lora_dropout_key));
  std::string targets;
  if (has(config, lora_targets_key)) {
    targets = TRY(get<const char*>(headrace_config_get_text, &config, lora_targets_key));
    std::erase_if(targets,
                  [](char letter) { return letter == '[' || letter == ']' || letter == ' '; });
  }
  return check(headrace_model_add_lora(&model, rank, alpha, dropout, targets.c_str()));
}

Status choose_saved_dtype(headrace_model& model, const std::string& name) {
  const auto* dtype = std::ranges::find(saved_dtypes, name, &SavedDtype::name);
  if (dtype == saved_dtypes.end()) {
    return fail(Code::argument, "--save-dtype cannot be \"{}\"", name);
  }
  return check(headrace_model_set_save_format(&model, dtype->dtype, 0));
}

}  // namespace

Result<Owned<headrace_model>> open_base_model(const JobSettings& settings) {
  return make<headrace_model>(headrace_model_open_with_config, settings.model_folder().c_str(),
                              settings.model_config.c_str());
}

Result<Owned<headrace_model>> open_model(const JobOptions& options, const headrace_config& config,
                                         headrace_world* world) {
  Owned<headrace_model> model =
      TRY(world == nullptr
              ? open_base_model(options)
              : make<headrace_model>(headrace_model_open_shared, world,
                                     options.model_folder().c_str(), options.model_config.c_str()));
  if (options.has_adapter() && !options.is_forecast &&
      headrace_model_has_weights(model.get()) == 0) {
    return fail(Code::argument, "{} has no weights for an adapter to adapt", options.model);
  }
  if (options.lora_rank) {
    TRY(add_new_adapter(*model, *options.lora_rank, config));
  } else if (!options.adapter.empty()) {
    const char* folder = options.adapter_folder().c_str();
    TRY(check(world == nullptr ? headrace_model_load_adapter(model.get(), folder)
                               : headrace_model_load_shared_adapter(model.get(), world, folder)));
  } else if (options.command != Command::train && !options.checkpoint &&
             headrace_model_has_weights(model.get()) != 0) {
    TRY(check(headrace_model_freeze(model.get())));
  }
  if (options.quantization) {
    TRY(check(headrace_model_quantize(model.get(), options.quantization->c_str())));
  }
  if (options.save_dtype) {
    TRY(choose_saved_dtype(*model, *options.save_dtype));
  }
  return model;
}

std::optional<std::uint64_t> stamp_of_weights(const JobSettings& settings) {
  const std::optional<std::uint64_t> model = stamp_of_folder(settings.model_folder());
  const std::optional<std::uint64_t> adapter =
      settings.adapter.empty() ? 0 : stamp_of_folder(settings.adapter_folder());
  if (!model || !adapter) {
    return std::nullopt;
  }
  return mix(mix(*model, *adapter), settings.model_config);
}

Status check_adapter_settings(const JobOptions& options, const headrace_config& config) {
  if (options.lora_rank && !options.adapter.empty()) {
    return fail(Code::argument,
                "--lora begins a new adapter and --adapter takes one that exists, so a job has "
                "only one of them");
  }
  if (options.quantization && !options.has_adapter() && options.command == Command::train) {
    return fail(Code::argument,
                "--quantize needs --lora or --adapter, since quantized weights cannot be trained");
  }
  if (options.quantization && !options.has_adapter() && options.checkpoint) {
    return fail(Code::argument,
                "--quantize cannot round a checkpoint's weights; give that job's OUT/model as "
                "--model, or if it trained an adapter, the same --lora or --adapter");
  }
  if (options.merge && !options.has_adapter()) {
    return fail(Code::argument, "--merge needs --lora or --adapter");
  }
  if (options.save_dtype && options.has_adapter() && !options.merge) {
    return fail(Code::argument,
                "--save-dtype is for OUT/model, which a job with an adapter writes only with "
                "--merge; the adapter is always saved in fp32");
  }
  // The other commands may be given a training job's config.
  if (options.command != Command::train || options.lora_rank) {
    return {};
  }
  for (const char* key : lora_keys) {
    if (has(config, key)) {
      return fail(Code::config, "{} is for a new adapter; give --lora, or --set {}=null", key, key);
    }
  }
  return {};
}

bool has_rotary_positions(const headrace_model& model) {
  const Result<Entries> keys = entries_in(headrace_model_architecture(&model));
  return keys.ok() && keys.value().contains("rope_parameters");
}

}  // namespace headrace::cli
