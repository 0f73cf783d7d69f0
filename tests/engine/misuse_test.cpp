// A caller's mistakes: each gets an error that says what is wrong, and changes nothing.
#include <headrace/api_table.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <set>
#include <tuple>

#include "engine/cases.hpp"

using namespace headrace::testing;

namespace {

constexpr int between_runs = 0;

// A one-rank job that has trained once. Its second run is stopped at the first item of some kind.
class Stopped {
 public:
  explicit Stopped(int kind) : rank(world.get(), job.all_keys(), job.model) {
    rank.push({samples({1}), samples({1})});
    result = rank.train(1).result;
    if (kind != between_runs) {
      expect(headrace_engine_begin_training(rank.engine(), rank.queue(), 1, 0));
      for (pull(); headrace_work_kind(work) != kind; pull()) {
        finish();
      }
    }
  }

  void pull() { expect(headrace_engine_next(rank.engine(), -1, &work)); }

  void finish() {
    rank.compute(work);
    expect(headrace_work_finish(work));
  }

  // Whether the run, if it goes on from here, ends as if nothing had happened.
  bool ends_well() {
    finish();
    const Report report = rank.complete_run();
    return report.loss == 6 && report.gradients == NamedFloats{{"w0", {3}}, {"w1", {2}}};
  }

  const Job job{.model = chain({2, 3}),
                .keys = {{"optimizer.type", "host"}, {"optimizer.params.lr", "0"}}};
  Owned<headrace_world> world = make_world();
  Rank rank;
  std::shared_ptr<headrace_result> result;
  headrace_work* work = nullptr;

 private:
  static Owned<headrace_world> make_world() {
    headrace_world* made = nullptr;
    expect(headrace_world_new_local(nullptr, 1, &made));
    return {made, headrace_world_free};
  }
};

// A plausible argument of any type.
class Arguments {
 public:
  template <typename Argument>
  Argument make() {
    if constexpr (!std::is_pointer_v<Argument>) {
      return std::is_same_v<Argument, std::int64_t> ? 1 : 0;
    } else if constexpr (std::is_same_v<Argument, const char*>) {
      return "w0";
    } else if constexpr (std::is_same_v<Argument, const DLTensor*>) {
      return &view_;
    } else if constexpr (std::is_same_v<Argument, headrace_work_callback>) {
      return [](void*, headrace_work*) -> headrace_error* { return nullptr; };
    } else {
      return static_cast<Argument>(pointer_to<std::remove_cv_t<std::remove_pointer_t<Argument>>>());
    }
  }

  // A live handle of another type.
  template <typename Argument>
  Argument make_wrong() {
    void* other = std::is_convertible_v<headrace_graph*, Argument> ? pointer_to<headrace_batch>()
                                                                   : pointer_to<headrace_graph>();
    return static_cast<Argument>(other);
  }

  [[nodiscard]] bool has_written() const { return outputs_ != decltype(outputs_){}; }

  Stopped stopped{HEADRACE_WORK_FORWARD};

 private:
  template <typename Pointee>
  void* pointer_to() {
    const std::tuple handles(stopped.world.get(), stopped.rank.engine(), stopped.rank.queue(),
                             stopped.result.get(), stopped.work, config_.get(), graph_.get(),
                             batch_.get());
    void* found = outputs_.data();
    const auto consider = [&]<typename Handle>(Handle* handle) {
      found = std::is_same_v<Handle, Pointee> ? static_cast<void*>(handle) : found;
    };
    std::apply([&](auto*... each) { (consider(each), ...); }, handles);
    return found;
  }

  Owned<headrace_config> config_ = make_config(stopped.job.all_keys());
  Owned<headrace_graph> graph_ = make_graph(stopped.job.model);
  Owned<headrace_batch> batch_ = make_batch({});
  Tensor tensor_ = {1};
  DLTensor view_ = tensor_.view();
  std::array<std::int64_t, 16> outputs_{};
};

// Handles are the only structs that the headers leave incomplete.
template <typename Argument>
concept IsHandle =
    std::is_pointer_v<Argument> && std::is_class_v<std::remove_pointer_t<Argument>> &&
    !requires(Argument pointer) { sizeof(*pointer); };

// A function's answer in the terms of the ABI's conventions.
std::string describe(headrace_error* error) {
  const Failure failure = failure_of(error);
  return failure.code == HEADRACE_ERROR_ARGUMENT ? failure.message : "no argument error";
}
std::string describe(const void* pointer) { return pointer == nullptr ? "null" : "a pointer"; }
std::string describe(double real) { return std::isnan(real) ? "NaN" : "a real"; }
std::string describe(std::integral auto number) {
  return std::to_string(static_cast<std::int64_t>(number));
}

struct BadCall {
  std::string function;
  std::size_t position;
  bool is_null;
  std::function<std::string(Arguments&)> call;
};

// One call for each handle argument and each way to get it wrong.
template <typename Answer, typename... Parameters>
void add_bad_calls(const std::string& name, Answer (*function)(Parameters...),
                   std::vector<BadCall>& calls) {
  const std::array<bool, sizeof...(Parameters)> is_handle = {IsHandle<Parameters>...};
  for (std::size_t choice = 0; choice < 2 * is_handle.size(); ++choice) {
    const std::size_t position = choice / 2;
    const bool is_null = choice % 2 == 0;
    const auto call = [=](Arguments& arguments) -> std::string {
      std::size_t index = 0;
      [[maybe_unused]] const auto make = [&]<typename Argument>() -> Argument {
        if constexpr (IsHandle<Argument>) {
          if (index++ == position) {
            return is_null ? nullptr : arguments.make_wrong<Argument>();
          }
        } else {
          ++index;
        }
        return arguments.make<Argument>();
      };
      // Braces fix the order of evaluation.
      const std::tuple<Parameters...> values { make.template operator()<Parameters>()... };
      if constexpr (std::is_void_v<Answer>) {
        std::apply(function, values);
        return "nothing";
      } else {
        return describe(std::apply(function, values));
      }
    };
    if (is_handle.at(position)) {
      calls.push_back({name, position, is_null, call});
    }
  }
}

// The handles that may be null.
bool is_optional(const BadCall& bad) {
  const bool is_config =
      bad.function.starts_with("world_join") || bad.function == "world_new_local";
  const std::set<std::string> runs = {"engine_begin_training", "engine_begin_evaluation",
                                      "engine_train", "engine_evaluate"};
  const bool is_queue = runs.contains(bad.function) && bad.position == 1;
  return bad.is_null && (is_config || is_queue || bad.function == "error_code");
}

bool follows_conventions(const std::string& function, const std::string& answer) {
  if (answer.starts_with("headrace_" + function + ": ")) {
    return true;
  }
  const auto names = [&](const char* word) { return function.find(word) != std::string::npos; };
  constexpr std::array questions{"_is_",   "_has",    "_wants_", "_owns_",     "_keeps_",
                                 "_take_", "_pages_", "_fits",   "_recomputes"};
  if (std::ranges::any_of(questions, names)) {
    return answer == "0";
  }
  return answer == "-1" || answer == "NaN" || answer == "null" || answer == "nothing";
}

// Checks the code of a call's error, and that the message has some words.
void check_refused(headrace_error* error, headrace_code code, const std::string& words) {
  const Failure failure = failure_of(error);
  CAPTURE(words);
  CHECK(failure.code == code);
  CHECK_THAT(failure.message, mentions(words));
}

constexpr headrace_code argument = HEADRACE_ERROR_ARGUMENT;
constexpr headrace_code order = HEADRACE_ERROR_ORDER;

}  // namespace

TEST_CASE("the table holds every function, for the versions that exist", "[misuse]") {
  CHECK(headrace_get_api(0) == nullptr);
  CHECK(headrace_get_api(HEADRACE_API_VERSION + 1) == nullptr);
  const headrace_api* api = headrace_get_api(HEADRACE_API_VERSION);
  REQUIRE(api != nullptr);
  std::vector<bool> matches;
#define FUNCTION(name) matches.push_back(api->name == &headrace_##name);
#include "functions.inc"
#undef FUNCTION
  CHECK(matches == std::vector(sizeof(headrace_api) / sizeof(api->batch_new), true));
}

TEST_CASE("every function refuses a null or wrong handle, and changes nothing", "[misuse]") {
  std::vector<BadCall> calls;
#define FUNCTION(name) add_bad_calls(#name, headrace_##name, calls);
#include "functions.inc"
#undef FUNCTION
  std::erase_if(calls, is_optional);
  CHECK(calls.size() > 200);

  Arguments arguments;
  for (const BadCall& bad : calls) {
    const std::string answer = bad.call(arguments);
    CAPTURE(bad.function, bad.position, bad.is_null, answer);
    CHECK(follows_conventions(bad.function, answer));
  }
  CHECK_FALSE(arguments.has_written());
  CHECK(arguments.stopped.ends_well());
}

TEST_CASE("calls between runs that are out of order or range", "[misuse]") {
  const Job job{.model = chain({2, 3})};
  Stopped stopped(between_runs);
  Rank fresh(stopped.world.get(), job.all_keys(), job.model);
  headrace_engine* engine = fresh.engine();
  headrace_queue* queue = fresh.queue();
  headrace_work* work = nullptr;
  headrace_result* result = nullptr;
  std::int64_t value = 0;
  DLTensor view;
  check_refused(headrace_engine_next(engine, 0, &work), order, "no run");
  check_refused(headrace_engine_result(engine, &result), order, "no run");
  check_refused(headrace_engine_begin_training(engine, nullptr, 1, 0), argument, "queue");
  check_refused(headrace_engine_begin_training(engine, queue, -2, 0), argument, "-2");
  check_refused(headrace_engine_begin_training(engine, queue, INT64_MAX, 0), argument, "limit");
  check_refused(headrace_engine_begin_training(engine, queue, 1, HEADRACE_RUN_NO_LOSS), argument,
                "only an evaluation");
  check_refused(headrace_engine_begin_evaluation(engine, queue, 1, 1U << 31), argument, "flags");
  check_refused(headrace_engine_train(engine, queue, 1, 0, nullptr, nullptr, nullptr), argument,
                "callback");
  check_refused(headrace_engine_set_boundary(engine, 33), argument, "33");
  check_refused(headrace_engine_set_accumulation_steps(engine, 0), argument, "0 accumulation");
  check_refused(headrace_engine_counter(engine, "step", &value), argument, "steps");
  check_refused(headrace_engine_counter(engine, "steps", nullptr), argument, "null");
  check_refused(headrace_engine_parameter(engine, "w9", &view), argument, "w9");
  check_refused(headrace_engine_bind_parameter(engine, "w0", nullptr), argument, "null");
  check_refused(headrace_queue_promise(queue, -4), argument, "-4");
  check_refused(headrace_queue_new(0, &queue), argument, "not 0");
  CHECK(fresh.train_on({samples({1})}).parameters == NamedFloats{{"w0", {-1}}, {"w1", {1}}});
}

TEST_CASE("calls that must wait for the end of a run or of an item", "[misuse]") {
  Stopped stopped(HEADRACE_WORK_FORWARD);
  headrace_engine* engine = stopped.rank.engine();
  headrace_queue* queue = stopped.rank.queue();
  headrace_work* work = nullptr;
  headrace_result* result = nullptr;
  const Tensor tensor = {1};
  DLTensor view = tensor.view();
  check_refused(headrace_engine_next(engine, 0, &work), order, "neither finished nor failed");
  check_refused(headrace_engine_begin_training(engine, queue, 1, 0), order, "in progress");
  check_refused(headrace_engine_result(engine, &result), order, "in progress");
  check_refused(headrace_engine_set_boundary(engine, HEADRACE_BOUNDARY_HOLD), order, "in progress");
  check_refused(headrace_engine_set_accumulation_steps(engine, 5), order, "in progress");
  check_refused(headrace_engine_reload_parameters(engine), order, "in progress");
  check_refused(headrace_engine_fetch_parameter(engine, "w0", 0, &view), order, "in progress");

  const Rank second(stopped.world.get(), stopped.job.all_keys(), stopped.job.model);
  check_refused(headrace_engine_begin_training(second.engine(), queue, 1, 0), HEADRACE_ERROR_BUSY,
                "queue");

  stopped.finish();
  check_refused(headrace_work_finish(stopped.work), order, "already");
  check_refused(headrace_work_fail(stopped.work, "late"), order, "already");
  check_refused(headrace_work_input(stopped.work, nullptr, &view), order, "already");
  CHECK(headrace_work_kind(stopped.work) == -1);
  stopped.pull();
  CHECK(stopped.ends_well());
}

TEST_CASE("mistakes in a forward", "[misuse]") {
  Stopped stopped(HEADRACE_WORK_FORWARD);
  headrace_work* work = stopped.work;
  const Tensor integers = Tensor::of<std::int32_t>(HEADRACE_DTYPE_I32, {1}, {1});
  const DLTensor given = integers.view();
  DLTensor on_gpu = given;
  on_gpu.device.device_type = kDLCUDA;
  DLTensor view;
  const Shape negative = {2, -3};
  check_refused(headrace_work_input(work, "mask", &view), argument, "mask");
  check_refused(headrace_work_input(work, nullptr, nullptr), argument, "null");
  check_refused(headrace_work_parameter(work, "w1", &view), argument, "w1");
  check_refused(headrace_work_output(work, nullptr, &view), order, "not given");
  check_refused(headrace_work_set_output(work, "extra", &given, 0), argument, "extra");
  check_refused(headrace_work_set_output(work, nullptr, nullptr, 0), argument, "null");
  check_refused(headrace_work_set_output(work, nullptr, &on_gpu, 0), argument,
                "on GPU 0, not on the CPU");
  check_refused(headrace_work_set_output(work, nullptr, &given, 64), argument, "0x40");
  check_refused(headrace_work_set_output(work, nullptr, &given, HEADRACE_OUTPUT_DIFFERENTIABLE),
                argument, "i32[1]");
  check_refused(headrace_work_allocate_output(work, nullptr, HEADRACE_DTYPE_F32, 2, negative.data(),
                                              0, &view),
                argument, "-3");
  check_refused(
      headrace_work_allocate_stash(work, nullptr, HEADRACE_DTYPE_U8, 2, negative.data(), &view),
      argument, "-3");
  check_refused(headrace_work_stash(work, "kept", &view), order, "stash \"kept\"");
  expect(headrace_work_allocate_stash(work, "kept", HEADRACE_DTYPE_U8, 0, nullptr, &view));
  check_refused(headrace_work_allocate_stash(work, "kept", HEADRACE_DTYPE_U8, 0, nullptr, &view),
                order, "already");
  check_refused(headrace_work_report_loss(work, 1, 1), order, "last layer");
  check_refused(headrace_work_add_loss_term(work, nullptr, 1), argument, "name");
  check_refused(headrace_work_output_gradient(work, nullptr, &view), order, "backward");
  check_refused(headrace_work_shard_weights(work, 0, &view), order, "update");

  stopped.finish();
  stopped.pull();
  work = stopped.work;
  check_refused(headrace_work_finish(work), order, "no loss");
  check_refused(headrace_work_report_loss(work, 1, -2), argument, "-2");
  check_refused(headrace_work_report_loss(work, 1, NAN), argument, "nan");
  stopped.rank.compute(work);
  check_refused(headrace_work_report_loss(work, 1, 1), order, "already");
  check_refused(headrace_work_set_output(work, nullptr, &given, 0), order, "already");
  expect(headrace_work_finish(work));
  stopped.pull();
  CHECK(stopped.ends_well());
}

TEST_CASE("mistakes in a backward or an update", "[misuse]") {
  Stopped stopped(HEADRACE_WORK_BACKWARD);
  headrace_work* work = stopped.work;
  const Tensor pair = {1, 2};
  const Tensor narrow({1}, HEADRACE_DTYPE_F16);
  const Tensor indices = Tensor::of<std::int64_t>(HEADRACE_DTYPE_I64, {2}, {0, 7});
  const DLTensor pair_view = pair.view();
  const DLTensor narrow_view = narrow.view();
  const DLTensor index_view = indices.view();
  DLTensor view;
  check_refused(headrace_work_set_input_gradient(work, nullptr, &pair_view), argument, "f32[2]");
  check_refused(headrace_work_set_input_gradient(work, nullptr, &narrow_view), argument, "f16[1]");
  check_refused(headrace_work_add_parameter_gradient(work, "w1", &pair_view), argument, "f32[2]");
  check_refused(headrace_work_parameter_gradient(work, "w0", &view), argument, "w0");
  // The first of these rows is in the table, and must not be added either.
  check_refused(headrace_work_add_sparse_gradient(work, "w1", &index_view, &pair_view), argument,
                "row 7");
  check_refused(headrace_work_add_sparse_gradient(work, "w1", &pair_view, &pair_view), argument,
                "indices");
  check_refused(headrace_work_add_sparse_gradient(work, "w1", &index_view, &narrow_view), argument,
                "2 rows");
  check_refused(headrace_work_set_output(work, nullptr, &pair_view, 0), order, "forward");
  stopped.finish();
  stopped.pull();
  check_refused(headrace_work_allocate_input_gradient(stopped.work, nullptr, &view), argument,
                "not differentiable");
  stopped.finish();
  stopped.pull();
  check_refused(headrace_work_shard_gradient(stopped.work, 2, &view), argument, "2");
  check_refused(headrace_work_input(stopped.work, nullptr, &view), order, "update");
  CHECK(headrace_work_layer(stopped.work) == -1);
  CHECK(stopped.ends_well());
}

TEST_CASE("models that cannot be run are refused on every rank", "[misuse]") {
  const auto check_job = [](const Job& job, const std::string& words) {
    std::vector<Failure> failures(job.ranks());
    run_world(job.medium, job.ranks(), [&](headrace_world* world) {
      failures[headrace_world_rank(world)] =
          failure_of([&] { Rank(world, job.all_keys(), job.model); });
    });
    for (const Failure& failure : failures) {
      CHECK_THAT(failure.message, mentions(words));
    }
  };
  check_job({.model = chain({1, 2}), .stages = 3}, "the model has 2");
  check_job({.model = chain({1, 2}), .stages = 2, .keys = {{"headrace.partition", "[1, 2]"}}},
            "the model has 2");
  check_job({.model = chain({1}), .keys = {{"headrace.schedule", "2f2b"}}}, "1f1b");
  check_job({.model = chain({1}), .replicas = 2, .keys = {{"train_batch_size", "7"}}}, "7");
  check_job({.model = {{.inputs = {"late"}}, {.outputs = {"late"}}}, .stages = 2},
            "before layer 1");
  check_job({.model = {{.outputs = {"twice"}}, {.outputs = {"twice"}}}}, "already");
  check_job({.model = {multiply({"tied", {1}}), multiply({"tied", {1, 2}})}}, "f32[2] in layer 1");
}

TEST_CASE("a call that overlaps another is refused, and harms neither", "[misuse]") {
  Stopped stopped(between_runs);
  headrace_engine* engine = stopped.rank.engine();
  expect(headrace_engine_begin_training(engine, stopped.rank.queue(), 2, 0));
  // It waits inside the engine for the second micro-batch, unless it is itself the latecomer.
  auto puller = std::async(std::launch::async, [&] {
    while (failure_of([&] { stopped.pull(); }).code == HEADRACE_ERROR_BUSY) {
    }
  });
  headrace_code code = order;
  while (code == order) {
    std::this_thread::yield();
    code = failure_of(headrace_engine_set_boundary(engine, HEADRACE_BOUNDARY_HOLD)).code;
  }
  std::int64_t steps = 0;
  CHECK(code == HEADRACE_ERROR_BUSY);
  check_refused(headrace_engine_counter(engine, "steps", &steps), HEADRACE_ERROR_BUSY, "thread");
  stopped.rank.push({samples({1})});
  puller.get();
  CHECK(stopped.ends_well());
}

TEST_CASE("handles can be freed in any order, during a run too", "[misuse]") {
  const Job job{.model = chain({2, 3})};
  std::array<int, 4> sequence = {0, 1, 2, 3};
  do {
    CAPTURE(sequence);
    headrace_world* world = nullptr;
    headrace_engine* engine = nullptr;
    headrace_queue* queue = make_queue(2).release();
    headrace_batch* batch = make_batch(samples({5})).release();
    headrace_work* work = nullptr;
    expect(headrace_world_new_local(nullptr, 1, &world));
    expect(headrace_engine_new(world, make_config(job.all_keys()).get(),
                               make_graph(job.model).get(), &engine));
    expect(headrace_queue_push(queue, batch, 0));
    expect(headrace_engine_begin_training(engine, queue, 1, 0));
    expect(headrace_engine_next(engine, -1, &work));
    for (const int handle : sequence) {
      if (engine != nullptr) {
        CHECK(Work(work, 2).input() == Tensor{5});
      }
      switch (handle) {
        case 0: headrace_world_free(world); break;
        case 1: headrace_engine_free(std::exchange(engine, nullptr)); break;
        case 2: headrace_queue_free(queue); break;
        default: headrace_batch_free(batch); break;
      }
    }
  } while (std::ranges::next_permutation(sequence).found);
}
