#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "base/wakeup_signal.hpp"
#include "mesh/nccl/library.hpp"

namespace headrace::nccl {

// An engine's non-blocking communicators. Any thread may use them, with their GPU selected. No call
// waits for a peer and one lock covers all, so an abort finds no thread inside NCCL, as it must.
//
// A thread of their own fails the world on an error of NCCL's, and aborts them when the world has
// failed. Any other thread might by then be stuck in CUDA, behind a kernel that waits for the lost
// peer.
class Communicators {
 public:
  using Index = std::size_t;

  // The wake-up signal must outlive them.
  Communicators(const Library& library, int device, WakeupSignal& wakeup);
  Communicators(const Communicators&) = delete;
  Communicators& operator=(const Communicators&) = delete;
  ~Communicators();

  // Starts to connect one more.
  Result<Index> open(const ncclUniqueId& id, int size, int rank);

  // Starts to queue some operations as one. All must be ready.
  Status launch(Index index, const std::function<ncclResult_t(ncclComm_t)>& operations);

  // Whether all are connected, and have queued all that was launched.
  Result<bool> are_ready();

 private:
  void watch();
  void let_go();

  const Library& library_;
  int device_;
  WakeupSignal& wakeup_;

  std::mutex mutex_;  // Guards what follows.
  std::vector<ncclComm_t> handles_;
  bool are_gone_ = false;
  bool is_closing_ = false;
  std::condition_variable closing_;

  std::thread thread_;
};

}  // namespace headrace::nccl
