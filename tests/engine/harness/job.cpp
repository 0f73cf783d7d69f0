#include "engine/harness/job.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <barrier>
#include <mutex>
#include <thread>

namespace headrace::testing {
namespace {

// A test that would hang fails with the reason, well within its own time limit.
constexpr const char* patience_seconds = "40";

std::string fresh_address() {
  static std::atomic<int> count = 0;
  return "@headrace-engine-test-" + std::to_string(getpid()) + "-" + std::to_string(count++);
}

class FirstException {
 public:
  // Keeps the exception before it aborts, since the abort makes the other ranks throw too.
  void keep_and_abort(headrace_world* world, const std::exception& current) {
    const std::scoped_lock lock(mutex_);
    first_ = first_ ? first_ : std::current_exception();
    headrace_error_free(headrace_world_abort(world, current.what()));
  }

  void rethrow_if_any() const {
    if (first_) {
      std::rethrow_exception(first_);
    }
  }

 private:
  std::mutex mutex_;
  std::exception_ptr first_;
};

void run_ranks(Medium medium, int size, FirstException& first_exception,
               const std::function<void(headrace_world*)>& body) {
  const Owned<headrace_config> config =
      make_config({{"headrace.join_timeout_seconds", patience_seconds},
                   {"headrace.wait_limit_seconds", patience_seconds}});
  const std::string address = fresh_address();
  std::vector<headrace_world*> worlds(size);
  if (medium == Medium::local) {
    expect(headrace_world_new_local(config.get(), size, worlds.data()));
  }

  const auto run_rank = [&](int rank) {
    try {
      if (medium == Medium::ucx) {
        expect(headrace_world_join_at(config.get(), rank, size, address.c_str(), &worlds[rank]));
      }
      body(worlds[rank]);
    } catch (const std::exception& exception) {
      first_exception.keep_and_abort(worlds[rank], exception);
    }
    headrace_world_free(worlds[rank]);
  };
  std::vector<std::thread> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back(run_rank, rank);
  }
  for (std::thread& thread : threads) {
    thread.join();
  }
  first_exception.rethrow_if_any();
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, Medium medium) {
  return stream << (medium == Medium::local ? "in-process" : "UCX");
}

void run_world(Medium medium, int size, const std::function<void(headrace_world*)>& body) {
  FirstException first_exception;
  run_ranks(medium, size, first_exception, body);
}

std::vector<Report> Job::train_on(const std::vector<Batch>& batches) const {
  return run([&](Rank& rank) { return rank.train_on(batches); });
}

void Job::for_each_rank(const std::function<void(Rank&)>& body) const {
  FirstException first_exception;
  run_ranks(medium, ranks(), first_exception, [&](headrace_world* world) {
    Rank rank(world, all_keys(), model);
    try {
      body(rank);
    } catch (const std::exception& exception) {
      // Otherwise the others would hear only that an engine was freed during a run.
      first_exception.keep_and_abort(world, exception);
    }
  });
}

void Job::on_one_thread(const std::function<void(const std::vector<Rank*>&)>& body) const {
  // Making an engine blocks, so each rank has a thread until then.
  std::vector<Rank*> all(ranks());
  std::barrier meeting(ranks());
  std::exception_ptr thrown;
  for_each_rank([&](Rank& rank) {
    all[rank.index()] = &rank;
    meeting.arrive_and_wait();
    try {
      if (rank.index() == 0) {
        body(all);
      }
    } catch (const std::exception&) {
      thrown = std::current_exception();
    }
    meeting.arrive_and_wait();
  });
  if (thrown) {
    std::rethrow_exception(thrown);
  }
}

Keys Job::all_keys() const {
  Keys all = keys;
  all.merge(Memory::installed().keys());
  all.insert({{"pipeline.stages", std::to_string(stages)},
              {"train_micro_batch_size_per_gpu", "1"},
              {"gradient_accumulation_steps", std::to_string(accumulation_steps)},
              {"optimizer.type", "SGD"},
              {"optimizer.params.lr", "1"},
              {"headrace.wait_limit_seconds", patience_seconds}});
  return all;
}

std::ostream& operator<<(std::ostream& stream, const Job& job) {
  stream << job.medium << ", " << job.stages << " stages, " << job.replicas << " replicas";
  for (const auto& [key, value] : job.keys) {
    stream << ", " << key << '=' << value;
  }
  return stream;
}

std::vector<Report> poll_runs(const std::vector<Rank*>& ranks) {
  const auto is_done = [](Rank* rank) { return headrace_engine_is_done(rank->engine()) != 0; };
  while (!std::ranges::all_of(ranks, is_done)) {
    for (Rank* rank : ranks) {
      rank->pull(0);
    }
  }
  std::vector<Report> reports(ranks.size());
  std::ranges::transform(ranks, reports.begin(), &Rank::complete_run);
  return reports;
}

NamedFloats merged(const std::vector<Report>& reports, NamedFloats Report::* field) {
  NamedFloats all;
  for (const Report& report : reports) {
    for (const auto& [name, values] : report.*field) {
      const auto [earlier, is_new] = all.emplace(name, values);
      if (!is_new && Tensor(earlier->second) != Tensor(values)) {
        throw std::runtime_error("two ranks have different values of " + name);
      }
    }
  }
  return all;
}

}  // namespace headrace::testing
