#include "models/families/gpt2.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

namespace headrace::models {
namespace {

struct Gpt2 {
  std::int64_t vocabulary, positions, width, inner_width, blocks, heads;
  double epsilon, deviation, embedding_dropout, attention_dropout, residual_dropout;
  bool is_tied, scales_by_width, scales_by_depth;
};

// reorder_and_upcast_attn needs no reading: it asks for the fp32 that the layers use anyway.
Result<Gpt2> read_config(const ConfigKeys& keys) {
  constexpr std::int64_t most_blocks = 4096;
  TRY(keys.one_of("activation_function", R"(["gelu_new", "gelu_pytorch_tanh", "gelu_fast"])"));
  TRY(keys.one_of("add_cross_attention", "[false]"));
  TRY(keys.one_of("pruned_heads", "[{}]"));
  TRY(keys.one_of("quantization_config", "[null]"));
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
  const nlohmann::json keys{{"model_type", "gpt2"},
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
  TRY(model.add_loss(Loss::cross_entropy));
  return model;
}

WeightNames weight_names_of(const Gpt2& gpt2) {
  // Older versions saved the causal mask, and a second copy of the tied head.
  WeightNames names{.optional_prefix = "transformer.",
                    .ignored = {"*.attn.bias", "*.attn.masked_bias"}};
  if (gpt2.is_tied) {
    names.aliases["transformer.wte.weight"] = "lm_head.weight";
  }
  return names;
}

}  // namespace

Result<BuiltModel> build_gpt2(const ConfigKeys& keys) {
  const Gpt2 gpt2 = TRY(read_config(keys));
  Description description = TRY(describe(gpt2));
  return BuiltModel{std::move(description), architecture_of(gpt2), weight_names_of(gpt2)};
}

}  // namespace headrace::models
