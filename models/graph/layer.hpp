// One layer of the graph, ready to compute on some back end. It knows nothing of the engine.
#pragma once

#include <optional>
#include <vector>

#include "models/graph/description.hpp"
#include "models/graph/plan.hpp"

namespace headrace::models {

// A pass must have at least one token.
class Layer {
 public:
  Layer(const Description& model, std::size_t index, Backend& backend);

  struct Tensors {
    Rows input;   // No data for token ids.
    Rows output;  // With a loss, it may have no data, and must have none if a backward follows.
    std::byte* stash = nullptr;
  };

  struct Gradients {
    Rows output;                        // Without a loss.
    float loss_factor = 1;              // With one.
    Rows input;                         // No data if it is not wanted.
    std::byte* weight_stash = nullptr;  // For the halves of a split backward.
  };

  // What a model reads and predicts is f32, whatever passes between its layers.
  [[nodiscard]] DType input_dtype() const { return input_dtype_; }
  [[nodiscard]] DType output_dtype() const { return loss_ ? DType::f32 : backend_.dtype(); }

  // The bytes that a forward needs in its stash, even if no backward follows.
  [[nodiscard]] std::int64_t stash_size(std::int64_t tokens, bool has_output) const;

  // The bytes that the input half of a backward leaves for the weight half.
  [[nodiscard]] std::int64_t weight_stash_size(std::int64_t tokens) const;

  Status forward(const Pass& pass, const Tensors& tensors);

  // After the forward, for a layer with a loss. The total is in the device's memory, and
  // `continues` the last one.
  Result<const LossSum*> loss(const Pass& pass, const Tensors& tensors,
                              bool continues = false) const;

  // Adds to the parameters' gradients, and uses the stash up. It does not read `tensors.output`.
  Status backward(const Pass& pass, const Tensors& tensors, const Gradients& gradients);

  // The same bits in two halves, for a layer whose input wants a gradient. The second half does not
  // touch `gradients.input`.
  Status backward_input(const Pass& pass, const Tensors& tensors, const Gradients& gradients);
  Status backward_weights(const Pass& pass, const Tensors& tensors, const Gradients& gradients);

 private:
  struct Frame;
  enum class Deferred : bool { computed, left };

  [[nodiscard]] Rows rows_of(ValueId value, const Frame& frame) const;
  Context context_of(const PlannedStep& step, const Frame& frame);
  Output forward_output(std::size_t index, const Frame& frame);
  Output backward_output(const GradientWrite& write, const Frame& frame);

  Status compute_step(std::size_t index, const Frame& frame);
  void find_wanted_gradients(const Frame& frame);
  Status add_weight_gradients(const PlannedStep& step, const Frame& frame);
  Status write_input_gradients(const PlannedStep& step, const Frame& frame);
  Status walk_backward(const Frame& frame, Deferred deferred);

  Backend& backend_;
  DType input_dtype_;
  std::optional<Loss> loss_;
  LayerPlan plan_;

  // What the current step's arguments point into, kept so that a pass allocates nothing.
  std::vector<Rows> inputs_;
  std::vector<Output> outputs_;
  std::vector<std::vector<Pointwise>> epilogues_;  // By step.
  std::vector<bool> wants_gradient_;               // By ValueId.
};

std::vector<Layer> make_layers(const Description& model, Backend& backend);

}  // namespace headrace::models
