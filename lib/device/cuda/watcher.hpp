#pragma once

#include <functional>
#include <list>
#include <memory>
#include <thread>

#include "base/cuda/runtime.hpp"
#include "base/task.hpp"
#include "base/wakeup_signal.hpp"
#include "tensor/buffer.hpp"

namespace headrace::cuda {

// A thread that sees a GPU's work through while the engine's own is computing or asleep. It polls
// jobs, in the order in which they were started, and a job that fails fails the world. CUDA's own
// callbacks would not do: they hold up their stream, and may not call CUDA.
class Watcher {
 public:
  // Guarded buffers wait for `compute`.
  Watcher(int device, cudaStream_t compute, WakeupSignal& wakeup);
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher();

  // Gives the jobs a moment to end, and then polls them no more.
  void stop();

  // ---- From any thread ----

  void start(Task<> job);

  // Starts a job, and ends when it has. `what` is for messages about a long wait.
  Task<> delegate(const char* what, Task<> job);

  // As Streams::guard().
  [[nodiscard]] Buffer guard(Buffer memory) const;

  // A function that makes the jobs be polled again. It may outlive the watcher.
  [[nodiscard]] std::function<void()> waker() const;

  // ---- For jobs to await ----

  // For a condition that no one announces, which is therefore checked very often.
  Task<> until_polled(std::function<Result<bool>()> condition);
  Task<> until_happened(Event event);
  Task<> until_guarded_are_gone();

 private:
  struct Inbox;

  void run();
  void collect();
  bool poll_jobs();
  Task<> release(std::list<Buffer> dropped);

  int device_;
  cudaStream_t compute_;
  WakeupSignal& wakeup_;
  std::shared_ptr<Inbox> inbox_;

  // The thread's own.
  std::list<Task<>> jobs_;
  bool must_poll_soon_ = false;
  int releases_ = 0;

  std::thread thread_;
};

}  // namespace headrace::cuda
