#include "cli/train/loader.hpp"

namespace headrace::cli {
namespace {

Status feed(headrace_dataset* data, headrace_queue* queue, const std::stop_token& stop) {
  const std::stop_callback release(stop, [&] { headrace_error_free(headrace_queue_close(queue)); });
  const Owned<headrace_batch> batch = TRY(make<headrace_batch>(headrace_batch_new));
  while (headrace_dataset_remaining(data) > 0) {
    TRY(check(headrace_dataset_next(data, batch.get())));
    TRY(check(headrace_queue_push(queue, batch.get(), -1)));
  }
  return {};
}

}  // namespace

Result<Loader> Loader::start(headrace_world& world, headrace_dataset* data) {
  Loader loader;
  if (data == nullptr) {
    return loader;
  }
  constexpr std::int64_t read_ahead = 64;
  loader.queue_ = TRY(make<headrace_queue>(headrace_queue_new, read_ahead));
  // Declared in advance, so that no run has to hold all its micro-batches to count them.
  TRY(check(headrace_queue_promise(loader.queue(), headrace_dataset_remaining(data))));
  TRY(check(headrace_queue_end_data(loader.queue())));
  loader.thread_ =
      std::jthread([&world, data, queue = loader.queue()](const std::stop_token& stop) {
        if (const Status fed = feed(data, queue, stop); !fed.ok() && !stop.stop_requested()) {
          headrace_error_free(headrace_world_abort(&world, fed.error().message.c_str()));
        }
      });
  return loader;
}

}  // namespace headrace::cli
