#include "cli/train/score.hpp"

#include <cmath>

#include "base/out_folder.hpp"

namespace headrace::cli {

std::string score_as_text(const headrace_result& result) {
  const double loss = headrace_result_loss(&result);
  const double weight = headrace_result_weight(&result);
  if (weight == 0) {
    return "no loss: the data has no labelled tokens";
  }
  return fmt::format("loss: {:.6f} perplexity: {:.4f} tokens: {}", loss, std::exp(loss), weight);
}

std::string score_as_json(const headrace_result& result) {
  using out_folder::json_real;
  const double loss = headrace_result_loss(&result);
  return fmt::format(R"({{"weight": {}, "loss": {}, "perplexity": {}}})"
                     "\n",
                     json_real(headrace_result_weight(&result)), json_real(loss),
                     json_real(std::exp(loss)));
}

}  // namespace headrace::cli
