// A job that goes astray is stopped, and cannot push out its best checkpoint.
#include <cmath>

#include "engine/cases.hpp"
#include "engine/harness/checkpoints.hpp"
#include "support/temporary_folder.hpp"

using namespace headrace::testing;

namespace {

using Names = std::set<std::string>;

// Its loss and its gradient are whatever its batch says.
Job told_job() { return {.model = {fed_gradient({"w", {100}}, "g"), identity()}, .stages = 2}; }

Report told_step(Rank& rank, float loss, float gradient) {
  return rank.train_on({{{"", {loss}}, {"g", {gradient}}}}, HEADRACE_RUN_NO_LOSS_BROADCAST);
}

void overflow_for(Rank& rank, int steps) {
  for (int step = 0; step < steps; ++step) {
    told_step(rank, NAN, NAN);
  }
}

// Goes on from the folder's newest checkpoint, and saves after each of these losses.
void save_after_each(const Job& job, const std::string& folder, const Floats& losses) {
  job.for_each_rank([&](Rank& rank) {
    load(rank, folder, HEADRACE_LOAD_IF_PRESENT);
    for (const float loss : losses) {
      told_step(rank, loss, std::isfinite(loss) ? 1 : NAN);
      save(rank, folder);
    }
  });
}

// Hands in the gradient of its loss sum as if the factor were 1.
Layer forgets_the_factor(float gradient) {
  Layer layer = identity();
  layer.parameters = {{"w", {100}}};
  layer.backward = [=](const Work& work) { work.add_parameter_gradient("w", {gradient}); };
  return layer;
}

}  // namespace

TEST_CASE("a hundred overflows in a row fail every rank, even across a resume", "[divergence]") {
  const TemporaryFolder folder;
  told_job().for_each_rank([&](Rank& rank) {
    overflow_for(rank, 99);
    told_step(rank, 1, 1);
    overflow_for(rank, 60);
    save(rank, folder.path());
  });
  const std::vector<Failure> failures = told_job().run([&](Rank& rank) {
    load(rank, folder.path());
    overflow_for(rank, 39);
    expect(headrace_world_barrier(rank.world()));
    return failure_of([&] { overflow_for(rank, 1); });
  });
  for (const Failure& failure : failures) {
    CHECK(failure.code == HEADRACE_ERROR_OVERFLOW);
    CHECK_THAT(failure.message, mentions("by step 200, 100 steps") && mentions("not finite"));
  }
}

TEST_CASE("a job that never has a label fails, and one with a gap goes on", "[divergence]") {
  const bool has_learned = GENERATE(false, true);
  Layer last = identity();
  last.forward = [](const Work& work) {
    expect(headrace_work_report_loss(work, 0, work.input().floats()[0]));
  };
  last.backward = [](const Work&) {};
  const std::vector<Failure> failures = Job{.model = {last}}.run([&](Rank& rank) {
    rank.train_on({samples({has_learned ? 1.0F : 0.0F})});
    return failure_of([&] {
      for (int step = 0; step < 99; ++step) {
        rank.train_on({samples({0})});
      }
    });
  });
  CHECK_THAT(failures[0].message, mentions(has_learned ? "no error" : "every label ignored"));
}

TEST_CASE("the best checkpoint outlasts a loss that rises or is not finite", "[divergence]") {
  const TemporaryFolder folder;
  const float ruin = GENERATE(276.0F, NAN);
  // Step 4's loss is the best of all, but its update ruins the weights, as step 5 shows.
  save_after_each(told_job(), folder.path(), {6, 5, 4, 3});
  CHECK(checkpoints_in(folder.path()) == Names{"000002-step-2", "000003-step-3", "000004-step-4"});
  for (int resumes = 0; resumes < 3; ++resumes) {
    save_after_each(told_job(), folder.path(), {ruin, ruin});
  }
  CHECK(checkpoints_in(folder.path()) ==
        Names{"000003-step-3", "000008-step-8", "000009-step-9", "000010-step-10"});
}

TEST_CASE("a job that recovers lets go of what was its best", "[divergence]") {
  const TemporaryFolder folder;
  Job job = told_job();
  job.keys["headrace.checkpoints_kept"] = "1";
  save_after_each(job, folder.path(), {4, 4, 9, 9});
  CHECK(checkpoints_in(folder.path()) == Names{"000001-step-1", "000004-step-4"});
  save_after_each(job, folder.path(), Floats(10, 1));
  CHECK(checkpoints_in(folder.path()) == Names{"000013-step-13", "000014-step-14"});
}

TEST_CASE("gradients made without the loss factor fail the job before its update", "[divergence]") {
  Job job{.model = {identity(), forgets_the_factor(1)}, .stages = 2, .accumulation_steps = 4};
  job.model[0].backward = [](const Work&) {};
  const bool is_fp16 = GENERATE(false, true);
  job.keys["fp16.enabled"] = is_fp16 ? "true" : "false";
  const auto outcomes = job.run([](Rank& rank) {
    const Failure failure = failure_of([&] { rank.train_on(std::vector(4, samples({1}))); });
    return std::pair(failure, rank.parameters());
  });
  for (const auto& [failure, weights] : outcomes) {
    CHECK_THAT(failure.message, mentions("headrace_work_loss_factor") &&
                                    mentions(is_fp16 ? "was 16384" : "was 0.25"));
  }
  CHECK(outcomes[1].second.at("w") == Floats{100});
}

TEST_CASE("a factor of 1, or a gradient of 0, needs no reading", "[divergence]") {
  CHECK(Job{.model = {forgets_the_factor(0.5)}}.train_on({samples({1})})[0].parameters.at("w") ==
        Floats{99.5});
  CHECK(Job{.model = {forgets_the_factor(0)}}.train_on({samples({1, 1})})[0].is_step);
}

TEST_CASE("the loss factor of a mean is DeepSpeed's, if the host asks for it", "[divergence]") {
  const Job job{.model = chain({2}),
                .replicas = 2,
                .accumulation_steps = 3,
                .keys = {{"headrace.mean_loss_factor", "true"}, {"gradient_clipping", "0"}}};
  const Floats values = GENERATE(Floats{6}, Floats{6, 6});
  const auto seen = job.run([&](Rank& rank) {
    float factor = 0;
    rank.observer = [&](const Work& work) {
      factor = work.kind() == HEADRACE_WORK_FORWARD ? factor : work.loss_factor();
    };
    const Report report = rank.train_on(std::vector(3, samples(values)));
    return std::pair(factor, report.parameters.at("w0")[0]);
  });
  CHECK(seen[0].first == (values.size() == 1 ? 1.0F / 3 : 1.0F / 16));
  CHECK(seen[0].second == nearly(2 - 6));
}
