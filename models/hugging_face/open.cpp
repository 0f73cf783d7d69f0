#include "models/hugging_face/open.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "base/directory.hpp"
#include "models/hugging_face/peft.hpp"

namespace headrace::models {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

Result<Family> family_of(const ConfigKeys& keys, std::span<const Family> families) {
  Json types = Json::array();
  for (const Family& family : families) {
    types.push_back(family.model_type);
  }
  return families[TRY(keys.one_of("model_type", types.dump()))];
}

// A broken link counts, so that opening it reports the fault.
bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool looks_like_weights(const fs::path& path) {
  constexpr std::array extensions{".ckpt", ".gguf",     ".h5", ".keras", ".msgpack", ".onnx",
                                  ".ot",   ".pdparams", ".pt", ".pth",   ".tflite"};
  const std::string name = path.filename();
  if (path.extension() == ".safetensors") {
    const Result<SafetensorsReader> file = SafetensorsReader::open(path);
    return !file.ok() || file.value().find("input_ids") == nullptr;  // It may be a data set.
  }
  return name.find("model.bin") != std::string::npos || name.starts_with("pytorch_model") ||
         name.starts_with("model.ckpt") || name.starts_with(weights_file) ||
         std::ranges::find(extensions, path.extension().string()) != extensions.end();
}

// Starting from the seed beside weights that cannot be read would waste a run, and silently.
Status check_has_no_weights(const fs::path& folder) {
  std::error_code error;
  for (const fs::path& path : list_directory(folder, error)) {
    if (looks_like_weights(path)) {
      return fail(Code::file,
                  "{} has {}, but weights can be read only from {} or {}: convert them with "
                  "save_pretrained in "
                  "`transformers`, or remove them to start from random weights",
                  folder.string(), path.filename().string(), weights_file, shard_index_file);
    }
  }
  if (error) {
    return fail(Code::file, "cannot list {}: {}", folder.string(), error.message());
  }
  return {};
}

Result<std::set<std::string>> weight_file_names(const fs::path& folder) {
  if (is_present(folder / weights_file)) {
    return std::set<std::string>{weights_file};
  }
  std::set<std::string> names;
  if (!is_present(folder / shard_index_file)) {
    TRY(check_has_no_weights(folder));
    return names;
  }
  Json index = TRY(read_json_object(folder / shard_index_file));
  for (const Json& name : index["weight_map"]) {
    names.insert(name.is_string() ? name.get<std::string>() : "");
  }
  if (names.empty() || names.contains("")) {
    return fail(Code::file, "{} has no `weight_map` of file names",
                (folder / shard_index_file).string());
  }
  return names;
}

Result<WeightFiles> open_weights(const fs::path& folder, const std::set<std::string>& file_names,
                                 const Description& model, const WeightNames& names) {
  std::vector<SafetensorsReader> files;
  for (const std::string& name : file_names) {
    SafetensorsReader file = TRY(SafetensorsReader::open(folder / name));
    files.push_back(std::move(file));
  }
  const auto spellings = [&](const std::string& name) {
    std::vector<std::string> all{name};
    if (name.starts_with(names.optional_prefix)) {
      all.push_back(name.substr(names.optional_prefix.size()));
    }
    if (const auto alias = names.aliases.find(name); alias != names.aliases.end()) {
      all.push_back(alias->second);
    }
    return all;
  };
  WeightFiles weights = TRY(WeightFiles::match(std::move(files), model.parameters(), spellings));
  for (const std::string& name : weights.unused()) {
    const auto matches = [&](const std::string& pattern) {
      return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
    };
    if (std::ranges::none_of(names.ignored, matches)) {
      return fail(Code::file, "the weights in {} include `{}`, which its {} does not describe",
                  folder.string(), name, config_file);
    }
  }
  return weights;
}

// The generation config's win, as they do in `transformers`, which also passes over one that is not
// JSON.
Result<std::vector<std::int64_t>> read_end_tokens(const fs::path& folder, const Json& config) {
  constexpr const char* key = "eos_token_id";
  const fs::path path = folder / "generation_config.json";
  Json given = config.value(key, Json());
  if (const Result<Json> generation = read_json_object(path); generation.ok()) {
    const Json own = generation.value().value(key, Json());
    given = own.is_null() ? given : own;
  }
  std::vector<std::int64_t> tokens;
  for (const Json& token : given) {  // A number is a list of one, and null of none.
    if (!token.is_number_integer()) {
      return fail(Code::config, "{}: `{}` is {}, but must be a token or a list of them",
                  folder.string(), key, given.dump());
    }
    tokens.push_back(token.get<std::int64_t>());
  }
  return tokens;
}

DType dtype_named_by(const Json& config) {
  const Json name = config.value("dtype", config.value("torch_dtype", Json()));
  return name == "bfloat16" ? DType::bf16 : name == "float16" ? DType::f16 : DType::f32;
}

std::string config_to_save(Json config, const Family& family) {
  config["model_type"] = family.model_type;
  config["architectures"] = Json::array({family.class_name});
  return config.dump();
}

}  // namespace

Result<Model> open_folder(const std::string& folder, const std::optional<std::string>& config_text,
                          std::span<const Family> families) {
  std::error_code error;
  if (!fs::is_directory(folder, error)) {
    return fail(Code::file, "cannot open the model folder {}: {}", folder,
                error ? error.message() : "it is not a folder");
  }
  const fs::path config_path = fs::path(folder) / config_file;
  if (!is_present(config_path) && is_present(fs::path(folder) / adapter_config_file)) {
    return fail(Code::file,
                "{} holds an adapter, not a model; give it as the adapter of its base model",
                folder);
  }
  const Json config = TRY(config_text ? parse_json_object(*config_text, config_path)
                                      : read_json_object(config_path));
  const ConfigKeys keys(config);
  const Family family = TRY(family_of(keys, families).within(config_path.string()));
  BuiltModel built = TRY(family.build(keys).within(config_path.string()));
  Model model;
  model.description = std::move(built.description);
  model.config = config_to_save(config, family);
  model.architecture = std::move(built.architecture);
  model.folder = folder;
  model.named_dtype = dtype_named_by(config);
  model.end_tokens = TRY(read_end_tokens(folder, config));
  model.companions = TRY(open_companions(folder));
  const std::set<std::string> names = TRY(weight_file_names(folder));
  if (!names.empty()) {
    model.weights = TRY(open_weights(folder, names, model.description, built.weight_names));
  }
  return model;
}

}  // namespace headrace::models
