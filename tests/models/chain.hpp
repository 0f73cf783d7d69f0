// Runs a model's layers one after another on some back end, without an engine.
#pragma once

#include <set>
#include <vector>

#include "models/formulas.hpp"
#include "models/graph/blocked_loss.hpp"
#include "models/kernels/devices.hpp"

namespace headrace::testing {

// Base weights are frozen, and have the dtype that the model gives them.
class Chain {
 public:
  struct Options {
    std::uint64_t dropout_key = 0;  // 0 for none.
    float loss_factor = 1;
    std::set<std::size_t> frozen;  // Indices of variables.
    bool splits = false;           // All input halves, and then all weight halves.
    std::int64_t loss_block = 0;  // If not 0, the loss is blocked, with blocks of this many tokens.
  };

  struct Outcome {
    Answer answer;  // Only an evaluation has the predictions.
    Variables gradients;
  };

  Chain(const models::Description& model, std::unique_ptr<models::Backend> backend);
  Chain(const models::Description& model, int threads)
      : Chain(model, models::make_cpu_backend(threads)) {}

  Answer evaluate(const Example& example, const Variables& variables);

  // The predictions, from `prompt` tokens at once and then from one token at a time, with a cache.
  Reals generate(const Example& example, const Variables& variables, std::int64_t prompt);

  // Gradients start at `gradient_start`, which is taken off again, to show that they are added to.
  Outcome train(const Example& example, const Variables& variables, const Options& options);

 private:
  static constexpr float gradient_start = 0.25F;

  template <typename Value>
  void* upload(const std::vector<Value>& values);
  float* upload_floats(const Reals& values);
  void* upload_parameter(const models::spec::Parameter& parameter, const Reals& values);
  Reals download(const models::Rows& dense);
  std::byte* new_memory(std::int64_t bytes);
  models::Rows new_rows(std::int64_t rows, std::int64_t columns, DType dtype);
  void compute(const models::Backend::Body& body);

  models::Pass begin(const Example& example, const Variables& variables);
  models::Rows run_layers(const models::Pass& pass);
  models::LossSum download(const models::LossSum* total);
  Answer forward(const models::Pass& pass);
  models::LossSum blocked_backward(const models::Pass& pass, const Example& example,
                                   const Options& options,
                                   const models::Layer::Gradients& gradients);
  models::Rows backward(const models::Pass& pass, const Example& example, const Options& options,
                        Answer& answer);

  const models::Description& model_;
  std::unique_ptr<models::Backend> backend_;
  std::vector<models::Layer> layers_;
  std::int64_t runs_ = 0;

  std::vector<models::Binding> bindings_;
  std::vector<models::Layer::Tensors> tensors_;
  std::vector<Buffer> memory_;
};

}  // namespace headrace::testing
