#include "device/offloader.hpp"

#include "base/signals_blocked.hpp"

namespace headrace {

Result<Progress> Offloader::Wait::poll() {
  const std::scoped_lock lock(offloader_->mutex_);
  if (offloader_->failure_) {
    return *offloader_->failure_;
  }
  return offloader_->done_ >= copies_ ? Progress::done : Progress::none;
}

Offloader::Offloader(Device& device, WakeupSignal& wakeup)
    : device_(device), wakeup_(wakeup), host_pool_(device.host_memory()) {}

Offloader::~Offloader() {
  const std::scoped_lock lock(mutex_);
  queue_.clear();
}

Status Offloader::read(Buffer target, const StoredTensor& source) {
  if (source.is_offloaded()) {
    return ask({.stored = source, .on_device = std::move(target)});
  }
  if (target.data() != source.in_memory().buffer.data()) {
    device_.copy(target, source.in_memory().buffer);
  }
  return {};
}

Status Offloader::write(const StoredTensor& target, Buffer source) {
  if (target.is_offloaded()) {
    return ask({.stored = target, .on_device = std::move(source), .is_write = true});
  }
  return read(target.in_memory().buffer, StoredTensor(Tensor{target.layout(), std::move(source)}));
}

Result<Tensor> Offloader::room_for(const StoredTensor& stored, Allocator& pool) {
  return stored.is_offloaded() ? Tensor::allocate(pool, stored.layout()) : stored.in_memory();
}

Result<Tensor> Offloader::fetch(const StoredTensor& stored, Allocator& pool) {
  Tensor tensor = TRY(room_for(stored, pool));
  TRY(read(tensor.buffer, stored));
  return tensor;
}

Status Offloader::ask(Copy copy) {
  copy.across = TRY(device_.prepare_side_copy());
  {
    const std::scoped_lock lock(mutex_);
    queue_.push_back(std::move(copy));
    ++asked_;
    if (std::exchange(is_serving_, true)) {
      return {};
    }
  }
  try {
    const SignalsBlocked for_the_host;
    thread_ = std::jthread([this] { serve(); });
  } catch (const std::exception&) {
    // With no thread to be had, a pause is better than a lost job.
    serve();
  }
  return {};
}

void Offloader::serve() {
  std::unique_lock lock(mutex_);
  while (!queue_.empty()) {
    std::optional<Copy> copy = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    std::optional<Error> failure;
    try {
      if (const Status outcome = perform(*copy); !outcome.ok()) {
        failure = outcome.error();
      }
    } catch (const std::bad_alloc&) {
      failure = Error{.code = Code::memory, .message = "out of memory"};
    }
    // Whoever waits for this copy counts on its memory being free again.
    copy.reset();
    lock.lock();
    ++done_;
    if (!failure_) {
      failure_ = std::move(failure);
    }
    wakeup_.wake();
  }
  is_serving_ = false;
}

Status Offloader::perform(const Copy& copy) {
  const StoredTensor& stored = copy.stored;
  if (stored.residence() == Residence::host) {
    const Buffer& on_host = stored.in_memory().buffer;
    return copy.is_write ? copy.across(on_host, copy.on_device)
                         : copy.across(copy.on_device, on_host);
  }
  if (copy.across) {
    return perform_through_host(copy);
  }
  const std::span<std::byte> bytes = copy.on_device.as<std::byte>();
  return copy.is_write ? stored.file().write(stored.position(), bytes)
                       : stored.file().read(stored.position(), bytes);
}

Status Offloader::perform_through_host(const Copy& copy) {
  constexpr std::size_t piece_bytes = std::size_t{16} << 20U;
  const std::size_t total = copy.on_device.size();
  const Buffer staging = TRY(host_pool_.allocate(piece_bytes));
  const ScratchFile& file = copy.stored.file();
  for (std::size_t done = 0; done < total; done += piece_bytes) {
    const Buffer on_host = staging.slice(0, std::min(piece_bytes, total - done));
    const Buffer on_device = copy.on_device.slice(done, on_host.size());
    if (copy.is_write) {
      TRY(copy.across(on_host, on_device));
      TRY(file.write(copy.stored.position() + done, on_host.as<const std::byte>()));
    } else {
      TRY(file.read(copy.stored.position() + done, on_host.as<std::byte>()));
      TRY(copy.across(on_device, on_host));
    }
  }
  return {};
}

}  // namespace headrace
