// plan.h, as a host uses and misuses it.
#include <headrace/headrace.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <thread>

#include "capi/entry/guard.hpp"
#include "support/testing.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

using Planner = std::unique_ptr<headrace_planner, decltype(&headrace_planner_free)>;
using OwnedPlan = std::unique_ptr<headrace_plan, decltype(&headrace_plan_free)>;

void succeed(headrace_error* error) { unwrap(capi::adopt(error)); }
std::string refusal(headrace_error* error) { return message_of(capi::adopt(error)); }

Planner make_planner(const char* schedule, int stages, int micro_batches) {
  headrace_planner* planner = nullptr;
  succeed(headrace_planner_new(&planner));
  Planner owner(planner, headrace_planner_free);
  succeed(headrace_planner_set_schedule(planner, schedule));
  succeed(headrace_planner_set_stages(planner, stages));
  succeed(headrace_planner_set_micro_batches(planner, micro_batches));
  return owner;
}

OwnedPlan plan_of(const Planner& planner) {
  headrace_plan* plan = nullptr;
  succeed(headrace_planner_plan(planner.get(), &plan));
  return {plan, headrace_plan_free};
}

struct Entry {
  int32_t kind = 0;
  int32_t chunk = 0;
  int32_t micro_batch = 0;
  double start = 0;
  double end = 0;

  bool operator==(const Entry&) const = default;
};

std::vector<Entry> timeline_of(const headrace_plan* plan) {
  int64_t count = 0;
  succeed(headrace_plan_entry_count(plan, &count));
  std::vector<Entry> entries(count);
  for (int64_t index = 0; index < count; ++index) {
    auto& [kind, chunk, micro_batch, start, end] = entries[index];
    succeed(headrace_plan_entry(plan, index, &kind, &chunk, &micro_batch, &start, &end));
  }
  return entries;
}

}  // namespace

TEST_CASE("a plan gives the timeline of each chunk's own costs, after its planner is gone") {
  Planner planner = make_planner("zb-h1", 2, 1);
  succeed(headrace_planner_add_layer(planner.get(), 1, 2, 3, 1, 0));
  succeed(headrace_planner_add_layer(planner.get(), 10, 20, 30, 3, 0));
  succeed(headrace_planner_set_latency(planner.get(), 0.5));
  const OwnedPlan owner = plan_of(planner);
  planner.reset();

  const headrace_plan* plan = owner.get();
  CHECK(headrace_plan_name(plan) == std::string("zb-h1"));
  CHECK(headrace_plan_chunk_count(plan) == 2);
  CHECK(headrace_plan_chunk_stage(plan, 1) == 1);
  CHECK(headrace_plan_chunk_layer_count(plan, 1) == 1);
  CHECK(headrace_plan_step_time(plan) == 61.5);
  CHECK(headrace_plan_bubble(plan) == 1 - 33 / 61.5);
  CHECK(headrace_plan_span_bubble(plan) == 1 - 33 / 60.0);
  CHECK(headrace_plan_peak_activations(plan) == 1.5);
  const std::vector<Entry> expected = {{HEADRACE_WORK_FORWARD, 0, 0, 0, 1},
                                       {HEADRACE_WORK_BACKWARD_INPUT, 0, 0, 32, 34},
                                       {HEADRACE_WORK_BACKWARD_WEIGHT, 0, 0, 34, 37},
                                       {HEADRACE_WORK_FORWARD, 1, 0, 1.5, 11.5},
                                       {HEADRACE_WORK_BACKWARD_INPUT, 1, 0, 11.5, 31.5},
                                       {HEADRACE_WORK_BACKWARD_WEIGHT, 1, 0, 31.5, 61.5}};
  CHECK((timeline_of(plan) == expected));
  succeed(headrace_plan_entry(plan, 0, nullptr, nullptr, nullptr, nullptr, nullptr));
}

TEST_CASE("a plan's schedule text sets up another planner, until a name replaces it") {
  const OwnedPlan original = plan_of(make_planner("dualpipe-v", 3, 7));
  const char* text = nullptr;
  succeed(headrace_plan_schedule_text(original.get(), &text));

  const Planner planner = make_planner("auto", 1, 1);
  succeed(headrace_planner_set_schedule_text(planner.get(), text));
  const OwnedPlan loaded = plan_of(planner);
  CHECK(headrace_plan_stages(loaded.get()) == 3);
  CHECK(headrace_plan_micro_batches(loaded.get()) == 7);
  CHECK((timeline_of(loaded.get()) == timeline_of(original.get())));

  succeed(headrace_planner_set_schedule(planner.get(), headrace_library_schedule_name(0)));
  CHECK(headrace_plan_name(plan_of(planner).get()) == std::string("1f1b"));
}

TEST_CASE("a mistake leaves the planner as it was, and writes no output") {
  const Planner owner = make_planner("1f1b", 2, 4);
  headrace_planner* planner = owner.get();
  CHECK_THAT(refusal(headrace_planner_add_layer(planner, -1, 1, 1, 1, 1)),
             mentions("headrace_planner_add_layer: the forward time"));
  CHECK_THAT(refusal(headrace_planner_set_schedule_text(planner, "1f1b")), mentions("line 1"));
  CHECK_THAT(refusal(headrace_planner_set_partition_rule(planner, "best")),
             mentions("cost, uniform and parameters"));
  CHECK_THAT(refusal(headrace_planner_set_partition(planner, -1, nullptr)), mentions("-1 chunks"));
  for (headrace_error* error :
       {headrace_planner_new(nullptr), headrace_planner_set_partition(planner, 2, nullptr),
        headrace_planner_set_schedule(planner, nullptr),
        headrace_planner_set_schedule_text(planner, nullptr),
        headrace_planner_set_partition_rule(planner, nullptr),
        headrace_planner_plan(planner, nullptr)}) {
    CHECK_THAT(refusal(error), mentions("is null"));
  }

  headrace_plan* plan = nullptr;
  succeed(headrace_planner_set_chunks_per_stage(planner, 0));
  CHECK_THAT(refusal(headrace_planner_plan(planner, &plan)), mentions("chunks, not 0"));
  CHECK(plan == nullptr);
  succeed(headrace_planner_set_chunks_per_stage(planner, 2));
  CHECK(headrace_plan_step_time(plan_of(owner).get()) == 15);
}

TEST_CASE("null and mixed-up handles are errors") {
  const Planner planner = make_planner("1f1b", 2, 4);
  const OwnedPlan plan = plan_of(planner);
  CHECK(refusal(headrace_planner_set_stages(nullptr, 2)) ==
        "headrace_planner_set_stages: the headrace_planner is null");
  CHECK_THAT(
      refusal(headrace_planner_set_memory(reinterpret_cast<headrace_planner*>(plan.get()), 2)),
      mentions("is not one"));

  for (auto* wrong :
       {static_cast<headrace_plan*>(nullptr), reinterpret_cast<headrace_plan*>(planner.get())}) {
    const char* text = nullptr;
    int64_t count = 0;
    CHECK(headrace_plan_name(wrong) == nullptr);
    CHECK(headrace_plan_stages(wrong) == -1);
    CHECK(headrace_plan_chunk_stage(wrong, 0) == -1);
    CHECK(std::isnan(headrace_plan_step_time(wrong)));
    CHECK_THAT(refusal(headrace_plan_entry_count(wrong, &count)), mentions("headrace_plan "));
    CHECK_THAT(refusal(headrace_plan_draw_svg(wrong, &text)), mentions("headrace_plan "));
    headrace_plan_free(wrong);
  }
}

TEST_CASE("a plan refuses what it does not have") {
  const OwnedPlan owner = plan_of(make_planner("1f1b", 2, 4));
  const headrace_plan* plan = owner.get();
  const char* text = nullptr;
  for (const int outside : {-1, 16}) {
    CHECK(headrace_plan_chunk_stage(plan, outside) == -1);
    CHECK(headrace_plan_chunk_layer_count(plan, outside) == -1);
    CHECK(headrace_library_schedule_name(outside) == nullptr);
    CHECK_THAT(
        refusal(headrace_plan_entry(plan, outside, nullptr, nullptr, nullptr, nullptr, nullptr)),
        mentions("among 16"));
    CHECK_THAT(refusal(headrace_plan_draw_text(plan, outside, 0, &text)), mentions("columns"));
  }
  CHECK_THAT(refusal(headrace_plan_draw_text(plan, 80, 2, &text)), mentions("flags"));
  CHECK_THAT(refusal(headrace_plan_draw_svg(plan, nullptr)), mentions("is null"));

  const OwnedPlan huge = plan_of(make_planner("1f1b", 2, 1'000'000'000));
  CHECK(headrace_plan_step_time(huge.get()) == 3'000'000'003);
  CHECK_THAT(refusal(headrace_plan_schedule_text(huge.get(), &text)), mentions("too many to show"));
  CHECK(text == nullptr);
}

TEST_CASE("threads share a plan, and are lent the same text", "[threads]") {
  const OwnedPlan plan = plan_of(make_planner("zb-v", 4, 8));
  std::array<const char*, 4> pictures{};
  std::vector<std::jthread> threads;
  threads.reserve(pictures.size());
  for (const char*& picture : pictures) {
    threads.emplace_back([&] {
      timeline_of(plan.get());
      succeed(headrace_plan_draw_svg(plan.get(), &picture));
    });
  }
  threads.clear();
  CHECK(std::string(pictures.front()).starts_with("<svg"));
  CHECK(std::ranges::count(pictures, pictures.front()) == 4);
}
