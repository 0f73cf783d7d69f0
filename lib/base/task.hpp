// Coroutines that are polled, as Rust's futures are. They let a protocol be written from top to
// bottom, yet stop at any wait and give the thread back to the host.
//
// Inside a Task, `co_await` marks a place that can wait: it gives a Future's value, or ends the
// task with its error. CO_TRY does the same for a Result, and never waits. Within either, GCC 12
// destroys aggregates twice and evaluates both arms of a conditional: name them first.
#pragma once

#include <concepts>
#include <coroutine>
#include <exception>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/result.hpp"

namespace headrace {

enum class Progress : std::uint8_t { none, some, done };

// Something that ends later. One that can be awaited also has `take()`, which gives its value.
class Future {
 public:
  virtual ~Future() = default;

  // Does all that can be done without waiting. Not to be called again after `done` or an error.
  virtual Result<Progress> poll() = 0;

  // What it is waiting for, to tell the user when that takes too long.
  [[nodiscard]] virtual std::string awaited() const = 0;
};

template <typename T = std::monostate>
class [[nodiscard]] Task final : public Future {
 public:
  class promise_type;

  Task(Task&& other) noexcept : coroutine_(std::exchange(other.coroutine_, nullptr)) {}
  Task& operator=(Task&& other) noexcept {
    std::swap(coroutine_, other.coroutine_);
    return *this;
  }
  ~Task() override {
    if (coroutine_) {
      coroutine_.destroy();
    }
  }

  Result<Progress> poll() override {
    promise_type& promise = coroutine_.promise();
    Progress progress = Progress::none;
    while (!promise.outcome_) {
      if (promise.awaited_ != nullptr) {
        const Progress inner = TRY(promise.awaited_->poll());
        if (inner != Progress::done) {
          return std::max(progress, inner);
        }
        promise.awaited_ = nullptr;
      }
      coroutine_.resume();
      progress = Progress::some;
    }
    if (!promise.outcome_->ok()) {
      return promise.outcome_->error();
    }
    return Progress::done;
  }

  [[nodiscard]] std::string awaited() const override {
    const Future* inner = coroutine_.promise().awaited_;
    return inner == nullptr ? "nothing" : inner->awaited();
  }

  T take() { return std::move(*coroutine_.promise().outcome_).value(); }

 private:
  explicit Task(std::coroutine_handle<promise_type> coroutine) : coroutine_(coroutine) {}

  std::coroutine_handle<promise_type> coroutine_;
};

template <typename T>
class Task<T>::promise_type {
 public:
  // Declared so that the compiler does not try to build the promise from the coroutine's arguments.
  promise_type() = default;

  Task get_return_object() {
    return Task(std::coroutine_handle<promise_type>::from_promise(*this));
  }
  std::suspend_always initial_suspend() noexcept { return {}; }
  std::suspend_always final_suspend() noexcept { return {}; }
  void return_value(Result<T> outcome) { outcome_.emplace(std::move(outcome)); }

  void unhandled_exception() {
    try {
      throw;
    } catch (const std::bad_alloc&) {
      outcome_.emplace(fail(Code::memory, "out of memory"));
    } catch (const std::exception& exception) {
      outcome_.emplace(fail(Code::internal, "{}", exception.what()));
    }
  }

  template <typename Awaited>
    requires std::derived_from<std::remove_cvref_t<Awaited>, Future>
  auto await_transform(Awaited&& future) {
    struct Awaiter : std::suspend_always {
      std::remove_reference_t<Awaited>* future;
      auto await_resume() { return future->take(); }
    };
    awaited_ = &future;
    return Awaiter{{}, &future};
  }

  template <typename Value>
  auto yield_value(Result<Value>&& result) {
    struct Awaiter : std::suspend_always {
      Result<Value>* result;
      [[nodiscard]] bool await_ready() const { return result->ok(); }
      Value await_resume() { return std::move(*result).value(); }
    };
    if (!result.ok()) {
      outcome_.emplace(result.error());
    }
    return Awaiter{{}, &result};
  }

 private:
  friend Task;

  Future* awaited_ = nullptr;
  std::optional<Result<T>> outcome_;
};

// Ends when a condition holds.
template <std::predicate Condition>
class Until final : public Future {
 public:
  Until(const char* description, Condition condition)
      : description_(description), condition_(condition) {}

  Result<Progress> poll() override { return condition_() ? Progress::done : Progress::none; }
  [[nodiscard]] std::string awaited() const override { return description_; }
  void take() {}

 private:
  const char* description_;
  Condition condition_;
};

// Runs tasks side by side. Ends when all have, or when one fails.
class AllOf final : public Future {
 public:
  explicit AllOf(std::vector<Task<>> tasks) : tasks_(std::move(tasks)) {}

  Result<Progress> poll() override;
  [[nodiscard]] std::string awaited() const override;
  void take() {}

 private:
  std::vector<Task<>> tasks_;
};

}  // namespace headrace

// TRY, for use inside a Task.
#define CO_TRY(...) (co_yield (__VA_ARGS__))
