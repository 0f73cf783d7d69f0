#include "job/job.hpp"

#include <headrace/job.h>

#include <cmath>
#include <cstdio>

#include "capi/blob.hpp"
#include "capi/collective.hpp"
#include "config/text.hpp"

using namespace headrace;
using namespace headrace::capi;

struct headrace_job : Handle<headrace_job> {
  static constexpr std::string_view type_name = "headrace_job";

  explicit headrace_job(job::Wishes wishes) : job(std::move(wishes)) {}

  job::Job job;
  std::weak_ptr<headrace_engine*> engine;
  std::vector<std::int64_t> rows;  // Those that were lent last.
  std::string warnings;
  Exclusive access;
};

namespace {

Status check_not_negative(int64_t value, std::string_view name) {
  if (value < 0) {
    return fail(Code::argument, "`{}` is {}, which is negative", name, value);
  }
  return {};
}

// Runs the body of a collective call of a job, which takes the engine.
template <typename Body>
Status with_engine(headrace_job& handle, const Body& body) {
  const std::shared_ptr<headrace_engine*> alive = handle.engine.lock();
  if (!alive) {
    return fail(Code::order, "the job's engine has been freed");
  }
  return (*alive)->access.run([&] {
    Engine& engine = *(*alive)->engine;
    Status status = collectively(engine.transport(), [&] { return body(engine); });
    handle.warnings = handle.job.take_warnings();
    if (engine.transport().rank() != 0) {
      handle.warnings.clear();
    }
    if (engine.assignment().settings().telemetry.prints) {
      std::fputs(handle.warnings.c_str(), stderr);
    }
    return status;
  });
}

template <typename T, typename Body>
T read_job(const headrace_job* handle, T fallback, const Body& body) {
  return value_or<T>(fallback, [&]() -> Result<T> {
    TRY(check_handle(handle));
    return handle->access.read([&]() -> Result<T> { return body(); });
  });
}

int64_t job_figure(const headrace_job* handle, std::int64_t (job::Job::*figure)() const) {
  return read_job<int64_t>(handle, -1, [&] { return (handle->job.*figure)(); });
}

}  // namespace

headrace_error* headrace_job_new(headrace_engine* engine, const char* folder, uint32_t flags,
                                 headrace_job** job) {
  return guarded([&]() -> Status {
    TRY(check_handle(engine));
    TRY(check_not_null(job, "job"));
    if (text_or_empty(folder).empty()) {
      return fail(Code::argument, "`folder` is null or empty");
    }
    TRY(check_flags(flags, HEADRACE_JOB_CATCH_SIGNALS | HEADRACE_JOB_ANNOUNCE_SAVES |
                               HEADRACE_JOB_ANNOUNCE_MOVES | HEADRACE_JOB_NO_FINAL_CHECKPOINT));
    auto handle = std::make_unique<headrace_job>(
        job::Wishes{.folder = folder,
                    .catches_signals = (flags & HEADRACE_JOB_CATCH_SIGNALS) != 0,
                    .announces_saves = (flags & HEADRACE_JOB_ANNOUNCE_SAVES) != 0,
                    .announces_moves = (flags & HEADRACE_JOB_ANNOUNCE_MOVES) != 0,
                    .saves_when_done = (flags & HEADRACE_JOB_NO_FINAL_CHECKPOINT) == 0});
    handle->engine = engine->self;
    *job = handle.release();
    return {};
  });
}

void headrace_job_free(headrace_job* job) { free_handle(job); }

headrace_error* headrace_job_set_length(headrace_job* job, int64_t steps, int64_t epochs) {
  return change(job, [&]() -> Status {
    TRY(check_not_negative(steps, "steps"));
    TRY(check_not_negative(epochs, "epochs"));
    const auto unless_zero = [](int64_t end) {
      return end > 0 ? std::optional(end) : std::nullopt;
    };
    TRY(job->job.wishes())->length = {.steps = unless_zero(steps), .epochs = unless_zero(epochs)};
    return {};
  });
}

headrace_error* headrace_job_set_data(headrace_job* job, int64_t rows, int32_t shuffle) {
  return change(job, [&]() -> Status {
    constexpr int64_t most_rows = int64_t{1} << 60;
    if (rows < 1 || rows > most_rows) {
      return fail(Code::argument, "{} rows are not from 1 to {}", rows, most_rows);
    }
    job::Identity& identity = TRY(job->job.wishes())->identity;
    identity.rows = rows;
    identity.is_shuffled = shuffle != 0;
    return {};
  });
}

headrace_error* headrace_job_set_evaluation(headrace_job* job, int64_t rows, int64_t interval) {
  return change(job, [&]() -> Status {
    if (rows < 0 || rows > Engine::max_run_limit) {
      return fail(Code::argument, "{} rows are not from 0 to {}", rows, Engine::max_run_limit);
    }
    TRY(check_not_negative(interval, "interval"));
    job::Wishes& wishes = *TRY(job->job.wishes());
    wishes.evaluates = true;
    wishes.evaluation_rows = rows;
    wishes.evaluation_interval = interval;
    return {};
  });
}

headrace_error* headrace_job_set_save_interval(headrace_job* job, int64_t interval) {
  return change(job, [&]() -> Status {
    TRY(check_not_negative(interval, "interval"));
    TRY(job->job.wishes())->save_interval = interval;
    return {};
  });
}

headrace_error* headrace_job_set_fact(headrace_job* job, const char* name, const char* value) {
  return change(job, [&]() -> Status {
    TRY(check_not_null(value, "value"));
    if (text_or_empty(name).empty() || !text::is_utf8(name) || !text::is_utf8(value)) {
      return fail(Code::argument, "the name is null or empty, or it or the value is not UTF-8");
    }
    // So that a checkpoint's blob always has room for them.
    constexpr std::size_t most_facts = 256;
    constexpr std::size_t most_bytes = 16384;
    auto& facts = TRY(job->job.wishes())->identity.facts;
    if (text_or_empty(name).size() + text_or_empty(value).size() > most_bytes ||
        (facts.size() == most_facts && !facts.contains(name))) {
      return fail(Code::argument, "a job takes {} facts of up to {} bytes; give a hash instead",
                  most_facts, most_bytes);
    }
    facts[name] = value;
    return {};
  });
}

headrace_error* headrace_job_begin(headrace_job* job, const char* from,
                                   headrace_checkpoint** checkpoint) {
  const auto begin = [&](Engine& engine) -> Status {
    auto handle = std::make_unique<headrace_checkpoint>();
    const auto source = from == nullptr ? std::nullopt : std::optional<std::string>(from);
    if (std::optional<LoadedCheckpoint> loaded = TRY(job->job.begin(engine, source))) {
      handle->loaded = std::move(*loaded);
    } else {
      handle.reset();
    }
    if (checkpoint != nullptr) {
      *checkpoint = handle.release();
    }
    return {};
  };
  return change(job, [&] { return with_engine(*job, begin); });
}

headrace_error* headrace_job_next(headrace_job* job, int32_t* task) {
  const auto next = [&](Engine& engine) -> Status {
    TRY(check_not_null(task, "task"));
    *task = static_cast<int32_t>(TRY(job->job.next(engine)));
    return {};
  };
  return change(job, [&] { return with_engine(*job, next); });
}

int64_t headrace_job_limit(const headrace_job* job) { return job_figure(job, &job::Job::limit); }

int64_t headrace_job_micro_batches(const headrace_job* job) {
  return job_figure(job, &job::Job::micro_batches);
}

headrace_error* headrace_job_rows(headrace_job* job, int64_t micro_batch, const int64_t** rows,
                                  int64_t* count) {
  return change(job, [&]() -> Status {
    TRY(check_not_null(rows, "rows"));
    TRY(check_not_null(count, "count"));
    job->rows = TRY(job->job.rows_of(micro_batch));
    *rows = job->rows.data();
    *count = std::ssize(job->rows);
    return {};
  });
}

headrace_error* headrace_job_request_save(headrace_job* job, const char* name) {
  return change(job, [&] { return job->job.request_save(std::string(text_or_empty(name))); });
}

headrace_error* headrace_job_set_blob(headrace_job* job, const void* blob, int64_t blob_size) {
  return change(job, [&]() -> Status {
    // The rest of a checkpoint's is for the job's own record.
    job->job.set_blob(TRY(copy_blob(blob, blob_size, Manifest::max_blob_bytes / 2)));
    return {};
  });
}

int64_t headrace_job_step(const headrace_job* job) { return job_figure(job, &job::Job::step); }

int64_t headrace_job_last_step(const headrace_job* job) {
  return job_figure(job, &job::Job::last_step);
}

int64_t headrace_job_epoch(const headrace_job* job) { return job_figure(job, &job::Job::epoch); }

int64_t headrace_job_rows_taken(const headrace_job* job) { return job_figure(job, &job::Job::row); }

double headrace_job_seconds(const headrace_job* job) {
  return read_job<double>(job, NAN, [&] { return job->job.seconds(); });
}

int32_t headrace_job_stop_reason(const headrace_job* job) {
  return static_cast<int32_t>(job_figure(job, &job::Job::stop_reason));
}

const char* headrace_job_warnings(const headrace_job* job) {
  return read_job<const char*>(job, nullptr, [&] { return job->warnings.c_str(); });
}
