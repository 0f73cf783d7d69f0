#pragma once

#include <cstdint>

#include "base/task.hpp"
#include "step/readback.hpp"
#include "step/run.hpp"
#include "step/step_counter.hpp"

namespace headrace {

// The values are those of the HEADRACE_WORK_ constants.
enum class WorkKind : std::uint8_t {
  forward = 1,
  backward,
  update,
  backward_input,
  backward_weight
};

// Something for the host to compute. A method that fails changes nothing, so the host can try
// again.
class Work {
 public:
  Work(const RunRequest& request, const RunPlan& plan, MetricBook& metrics, Readback& readback)
      : readback_(readback), request_(request), plan_(plan), metrics_(metrics) {}
  virtual ~Work() = default;
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;

  static constexpr const char* expected = "any";
  static bool includes(WorkKind /*kind*/) { return true; }

  [[nodiscard]] virtual WorkKind kind() const = 0;
  [[nodiscard]] virtual bool is_boundary() const = 0;
  [[nodiscard]] const RunRequest& request() const { return request_; }
  [[nodiscard]] const RunPlan& plan() const { return plan_; }

  // For example "the forward of layer 2 ("mlp") on micro-batch 5".
  [[nodiscard]] virtual std::string describe() const = 0;

  // Fails if the host has left out something that it must give.
  [[nodiscard]] virtual Status check_finished() const { return {}; }

  // Whether this forward has been done once already, and so must not count again.
  [[nodiscard]] virtual bool is_recomputation() const { return false; }

  // Whether another replica of the stage has the same item in this run.
  [[nodiscard]] virtual bool is_shared_with(int /*replica*/) const { return true; }

  Status report_metric(std::string_view name, const Scalar& sum, const Scalar& weight,
                       Combination combination);

 protected:
  Readback& readback_;

 private:
  const RunRequest& request_;
  const RunPlan& plan_;
  MetricBook& metrics_;
};

// Where a run leaves an item for the host, and waits until it has been dealt with.
class PendingWork {
 public:
  void put(Work& work) {
    work_ = &work;
    was_boundary_ = work.is_boundary();
  }

  [[nodiscard]] auto offer(Work& work) {
    put(work);
    return Until("the host to finish its work", [this] { return work_ == nullptr; });
  }

  [[nodiscard]] Work* work() const { return work_; }
  void clear() { work_ = nullptr; }

  // The action under way, or the one after the last whose items are all done.
  [[nodiscard]] ActionPlace place() const { return place_; }
  void set_place(ActionPlace place) { place_ = place; }
  void leave_action() { ++place_.action; }

  // Of the latest item.
  [[nodiscard]] bool was_boundary() const { return was_boundary_; }

 private:
  Work* work_ = nullptr;
  bool was_boundary_ = false;
  ActionPlace place_;
};

}  // namespace headrace
