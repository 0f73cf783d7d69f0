#pragma once

#include <unistd.h>

#include <atomic>
#include <functional>
#include <optional>
#include <thread>

#include "checkpoint/snapshot.hpp"

namespace headrace::checkpoint {

// Writes one rank's files on a thread of its own. It talks to no other rank: whichever finishes
// last finds all the files there and commits them, so a checkpoint does not wait for the hosts'
// next call, and destroying this waits only for the disk. So does the exit of the process.
class BackgroundSave {
 public:
  struct Order {
    Path partial;
    int shards = 1;
    std::int64_t kept = 1;
    std::optional<Snapshot> snapshot;
    std::optional<Manifest> manifest;  // On one rank.
  };

  // `notify` is called on the thread, once it is done.
  BackgroundSave(Order order, std::function<void()> notify);

  // Prints a failure that nobody has asked about, since there is no caller left to tell.
  ~BackgroundSave();
  BackgroundSave(const BackgroundSave&) = delete;
  BackgroundSave& operator=(const BackgroundSave&) = delete;

  [[nodiscard]] bool is_done() const { return is_done_.load(std::memory_order_acquire); }

  // Once it is done.
  [[nodiscard]] Status take_outcome();

  // Once all ranks are done. On a network file system, two that finished together may each have
  // missed the other's file.
  [[nodiscard]] Status ensure_committed() const;

  void discard() const { checkpoint::discard(order_.partial); }

 private:
  static void finish_all();

  Status write();
  void finish();

  Order order_;
  std::optional<Error> failure_;
  std::atomic<bool> is_done_ = false;
  std::atomic<bool> is_reported_ = false;
  pid_t process_ = getpid();
  std::jthread thread_;
};

}  // namespace headrace::checkpoint
