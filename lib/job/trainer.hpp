// What a job needs of its host.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.hpp"
#include "job/record.hpp"
#include "job/reports.hpp"

namespace headrace::job {

struct LoadedCheckpoint {
  std::string path;
  std::int64_t seed = 0;
  std::string blob;
};

// An engine with a model and its data. Whatever changes or runs the engine is collective.
class Trainer {
 public:
  virtual ~Trainer() = default;

  // Rank 0 writes and speaks for all.
  [[nodiscard]] virtual bool is_rank_zero() const = 0;
  virtual Status barrier() = 0;

  // Only rank 0 is asked for these two.
  virtual Result<JobIdentity> identity() const = 0;
  virtual Result<Entries> layout() const = 0;  // The `layout_keys`, as they were resolved.

  [[nodiscard]] virtual DataSize data_size() const = 0;

  // Whether a step may be skipped in health, as when a loss scale finds its level.
  [[nodiscard]] virtual bool may_skip_steps() const = 0;

  virtual Result<Position> position() const = 0;
  virtual Result<std::int64_t> skipped_steps() const = 0;

  // Empty if there is none to load and `is_optional`.
  virtual Result<std::optional<LoadedCheckpoint>> load(const std::string& folder,
                                                       bool is_optional) = 0;
  virtual Status begin_save(const std::string& folder, std::string_view blob) = 0;
  virtual Status await_save() = 0;

  // Tells the learning rate's schedule where the job that was loaded from `folder` ends.
  virtual Status set_last_step(std::int64_t step, const std::string& folder) = 0;

  virtual Result<Score> evaluate() = 0;

  // Tries the weights as they are now, which no step has done since the last update.
  virtual Result<bool> weights_give_finite_loss() = 0;

  virtual Status save_model(const std::string& folder) = 0;  // With any adapter merged into it.
  virtual Status save_adapter(const std::string& folder) = 0;

  // Why a rank has asked all to stop, in words, from the end of the run in which they learned it.
  [[nodiscard]] virtual std::optional<std::string> stop_reason() const = 0;
};

// Is told on rank 0 what a job has to say.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void on_step(const StepRecord& record) = 0;
  virtual void on_evaluation(const EvaluationRecord& record) = 0;
  virtual void on_note(const std::string& note) = 0;
  virtual void on_warning(const std::string& warning) = 0;
};

}  // namespace headrace::job
