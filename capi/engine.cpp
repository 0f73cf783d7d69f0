#include <headrace/engine.h>

#include <cmath>

#include "capi/collective.hpp"
#include "capi/job_description.hpp"
#include "tensor/view.hpp"

using namespace headrace;
using namespace headrace::capi;

static_assert(static_cast<int>(BoundaryRule::automatic) == HEADRACE_BOUNDARY_AUTOMATIC);
static_assert(static_cast<int>(BoundaryRule::hold) == HEADRACE_BOUNDARY_HOLD);
static_assert(static_cast<int>(BoundaryRule::close) == HEADRACE_BOUNDARY_CLOSE);

namespace {

// For accessors of what a run changes.
template <typename T, typename Body>
T state(const headrace_engine* engine, T fallback, const Body& body) {
  return value_or(fallback, [&]() -> Result<T> {
    TRY(check_handle(engine));
    return engine->access.read([&]() -> Result<T> { return body(*engine->engine); });
  });
}

// An axis of a valid engine, along which to place a rank that exists.
const Mesh::Axis* axis_of(const headrace_engine* engine, const char* name, int rank) {
  return value_or<const Mesh::Axis*>(nullptr, [&]() -> Result<const Mesh::Axis*> {
    TRY(check_handle(engine));
    const Mesh& mesh = engine->engine->assignment().mesh();
    return rank >= 0 && rank < mesh.everyone().size() ? mesh.axis(text_or_empty(name)) : nullptr;
  });
}

int place_of(const headrace_engine* engine, int layer, std::vector<int> Blueprint::* by_layer) {
  if (!is_valid(engine)) {
    return -1;
  }
  const std::vector<int>& places = engine->engine->assignment().blueprint().*by_layer;
  return layer >= 0 && layer < std::ssize(places) ? places[layer] : -1;
}

Result<Tensor> borrow(const DLTensor* tensor, DLDevice device) {
  return TRY(View::of(tensor, device)).borrow();
}

Status begin(headrace_engine* engine, headrace_queue* queue, Mode mode, int64_t limit,
             uint32_t flags) {
  constexpr uint32_t for_both = HEADRACE_RUN_NO_LOSS_BROADCAST | HEADRACE_RUN_KEEP_LOSSES;
  constexpr uint32_t for_evaluation = HEADRACE_RUN_KEEP_OUTPUTS | HEADRACE_RUN_NO_LOSS;
  TRY(check_flags(flags, for_both | for_evaluation | HEADRACE_RUN_TRIAL));
  if (mode == Mode::evaluation && (flags & HEADRACE_RUN_TRIAL) != 0) {
    return fail(Code::argument, "a trial times backwards too, so it cannot be an evaluation");
  }
  if (mode == Mode::training && (flags & for_evaluation) != 0) {
    return fail(Code::argument, "only an evaluation can keep its outputs, or go without a loss");
  }
  if (limit < 0 || limit > Engine::max_run_limit) {
    return fail(Code::argument, "a limit of {} micro-batches is not from 0 to {}", limit,
                Engine::max_run_limit);
  }
  if (queue != nullptr) {
    TRY(check_handle(queue));
  }
  const RunRequest request{.mode = mode,
                           .limit = static_cast<int>(limit),
                           .wants_loss = (flags & HEADRACE_RUN_NO_LOSS) == 0,
                           .broadcasts_loss = (flags & HEADRACE_RUN_NO_LOSS_BROADCAST) == 0,
                           .keeps_losses = (flags & HEADRACE_RUN_KEEP_LOSSES) != 0,
                           .keeps_outputs = (flags & HEADRACE_RUN_KEEP_OUTPUTS) != 0,
                           .is_trial = (flags & HEADRACE_RUN_TRIAL) != 0};
  return engine->engine->begin(request, queue == nullptr ? nullptr : queue->queue);
}

// The loop that any host could write. It holds no turn on the engine while the callback runs.
Status run_with_callback(headrace_engine* engine, headrace_queue* queue, Mode mode, int64_t limit,
                         uint32_t flags, headrace_work_callback callback, void* context,
                         headrace_result** result) {
  TRY(check_handle(engine));
  TRY(check_not_null(callback, "callback"));
  TRY(engine->access.run([&] { return begin(engine, queue, mode, limit, flags); }));
  while (true) {
    headrace_work* work = nullptr;
    TRY(adopt(headrace_engine_next(engine, -1, &work)));
    if (work == nullptr) {
      return result == nullptr ? Status() : adopt(headrace_engine_result(engine, result));
    }
    Status computed = adopt(callback(context, work));
    if (computed.ok() && headrace_work_kind(work) > 0) {
      computed = adopt(headrace_work_finish(work));
    }
    if (!computed.ok() && headrace_work_kind(work) > 0) {
      TRY(adopt(headrace_work_fail(work, computed.error().message.c_str())));
    } else if (!computed.ok()) {
      // The callback has handed the item back itself. Its error must still end the job.
      engine->engine->abort(fail(Code::host, "{}", computed.error().message));
    }
  }
}

}  // namespace

headrace_error* headrace_engine_new(headrace_world* world, const headrace_config* config,
                                    const headrace_graph* graph, headrace_engine** engine) {
  const auto make = [&]() -> Status {
    TRY(check_handle(graph));
    TRY(check_not_null(engine, "engine"));
    const Config settings = TRY(copy_config(config));
    Result<JobDescription> description = describe_job(*world, settings, *graph);
    auto handle = std::make_unique<headrace_engine>();
    handle->engine = TRY(Engine::make(world->world, std::move(description)));
    *engine = handle.release();
    return {};
  };
  return change(world, [&] { return collectively(world->world->transport(), make); });
}

void headrace_engine_free(headrace_engine* engine) { free_handle(engine); }

int32_t headrace_engine_axis_size(const headrace_engine* engine, const char* axis) {
  const Mesh::Axis* found = axis_of(engine, axis, 0);
  return found != nullptr ? found->size() : -1;
}

int32_t headrace_engine_axis_index(const headrace_engine* engine, const char* axis) {
  const int rank = is_valid(engine) ? engine->engine->assignment().mesh().rank() : -1;
  return headrace_engine_rank_index(engine, rank, axis);
}

int32_t headrace_engine_rank_index(const headrace_engine* engine, int32_t rank, const char* axis) {
  const Mesh::Axis* found = axis_of(engine, axis, rank);
  return found != nullptr ? found->index_of(rank) : -1;
}

int32_t headrace_engine_rank_along(const headrace_engine* engine, int32_t rank, const char* axis,
                                   int32_t index) {
  const Mesh::Axis* found = axis_of(engine, axis, rank);
  return found != nullptr && index >= 0 && index < found->size() ? found->move(rank, index) : -1;
}

headrace_error* headrace_engine_device(const headrace_engine* engine, DLDevice* device) {
  return guarded([&]() -> Status {
    TRY(check_handle(engine));
    TRY(check_not_null(device, "device"));
    *device = engine->engine->device();
    return {};
  });
}

const char* headrace_engine_schedule(const headrace_engine* engine) {
  return is_valid(engine) ? engine->engine->assignment().blueprint().plan.name.c_str() : nullptr;
}

double headrace_engine_expected_seconds(const headrace_engine* engine) {
  return is_valid(engine) ? engine->engine->assignment().blueprint().expected_seconds.value_or(NAN)
                          : NAN;
}

int32_t headrace_engine_layer_chunk(const headrace_engine* engine, int32_t layer) {
  return place_of(engine, layer, &Blueprint::chunk_of_layer);
}

int32_t headrace_engine_layer_stage(const headrace_engine* engine, int32_t layer) {
  return place_of(engine, layer, &Blueprint::stage_of_layer);
}

int32_t headrace_engine_owns_layer(const headrace_engine* engine, int32_t layer) {
  return is_valid(engine) &&
         headrace_engine_layer_stage(engine, layer) == engine->engine->assignment().stage();
}

headrace_error* headrace_engine_parameter(const headrace_engine* engine, const char* name,
                                          DLTensor* view) {
  return read(engine, [&]() -> Status {
    TRY(check_not_null(view, "view"));
    const Tensor* values = TRY(engine->engine->state().store.weights().lend(text_or_empty(name)));
    // The graph has the same shape, and keeps it through a move.
    const Layout& layout = TRY(engine->engine->assignment().graph().find_weight(name))->layout;
    *view = to_dlpack(*values, engine->engine->device());
    view->shape = const_cast<std::int64_t*>(layout.shape().data());
    return {};
  });
}

headrace_error* headrace_engine_bind_parameter(headrace_engine* engine, const char* name,
                                               const DLTensor* tensor) {
  return change(engine, [&]() -> Status {
    return engine->engine->bind_parameter(text_or_empty(name),
                                          TRY(borrow(tensor, engine->engine->device())));
  });
}

int32_t headrace_engine_pages_parameters(const headrace_engine* engine) {
  return state(engine, false, [](const Engine& inner) {
    return inner.assignment().settings().pages_parameters();
  });
}

headrace_error* headrace_engine_set_parameter(headrace_engine* engine, const char* name,
                                              const DLTensor* values) {
  return change_collectively(engine, [&] {
    return engine->engine->set_parameter(text_or_empty(name), borrow(values, View::cpu));
  });
}

headrace_error* headrace_engine_reload_parameters(headrace_engine* engine) {
  return change(engine, [&] { return engine->engine->reload_parameters(); });
}

headrace_error* headrace_engine_release_memory(headrace_engine* engine) {
  return change(engine, [&] { return engine->engine->release_memory(); });
}

headrace_error* headrace_engine_fetch_parameter(headrace_engine* engine, const char* name,
                                                int32_t root, const DLTensor* destination) {
  return change_collectively(engine, [&] {
    return engine->engine->fetch_parameter(text_or_empty(name), root,
                                           borrow(destination, View::cpu));
  });
}

headrace_error* headrace_engine_fetch_elements(headrace_engine* engine, const char* name,
                                               int64_t first, int64_t count, int32_t root,
                                               const DLTensor* destination) {
  return change_collectively(engine, [&] {
    return engine->engine->fetch_parameter(
        text_or_empty(name), root, borrow(destination, View::cpu), ElementRange{first, count});
  });
}

headrace_error* headrace_engine_set_learning_rate(headrace_engine* engine, double rate) {
  return change(engine, [&] { return engine->engine->set_learning_rate(rate); });
}

headrace_error* headrace_engine_unset_learning_rate(headrace_engine* engine) {
  return change(engine, [&] { return engine->engine->set_learning_rate(std::nullopt); });
}

double headrace_engine_learning_rate(const headrace_engine* engine) {
  return state(engine, double{NAN}, [](const Engine& inner) {
    return inner.state().rate.at(inner.state().counter.history().updates + 1);
  });
}

headrace_error* headrace_engine_set_scheduler_length(headrace_engine* engine, int64_t steps) {
  return change(engine, [&] { return engine->engine->set_schedule_length(steps); });
}

headrace_error* headrace_engine_set_frozen(headrace_engine* engine, const char* name,
                                           int32_t frozen) {
  return change(engine, [&]() -> Status {
    TRY(check_not_null(name, "name"));
    return engine->engine->set_frozen(name, frozen != 0);
  });
}

headrace_error* headrace_engine_is_frozen(const headrace_engine* engine, const char* name,
                                          int32_t* frozen) {
  return read(engine, [&]() -> Status {
    TRY(check_not_null(frozen, "frozen"));
    *frozen = TRY(engine->engine->state().store.frozen().has(text_or_empty(name))) ? 1 : 0;
    return {};
  });
}

headrace_error* headrace_engine_begin_training(headrace_engine* engine, headrace_queue* queue,
                                               int64_t limit, uint32_t flags) {
  return change(engine, [&] { return begin(engine, queue, Mode::training, limit, flags); });
}

headrace_error* headrace_engine_begin_evaluation(headrace_engine* engine, headrace_queue* queue,
                                                 int64_t limit, uint32_t flags) {
  return change(engine, [&] { return begin(engine, queue, Mode::evaluation, limit, flags); });
}

headrace_error* headrace_engine_next(headrace_engine* engine, int64_t timeout_ms,
                                     headrace_work** work) {
  return change_collectively(engine, [&]() -> Status {
    TRY(check_not_null(work, "work"));
    std::optional<Seconds> timeout;
    if (timeout_ms >= 0) {
      timeout = std::chrono::milliseconds(timeout_ms);
    }
    TRY(engine->engine->advance(timeout));
    *work = engine->engine->work() == nullptr ? nullptr : &engine->work;
    return {};
  });
}

int32_t headrace_engine_is_done(const headrace_engine* engine) {
  return state(engine, false, [](const Engine& inner) { return inner.is_done(); });
}

headrace_error* headrace_engine_result(const headrace_engine* engine, headrace_result** result) {
  return read(engine, [&]() -> Status {
    TRY(check_not_null(result, "result"));
    auto handle = std::make_unique<headrace_result>();
    handle->result = TRY(engine->engine->result());
    *result = handle.release();
    return {};
  });
}

headrace_error* headrace_engine_train(headrace_engine* engine, headrace_queue* queue, int64_t limit,
                                      uint32_t flags, headrace_work_callback callback,
                                      void* context, headrace_result** result) {
  return guarded([&] {
    return run_with_callback(engine, queue, Mode::training, limit, flags, callback, context,
                             result);
  });
}

headrace_error* headrace_engine_evaluate(headrace_engine* engine, headrace_queue* queue,
                                         int64_t limit, uint32_t flags,
                                         headrace_work_callback callback, void* context,
                                         headrace_result** result) {
  return guarded([&] {
    return run_with_callback(engine, queue, Mode::evaluation, limit, flags, callback, context,
                             result);
  });
}

headrace_error* headrace_engine_request_stop(headrace_engine* engine, int32_t reason) {
  return guarded([&]() -> Status {
    TRY(check_handle(engine));
    if (reason < 1 || reason > StopRequest::largest_reason) {
      return fail(Code::argument, "a reason of {} is not from 1 to {}", reason,
                  StopRequest::largest_reason);
    }
    engine->engine->request_stop(reason);
    return {};
  });
}

headrace_error* headrace_engine_cancel(headrace_engine* engine) {
  return guarded([&]() -> Status {
    TRY(check_handle(engine));
    engine->engine->abort(fail(Code::cancelled, "the host cancelled the job"));
    return {};
  });
}

int32_t headrace_engine_take_released(headrace_engine* engine, uint64_t* ticket) {
  if (!is_valid(engine) || ticket == nullptr) {
    return 0;
  }
  const std::optional<uint64_t> released = engine->engine->take_released();
  if (released) {
    *ticket = *released;
  }
  return released.has_value();
}

headrace_error* headrace_engine_set_boundary(headrace_engine* engine, int32_t rule) {
  return change(engine, [&]() -> Status {
    if (rule < HEADRACE_BOUNDARY_AUTOMATIC || rule > HEADRACE_BOUNDARY_CLOSE) {
      return fail(Code::argument, "{} is none of the HEADRACE_BOUNDARY_ rules", rule);
    }
    return engine->engine->set_boundary_rule(static_cast<BoundaryRule>(rule));
  });
}

headrace_error* headrace_engine_set_accumulation_steps(headrace_engine* engine, int64_t steps) {
  return change(engine, [&] { return engine->engine->set_accumulation_steps(steps); });
}

int64_t headrace_engine_accumulation_steps(const headrace_engine* engine) {
  return state(engine, int64_t{-1},
               [](const Engine& inner) { return inner.state().counter.accumulation_steps(); });
}

int32_t headrace_engine_is_boundary(const headrace_engine* engine) {
  return state(engine, false, [](const Engine& inner) { return inner.is_boundary(); });
}

headrace_error* headrace_engine_counter(const headrace_engine* engine, const char* name,
                                        int64_t* value) {
  return read(engine, [&]() -> Status {
    TRY(check_not_null(value, "value"));
    *value = TRY(engine->engine->counter(text_or_empty(name)));
    return {};
  });
}

headrace_error* headrace_engine_timer(const headrace_engine* engine, const char* name,
                                      double* milliseconds) {
  return read(engine, [&]() -> Status {
    TRY(check_not_null(milliseconds, "milliseconds"));
    const Phase timer = TRY(find_timer(text_or_empty(name)));
    *milliseconds = engine->engine->timers().totals().milliseconds(timer);
    return {};
  });
}
