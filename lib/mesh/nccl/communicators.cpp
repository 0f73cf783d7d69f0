#include "mesh/nccl/communicators.hpp"

#include <future>
#include <span>
#include <utility>

#include "base/cuda/runtime.hpp"
#include "base/signals_blocked.hpp"

namespace headrace::nccl {
namespace {

constexpr Seconds watch_interval(0.02);
constexpr Seconds flush_time(1);
constexpr Seconds flush_pause(200e-6);
constexpr Seconds closing_time(3);

Error were_aborted() { return fail(Code::cancelled, "NCCL's communicators have been aborted"); }

Result<bool> all_ready(const Library& library, std::span<const ncclComm_t> handles) {
  bool ready = true;
  for (ncclComm_t handle : handles) {
    ncclResult_t state = ncclSuccess;
    TRY(library.check(library.async_error(handle, &state), "say how it is"));
    ready = TRY(library.check(state, "go on")) && ready;
  }
  return ready;
}

// Whether all that was sent has left, in time.
Result<bool> flush(const Library& library, std::span<const ncclComm_t> handles) {
  if (!TRY(all_ready(library, handles))) {
    return false;
  }
  for (ncclComm_t handle : handles) {
    TRY(library.check(library.finalize(handle), "finish"));
  }
  for (const Deadline patience = Deadline::after(flush_time); !patience.passed();) {
    if (TRY(all_ready(library, handles))) {
      return true;
    }
    std::this_thread::sleep_for(flush_pause);
  }
  return false;
}

void close_all(const Library& library, int device, const std::vector<ncclComm_t>& handles,
               bool is_healthy) {
  const cuda::DeviceScope scope(device);
  const Result<bool> flushed = is_healthy ? flush(library, handles) : false;
  const auto close = flushed.ok() && flushed.value() ? library.destroy : library.abort;
  // As one group, because each abort waits for the GPU, and so for the kernels of the others.
  library.group_start();
  for (ncclComm_t handle : handles) {
    close(handle);
  }
  library.group_end();
}

}  // namespace

Communicators::Communicators(const Library& library, int device, WakeupSignal& wakeup)
    : library_(library), device_(device), wakeup_(wakeup) {
  const SignalsBlocked signals_blocked;
  thread_ = std::thread([this] { watch(); });
}

Communicators::~Communicators() {
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  closing_.notify_one();
  thread_.join();
}

Result<Communicators::Index> Communicators::open(const ncclUniqueId& id, int size, int rank) {
  const std::scoped_lock lock(mutex_);
  if (are_gone_) {
    return were_aborted();
  }
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  const SignalsBlocked signals_blocked;
  ncclComm_t& handle = handles_.emplace_back();
  const ncclResult_t started = library_.init_rank(&handle, size, id, rank, &config);
  if (handle == nullptr) {
    handles_.pop_back();
  }
  TRY(library_.check(started, "connect"));
  return handles_.size() - 1;
}

Status Communicators::launch(Index index,
                             const std::function<ncclResult_t(ncclComm_t)>& operations) {
  const std::scoped_lock lock(mutex_);
  if (are_gone_) {
    return were_aborted();
  }
  TRY(library_.check(library_.group_start(), "start a group"));
  const ncclResult_t queued = operations(handles_[index]);
  // The group is the thread's, which is the host's, so it must be ended whatever has happened.
  const ncclResult_t ended = library_.group_end();
  TRY(library_.check(queued, "queue a reduction"));
  TRY(library_.check(ended, "launch a reduction"));
  return {};
}

Result<bool> Communicators::are_ready() {
  const std::scoped_lock lock(mutex_);
  return are_gone_ ? were_aborted() : all_ready(library_, handles_);
}

void Communicators::watch() {
  const auto must_close = [this] {
    std::unique_lock lock(mutex_);
    return closing_.wait_for(lock, watch_interval, [this] { return is_closing_; });
  };
  try {
    while (!must_close() && !wakeup_.failure()) {
      if (const Result<bool> ready = are_ready(); !ready.ok()) {
        wakeup_.abort(ready.error());
      }
    }
    let_go();
  } catch (const std::exception&) {
    wakeup_.abort({.code = Code::memory, .message = "out of memory"});
  }
}

// NCCL may wait for the machine's other ranks to close theirs, which freeing an engine must not.
void Communicators::let_go() {
  std::vector<ncclComm_t> handles;
  {
    const std::scoped_lock lock(mutex_);
    are_gone_ = true;
    handles.swap(handles_);
  }
  std::packaged_task<void()> closer(
      std::bind_front(close_all, std::cref(library_), device_, handles, !wakeup_.failure()));
  const std::future<void> closed = closer.get_future();
  std::thread(std::move(closer)).detach();
  closed.wait_for(closing_time);
}

}  // namespace headrace::nccl
