#pragma once

#include <vector>

#include "pipeline/layer_work.hpp"

namespace headrace {

class BackwardWork final : public LayerWork {
 public:
  // `kind` is a whole backward, or either half.
  BackwardWork(const Place& place, WorkKind kind)
      : LayerWork(place),
        totals_(place.totals),
        kind_(kind),
        input_gradients_(routes_.inputs.size()) {}

  static constexpr const char* expected = "a backward";
  static bool includes(WorkKind kind) {
    return LayerWork::includes(kind) && kind != WorkKind::forward;
  }

  [[nodiscard]] WorkKind kind() const override { return kind_; }

  double read_loss_factor();
  Status add_to_loss(const Scalar& sum);

  [[nodiscard]] bool has_output_gradient(std::string_view name) const;
  Result<const Tensor*> output_gradient(std::string_view name);
  Result<const Tensor*> allocate_input_gradient(std::string_view name);
  Status give_input_gradient(std::string_view name, const View& view,
                             std::optional<std::uint64_t> ticket);

  Result<const Tensor*> parameter_gradient(std::string_view name);
  Status add_parameter_gradient(std::string_view name, const View& gradient);
  Status add_sparse_gradient(std::string_view name, const View& indices, const View& rows);

  // Once the host has finished: adds its input gradients to those from later consumers.
  Status pass_gradients_back();

 private:
  struct VacantGradient {
    std::optional<Tensor>* gradient;
    const Layout* layout;
  };

  Result<VacantGradient> vacant_input_gradient(std::string_view name);
  Result<Accumulator*> accumulator(std::string_view name);
  Result<Accumulator*> dense_accumulator(std::string_view name);

  RunTotals& totals_;
  WorkKind kind_;
  std::vector<std::optional<Tensor>> input_gradients_;  // By input.
};

}  // namespace headrace
