#include "base/task.hpp"

#include <memory>

#include "support/testing.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

Task<int> once_open(const bool& gate, Result<int> outcome) {
  co_await Until("the gate", [&] { return gate; });
  co_return outcome;
}

// It holds `token` for as long as its frame lives.
Task<> add_once_open(const bool& gate, Result<int> addend, int& total,
                     [[maybe_unused]] std::shared_ptr<int> token = {}) {
  const int value = co_await once_open(gate, std::move(addend));
  total += value;
  co_return {};
}

Task<int> twice(Result<int> result) { co_return 2 * CO_TRY(std::move(result)); }

template <typename Exception>
Task<> throwing(Exception exception) {
  throw std::move(exception);
  co_return {};
}

}  // namespace

TEST_CASE("a task runs only when polled, and says what it waits for") {
  bool gate = false;
  int total = 1;
  Task<> task = add_once_open(gate, 4, total);
  CHECK(unwrap(task.poll()) == Progress::some);
  CHECK(unwrap(task.poll()) == Progress::none);
  CHECK(task.awaited() == "the gate");
  gate = true;
  CHECK(total == 1);
  CHECK(unwrap(task.poll()) == Progress::done);
  CHECK(total == 5);
}

TEST_CASE("an awaited error or an exception ends a task") {
  Task<int> doubling = twice(21);
  CHECK(unwrap(doubling.poll()) == Progress::done);
  CHECK(doubling.take() == 42);
  CHECK(message_of(twice(fail(Code::peer, "no number")).poll()) == "no number");

  const bool gate = true;
  int total = 1;
  CHECK(message_of(add_once_open(gate, fail(Code::peer, "inner"), total).poll()) == "inner");
  CHECK(total == 1);
  CHECK(throwing(std::bad_alloc()).poll().error().code == Code::memory);
  CHECK(message_of(throwing(std::runtime_error("thrown")).poll()) == "thrown");
}

TEST_CASE("dropping a task that waits frees what it holds") {
  const bool gate = false;
  int total = 0;
  const auto token = std::make_shared<int>();
  {
    Task<> task = add_once_open(gate, 4, total, token);
    CHECK(unwrap(task.poll()) == Progress::some);
    CHECK(token.use_count() == 2);
  }
  CHECK(token.use_count() == 1);
}

TEST_CASE("tasks side by side end when all have, or when one fails") {
  bool first_gate = false;
  bool second_gate = false;
  bool third_gate = false;
  int total = 0;
  const bool fails = GENERATE(false, true);
  std::vector<Task<>> tasks;
  tasks.push_back(add_once_open(first_gate, 1, total));
  tasks.push_back(add_once_open(second_gate, 10, total));
  tasks.push_back(
      add_once_open(third_gate, fails ? fail(Code::peer, "lost") : Result<int>(100), total));
  AllOf all(std::move(tasks));

  second_gate = true;
  CHECK(unwrap(all.poll()) == Progress::some);
  CHECK(total == 10);
  CHECK(unwrap(all.poll()) == Progress::none);
  CHECK(all.awaited() == "the gate");
  third_gate = true;
  if (fails) {
    CHECK(message_of(all.poll()) == "lost");
  } else {
    first_gate = true;
    CHECK(unwrap(all.poll()) == Progress::done);
    CHECK(total == 111);
  }
}
