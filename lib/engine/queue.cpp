#include "engine/queue.hpp"

#include <algorithm>

namespace headrace {

void Queue::serve(std::shared_ptr<const Fate> job) {
  const std::scoped_lock lock(mutex_);
  job_ = std::move(job);
  possible_jobs_.clear();
}

Status Queue::push(MicroBatch& batch, Seconds timeout) {
  std::unique_lock lock(mutex_);
  const auto has_room = [this] {
    return closed_ || std::ssize(batches_) < std::max(capacity_, demand_);
  };
  const Deadline deadline = Deadline::after(timeout);
  while (!has_room()) {
    // Not the job's own code, which could be a timeout, and tell a loader to try again.
    if (const std::optional<Error> cause = failure_of_job()) {
      Error error =
          fail(Code::cancelled, "the queue is full, and the job has failed: {}", cause->message);
      error.rank = cause->rank;
      return error;
    }
    if (deadline.passed()) {
      return fail(Code::timeout, "the queue stayed full, at {} micro-batches, for {} s",
                  batches_.size(), timeout.count());
    }
    constexpr Seconds between_looks(0.1);
    has_room_.wait_until(lock, std::min(deadline, Deadline::after(between_looks)).time());
  }
  if (closed_) {
    return fail(Code::cancelled, "the queue has been closed");
  }
  batches_.push_back(std::move(batch));
  batch = {};
  promised_ = std::max<std::int64_t>(promised_ - 1, 0);
  wake_reader();
  return {};
}

Status Queue::end_data() {
  const std::scoped_lock lock(mutex_);
  ends_.push_back(pushed() + promised_);
  wake_reader();
  return {};
}

Status Queue::promise(std::int64_t count) {
  constexpr std::int64_t most = std::int64_t{1} << 60;
  const std::scoped_lock lock(mutex_);
  if (count < 0 || count > most - promised_) {
    return fail(Code::argument, "cannot promise {} micro-batches", count);
  }
  promised_ += count;
  wake_reader();
  return {};
}

void Queue::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  has_room_.notify_all();
  wake_reader();
}

std::int64_t Queue::size() const {
  const std::scoped_lock lock(mutex_);
  return std::ssize(batches_);
}

std::int64_t Queue::consumed() const {
  const std::scoped_lock lock(mutex_);
  return consumed_;
}

std::optional<Error> Queue::failure_of_job() {
  if (job_) {
    return job_->failure();
  }
  if (std::vector<std::shared_ptr<const Fate>> healthy = Fate::all_healthy(); !healthy.empty()) {
    possible_jobs_ = std::move(healthy);
    return std::nullopt;
  }
  for (const std::shared_ptr<const Fate>& job : possible_jobs_) {
    if (std::optional<Error> cause = job->failure()) {
      return cause;
    }
  }
  return std::nullopt;
}

void Queue::wake_reader() {
  if (reader_transport_ != nullptr) {
    reader_transport_->wake();
  }
}

Result<std::unique_ptr<Queue::Reader>> Queue::Reader::open(std::shared_ptr<Queue> queue,
                                                           Transport& transport) {
  Queue& shared = *queue;
  const std::scoped_lock lock(shared.mutex_);
  if (shared.reader_transport_ != nullptr) {
    return fail(Code::busy, "another run is reading this queue; each replica needs its own");
  }
  std::unique_ptr<Reader> reader(new Reader(std::move(queue)));
  shared.reader_transport_ = &transport;
  return reader;
}

Queue::Reader::~Reader() {
  const std::scoped_lock lock(queue_->mutex_);
  queue_->reader_transport_ = nullptr;
  queue_->demand_ = 0;
}

bool Queue::Reader::can_count(int limit) {
  const std::scoped_lock lock(queue_->mutex_);
  if (known_supply(limit) || queue_->closed_) {
    return true;
  }
  // A queue smaller than the run must stretch, or the run could never learn its length.
  queue_->demand_ = limit;
  queue_->has_room_.notify_all();
  return false;
}

Result<Supply> Queue::Reader::count(int limit) {
  const std::scoped_lock lock(queue_->mutex_);
  queue_->demand_ = 0;
  if (const std::optional<Supply> supply = known_supply(limit)) {
    return *supply;
  }
  return fail(
      Code::order,
      "the queue was freed or closed with {} of the run's {} micro-batches and no end of data",
      queue_->batches_.size(), limit);
}

bool Queue::Reader::can_pop() const {
  const std::scoped_lock lock(queue_->mutex_);
  return !queue_->batches_.empty() || queue_->closed_;
}

Result<MicroBatch> Queue::Reader::pop() {
  const std::scoped_lock lock(queue_->mutex_);
  if (queue_->batches_.empty()) {
    return fail(Code::order,
                "the queue was freed or closed before {} promised micro-batches were pushed",
                queue_->promised_);
  }
  MicroBatch batch = std::move(queue_->batches_.front());
  queue_->batches_.pop_front();
  ++queue_->consumed_;
  queue_->has_room_.notify_one();
  return batch;
}

void Queue::Reader::pass_end_of_data() {
  const std::scoped_lock lock(queue_->mutex_);
  // A run that a job has counted out can end without a mark.
  if (!queue_->ends_.empty() && queue_->ends_.front() == queue_->consumed_) {
    queue_->ends_.pop_front();
  }
}

std::optional<Supply> Queue::Reader::known_supply(int limit) const {
  const bool has_end = !queue_->ends_.empty();
  const std::int64_t last = has_end ? queue_->ends_.front() : queue_->pushed() + queue_->promised_;
  const std::int64_t available = last - queue_->consumed_;
  if (!has_end && available < limit) {
    return std::nullopt;
  }
  return Supply{.micro_batches = static_cast<int>(std::min<std::int64_t>(available, limit)),
                .exhausted = has_end && available <= limit};
}

}  // namespace headrace
