#pragma once

#include <atomic>
#include <cfenv>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

namespace headrace {

// Shares loops among a rank's compute threads. The caller is one of them, so a pool of one starts
// no thread. One caller at a time.
class ThreadPool {
 public:
  // Gets a task's index, and the index of the thread that runs it. Must not throw.
  using Body = std::function<void(std::int64_t task, int thread)>;

  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  [[nodiscard]] int size() const { return static_cast<int>(workers_.size()) + 1; }

  // Returns once all tasks have run. Which thread runs which task is a matter of timing, so all
  // of them round, and treat subnormal numbers, as the caller does.
  void run(std::int64_t tasks, const Body& body);

 private:
  void serve(int thread);
  void drain(int thread);
  void stop();

  const Body* body_ = nullptr;  // Null tells the workers to end.
  std::int64_t tasks_ = 0;
  std::fenv_t environment_{};
  std::atomic<std::int64_t> next_task_ = 0;
  std::atomic<std::uint32_t> round_ = 0;
  std::atomic<std::uint32_t> busy_workers_ = 0;
  std::vector<std::jthread> workers_;
};

}  // namespace headrace
