// A host's signal handlers may run at any moment of a product.
#include <pthread.h>

#include <atomic>
#include <csignal>
#include <thread>
#include <vector>

#include "models/kernels/cpu/onednn.hpp"
#include "support/testing.hpp"

using namespace headrace;
using namespace headrace::models;

namespace {

std::atomic<int> signals_handled = 0;

void count_signal(int /*number*/) { ++signals_handled; }

}  // namespace

TEST_CASE("signal handlers harm neither a product nor the heap") {
  // Deep enough that oneDNN's AVX-512 kernel takes its workspace from the heap.
  constexpr std::int64_t side = 32;
  constexpr std::int64_t depth = 400;
  const std::vector<float> threes(side * depth, 3);
  const std::vector<float> expected(side * side, 9 * depth);
  const Factor left{ConstMatrix::dense(threes.data(), side, depth)};
  const Factor right{ConstMatrix::dense(threes.data(), depth, side)};

  struct sigaction action{};
  struct sigaction before{};
  action.sa_handler = count_signal;
  sigaction(SIGUSR1, &action, &before);
  int wrong = 0;
  {
    const std::jthread sender([target = pthread_self()](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        pthread_kill(target, SIGUSR1);
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
    });
    while (signals_handled < 300) {
      std::vector<float> product(side * side);
      const Status status = multiply(Cut({side, side}, depth), left, right,
                                     Matrix::dense(product.data(), side, side));
      wrong += status.ok() && product == expected ? 0 : 1;
    }
  }
  std::signal(SIGUSR1, SIG_IGN);  // Drops one that is still pending.
  sigaction(SIGUSR1, &before, nullptr);
  CHECK(wrong == 0);
}
