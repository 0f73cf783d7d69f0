#include "models/gpt2.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "base/directory.hpp"
#include "base/file.hpp"

namespace headrace::models {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* shard_index_file = "model.safetensors.index.json";
constexpr std::string_view body_prefix = "transformer.";

// `path` is for messages.
Result<Json> parse_object(const std::string& text, const fs::path& path) {
  constexpr int most_levels = 32;
  int levels = 0;
  const auto measure = [&](int depth, Json::parse_event_t, Json&) {
    levels = std::max(levels, depth);
    return depth <= most_levels;
  };
  try {
    Json json = Json::parse(text, measure);
    if (!json.is_object() || levels > most_levels) {
      return fail(Code::file, "{} is not a JSON object of at most {} levels", path.string(),
                  most_levels);
    }
    return json;
  } catch (const Json::exception& exception) {
    const std::string_view reason = exception.what();  // It begins with the exception's own id.
    return fail(Code::file, "{}: {}", path.string(), reason.substr(reason.find(' ') + 1));
  }
}

Result<Json> read_object(const fs::path& path) {
  constexpr std::uint64_t most_bytes = 4U << 20U;
  return parse_object(TRY(read_whole_file(path, most_bytes)), path);
}

// Reads a config's values. A key that is absent or null has the default of `transformers`.
class Keys {
 public:
  explicit Keys(const Json& json) : json_(json) {}

  // `transformers` lets some sizes go by a second, general name, which wins.
  Result<std::int64_t> size(const char* key, std::int64_t usual, const char* alias = nullptr,
                            std::int64_t most = std::int64_t{1} << 30) const {
    const auto fits = [&](const Json& value) {
      return value.is_number_unsigned() && value >= 1 && value <= most;
    };
    const bool uses_alias = alias != nullptr && json_.contains(alias);
    return read(uses_alias ? alias : key, usual, fits,
                fmt::format("a whole number from 1 to {}", most));
  }

  Result<double> fraction(const char* key, double usual) const {
    const auto fits = [](const Json& value) {
      return value.is_number() && value >= 0 && value < 1;
    };
    return read(key, usual, fits, "at least 0 and less than 1");
  }

  Result<double> positive(const char* key, double usual) const {
    const auto fits = [](const Json& value) { return value.is_number() && value > 0; };
    return read(key, usual, fits, "a positive number");
  }

  Result<bool> flag(const char* key, bool usual) const {
    return read(key, usual, [](const Json& value) { return value.is_boolean(); }, "true or false");
  }

  // Refuses any value but those in `supported`, a list in JSON.
  Status only(const char* key, const char* supported) const {
    const Json choices = Json::parse(supported);
    const auto value = json_.find(key);
    if (value == json_.end() || value->is_null() ||
        std::find(choices.begin(), choices.end(), *value) != choices.end()) {
      return {};
    }
    return fail(Code::config, "`{}` is {}, but the built-in layers support only {}", key,
                value->dump(), supported);
  }

 private:
  template <typename T, typename Fits>
  Result<T> read(const char* key, T usual, const Fits& fits, std::string_view wanted) const {
    const auto value = json_.find(key);
    if (value == json_.end() || value->is_null()) {
      return usual;
    }
    if (!fits(*value)) {
      return fail(Code::config, "`{}` is {}, but must be {}", key, value->dump(), wanted);
    }
    return value->template get<T>();
  }

  const Json& json_;
};

struct Gpt2 {
  std::int64_t vocabulary, positions, width, inner_width, blocks, heads;
  double epsilon, deviation, embedding_dropout, attention_dropout, residual_dropout;
  bool is_tied, scales_by_width, scales_by_depth;
};

// reorder_and_upcast_attn needs no reading: it asks for the fp32 that the layers use anyway.
Result<Gpt2> read_config(const Keys& keys) {
  constexpr std::int64_t most_blocks = 4096;
  TRY(keys.only("model_type", R"(["gpt2"])"));
  TRY(keys.only("activation_function", R"(["gelu_new", "gelu_pytorch_tanh", "gelu_fast"])"));
  TRY(keys.only("add_cross_attention", "[false]"));
  TRY(keys.only("pruned_heads", "[{}]"));
  TRY(keys.only("quantization_config", "[null]"));
  const std::int64_t width = TRY(keys.size("n_embd", 768, "hidden_size"));
  const Gpt2 gpt2{
      .vocabulary = TRY(keys.size("vocab_size", 50257)),
      .positions = TRY(keys.size("n_positions", 1024, "max_position_embeddings")),
      .width = width,
      .inner_width = TRY(keys.size("n_inner", 4 * width)),
      .blocks = TRY(keys.size("n_layer", 12, "num_hidden_layers", most_blocks)),
      .heads = TRY(keys.size("n_head", 12, "num_attention_heads")),
      .epsilon = TRY(keys.positive("layer_norm_epsilon", 1e-5)),
      .deviation = TRY(keys.positive("initializer_range", 0.02)),
      .embedding_dropout = TRY(keys.fraction("embd_pdrop", 0.1)),
      .attention_dropout = TRY(keys.fraction("attn_pdrop", 0.1)),
      .residual_dropout = TRY(keys.fraction("resid_pdrop", 0.1)),
      .is_tied = TRY(keys.flag("tie_word_embeddings", true)),
      .scales_by_width = TRY(keys.flag("scale_attn_weights", true)),
      .scales_by_depth = TRY(keys.flag("scale_attn_by_inverse_layer_idx", false)),
  };
  if (gpt2.width % gpt2.heads != 0) {
    return fail(Code::config, "`n_embd` is {}, which `n_head`, {}, does not divide", gpt2.width,
                gpt2.heads);
  }
  return gpt2;
}

// Checkpoints keep this, so a key's name and meaning must not change.
std::string architecture_of(const Gpt2& gpt2) {
  const Json keys{{"model_type", "gpt2"},
                  {"vocab_size", gpt2.vocabulary},
                  {"n_positions", gpt2.positions},
                  {"n_embd", gpt2.width},
                  {"n_inner", gpt2.inner_width},
                  {"n_layer", gpt2.blocks},
                  {"n_head", gpt2.heads},
                  {"layer_norm_epsilon", gpt2.epsilon},
                  {"embd_pdrop", gpt2.embedding_dropout},
                  {"attn_pdrop", gpt2.attention_dropout},
                  {"resid_pdrop", gpt2.residual_dropout},
                  {"tie_word_embeddings", gpt2.is_tied},
                  {"scale_attn_weights", gpt2.scales_by_width},
                  {"scale_attn_by_inverse_layer_idx", gpt2.scales_by_depth}};
  return keys.dump();
}

// Ends half of a block. GPT-2 starts these projections smaller, the more of them add up.
Status add_projection(const Gpt2& gpt2, const std::string& half, std::int64_t inputs,
                      Description& model) {
  TRY(model.set_initial_deviation(gpt2.deviation / std::sqrt(2 * gpt2.blocks)));
  TRY(model.add_linear(half + ".c_proj", inputs, gpt2.width));
  TRY(model.set_initial_deviation(gpt2.deviation));
  TRY(model.add_dropout(gpt2.residual_dropout));
  return model.end_residual();
}

Status add_block(const Gpt2& gpt2, std::int64_t index, Description& model) {
  const std::string block = fmt::format("transformer.h.{}.", index);
  const std::int64_t head_width = gpt2.width / gpt2.heads;
  const double scale = (gpt2.scales_by_width ? 1 / std::sqrt(head_width) : 1) /
                       (gpt2.scales_by_depth ? static_cast<double>(index + 1) : 1);
  TRY(model.begin_residual(block + "attn"));
  TRY(model.add_layer_norm(block + "ln_1", gpt2.width, gpt2.epsilon));
  TRY(model.add_linear(block + "attn.c_attn", gpt2.width, 3 * gpt2.width));
  TRY(model.add_attention(gpt2.heads, scale, gpt2.attention_dropout));
  TRY(add_projection(gpt2, block + "attn", gpt2.width, model));

  TRY(model.begin_residual(block + "mlp"));
  TRY(model.add_layer_norm(block + "ln_2", gpt2.width, gpt2.epsilon));
  TRY(model.add_linear(block + "mlp.c_fc", gpt2.width, gpt2.inner_width));
  TRY(model.add_gelu());
  return add_projection(gpt2, block + "mlp", gpt2.inner_width, model);
}

Result<Description> describe(const Gpt2& gpt2) {
  Description model;
  TRY(model.set_initial_deviation(gpt2.deviation));
  TRY(model.add_embedding("transformer.wte", gpt2.vocabulary, gpt2.width));
  TRY(model.add_positions("transformer.wpe", gpt2.positions, gpt2.width));
  TRY(model.add_dropout(gpt2.embedding_dropout));
  for (std::int64_t block = 0; block < gpt2.blocks; ++block) {
    TRY(add_block(gpt2, block, model));
  }
  TRY(model.add_layer_norm("transformer.ln_f", gpt2.width, gpt2.epsilon));
  TRY(model.add_head(gpt2.is_tied ? "transformer.wte" : "lm_head", gpt2.vocabulary, gpt2.width));
  TRY(model.add_loss(spec::Loss::cross_entropy));
  return model;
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
  Json index = TRY(read_object(folder / shard_index_file));
  for (const Json& name : index["weight_map"]) {
    names.insert(name.is_string() ? name.get<std::string>() : "");
  }
  if (names.empty() || names.contains("")) {
    return fail(Code::file, "{} has no `weight_map` of file names",
                (folder / shard_index_file).string());
  }
  return names;
}

Result<WeightFiles> open_weights(const fs::path& folder, const std::set<std::string>& names,
                                 const Gpt2& gpt2, const Description& model) {
  std::vector<SafetensorsReader> files;
  for (const std::string& name : names) {
    SafetensorsReader file = TRY(SafetensorsReader::open(folder / name));
    files.push_back(std::move(file));
  }
  const auto spellings = [&](const std::string& name) {
    std::vector<std::string> all{name};
    if (name.starts_with(body_prefix)) {
      all.push_back(name.substr(body_prefix.size()));
    }
    if (gpt2.is_tied && name == "transformer.wte.weight") {
      all.emplace_back("lm_head.weight");
    }
    return all;
  };
  WeightFiles weights = TRY(WeightFiles::match(std::move(files), model, spellings));
  for (const std::string& name : weights.unused()) {
    // Older versions saved the causal mask, and a second copy of the tied head.
    if (!name.ends_with(".attn.bias") && !name.ends_with(".attn.masked_bias") &&
        name != "lm_head.weight") {
      return fail(Code::file, "the weights in {} include `{}`, which its {} does not describe",
                  folder.string(), name, config_file);
    }
  }
  return weights;
}

// The config of a folder that holds this model in fp32.
std::string config_to_save(Json config) {
  config["model_type"] = "gpt2";
  config["architectures"] = Json::array({"GPT2LMHeadModel"});
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.contains(key)) {
      config[key] = "float32";
    }
  }
  return config.dump(2) + "\n";
}

}  // namespace

Result<Model> open_gpt2(const std::string& folder, const std::optional<std::string>& config_text) {
  std::error_code error;
  if (!fs::is_directory(folder, error)) {
    return fail(Code::file, "cannot open the model folder {}: {}", folder,
                error ? error.message() : "it is not a folder");
  }
  const fs::path config_path = fs::path(folder) / config_file;
  const Json config =
      TRY(config_text ? parse_object(*config_text, config_path) : read_object(config_path));
  const Gpt2 gpt2 = TRY(read_config(Keys(config)).within(config_path.string()));
  Model model;
  model.description = TRY(describe(gpt2).within(config_path.string()));
  model.config = config_to_save(config);
  model.architecture = architecture_of(gpt2);
  model.companions = TRY(open_companions(folder));
  const std::set<std::string> names = TRY(weight_file_names(folder));
  if (!names.empty()) {
    model.weights = TRY(open_weights(folder, names, gpt2, model.description));
  }
  return model;
}

}  // namespace headrace::models
