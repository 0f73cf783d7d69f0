#include "models/families/llama.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "models/families/rope.hpp"

namespace headrace::models {
namespace {

// What sets a family apart, and its defaults in `transformers`.
struct Variant {
  const char* model_type;
  std::int64_t vocabulary, inner_width, positions;
  std::int64_t key_heads = 0;   // 0 for as many as the queries have.
  std::int64_t head_width = 0;  // 0 for the width over the heads.
  bool has_qkv_bias = false;
  bool has_output_bias = false;
  bool has_mlp_bias = false;
  bool normalizes_heads = false;
  enum class Windows : std::uint8_t { none, everywhere, by_layer } windows = Windows::none;
};

struct Llama {
  std::int64_t vocabulary, width, inner_width, heads, key_heads, head_width;
  double epsilon, deviation, attention_dropout;
  bool is_tied;
  std::optional<std::int64_t> padding;
  std::vector<std::int64_t> windows;  // One for each block.
  Rope rope;
};

// An absent window is 4,096 keys, and a null one is none.
Result<std::vector<std::int64_t>> read_windows(const ConfigKeys& keys, const Variant& variant,
                                               std::int64_t blocks) {
  std::int64_t window =
      TRY(keys.size("sliding_window", keys.mentions("sliding_window") ? 0 : 4096));
  const bool is_by_layer = variant.windows == Variant::Windows::by_layer;
  if (is_by_layer && !TRY(keys.flag("use_sliding_window", false))) {
    window = 0;
  }
  const std::int64_t first = is_by_layer ? TRY(keys.integer("max_window_layers", 28)) : 0;
  std::vector<std::int64_t> windows(blocks);
  std::fill(windows.begin() + std::clamp<std::int64_t>(first, 0, blocks), windows.end(), window);
  if (!keys.has("layer_types")) {
    return windows;
  }
  const nlohmann::json& types = keys.json().at("layer_types");
  if (!types.is_array() || std::ssize(types) != blocks) {
    return fail(Code::config, "`layer_types` must list the {} layers", blocks);
  }
  for (std::int64_t block = 0; block < blocks; ++block) {
    const bool slides = types[block] == "sliding_attention" && window > 0;
    const bool is_known = slides || types[block] == "full_attention";
    if (!is_known || (!is_by_layer && slides != (window > 0))) {
      return fail(Code::config,
                  "`layer_types` has {}, which this {} with a `sliding_window` of {} cannot have",
                  types[block].dump(), variant.model_type,
                  window > 0 ? std::to_string(window) : "none");
    }
    windows[block] = slides ? window : 0;
  }
  return windows;
}

// As PyTorch's embedding, which counts a negative index from the end.
Result<std::optional<std::int64_t>> read_padding(const ConfigKeys& keys, std::int64_t vocabulary) {
  if (!keys.has("pad_token_id")) {
    return std::nullopt;
  }
  const std::int64_t token = TRY(keys.integer("pad_token_id", 0));
  if (token < -vocabulary || token >= vocabulary) {
    return fail(Code::config, "`pad_token_id` is {}, which is outside the vocabulary of {}", token,
                vocabulary);
  }
  return (token + vocabulary) % vocabulary;
}

Result<Llama> read_config(const ConfigKeys& keys, const Variant& variant) {
  constexpr std::int64_t most_blocks = 4096;
  TRY(keys.one_of("hidden_act", R"(["silu", "swish"])"));
  TRY(keys.one_of("quantization_config", "[null]"));
  TRY(keys.one_of("is_causal", "[true]"));
  TRY(keys.one_of("per_layer_config", "[{}]"));
  const std::int64_t width = TRY(keys.size("hidden_size", 4096));
  const std::int64_t heads = TRY(keys.size("num_attention_heads", 32));
  const bool has_usual_key_heads = variant.key_heads > 0 && !keys.mentions("num_key_value_heads");
  Llama llama{
      .vocabulary = TRY(keys.size("vocab_size", variant.vocabulary)),
      .width = width,
      .inner_width = TRY(keys.size("intermediate_size", variant.inner_width)),
      .heads = heads,
      .key_heads =
          TRY(keys.size("num_key_value_heads", has_usual_key_heads ? variant.key_heads : heads)),
      .head_width =
          TRY(keys.size("head_dim", variant.head_width > 0 ? variant.head_width : width / heads)),
      .epsilon = TRY(keys.positive("rms_norm_eps", 1e-6)),
      .deviation = TRY(keys.positive("initializer_range", 0.02)),
      .attention_dropout = TRY(keys.fraction("attention_dropout", 0)),
      .is_tied = TRY(keys.flag("tie_word_embeddings", false)),
  };
  if (heads % llama.key_heads != 0) {
    return fail(Code::config,
                "`num_attention_heads` is {}, which `num_key_value_heads`, {}, does not divide",
                heads, llama.key_heads);
  }
  constexpr auto widest_head = static_cast<std::int64_t>(2 * most_rotary_frequencies);
  if (llama.head_width % 2 != 0 || llama.head_width < 2 || llama.head_width > widest_head) {
    return fail(Code::config, "`head_dim` comes to {}, but must be an even number from 2 to {}",
                llama.head_width, widest_head);
  }
  const std::int64_t blocks = TRY(keys.size("num_hidden_layers", 32, nullptr, most_blocks));
  llama.windows = variant.windows == Variant::Windows::none
                      ? std::vector<std::int64_t>(blocks)
                      : TRY(read_windows(keys, variant, blocks));
  llama.padding = TRY(read_padding(keys, llama.vocabulary));
  const std::int64_t positions = TRY(keys.size("max_position_embeddings", variant.positions));
  llama.rope = TRY(read_rope(keys, llama.head_width, positions));
  return llama;
}

// Checkpoints keep this, so a key's name and meaning must not change.
std::string architecture_of(const Llama& llama, const Variant& variant) {
  const nlohmann::json keys{{"model_type", variant.model_type},
                            {"vocab_size", llama.vocabulary},
                            {"hidden_size", llama.width},
                            {"intermediate_size", llama.inner_width},
                            {"num_hidden_layers", llama.windows.size()},
                            {"num_attention_heads", llama.heads},
                            {"num_key_value_heads", llama.key_heads},
                            {"head_dim", llama.head_width},
                            {"rms_norm_eps", llama.epsilon},
                            {"attention_dropout", llama.attention_dropout},
                            {"attention_bias", variant.has_qkv_bias},
                            {"mlp_bias", variant.has_mlp_bias},
                            {"tie_word_embeddings", llama.is_tied},
                            {"pad_token_id", llama.padding.value_or(-1)},
                            {"sliding_window", llama.windows},
                            {"rope_parameters", nlohmann::json::parse(llama.rope.settings)}};
  return keys.dump();
}

Status add_attention(const Llama& llama, const Variant& variant, const std::string& block,
                     std::int64_t window, Description& model) {
  const std::string name = block + "self_attn";
  TRY(model.begin_residual(name));
  TRY(model.add_rms_norm(block + "input_layernorm", llama.width, llama.epsilon));
  const ValueId normalized = model.current_value();
  const auto project = [&](char part, std::int64_t heads) -> Result<ValueId> {
    TRY(model.branch_from(normalized));
    TRY(model.add_projection(fmt::format("{}.{}_proj", name, part), llama.width,
                             heads * llama.head_width, variant.has_qkv_bias));
    if (part != 'v' && variant.normalizes_heads) {
      TRY(model.add_rms_norm(fmt::format("{}.{}_norm", name, part), llama.head_width,
                             llama.epsilon));
    }
    if (part != 'v') {
      TRY(model.add_rotary(llama.rope.frequencies, llama.rope.scale));
    }
    return model.current_value();
  };
  const ValueId queries = TRY(project('q', llama.heads));
  const ValueId keys = TRY(project('k', llama.key_heads));
  const ValueId values = TRY(project('v', llama.key_heads));
  TRY(model.add_grouped_attention(
      {queries, keys, values, llama.head_width, window, 0, llama.attention_dropout}));
  TRY(model.add_projection(name + ".o_proj", llama.heads * llama.head_width, llama.width,
                           variant.has_output_bias));
  return model.end_residual();
}

Status add_mlp(const Llama& llama, const Variant& variant, const std::string& block,
               Description& model) {
  const std::string name = block + "mlp";
  TRY(model.begin_residual(name));
  TRY(model.add_rms_norm(block + "post_attention_layernorm", llama.width, llama.epsilon));
  const ValueId normalized = model.current_value();
  TRY(model.add_projection(name + ".gate_proj", llama.width, llama.inner_width,
                           variant.has_mlp_bias));
  const ValueId gate = model.current_value();
  TRY(model.branch_from(normalized));
  TRY(model.add_projection(name + ".up_proj", llama.width, llama.inner_width,
                           variant.has_mlp_bias));
  TRY(model.add_swiglu(gate, model.current_value()));
  TRY(model.add_projection(name + ".down_proj", llama.inner_width, llama.width,
                           variant.has_mlp_bias));
  return model.end_residual();
}

Result<BuiltModel> build(const ConfigKeys& keys, const Variant& variant) {
  const Llama llama = TRY(read_config(keys, variant));
  Description model;
  model.limit_positions(llama.rope.positions);
  TRY(model.set_initial_deviation(llama.deviation));
  TRY(model.add_embedding("model.embed_tokens", llama.vocabulary, llama.width, llama.padding));
  for (std::size_t index = 0; index < llama.windows.size(); ++index) {
    const std::string block = fmt::format("model.layers.{}.", index);
    TRY(add_attention(llama, variant, block, llama.windows[index], model));
    TRY(add_mlp(llama, variant, block, model));
  }
  TRY(model.add_rms_norm("model.norm", llama.width, llama.epsilon));
  TRY(model.add_head(llama.is_tied ? "model.embed_tokens" : "lm_head", llama.vocabulary,
                     llama.width));
  TRY(model.add_loss(Loss::cross_entropy));

  // Older versions saved the frequencies, and a second copy of the tied head.
  WeightNames names{.optional_prefix = "model.", .ignored = {"*.rotary_emb.inv_freq"}};
  if (llama.is_tied) {
    names.aliases["model.embed_tokens.weight"] = "lm_head.weight";
  }
  return BuiltModel{std::move(model), architecture_of(llama, variant), std::move(names)};
}

}  // namespace

Result<BuiltModel> build_llama(const ConfigKeys& keys) {
  Variant llama{
      .model_type = "llama", .vocabulary = 32'000, .inner_width = 11'008, .positions = 2048};
  llama.has_qkv_bias = llama.has_output_bias = TRY(keys.flag("attention_bias", false));
  llama.has_mlp_bias = TRY(keys.flag("mlp_bias", false));
  return build(keys, llama);
}

Result<BuiltModel> build_mistral(const ConfigKeys& keys) {
  return build(keys, {.model_type = "mistral",
                      .vocabulary = 32'000,
                      .inner_width = 14'336,
                      .positions = 131'072,
                      .key_heads = 8,
                      .windows = Variant::Windows::everywhere});
}

Result<BuiltModel> build_qwen2(const ConfigKeys& keys) {
  return build(keys, {.model_type = "qwen2",
                      .vocabulary = 151'936,
                      .inner_width = 22'016,
                      .positions = 32'768,
                      .key_heads = 32,
                      .has_qkv_bias = true,
                      .windows = Variant::Windows::by_layer});
}

Result<BuiltModel> build_qwen3(const ConfigKeys& keys) {
  Variant qwen3{.model_type = "qwen3",
                .vocabulary = 151'936,
                .inner_width = 22'016,
                .positions = 32'768,
                .key_heads = 32,
                .head_width = 128,
                .normalizes_heads = true,
                .windows = Variant::Windows::by_layer};
  qwen3.has_qkv_bias = qwen3.has_output_bias = TRY(keys.flag("attention_bias", false));
  return build(keys, qwen3);
}

}  // namespace headrace::models
