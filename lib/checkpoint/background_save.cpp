#include "checkpoint/background_save.hpp"

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>

#include "base/immortal.hpp"
#include "base/signals_blocked.hpp"

namespace headrace::checkpoint {
namespace {

struct ProcessSaves {
  std::mutex mutex;
  std::set<BackgroundSave*> saves;
};

}  // namespace

BackgroundSave::BackgroundSave(Order order, std::function<void()> notify)
    : order_(std::move(order)) {
  const auto save = [this, notify = std::move(notify)] {
    try {
      if (const Status written = write(); !written.ok()) {
        failure_ = written.error();
      }
    } catch (const std::bad_alloc&) {
      failure_ = Error{.code = Code::memory, .message = "out of memory"};
    } catch (const std::exception& exception) {
      failure_ = Error{.code = Code::internal, .message = exception.what()};
    }
    order_.snapshot.reset();
    is_done_.store(true, std::memory_order_release);
    notify();
  };
  [[maybe_unused]] static const int registered = std::atexit(finish_all);
  const std::scoped_lock lock(immortal<ProcessSaves>().mutex);
  immortal<ProcessSaves>().saves.insert(this);
  try {
    const SignalsBlocked for_the_host;
    thread_ = std::jthread(save);
  } catch (const std::exception&) {
    // With no thread to be had, a pause is better than a lost checkpoint.
    save();
  }
}

BackgroundSave::~BackgroundSave() {
  {
    const std::scoped_lock lock(immortal<ProcessSaves>().mutex);
    immortal<ProcessSaves>().saves.erase(this);
  }
  finish();
}

void BackgroundSave::finish_all() {
  const std::scoped_lock lock(immortal<ProcessSaves>().mutex);
  for (BackgroundSave* save : immortal<ProcessSaves>().saves) {
    // A forked child has its parent's list, but not the threads.
    if (save->process_ == getpid()) {
      save->finish();
    }
  }
}

void BackgroundSave::finish() {
  if (thread_.joinable()) {
    thread_.join();
  }
  if (!is_reported_.exchange(true) && failure_) {
    std::fprintf(stderr, "headrace: the last checkpoint was not saved: %s\n",
                 failure_->message.c_str());
    discard();
  }
}

Status BackgroundSave::take_outcome() {
  is_reported_ = true;
  return failure_ ? Status(*failure_) : Status();
}

Status BackgroundSave::ensure_committed() const {
  if (!TRY(commit_if_complete(order_.partial, order_.shards, order_.kept))) {
    return fail(Code::file, "{} lacks other ranks' files; all ranks must share that folder",
                order_.partial.string());
  }
  return {};
}

Status BackgroundSave::write() {
  std::error_code error;
  std::filesystem::create_directories(order_.partial, error);
  if (error) {
    return fail(Code::file, "cannot write {}: {}", order_.partial.string(), error.message());
  }
  if (order_.manifest) {
    TRY(write_manifest(order_.partial, *order_.manifest));
  }
  TRY(order_.snapshot->write(order_.partial));
  TRY(commit_if_complete(order_.partial, order_.shards, order_.kept));
  return {};
}

}  // namespace headrace::checkpoint
