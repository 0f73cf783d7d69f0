#pragma once

#include <vector>

#include "state/store.hpp"

namespace headrace {

// Sums a rank's gradients of one run over the uses of tied weights and then over replicas, bucket
// by bucket, while the backward pass is still going on.
class Reducer {
 public:
  Reducer(ParameterStore& store, const DeviceContext& compute, Connections& connections,
          const Members& replicas, bool closes_window);

  // It advances as note_complete() and note_all_complete() let it.
  Task<> run();

  // This rank's use of a parameter has had its last gradient of the run.
  void note_complete(int parameter) { --open_uses_[parameter]; }

  // Under Collectives::Rules::one_order, this rank's sends must be done by now too, and under ZeRO
  // 3 the pager.
  void note_all_complete();
  [[nodiscard]] bool is_finished() const { return finished_; }

 private:
  [[nodiscard]] bool replicas_are_due() const;
  [[nodiscard]] bool is_due(const Parameter& parameter) const;
  [[nodiscard]] bool is_summed_locally(int parameter) const;

  Task<> reduce_side_by_side();
  Task<> reduce_in_one_order();
  Task<> reduce_after_pager();
  Task<> sum_tied();
  Task<> reduce_lane(std::uint32_t lane);
  Task<> reduce_buckets(bool tied);
  Task<> reduce_bucket(const Bucket& bucket, std::uint32_t lane);
  Task<> reduce_sparse();
  Task<> reduce_rows(const Parameter& parameter, SparseRows& rows);

  std::span<const Parameter> parameters_;
  const Sharding& sharding_;
  Gradients& gradients_;
  const DeviceContext& compute_;
  Connections& connections_;
  const Members& replicas_;
  bool closes_window_;

  bool all_complete_ = false;
  bool finished_ = false;
  std::vector<int> open_uses_;  // By parameter.
  int tied_summed_ = 0;         // Tied weights before this index have been summed.
};

}  // namespace headrace
