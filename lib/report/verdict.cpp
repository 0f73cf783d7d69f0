#include "report/verdict.hpp"

#include <algorithm>
#include <cctype>

#include "report/speeds.hpp"
#include "report/text.hpp"

namespace headrace::report {
namespace {

// Shares of a step.
constexpr double least_share_to_blame = 0.1;
constexpr double least_share_to_blame_alone = 0.2;

// Something other than a fair share of the computing.
struct Suspect {
  std::string name;
  double milliseconds = 0;  // Of the busiest rank's step.
  std::string evidence;
  std::string advice;
  bool is_computing = false;
};

// An activity that holds up every rank, wherever it is slow.
struct Holdup {
  Activity activity;
  std::string_view name;
  std::string_view doing;
  std::string_view advice;
};

constexpr std::array<Holdup, 4> holdups = {{
    {Activity::data, "data loading", "waits for its input for",
     "Put the <code>--data</code> file on a faster disk, and leave a core free for the loader by "
     "lowering <code>--threads</code>."},
    {Activity::host, "the host", "is between runs, logging or saving for",
     "Do less between steps: raise <code>steps_per_print</code> and <code>--save-every</code>, "
     "and keep <code>--out</code> and "
     "the monitors on a local disk. Or make steps longer with a larger "
     "<code>train_batch_size</code>."},
    {Activity::update, "the update", "updates its weights for",
     "Update less often with a larger <code>train_batch_size</code>, or share the update among "
     "replicas with <code>--set zero_optimization.stage=1</code>."},
    {Activity::reduction, "gradient reduction", "waits for gradients to be summed for",
     "Reduce less often with a larger <code>train_batch_size</code>, start sooner with a smaller "
     "<code>zero_optimization.reduce_bucket_size</code>, or trade <code>--replicas</code> for "
     "<code>--stages</code>."},
}};

std::string as_sentence(std::string words) {
  words.front() = static_cast<char>(std::toupper(words.front()));
  return words + ".";
}

class Judge {
 public:
  Judge(const Breakdown& breakdown, std::span<const LinkLoad> links, const Event* event)
      : breakdown_(breakdown),
        links_(links),
        event_(event),
        busiest_(*std::ranges::max_element(breakdown.ranks, {}, working_time)),
        step_(busiest_.times.total()) {}

  [[nodiscard]] Verdict verdict() const {
    Verdict verdict = weigh_suspects();
    if (event_ != nullptr && event_->kind != Event::Kind::start) {
      verdict.evidence += fmt::format(
          " This is for {}, after the {}.", step_range(breakdown_.first_step, breakdown_.last_step),
          event_->kind == Event::Kind::move ? "rebalancing" : "restart");
    }
    return verdict;
  }

 private:
  [[nodiscard]] Verdict weigh_suspects() const {
    std::vector<Suspect> suspects = {slow_stage(), slow_replica(), slow_link(), transfers()};
    // While another rank is held up, this one waits for it in idle_sync. That is not the bubble.
    double unexplained_sync = busiest_.times[Activity::sync];
    for (const Holdup& holdup : holdups) {
      suspects.push_back(suspect_of(holdup, unexplained_sync));
    }
    suspects.push_back(idling(busiest_.times[Activity::idle] + unexplained_sync));

    const Suspect& worst = *std::ranges::max_element(suspects, {}, &Suspect::milliseconds);
    if (worst.milliseconds < least_share_to_blame * step_) {
      return computing();
    }
    if (worst.is_computing) {
      return {as_sentence(worst.name + " limits this job"), worst.evidence, worst.advice};
    }
    const double computing_time = busiest_.times.computing();
    const bool is_second = worst.milliseconds < least_share_to_blame_alone * step_ &&
                           worst.milliseconds < computing_time;
    return {as_sentence((is_second ? "after compute, " : "") + worst.name + " limits this job"),
            fmt::format("{} Computing takes {}.{}", worst.evidence, percent(computing_time, step_),
                        mention_slow_rank()),
            worst.advice};
  }

  static double working_time(const RankTimes& rank) {
    return rank.times.total() - rank.times.idling();
  }

  [[nodiscard]] std::string name_of(const RankTimes& rank) const {
    const bool is_alone = breakdown_.stages.at(rank.stage).timed_replicas == 1;
    return is_alone ? fmt::format("Stage {}", rank.stage)
                    : fmt::format("Rank {} (stage {})", rank.rank, rank.stage);
  }

  [[nodiscard]] std::string part_of_step(double milliseconds) const {
    return fmt::format("<b>{}</b> of a step ({} of {})", percent(milliseconds, step_),
                       duration(milliseconds), duration(step_));
  }

  [[nodiscard]] double stage_computing() const {
    return breakdown_.stages.at(busiest_.stage).times.computing();
  }

  [[nodiscard]] bool is_slow(const RankTimes& rank) const {
    return breakdown_.has_costs && rank.speed > 0 && rank.speed < slow_speed;
  }

  [[nodiscard]] static std::string name_with_host(const RankTimes& rank) {
    return fmt::format("Rank {}{}", rank.rank,
                       rank.host.empty() ? "" : " on " + escaped(rank.host));
  }

  // Where something else is the limit, perhaps because the cuts allow for this.
  [[nodiscard]] std::string mention_slow_rank() const {
    const auto speed_of = [this](const RankTimes& rank) { return is_slow(rank) ? rank.speed : 1; };
    const RankTimes& slowest = *std::ranges::min_element(breakdown_.ranks, {}, speed_of);
    return is_slow(slowest) ? fmt::format(" {} has only {} of the fastest rank's speed.",
                                          name_with_host(slowest), percent(slowest.speed, 1))
                            : "";
  }

  [[nodiscard]] Suspect slow_rank(double excess) const {
    return {fmt::format("Rank {} is slower than the rest, and", busiest_.rank), excess,
            fmt::format("{} has <b>{}</b> of the fastest rank's speed. It computes for {} a step, "
                        "and beyond the mean rank for {}.",
                        name_with_host(busiest_), percent(busiest_.speed, 1),
                        duration(busiest_.times.computing()), part_of_step(excess)),
            "See what else runs on its cores, and whether its device is throttled. Under "
            "<code>--schedule auto</code>, with no fixed <code>headrace.partition</code>, a job "
            "gives a slow stage fewer layers where that pays.",
            /*is_computing=*/true};
  }

  [[nodiscard]] Suspect slow_stage() const {
    double mean = 0;
    for (const auto& [stage, timed] : breakdown_.stages) {
      mean += timed.times.computing() / static_cast<double>(breakdown_.stages.size());
    }
    const double excess = stage_computing() - mean;
    // If it would not be the busiest at the others' speed, its layers are not to blame.
    if (is_slow(busiest_) && busiest_.times.computing() * busiest_.speed < mean + excess / 2) {
      return slow_rank(busiest_.times.computing() - mean);
    }
    return {fmt::format("Stage {} is slower than the rest, and", busiest_.stage), excess,
            fmt::format("It computes for {} a step, and the mean stage for {}. The difference is "
                        "{}.",
                        duration(stage_computing()), duration(mean), part_of_step(excess)),
            "Give it fewer layers with <code>headrace.partition</code>, or leave the cuts to "
            "<code>--set headrace.partition_by=cost</code>. If its layers are no heavier, see what "
            "else runs on its cores.",
            /*is_computing=*/true};
  }

  [[nodiscard]] Suspect slow_replica() const {
    const double excess = busiest_.times.computing() - stage_computing();
    return {name_of(busiest_) + " is slower than its replicas, and", excess,
            fmt::format("It computes for {} a step, and the mean replica for {}. The difference is "
                        "{}.",
                        duration(busiest_.times.computing()), duration(stage_computing()),
                        part_of_step(excess)),
            "Replicas do the same work, so see what else runs on its cores, and whether its "
            "<code>headrace.threads</code> is the same.",
            /*is_computing=*/true};
  }

  // Whatever its bytes, a step crosses a link about so often: to begin, with its data and to end.
  [[nodiscard]] static double delay_of(const LinkLoad& link) { return 3 * link.latency; }

  // A rank waits for a slow link itself, and for neighbours that wait for it. The links between
  // machines get the blame for all that, if their bytes and latencies come to half of it.
  [[nodiscard]] Suspect slow_link() const {
    const auto time_of = [](const LinkLoad& link) {
      return link.joins_machines ? link.busy_time() + delay_of(link) : 0;
    };
    const auto worst = std::ranges::max_element(links_, {}, time_of);
    if (worst == links_.end() || time_of(*worst) == 0) {
      return {};
    }
    const auto wait_of = [](const RankTimes& rank) {
      return rank.times[Activity::transfer] + rank.times[Activity::reduction];
    };
    double longest_wait = 0;
    for (const RankTimes& rank : breakdown_.ranks) {
      longest_wait = std::max(longest_wait, wait_of(rank));
    }
    const double waits =
        wait_of(busiest_) + std::min(busiest_.times.idling(), longest_wait + delay_of(*worst));
    // Each way, over one link after another.
    const auto crossings = 2 * std::max<std::int64_t>(std::ssize(breakdown_.stages) - 1, 1);
    const double explained =
        static_cast<double>(crossings) * delay_of(*worst) + 2 * worst->busy_time();
    if (2 * explained < waits) {
      return {};
    }
    const std::string load =
        worst->is_measured() ? fmt::format("It carries {} a step at {}, which takes {}. ",
                                           size_in_bytes(worst->bytes), bit_rate(worst->bandwidth),
                                           duration(worst->busy_time()))
                             : "";
    return {fmt::format("the link from {} to {}", worst->from, worst->to), waits,
            fmt::format("{}Its latency is {}. {}, the busiest, waits for messages for {}.", load,
                        duration(worst->latency), name_of(busiest_), part_of_step(waits)),
            advice_on(*worst)};
  }

  [[nodiscard]] std::string advice_on(const LinkLoad& link) const {
    if (link.busy_time() < delay_of(link)) {
      return "The delay costs more than the bytes, so take longer steps, of more micro-batches, "
             "with a larger <code>train_batch_size</code>.";
    }
    std::string advice;
    if (link.joins_stages && event_ != nullptr && event_->narrows_links) {
      advice = "Activations already cross it in bf16. ";
    } else if (link.joins_stages) {
      advice =
          "<code>--link-dtype bf16</code>, which is <code>headrace.link_dtype</code> in a config, "
          "halves the activations and their gradients that cross it, but changes the bits of the "
          "result. ";
    }
    return advice +
           "Tied weights' and replicas' gradients cross once a step, so a larger "
           "<code>train_batch_size</code> sends them less often.";
  }

  [[nodiscard]] Suspect transfers() const {
    const double time = busiest_.times[Activity::transfer];
    // A message that has come still looks under way until its receiver gets a core.
    if (busiest_.core_wait > time / 2) {
      return {"competition for cores", time,
              fmt::format("{}, the busiest, is ready to run but has no core for {}.",
                          name_of(busiest_), part_of_step(busiest_.core_wait)),
              "Keep ranks × <code>--threads</code> within the cores that the job may use, and see "
              "what else runs on them."};
    }
    return {"transfer between stages", time,
            fmt::format("{}, the busiest, spends {} on sending, and on waiting for messages that "
                        "were already sent.",
                        name_of(busiest_), part_of_step(time)),
            "Check the transports in <code>headrace info</code>, or plan for the delay with "
            "<code>--schedule auto</code> and "
            "<code>headrace.link_latency_seconds</code>."};
  }

  [[nodiscard]] Suspect suspect_of(const Holdup& holdup, double& unexplained_sync) const {
    const auto time_of = [&](const RankTimes& rank) { return rank.times[holdup.activity]; };
    const RankTimes& slowest = *std::ranges::max_element(breakdown_.ranks, {}, time_of);
    const double waited = std::min(time_of(slowest) - time_of(busiest_), unexplained_sync);
    unexplained_sync -= waited;
    return {
        std::string(holdup.name), time_of(busiest_) + waited,
        fmt::format("{} {} {}.", name_of(slowest), holdup.doing, part_of_step(time_of(slowest))),
        std::string(holdup.advice)};
  }

  [[nodiscard]] Suspect idling(double time) const {
    if (breakdown_.stages.size() == 1) {
      return {"waiting for other replicas", time,
              fmt::format("{} waits for them for {}.", name_of(busiest_), part_of_step(time)),
              "Replicas do the same work, so see which is slow at times, and what else runs on its "
              "cores."};
    }
    return {"the pipeline's bubble", time,
            fmt::format("{} is the busiest, and still waits for the others for {}.",
                        name_of(busiest_), part_of_step(time)),
            "Cut a step into more micro-batches with a smaller "
            "<code>train_micro_batch_size_per_gpu</code>, or fill the gaps with "
            "<code>--schedule zb-v</code> or <code>--schedule auto</code>."};
  }

  [[nodiscard]] Verdict computing() const {
    return {"Compute limits this job.",
            fmt::format("{} is in forwards and backwards for {}, and nothing else costs {}.{}",
                        name_of(busiest_), part_of_step(busiest_.times.computing()),
                        percent(least_share_to_blame, 1), mention_slow_rank()),
            "To go faster, give it more cores, with <code>--threads</code>, "
            "<code>--replicas</code> or <code>--stages</code>. If "
            "<code>pipeline.activation_checkpoint_interval</code> is set, 0 saves a forward."};
  }

  const Breakdown& breakdown_;
  std::span<const LinkLoad> links_;
  const Event* event_;
  const RankTimes& busiest_;
  double step_;
};

// Without a trace, only the timers themselves tell whether there are more stages.
bool lacks_stages(const Breakdown& breakdown, const std::optional<Layout>& layout) {
  const std::int64_t timed = std::ssize(breakdown.stages);
  if (breakdown.stages.rbegin()->first >= timed) {
    return true;
  }
  if (layout) {
    return timed < layout->stages;
  }
  // In a schedule that loops back to the first stage, even the last one receives gradients.
  const bool loops_back = timed > 1 && breakdown.ranks.front().receives_input;
  return breakdown.ranks.back().receives_gradients && !loops_back;
}

}  // namespace

Verdict judge(const Breakdown& breakdown, std::span<const LinkLoad> links, const Event* event,
              const std::optional<Layout>& traced) {
  const auto has_time = [](const RankTimes& rank) { return rank.times.total() > 0; };
  if (std::ranges::none_of(breakdown.ranks, has_time)) {
    return {"What limits this job is not known.", "It has no timers.",
            "Let it take more steps, or resume it."};
  }
  if (!breakdown.has_all_ranks && lacks_stages(breakdown, traced)) {
    const std::string timed = breakdown.ranks.size() == 1
                                  ? fmt::format("rank {} was", breakdown.ranks.front().rank)
                                  : "some stages were";
    return {"What limits this job is not known.",
            fmt::format("Only {} timed, and the slow stage may be another.", timed),
            "Resume it, and it keeps the timers of every rank."};
  }
  return Judge(breakdown, links, event).verdict();
}

}  // namespace headrace::report
