#include "base/thread_pool.hpp"

namespace headrace {

ThreadPool::ThreadPool(int threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (...) {
    // The destructor will not run, and the workers that did start could never be joined.
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::run(std::int64_t tasks, const Body& body) {
  if (workers_.empty() || tasks <= 1) {
    for (std::int64_t task = 0; task < tasks; ++task) {
      body(task, 0);
    }
    return;
  }
  body_ = &body;
  tasks_ = tasks;
  std::fegetenv(&environment_);
  next_task_ = 0;
  busy_workers_ = static_cast<std::uint32_t>(workers_.size());
  ++round_;
  round_.notify_all();
  drain(0);
  for (std::uint32_t busy = busy_workers_; busy != 0; busy = busy_workers_) {
    busy_workers_.wait(busy);
  }
}

void ThreadPool::serve(int thread) {
  for (std::uint32_t rounds_served = 0;; ++rounds_served) {
    round_.wait(rounds_served);
    if (body_ == nullptr) {
      return;
    }
    std::fesetenv(&environment_);
    drain(thread);
    if (--busy_workers_ == 0) {
      busy_workers_.notify_one();
    }
  }
}

void ThreadPool::drain(int thread) {
  for (std::int64_t task = next_task_++; task < tasks_; task = next_task_++) {
    (*body_)(task, thread);
  }
}

void ThreadPool::stop() {
  body_ = nullptr;
  ++round_;
  round_.notify_all();
}

}  // namespace headrace
