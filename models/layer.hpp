// One layer of the graph, ready to compute on some back end. It knows nothing of the engine.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "models/backend.hpp"

namespace headrace::models {

// All fusion follows from one rule. Pointwise operations, and the sum of a residual connection, are
// the epilogue of the operation that runs just before them, in whichever direction.
//
// A backward writes over what it has used up in the stash wherever it can, so a split one keeps
// little or nothing more for its weight half.
//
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

  // After the forward, for a layer with a loss. The total is in the device's memory.
  Result<const LossSum*> loss(const Pass& pass, const Tensors& tensors) const;

  // Adds to the parameters' gradients, and uses the stash up. It does not read `tensors.output`.
  Status backward(const Pass& pass, const Tensors& tensors, const Gradients& gradients);

  // The same bits in two halves, for a layer whose input wants a gradient. The second half does not
  // touch `gradients.input`.
  Status backward_input(const Pass& pass, const Tensors& tensors, const Gradients& gradients);
  Status backward_weights(const Pass& pass, const Tensors& tensors, const Gradients& gradients);

 private:
  // A matrix's place in a block of memory that holds several, each with a row for each token.
  struct Slot {
    std::int64_t bytes_before = 0;  // For each token.
    std::int64_t columns = 0;
    std::int64_t stride = 0;
    DType dtype = DType::f32;

    [[nodiscard]] Rows in(std::byte* block, const Pass& pass) const;
  };

  // GELU saves its slopes instead of its input, since they come almost free with its values.
  // Dropout saves no mask: the backward draws the same one again.
  struct Pointwise {
    Rider rider;
    Slot slopes;

    [[nodiscard]] bool saves() const { return rider.kind == Rider::Kind::gelu; }
  };

  // Where the gradient of a step's output is written.
  enum class Home : std::uint8_t { given, over_output, weight_stash, scratch };

  // The blocks of memory that slots lie in, during a backward.
  struct Blocks {
    std::byte* stash = nullptr;
    std::byte* weight_stash = nullptr;
    std::byte* scratch = nullptr;
  };

  enum class Deferred : bool { computed, left };

  struct Step {
    spec::Operation spec;
    std::unique_ptr<Operation> operation;
    std::vector<Pointwise> riders;
    Slot saved;     // In the stash.
    Slot output;    // In the stash, unless it is the layer's.
    Slot gradient;  // Of the output.
    Home gradient_home = Home::scratch;

    // The gradient of the output, and that of the operation's own result once riders are undone.
    [[nodiscard]] Rows output_gradient(const Pass& pass, const Blocks& blocks) const;
    [[nodiscard]] Rows own_gradient(const Pass& pass, const Blocks& blocks,
                                    const Gradients& gradients) const;
    [[nodiscard]] const Pointwise* first_saving_rider() const;
  };

  void add_step(const spec::Operation& operation, std::uint64_t stream);
  void append(const spec::Operation& operation, std::uint64_t stream);
  void plan_memory();
  [[nodiscard]] Home home_of_gradient(std::size_t index) const;

  // Places a matrix after `used` bytes a token, and adds its own.
  Slot place(std::int64_t& used, std::int64_t columns, DType dtype) const;

  // Each lasts until the next call of either.
  std::span<const Rider> forward_riders(const Step& step, const Pass& pass, std::byte* stash);
  std::span<const Rider> backward_riders(const Step& step, const Pass& pass, std::byte* stash);

  [[nodiscard]] Tape tape_of(std::size_t index, const Pass& pass, const Tensors& tensors) const;
  [[nodiscard]] Rows output_of(std::size_t index, const Pass& pass, const Tensors& tensors) const;
  Status begin_backward(const Pass& pass, const Blocks& blocks, const Gradients& gradients);
  Status walk_backward(const Pass& pass, const Tensors& tensors, const Gradients& gradients,
                       const Blocks& blocks, Deferred deferred);

  Backend& backend_;
  DType input_dtype_;
  std::unique_ptr<Operation> identity_;
  std::vector<Step> steps_;
  std::vector<Rider> current_riders_;
  bool is_residual_;
  std::optional<spec::Loss> loss_;
  Slot loss_saved_;
  std::int64_t stash_bytes_ = 0;  // For each token, with the last step's output at the end.
  std::int64_t weight_stash_bytes_ = 0;
  std::int64_t scratch_bytes_ = 0;
};

std::vector<Layer> make_layers(const Description& model, Backend& backend);

}  // namespace headrace::models
