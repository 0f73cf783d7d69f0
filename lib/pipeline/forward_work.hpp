#pragma once

#include "pipeline/layer_work.hpp"

namespace headrace {

class ForwardWork final : public LayerWork {
 public:
  ForwardWork(const Place& place, bool is_recomputation, bool keeps_state)
      : LayerWork(place), is_recomputation_(is_recomputation), keeps_state_(keeps_state) {}

  static constexpr const char* expected = "a forward";
  static bool includes(WorkKind kind) { return kind == WorkKind::forward; }

  [[nodiscard]] WorkKind kind() const override { return WorkKind::forward; }
  [[nodiscard]] Status check_finished() const override;
  [[nodiscard]] bool is_recomputation() const override { return is_recomputation_; }

  // Whether a backward will read what this forward leaves.
  [[nodiscard]] bool keeps_state() const { return keeps_state_; }

  Result<const Tensor*> allocate_output(std::string_view name, const Layout& layout,
                                        bool differentiable);
  Status give_output(std::string_view name, const View& view, bool differentiable,
                     std::optional<std::uint64_t> ticket);

  Status report_loss(const ReportedLoss& loss);
  Status add_loss_term(std::string_view name, const Scalar& sum);
  [[nodiscard]] const std::optional<ReportedLoss>& loss() const { return loss_; }

 private:
  Result<MicroBatchTensors::Value*> vacant_output(std::string_view name, const Layout& layout,
                                                  bool differentiable) const;

  // A copy that outlasts the host's tensor.
  Result<Scalar> keep(Scalar scalar) const;

  bool is_recomputation_;
  bool keeps_state_;
  std::optional<ReportedLoss> loss_;
};

}  // namespace headrace
