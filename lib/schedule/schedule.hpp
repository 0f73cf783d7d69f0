#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace headrace {

// A chunk receives activations from the chunk before it and gradients from the one after. Chunks on
// one stage hand tensors over without a send or a receive.
enum class ActionKind : std::uint8_t {
  receive_activation,
  forward,
  send_activation,
  receive_gradient,
  backward,
  backward_input,   // The half of a backward that the chunk before is waiting for...
  backward_weight,  // ...and the half that can be put off.
  send_gradient,
  reduce,  // Waits until the stage's gradients are summed. Has no chunk or micro-batch.
  update,  // Closes the window, if this run does. Has none either.
};

struct Action {
  ActionKind kind = ActionKind::forward;
  int chunk = 0;
  int micro_batch = 0;

  bool operator==(const Action&) const = default;
};

// Far beyond any real pipeline, and small enough that sizes computed from it cannot overflow.
inline constexpr int most_stages = 1 << 12;
inline constexpr int most_chunks = 1 << 16;

// In evaluation no gradient comes back to hold a stage in step with the next, so a send may wait
// while more than this many on its cut are unreceived. Where each stage has one chunk, none can
// wait for another in a circle, so any window is sound and the executor takes a smaller one.
inline constexpr int evaluation_send_window = 8;

// Which stage runs each chunk, in the model's order.
struct Placement {
  int stages = 1;
  std::vector<int> stage_of_chunk;

  bool operator==(const Placement&) const = default;

  // Chunks go round the stages `laps` times.
  [[nodiscard]] static Placement looped(int stages, int laps);
  // Chunks go down the stages and back up, so the first stage holds both ends of the model.
  [[nodiscard]] static Placement v_shaped(int stages);

  [[nodiscard]] int chunks() const { return static_cast<int>(stage_of_chunk.size()); }
  [[nodiscard]] std::vector<std::vector<int>> chunks_by_stage() const;

  // Whether `chunk` has a neighbour before it, or after it, on another stage.
  [[nodiscard]] bool is_cut_before(int chunk) const {
    return chunk > 0 && chunk < chunks() && stage_of_chunk[chunk - 1] != stage_of_chunk[chunk];
  }
  [[nodiscard]] bool is_cut_after(int chunk) const { return is_cut_before(chunk + 1); }
};

// Each stage's forwards and backwards, in the order that it computes them.
using Orders = std::vector<std::vector<Action>>;

enum class Mode : std::uint8_t { training, evaluation };

// What every stage of one replica does in one run. Receives block; in training, sends do not.
struct Schedule {
  Mode mode = Mode::training;
  Placement placement;
  int micro_batches = 0;
  std::vector<std::vector<Action>> actions;  // By stage.
  // The claim on memory: no stage has more forwards than this whose backwards are unfinished.
  std::optional<int> most_in_flight;
};

[[nodiscard]] inline bool is_computation(ActionKind kind) {
  return kind == ActionKind::forward || kind == ActionKind::backward ||
         kind == ActionKind::backward_input || kind == ActionKind::backward_weight;
}

// Whether this is a whole backward or its second half, after which a forward's memory is free.
[[nodiscard]] inline bool ends_backward(ActionKind kind) {
  return kind == ActionKind::backward || kind == ActionKind::backward_weight;
}

// For example "forward of micro-batch 3 in chunk 1".
[[nodiscard]] std::string to_string(const Action& action);

}  // namespace headrace
