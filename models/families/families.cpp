#include "models/families/families.hpp"

#include <array>

#include "models/families/gpt2.hpp"
#include "models/families/llama.hpp"
#include "models/hugging_face/open.hpp"

namespace headrace::models {

Result<Model> open_model(const std::string& folder, const std::optional<std::string>& config_text) {
  static constexpr std::array families{
      Family{"gpt2", "GPT2LMHeadModel", build_gpt2},
      Family{"llama", "LlamaForCausalLM", build_llama},
      Family{"mistral", "MistralForCausalLM", build_mistral},
      Family{"qwen2", "Qwen2ForCausalLM", build_qwen2},
      Family{"qwen3", "Qwen3ForCausalLM", build_qwen3},
  };
  return open_folder(folder, config_text, families);
}

}  // namespace headrace::models
