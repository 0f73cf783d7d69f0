#include "models/job.hpp"

#include <stdexcept>
#include <thread>

#include "capi/entry/guard.hpp"

namespace headrace::testing {
namespace {

// Calls a function that hands out a handle through its last argument.
template <typename Handle, typename Make, typename... Arguments>
Owned<Handle> own(void (*free)(Handle*), Make make, Arguments... arguments) {
  Handle* handle = nullptr;
  expect(make(arguments..., &handle));
  return {handle, free};
}

void set(headrace_batch* batch, const char* name, HostTensor tensor) {
  DLTensor view;
  headrace_tensor_wrap(tensor.bytes.data(), tensor.dtype,
                       static_cast<std::int32_t>(tensor.shape.size()), tensor.shape.data(), &view);
  expect(headrace_batch_set(batch, name, &view));
}

Owned<headrace_queue> queue_of(const std::vector<MicroBatch>& data) {
  auto queue = own(headrace_queue_free, headrace_queue_new, std::ssize(data));
  const auto batch = own(headrace_batch_free, headrace_batch_new);
  for (const MicroBatch& micro_batch : data) {
    set(batch.get(), nullptr, micro_batch.input);
    if (micro_batch.targets) {
      set(batch.get(), "targets", *micro_batch.targets);
    }
    for (const auto& [name, tensor] : micro_batch.others) {
      set(batch.get(), name.c_str(), tensor);
    }
    expect(headrace_queue_push(queue.get(), batch.get(), 0));
  }
  return queue;
}

headrace_error* watch_and_compute(void* context, headrace_work* work) {
  const auto* rank = static_cast<const Rank*>(context);
  if (rank->watch) {
    rank->watch(work);
  }
  return headrace_model_compute(rank->model, work);
}

}  // namespace

void expect(headrace_error* error) {
  if (error != nullptr) {
    throw std::runtime_error(message_of(error));
  }
}

std::string message_of(headrace_error* error) {
  return error == nullptr ? "(no error)" : capi::adopt(error).error().message;
}

Owned<headrace_model> new_model() { return own(headrace_model_free, headrace_model_new); }

Owned<headrace_model> open_model(const std::string& folder) {
  return own(headrace_model_free, headrace_model_open, folder.c_str());
}

double metric_of(const headrace_result* result, std::string_view name) {
  for (std::int32_t index = 0; index < headrace_result_metric_count(result); ++index) {
    const char* found = nullptr;
    double value = 0;
    double weight = 0;
    expect(headrace_result_metric(result, index, &found, &value, &weight));
    if (found == name) {
      return value;
    }
  }
  throw std::runtime_error(fmt::format("there is no metric {}", name));
}

Owned<headrace_result> Rank::train(const std::vector<MicroBatch>& data) const {
  return train(queue_of(data).get(), std::ssize(data));
}

Owned<headrace_result> Rank::train(headrace_queue* queue, std::int64_t limit) const {
  expect(headrace_engine_set_boundary(engine, HEADRACE_BOUNDARY_CLOSE));
  return own(headrace_result_free, headrace_engine_train, engine, queue, limit, 0U,
             watch_and_compute, const_cast<Rank*>(this));
}

Owned<headrace_result> Rank::evaluate(const std::vector<MicroBatch>& data,
                                      std::uint32_t flags) const {
  return own(headrace_result_free, headrace_engine_evaluate, engine, queue_of(data).get(),
             std::ssize(data), flags, headrace_model_compute, model);
}

Status Job::run(const std::function<void(const Rank&)>& body) const {
  const auto config = own(headrace_config_free, headrace_config_new);
  for (const auto& [key, value] : keys) {
    expect(headrace_config_set(config.get(), key.c_str(), value.c_str()));
  }
  expect(headrace_config_set(config.get(), "pipeline.stages", std::to_string(stages).c_str()));
  expect(headrace_config_set_default(config.get(), "optimizer.type", "SGD"));
  expect(headrace_config_set_default(config.get(), "optimizer.params.lr", "0.1"));
  std::vector<headrace_world*> worlds(stages);
  expect(headrace_world_new_local(config.get(), stages, worlds.data()));

  std::vector<Status> outcomes(stages);
  const auto be_rank = [&](int index) {
    const Owned<headrace_world> world(worlds[index], headrace_world_free);
    try {
      const auto model = make_model();
      const auto graph = own(headrace_graph_free, headrace_model_graph, model.get());
      if (edit_graph && index == 0) {
        edit_graph(model.get(), config.get(), graph.get());
      }
      const auto engine =
          own(headrace_engine_free, headrace_engine_new, world.get(), config.get(), graph.get());
      expect(headrace_model_attach(model.get(), engine.get(), config.get()));
      body({index, model.get(), engine.get()});
    } catch (const std::runtime_error& error) {
      outcomes[index] = fail(Code::host, "{}", error.what());
    }
  };
  {
    std::vector<std::jthread> others;
    for (int index = 1; index < stages; ++index) {
      others.emplace_back(be_rank, index);
    }
    be_rank(0);  // On the test's own thread, so that it may assert.
  }
  for (const Status& outcome : outcomes) {
    TRY(outcome);
  }
  return {};
}

}  // namespace headrace::testing
