#include "simulation/random_job.hpp"

#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <filesystem>
#include <utility>

#include "engine/harness/checkpoints.hpp"
#include "engine/harness/job.hpp"
#include "simulation/dice.hpp"
#include "simulation/folders.hpp"
#include "simulation/shortage.hpp"

namespace headrace::simulation {

using namespace std::chrono_literals;
using namespace testing;

namespace {

// Long enough for two replicas to own a block each.
constexpr int dense_length = 1030;
constexpr int table_height = 8;

// Every survivor must have heard by then, besides any time for which a frozen rank goes unnoticed.
constexpr Time prompt = 250ms;

// Memory that a host attaches to work items. It is overwritten as soon as it is given back, so a
// late read changes the result and a late write shows at the end.
class AttachedMemory {
 public:
  void attach_output(const Work& work) { attach(work, work.input(), true); }
  void attach_gradient(const Work& work) { attach(work, work.output_gradient(), false); }

  void take_back(headrace_engine* engine) {
    std::uint64_t ticket = 0;
    while (headrace_engine_take_released(engine, &ticket) != 0) {
      std::ranges::fill(tensors_.at(ticket).bytes, spoilt);
      ++returned_;
    }
  }

  void check_all_returned_and_untouched() const {
    if (returned_ != tensors_.size()) {
      throw std::runtime_error("a run ended without giving back every attached tensor");
    }
    for (const Tensor& tensor : tensors_) {
      if (std::ranges::count(tensor.bytes, spoilt) != std::ssize(tensor.bytes)) {
        throw std::runtime_error("an attached tensor was written after it was given back");
      }
    }
  }

 private:
  static constexpr char spoilt = 0x7f;

  void attach(const Work& work, Tensor tensor, bool is_output) {
    const std::uint64_t ticket = tensors_.size();
    const DLTensor view = tensors_.emplace_back(std::move(tensor)).view();
    if (is_output) {
      expect(headrace_work_attach_output(work, "", &view, HEADRACE_OUTPUT_DIFFERENTIABLE, ticket));
    } else {
      expect(headrace_work_attach_input_gradient(work, "", &view, ticket));
    }
  }

  std::deque<Tensor> tensors_;
  std::size_t returned_ = 0;
};

Layer attaching_layer(AttachedMemory& memory) {
  return {.forward = [&](const Work& work) { memory.attach_output(work); },
          .backward =
              [&](const Work& work) {
                if (headrace_work_input_is_differentiable(work, "") != 0) {
                  memory.attach_gradient(work);
                }
              }};
}

// Passes its input on, but with the first element averaged over the replicas.
Layer averaging_layer() {
  const auto averaged = [](const Work& work, Floats values) {
    headrace_group* replicas = nullptr;
    expect(headrace_work_group(work, &replicas));
    const Shape scalar;
    const DLTensor first = Tensor::wrap(values.data(), HEADRACE_DTYPE_F32, scalar);
    expect(headrace_group_all_reduce(replicas, &first, HEADRACE_REDUCE_MEAN));
    return values;
  };
  return {.forward = [=](const Work& work) { work.pass_on(averaged(work, work.input().floats())); },
          .backward =
              [=](const Work& work) {
                work.set_input_gradient("", averaged(work, work.passed_on_gradient()));
              }};
}

// Passes a tensor through all five collectives, and gives what is left of it.
Floats pass_around(const Rank& rank, const char* axis) {
  headrace_group* group = nullptr;
  expect(headrace_engine_group(rank.engine(), axis, &group));
  const Tensor part = irregular(2, rank.index());
  const Tensor whole = Floats(2L * headrace_group_size(group));
  const DLTensor own = part.view();
  const DLTensor all = whole.view();
  expect(headrace_group_all_gather(group, &own, &all));
  expect(headrace_group_all_to_all(group, &all, &all));
  expect(headrace_group_reduce_scatter(group, &all, &own, HEADRACE_REDUCE_MAX));
  expect(headrace_group_all_reduce(group, &all, HEADRACE_REDUCE_SUM));
  expect(headrace_group_broadcast(group, &own, headrace_group_size(group) - 1));
  Floats left = whole.floats();
  left.push_back(part.floats()[0]);
  return left;
}

Layer make_layer(const RandomJob::LayerPlan& plan, AttachedMemory& memory) {
  static const Tensor vector = irregular(dense_length, 1);
  static const Tensor table(irregular(table_height, 2), HEADRACE_DTYPE_F32, Shape{table_height, 1});
  const std::string number = std::to_string(plan.parameter);
  Layer layer;
  switch (plan.kind) {
    using enum RandomJob::LayerKind;
    case multiplies: layer = multiply({"factor" + number, {0.9F}}); break;
    case dense: layer = fed_gradient({"dense" + number, vector}, "dense"); break;
    case sparse:
      layer = fed_rows({"table" + number, table, HEADRACE_PARAMETER_SPARSE}, "rows");
      break;
    case attaches: return attaching_layer(memory);
    case averages: return averaging_layer();
  }
  if (!plan.splits) {
    layer.backward = [inputs = layer.backward,
                      weights = std::exchange(layer.backward_weight, nullptr)](const Work& work) {
      inputs(work);
      weights(work);
    };
  }
  return layer;
}

Batch draw_batch(Dice& dice) {
  static const Floats values = irregular(2L * dense_length, 3);
  const auto draw_values = [&](int count) {
    const auto first = values.begin() + dice.from(0, dense_length);
    return Floats(first, first + count);
  };
  Batch batch = samples(draw_values(dice.from(1, 3)));
  if (dice.one_in(2)) {
    batch["dense"] = draw_values(dense_length);
  }
  if (!dice.one_in(3)) {
    const std::vector<std::int64_t> rows = {dice.from(0, table_height - 1),
                                            dice.from(0, table_height - 1)};
    set_rows(batch, "rows", rows, draw_values(2), 1);
  }
  return batch;
}

Keys draw_keys(Dice& dice, int stages) {
  const auto number = [&](int lowest, int highest) {
    return std::to_string(dice.from(lowest, highest));
  };
  const auto sometimes = [&](int one_in) { return dice.one_in(one_in) ? "true" : "false"; };
  const auto offload = [&] { return dice.one_in(3) ? "nvme" : "none"; };
  const std::string folder = std::filesystem::temp_directory_path();
  return {
      {"pipeline.stages", std::to_string(stages)},
      {"headrace.schedule", dice.one_of(schedules)},
      {"train_micro_batch_size_per_gpu", "1"},
      {"gradient_accumulation_steps", number(1, 4)},
      {"optimizer.type", dice.one_of(std::array{"SGD", "AdamW", "host"})},
      {"optimizer.params.lr", "0.01"},
      {"gradient_clipping", number(0, 1)},
      {"zero_optimization.stage", number(0, 3)},
      {"zero_optimization.stage3_max_live_parameters", dice.one_in(2) ? number(0, 4000) : "null"},
      {"zero_optimization.offload_optimizer.device", offload()},
      {"zero_optimization.offload_optimizer.nvme_path", folder},
      {"zero_optimization.offload_param.device", offload()},
      {"zero_optimization.offload_param.nvme_path", folder},
      {"zero_optimization.reduce_bucket_size", number(1, 3000)},
      {"pipeline.activation_checkpoint_interval", dice.one_in(3) ? number(1, 2) : "0"},
      {"fp16.enabled", sometimes(4)},
      {"wall_clock_breakdown", sometimes(3)},
      {"steps_per_print", "1"},
      {"headrace.host_memory", "1TiB"},  // What this machine has free is not part of the seed.
      {"headrace.print_log", "false"}};
}

// Uneven ranks on up to three machines, which the plan may place as it likes.
Keys draw_machines(Dice& dice, int ranks) {
  std::vector<int> machines(ranks);
  std::vector<int> speeds(ranks);
  std::ranges::generate(machines, [&] { return dice.from(0, 2); });
  std::ranges::generate(speeds, [&] { return dice.one_of(std::array{1, 4}); });
  return {{"headrace.hardware.machines", fmt::format("[{}]", fmt::join(machines, ", "))},
          {"headrace.hardware.speeds", fmt::format("[{}]", fmt::join(speeds, ", "))},
          {"headrace.place_ranks", "true"},
          {"headrace.link_dtype", dice.one_in(3) ? "bf16" : "same"}};
}

std::uint64_t digest_of(const Report& report) {
  std::uint64_t digest = mix(report.step, report.micro_batches);
  for (const double value : {report.loss, report.weight, report.gradient_norm, report.loss_scale}) {
    digest = mix(digest, std::bit_cast<std::uint64_t>(value));
  }
  for (const auto& [name, values] : report.parameters) {
    for (const float value : values) {
      // Otherwise a job that went wrong in the same way every time would pass.
      if (!std::isfinite(value)) {
        throw std::runtime_error(name + " is not finite");
      }
      digest = mix(digest, std::uint64_t{std::bit_cast<std::uint32_t>(value)});
    }
  }
  return digest;
}

// One rank's host in one run of a job.
class Host {
 public:
  Host(const RandomJob& job, Network& network, int rank, std::uint64_t seed,
       std::optional<Fate> fate, Outcome& outcome)
      : job_(job),
        network_(network),
        index_(rank),
        dice_(seed),
        fate_(fate && fate->rank == rank ? fate : std::nullopt),
        outcome_(outcome),
        own_(outcome.ranks[rank]) {}

  void live(headrace_world* world, const std::optional<Folders>& folders) {
    world_ = world;
    folder_ = folders ? folders->of(index_) : "";
    try {
      own_.failure = failure_of([this] { work_through_job(); });
    } catch (const Departure&) {
      own_.failure.message = "departed";
    }
    own_.ended_at = network_.now();
    // A failure must reach the others by itself, not because this rank goes.
    const bool leaves = fate_ && fate_->death == Death::leaves && outcome_.death_at;
    if (!leaves && dice_.one_in(2)) {
      network_.spend(10s);
    }
    rank_.reset();
    if (network_.holds_buffers_of(index_)) {
      throw std::runtime_error("an engine was freed while the transport had its buffers");
    }
  }

  void before_transfer() {
    if (fate_ && (fate_->death == Death::killed || fate_->death == Death::frozen)) {
      meet_fate(nullptr);
    }
    ++own_.transfers;
  }

 private:
  struct Departure {};

  void work_through_job() {
    Model model;
    for (const RandomJob::LayerPlan& plan : job_.layers) {
      model.push_back(make_layer(plan, memory_));
    }
    act(nullptr);
    Rank& rank = rank_.emplace(world_, job_.keys, std::move(model));
    rank.observer = [this](const Work& work) { act(work); };
    rank.push(job_.supplies[rank.replica()]);
    for (const RandomJob::RunPlan& plan : job_.runs) {
      // A run that finds only the end of the data uses that mark up.
      rank.end_data();
      act(nullptr);
      Report report = run(rank, plan);
      own_.digests.push_back(digest_of(report));
      own_.parameters = report.parameters;
      if (plan.has_collectives) {
        report.parameters = {{"passed around", pass_around(rank, plan.axis)}};
        own_.digests.push_back(digest_of(report));
      }
      memory_.take_back(rank.engine());
      memory_.check_all_returned_and_untouched();
      if (plan.move) {
        move_layers(rank, *plan.move);
      }
    }
    act(nullptr);
    if (!folder_.empty()) {
      load(rank, folder_, HEADRACE_LOAD_IF_PRESENT);
      own_.digests.push_back(digest_of({.parameters = rank.parameters()}));
      save(rank, folder_);  // Freeing the engine waits for this one.
    }
    is_at_last_barrier_ = true;
    expect(headrace_world_barrier(world_));
  }

  void move_layers(Rank& rank, std::uint64_t seed) {
    const auto layers = static_cast<int>(job_.layers.size());
    const int chunks = headrace_engine_layer_chunk(rank.engine(), layers - 1) + 1;
    Dice dice(seed);
    std::vector<std::int32_t> partition(chunks, 1);
    for (int layer = chunks; layer < layers; ++layer) {
      ++partition[dice.from(0, chunks - 1)];
    }
    const int first = own_.actions(Death::killed);
    act(nullptr);
    rank.move_layers(partition);
    for (int action = first; action < own_.actions(Death::killed); ++action) {
      own_.actions_of_moves.push_back(action);
    }
  }

  Report run(Rank& rank, const RandomJob::RunPlan& plan) {
    const auto begin =
        plan.evaluates ? headrace_engine_begin_evaluation : headrace_engine_begin_training;
    rank.set_boundary(plan.boundary);
    expect(begin(rank.engine(), rank.queue(), plan.limit, plan.flags));
    const std::int64_t timeout_ms = dice_.one_in(4) ? dice_.from(2, 20) : -1;
    while (headrace_engine_is_done(rank.engine()) == 0) {
      // A job that hangs then gets to the wait limit at once, and says for what it waits.
      rank.pull(network_.now() < 1min ? timeout_ms : -1);
      memory_.take_back(rank.engine());
    }
    Report report = rank.complete_run();
    if (report.is_step && !folder_.empty()) {
      save(rank, folder_);
    }
    return report;
  }

  void act(headrace_work* work) {
    if (dice_.one_in(3)) {
      network_.spend(1us * dice_.from(0, 2000));
    }
    if (fate_) {
      meet_fate(work);
    }
    ++own_.host_actions;
  }

  void meet_fate(headrace_work* work) {
    if (own_.actions(fate_->death) != fate_->action) {
      return;
    }
    outcome_.death_at = network_.now();
    outcome_.died_before_last_barrier = !is_at_last_barrier_;
    switch (fate_->death) {
      case Death::killed: network_.kill(index_); break;
      case Death::frozen: network_.freeze(index_); break;
      case Death::leaves: throw Departure();
      case Death::fails:
        expect(work != nullptr ? headrace_work_fail(work, "on purpose")
                               : headrace_world_abort(world_, "on purpose"));
        throw Departure();
    }
  }

  const RandomJob& job_;
  Network& network_;
  int index_;
  Dice dice_;
  std::optional<Fate> fate_;
  Outcome& outcome_;
  RankOutcome& own_;
  headrace_world* world_ = nullptr;
  std::string folder_;
  AttachedMemory memory_;
  std::optional<Rank> rank_;
  bool is_at_last_barrier_ = false;
};

bool tells_of(const Failure& failure, const Fate& fate) {
  if (failure.rank != fate.rank) {
    return false;
  }
  if (fate.death == Death::fails) {
    return failure.code == HEADRACE_ERROR_HOST && failure.message.ends_with("on purpose");
  }
  // Leaving during a run cancels it.
  return failure.code == HEADRACE_ERROR_PEER ||
         (fate.death == Death::leaves && failure.code == HEADRACE_ERROR_CANCELLED);
}

std::string find_fault_of_survivor(const RankOutcome& own, const Outcome& outcome,
                                   std::optional<Fate> fate) {
  if (own.failure.code == HEADRACE_OK) {
    return outcome.died_before_last_barrier ? "did not hear of the death" : "";
  }
  if (!fate || !outcome.death_at || !tells_of(own.failure, *fate)) {
    return fmt::format("got error {} from rank {}: {}", own.failure.code, own.failure.rank,
                       own.failure.message);
  }
  const Time unnoticed = fate->death == Death::frozen ? Network::peer_timeout : Time::zero();
  const Time delay = own.ended_at - *outcome.death_at;
  return delay > unnoticed + prompt ? fmt::format("heard only after {} ms", delay / 1ms) : "";
}

}  // namespace

int RankOutcome::actions(Death death) const {
  const bool is_hosts_doing = death == Death::leaves || death == Death::fails;
  return is_hosts_doing ? host_actions : host_actions + transfers;
}

RandomJob::RandomJob(std::uint64_t seed) {
  Dice dice(mix(seed, "job"));
  stages = dice.from(1, 4);
  keys = draw_keys(dice, stages);
  if (Dice other(mix(seed, "folders")); other.one_in(3)) {
    ranks_lacking_folder = other.bits();
  }
  layers.resize(2 * stages + dice.from(0, 1));
  for (LayerPlan& layer : layers) {
    layer = {static_cast<LayerKind>(dice.from(0, 4)), dice.from(0, 1), dice.one_in(2)};
  }
  layers.back().kind = LayerKind::multiplies;  // It reports the loss.
  supplies.resize(dice.from(stages == 1 ? 2 : 1, stages > 2 ? 2 : 3));
  for (std::vector<Batch>& supply : supplies) {
    supply.resize(dice.from(2, 9));
    std::ranges::generate(supply, [&] { return draw_batch(dice); });
  }
  runs.resize(dice.from(2, 3));
  for (RunPlan& plan : runs) {
    plan = {.evaluates = dice.one_in(4),
            .boundary = dice.from<int>(HEADRACE_BOUNDARY_AUTOMATIC, HEADRACE_BOUNDARY_CLOSE),
            .flags = dice.one_in(3) ? std::uint32_t{HEADRACE_RUN_NO_LOSS_BROADCAST} : 0,
            .limit = dice.from(1, 4),
            .axis = dice.one_of(std::array<const char*, 3>{nullptr, "stage", "replica"}),
            .has_collectives = dice.one_in(3)};
  }
  // So that every gradient shows in the parameters.
  runs.back() = {.boundary = HEADRACE_BOUNDARY_CLOSE, .limit = dice.from(0, 3)};
  for (RunPlan& plan : std::span(runs).first(runs.size() - 1)) {
    if (stages > 1 && !plan.evaluates && dice.one_in(2)) {
      plan.boundary = HEADRACE_BOUNDARY_CLOSE;
      plan.move = dice.bits();
    }
  }
  // Under a schedule of two chunks a stage, there must be layers to spare.
  const LayerPlan last = layers.back();
  for (int extra = has_moves() ? dice.from(1, 3) : 0; extra > 0; --extra) {
    layers.back() = {static_cast<LayerKind>(dice.from(0, 4)), dice.from(0, 2), dice.one_in(2)};
    layers.push_back(last);
  }
  if (Dice other(mix(seed, "machines")); other.one_in(2)) {
    keys.merge(draw_machines(other, ranks()));
  }
}

bool RandomJob::rounds_on_links() const {
  const auto dtype = keys.find("headrace.link_dtype");
  return dtype != keys.end() && dtype->second == "bf16";
}

bool RandomJob::has_moves() const {
  return std::ranges::any_of(runs, [](const RunPlan& plan) { return plan.move.has_value(); });
}

RandomJob RandomJob::without_moves() const {
  RandomJob job = *this;
  for (RunPlan& plan : job.runs) {
    plan.move.reset();
  }
  return job;
}

std::string RandomJob::describe() const {
  std::string text = fmt::format("{} ranks, {} layers", ranks(), layers.size());
  for (const auto& [key, value] : keys) {
    text += fmt::format(", {}={}", key, value);
  }
  return text;
}

Outcome RandomJob::run(const Conditions& conditions, std::optional<Fate> fate) const {
  Outcome outcome{.ranks = std::vector<RankOutcome>(ranks())};
  std::optional<Folders> folders;
  if (ranks_lacking_folder) {
    folders.emplace(*ranks_lacking_folder);
  }
  const Hush hush;
  // It refuses nothing, but gives the engines' threads a fixed order.
  const Shortage none(Resource::system, -1, false);
  Network network(ranks(), conditions);
  std::deque<Host> hosts;
  for (int rank = 0; rank < ranks(); ++rank) {
    hosts.emplace_back(*this, network, rank, mix(conditions.seed, rank), fate, outcome);
  }
  network.before_transfer = [&](int rank) { hosts[rank].before_transfer(); };
  network.run(
      [&](headrace_world* world) { hosts[headrace_world_rank(world)].live(world, folders); });
  return outcome;
}

Conditions draw_conditions(std::uint64_t seed) {
  Dice dice(mix(seed, "conditions"));
  return {.seed = dice.bits(),
          .latency = 1us * dice.from(0, 50),
          .jitter = dice.one_of(std::array<Time, 3>{0ms, 200us, 5ms}),
          .eager_percent = dice.one_of(std::array{0, 50, 100})};
}

std::string find_fault(const Outcome& outcome, const Outcome& undisturbed,
                       std::optional<Fate> fate) {
  if (fate && !outcome.death_at) {
    return "the fated action never came";
  }
  for (int rank = 0; rank < std::ssize(outcome.ranks); ++rank) {
    const RankOutcome& own = outcome.ranks[rank];
    const std::vector<std::uint64_t>& right = undisturbed.ranks[rank].digests;
    std::string fault;
    if (std::ranges::mismatch(own.digests, right).in1 != own.digests.end()) {
      fault = "got other bits";
    } else if (own.ended_at >= Network::wait_limit) {
      fault = "waited until the limit: " + own.failure.message;
    } else if (!fate || fate->rank != rank) {
      fault = find_fault_of_survivor(own, outcome, fate);
    }
    if (!fault.empty()) {
      return fmt::format("rank {} {}", rank, fault);
    }
  }
  return "";
}

}  // namespace headrace::simulation
