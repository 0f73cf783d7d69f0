#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "engine/checkpointer.hpp"
#include "engine/queue.hpp"
#include "engine/stage.hpp"
#include "engine/work.hpp"
#include "engine/world.hpp"

namespace headrace {

// What a host drives: it keeps calls in order, starts runs once all ranks agree on them, and hands
// out their work. One thread at a time, except for abort().
class Engine {
 public:
  static constexpr std::int64_t max_run_limit = std::int64_t{1} << 30;

  // Collective. A rank whose description failed takes part too, so that the others need not wait.
  static Result<std::unique_ptr<Engine>> make(std::shared_ptr<World> world,
                                              Result<Description> description);

  Engine(std::shared_ptr<World> world, std::unique_ptr<Stage> stage);
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  [[nodiscard]] const Stage& stage() const { return *stage_; }
  [[nodiscard]] DLDevice device() const { return stage_->device->place(); }
  [[nodiscard]] Transport& transport() const { return world_->transport(); }

  Status bind_parameter(std::string_view name, Tensor memory);
  Status reload_parameters();
  Status release_memory();

  // Collective. `destination` matters only on `root`.
  Status fetch_parameter(std::string_view name, int root, Result<Tensor> destination);

  // Collective.
  Status broadcast(std::string_view axis, int root, Result<Tensor> tensor);

  Status add_buffer(std::string_view name, Tensor memory);

  // Collective.
  Status save(const std::filesystem::path& folder, Bytes blob);
  Status await_save();
  Result<std::optional<LoadedCheckpoint>> load(const LoadRequest& request);

  Status set_boundary_rule(BoundaryRule rule);
  Status set_accumulation_steps(std::int64_t steps);
  [[nodiscard]] bool is_boundary() const;

  Status begin(RunRequest request, std::shared_ptr<Queue> queue);

  // Lends the next item, if there is one in time.
  Status advance(std::optional<Seconds> timeout);
  [[nodiscard]] Work* work() const { return desk_.work(); }
  Status set_stream(void* stream) { return stage_->device->adopt_stream(stream); }
  Status finish_work();
  void fail_work(std::string_view message);

  [[nodiscard]] bool is_done() const { return !run_; }
  Result<std::shared_ptr<const RunResult>> result() const;

  // Ends the job on every rank, unless it has ended already. Safe from any thread.
  void abort(const Error& cause) { driver_.abort(cause); }
  std::optional<std::uint64_t> take_released() { return stage_->tickets.take_released(); }

 private:
  // What came of a run that no rank failed in, though one may have refused it.
  struct Outcome {
    Refusal refusal;
    RunResult result;
  };

  [[nodiscard]] Status check_healthy() const;
  [[nodiscard]] Status check_between_runs() const;
  [[nodiscard]] Status check_between_windows() const;
  Status complete_checkpointing(Task<Refusal> task);

  Task<Outcome> run(RunRequest request, std::unique_ptr<Queue::Reader> queue);
  void end_run();

  std::shared_ptr<World> world_;
  std::unique_ptr<Stage> stage_;
  Checkpointer checkpointer_;
  Driver driver_;
  Desk desk_;
  std::optional<Task<Outcome>> run_;
  std::shared_ptr<const RunResult> result_;
  std::int64_t shortages_seen_ = memory_requests().answered();
};

}  // namespace headrace
