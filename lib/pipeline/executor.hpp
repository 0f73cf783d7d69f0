#pragma once

#include <map>
#include <span>

#include "pipeline/chunk_runner.hpp"
#include "pipeline/link.hpp"
#include "pipeline/micro_batch.hpp"

namespace headrace {

// Carries out one rank's actions for one run, whatever the schedule. It trusts the order of the
// actions, which the checker has proved sound.
class Executor {
 public:
  // `source` is null except on the first stage.
  Executor(const RunContext& run, Connections& connections, Telemetry& telemetry,
           MicroBatchSource* source, RunResult& result);

  // The actions are those of the replica with the most micro-batches. Leaving out what this one
  // lacks keeps all replicas' items in one order, which a host's collectives need.
  Task<> run(std::span<const Action> actions);

 private:
  void open_links(int chunk);

  Task<> perform(std::span<const Action> actions);
  void list_items(std::span<const Action> actions, std::size_t index,
                  std::vector<Pager::Item>& items) const;
  Task<> serve_other_replicas(std::span<const Action> actions, std::size_t index);
  Task<> receive(Link& link, const Action& action, Phase transfer, Phase idle);
  Task<> send(Link& link, const Action& action, Phase transfer);
  Task<> forward(const Action& action, bool backward_is_next);
  Task<> backward(const Action& action);
  Task<> reduce();
  Task<> close_window();
  Task<> await_sends();
  Task<Bundle> take_micro_batch(int micro_batch);

  [[nodiscard]] bool is_last(int chunk) const {
    return chunk + 1 == assignment_.placement().chunks();
  }

  const RunContext& run_;
  const Assignment& assignment_;
  Connections& connections_;
  Telemetry& telemetry_;
  MicroBatchSource* source_;
  RunResult& result_;

  RunTotals totals_;
  Reducer reducer_;
  std::optional<Pager> pager_;
  std::map<int, ChunkRunner> chunks_;
  std::map<int, Link> activation_links_;  // By the chunk after the cut.
  std::map<int, Link> gradient_links_;    // Likewise.
};

}  // namespace headrace
