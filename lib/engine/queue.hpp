#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/fate.hpp"
#include "pipeline/micro_batch.hpp"
#include "transport/transport.hpp"
#include "wire/agreement.hpp"

namespace headrace {

// Micro-batches on their way from the host's loader threads to the first stage.
class Queue {
 public:
  class Reader;

  explicit Queue(std::int64_t capacity) : capacity_(capacity) {}

  // From now on, the queue feeds this job.
  void serve(std::shared_ptr<const Fate> job);

  // Empties `batch`, unless it fails. Never waits for room that a failed job would have to make.
  Status push(MicroBatch& batch, Seconds timeout);
  Status end_data();
  Status promise(std::int64_t count);

  // Nothing more can be pushed.
  void close();

  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] std::int64_t consumed() const;

 private:
  [[nodiscard]] std::int64_t pushed() const { return consumed_ + std::ssize(batches_); }
  [[nodiscard]] std::optional<Error> failure_of_job();
  void wake_reader();

  const std::int64_t capacity_;
  mutable std::mutex mutex_;
  std::condition_variable has_room_;
  std::deque<MicroBatch> batches_;
  std::deque<std::int64_t> ends_;  // For each end of data, how many come before it.
  std::int64_t consumed_ = 0;
  std::int64_t promised_ = 0;
  std::int64_t demand_ = 0;  // The limit of a run that is waiting to count its micro-batches.
  bool closed_ = false;
  std::shared_ptr<const Fate> job_;
  // Until a run tells which, it may be for any job that the process has had since it was made.
  std::vector<std::shared_ptr<const Fate>> possible_jobs_ = Fate::all_healthy();
  Transport* reader_transport_ = nullptr;  // The reader sleeps on this.
};

// One run's exclusive use of a queue. It never blocks; a change to the queue wakes its transport.
class Queue::Reader final : public MicroBatchSource {
 public:
  static Result<std::unique_ptr<Reader>> open(std::shared_ptr<Queue> queue, Transport& transport);

  ~Reader() override;
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  // Whether count() can answer yet.
  [[nodiscard]] bool can_count(int limit);
  Result<Supply> count(int limit);

  [[nodiscard]] bool can_pop() const override;
  Result<MicroBatch> pop() override;

  void pass_end_of_data();

 private:
  explicit Reader(std::shared_ptr<Queue> queue) : queue_(std::move(queue)) {}

  [[nodiscard]] std::optional<Supply> known_supply(int limit) const;

  std::shared_ptr<Queue> queue_;
};

}  // namespace headrace
