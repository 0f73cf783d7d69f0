#include "job/survey.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <climits>

#include "graph/job_options.hpp"
#include "graph/replanning.hpp"

namespace headrace::job {
namespace {

constexpr Route survey_route{.purpose = Purpose::telemetry, .lane = 1};

std::string own_host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// A rank that is done early waits for the others in its reduction. The one that is done last does
// not, and has no longer to wait after it, so that bounds what the reduction really takes.
void tell_idling_from_reduction(std::span<Survey::Rank> ranks) {
  Nanoseconds bound = std::numeric_limits<Nanoseconds>::max();
  for (Survey::Rank& rank : ranks) {
    bound = std::min(bound, rank.timers[Phase::backward_allreduce] + rank.timers[Phase::idle_sync]);
  }
  for (Survey::Rank& rank : ranks) {
    const Nanoseconds idle =
        std::max<Nanoseconds>(rank.timers[Phase::backward_allreduce] - bound, 0);
    rank.timers[Phase::backward_allreduce] -= idle;
    rank.timers[Phase::idle_sync] += idle;
  }
}

Task<> await_timings(std::vector<Delivery> deliveries, std::vector<Timing>& timings) {
  for (Delivery& delivery : deliveries) {
    const Message message = co_await delivery;
    Timing timing = CO_TRY(wire::decode_timing(message.header));
    timings.push_back(std::move(timing));
  }
  co_return {};
}

// Whether a survey ends at this step. They grow longer as the job does, and with more ranks, so a
// million steps have only a few hundred.
bool ends_survey(std::int64_t step, int ranks) {
  constexpr unsigned lines_per_doubling = 1024;
  const unsigned surveys_per_doubling =
      std::bit_floor(std::clamp(lines_per_doubling / static_cast<unsigned>(ranks), 2U, 16U));
  const auto count = static_cast<std::uint64_t>(step);
  return count % std::max<std::uint64_t>(std::bit_floor(count) / surveys_per_doubling, 1) == 0;
}

}  // namespace

void Surveyor::begin(Engine& engine) {
  first_ = latest_ = read(engine);
  began_at_ = first_.step;
  core_wait_ = CoreWait::read();
}

void Surveyor::note_step(Engine& engine) {
  const Assignment& assignment = engine.assignment();
  Reading now = read(engine);
  const double micro_batches = static_cast<double>(now.micro_batches - latest_.micro_batches) /
                               assignment.settings().replicas;
  now.cost = latest_.cost + micro_batches * stage_cost(assignment.blueprint(), assignment.stage());
  latest_ = std::move(now);
}

bool Surveyor::is_due(const Engine& engine) const {
  return latest_.step == began_at_ + 1 || ends_survey(latest_.step, engine.transport().size());
}

void Surveyor::send(Engine& engine) {
  if (latest_.step == first_.step) {
    return;
  }
  sent_ = Survey{.last_step = latest_.step, .steps = latest_.step - first_.step};
  own_ = own_timing();
  const CoreWait earlier = std::exchange(core_wait_, CoreWait::read());
  own_.core_wait = core_wait_.nanoseconds_since(earlier);
  first_ = latest_;
  Messenger& messenger = engine.messenger();
  if (engine.transport().rank() != 0) {
    deliveries_.push_back(messenger.send(0, survey_route, {.header = wire::encode_timing(own_)}));
    return;
  }
  for (int rank = 1; rank < engine.transport().size(); ++rank) {
    deliveries_.push_back(messenger.receive(rank, survey_route, {}));
  }
}

Result<std::optional<Survey>> Surveyor::collect(Engine& engine) {
  std::optional<Survey> survey = std::exchange(sent_, std::nullopt);
  if (!survey) {
    return survey;
  }
  if (engine.transport().rank() != 0) {
    TRY(engine.world().complete(await_all(std::exchange(deliveries_, {}))));
    return std::nullopt;
  }
  std::vector<Timing> timings = {std::move(own_)};
  TRY(engine.world().complete(await_timings(std::exchange(deliveries_, {}), timings)));

  const Assignment& assignment = engine.assignment();
  const bool has_costs = assignment.blueprint().inputs->estimates.are_measured;
  const std::vector<Position> positions = positions_in(assignment.mesh());
  const Hardware& hardware = assignment.blueprint().hardware();
  survey->links = busiest_links(timings, positions, hardware);
  for (int index = 0; index < std::ssize(timings); ++index) {
    Timing& timing = timings[index];
    if (timing.totals.size() != timer_count) {
      return fail(Code::peer, "received timers that this version does not have");
    }
    Survey::Rank rank{.position = positions[index],
                      .machine = hardware.machine_of(index),
                      .host = std::move(timing.host),
                      .cost_seconds = has_costs ? std::optional(timing.cost) : std::nullopt,
                      .core_wait = timing.core_wait};
    std::ranges::copy(timing.totals, rank.timers.nanoseconds.begin());
    survey->ranks.push_back(std::move(rank));
  }
  if (!engine.telemetry().is_watched()) {
    tell_idling_from_reduction(survey->ranks);
  }
  return survey;
}

Surveyor::Reading Surveyor::read(Engine& engine) {
  const History& history = engine.state().counter.history();
  return {.step = history.steps,
          .micro_batches = history.micro_batches,
          .timers = engine.timers().totals(),
          .sent = engine.messenger().sent_by_peer()};
}

Timing Surveyor::own_timing() const {
  const auto totals = latest_.timers.since(first_.timers).nanoseconds;
  Timing timing{.totals = {totals.begin(), totals.end()},
                .host = own_host_name(),
                .cost = latest_.cost - first_.cost};
  for (const auto& [peer, traffic] : latest_.sent) {
    const auto earlier = first_.sent.find(peer);
    const std::int64_t bytes =
        traffic.bytes - (earlier == first_.sent.end() ? 0 : earlier->second.bytes);
    if (bytes > 0) {
      timing.sent_bytes[peer] = bytes;
    }
  }
  return timing;
}

}  // namespace headrace::job
