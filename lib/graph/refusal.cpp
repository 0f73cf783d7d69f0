#include "graph/refusal.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "base/advice.hpp"

namespace headrace {
namespace {

struct JobChange {
  std::string text;  // In Advice's phrases.
  std::function<void(JobOptions&)> apply;
};

// Changes of one kind, of which at most one is made. The mildest is first.
using Remedy = std::vector<JobChange>;

Remedy open_schedule(const JobOptions& job) {
  if (!job.estimates.schedule_text && job.settings.plan.schedule == "auto") {
    return {};
  }
  std::string text = Advice::set("headrace.schedule", "auto");
  if (job.estimates.schedule_text) {
    text += " and " + Advice::unset({"headrace.schedule_file"});
  }
  return {{text, [](JobOptions& changed) {
             changed.settings.plan.schedule = "auto";
             changed.estimates.schedule_text.reset();
           }}};
}

Remedy open_cuts(const JobOptions& job) {
  const PlanSettings& plan = job.settings.plan;
  std::vector<std::string_view> keys;
  if (!plan.partition.empty()) {
    keys.emplace_back("headrace.partition");
  }
  if (plan.partition_rule != "cost") {
    keys.emplace_back("headrace.partition_by");
  }
  if (keys.empty()) {
    return {};
  }
  return {{Advice::unset(keys), [](JobOptions& changed) {
             changed.settings.plan.partition.clear();
             changed.settings.plan.partition_rule = "cost";
           }}};
}

Remedy recompute_more(const JobOptions& job) {
  constexpr std::string_view key = "pipeline.activation_checkpoint_interval";
  const auto set_interval = [](int interval, bool is_given) {
    return [=](JobOptions& changed) {
      changed.settings.recomputation_interval = interval;
      changed.has_interval = is_given;
    };
  };
  if (!job.graph->allows(Allowance::recomputation)) {
    return {{Advice::set(key, 1), set_interval(1, true)}};
  }
  if (job.has_interval) {
    return {{Advice::unset({key}), set_interval(0, false)}};
  }
  return {};
}

Remedy shard_state(const JobOptions& job, int stage) {
  const bool is_allowed = stage < 3 || job.graph->allows(Allowance::parameter_paging);
  if (job.settings.replicas == 1 || job.settings.zero_stage >= stage || !is_allowed) {
    return {};
  }
  return {{Advice::set("zero_optimization.stage", stage), [stage](JobOptions& changed) {
             changed.settings.zero_stage = std::max(changed.settings.zero_stage, stage);
           }}};
}

Remedy release_parameters(const JobOptions& job) {
  if (!job.settings.max_live_parameters) {
    return {};
  }
  return {{Advice::unset({"zero_optimization.stage3_max_live_parameters"}),
           [](JobOptions& changed) { changed.settings.max_live_parameters.reset(); }}};
}

// A layer's scratch need not shrink with the micro-batch, so it is taken not to.
JobChange divide_micro_batch(std::int64_t samples, std::int64_t divisor) {
  return {Advice::set("train_micro_batch_size_per_gpu", samples / divisor),
          [divisor](JobOptions& changed) {
            changed.settings.accumulation_steps *= divisor;
            for (LayerMemory& layer : changed.estimates.memory) {
              for (double* bytes : {&layer.kept, &layer.output, &layer.weight_half}) {
                *bytes /= static_cast<double>(divisor);
              }
            }
          }};
}

// Only to sizes that keep the batch as it is.
Remedy shrink_micro_batch(const JobOptions& job) {
  constexpr std::int64_t largest_factor = 7;
  const std::int64_t samples = job.settings.micro_batch_samples.value_or(1);
  Remedy remedy;
  for (std::int64_t size = samples; size > 1;) {
    std::int64_t factor = 2;
    while (factor <= largest_factor && size % factor != 0) {
      ++factor;
    }
    size = factor <= largest_factor ? size / factor : 1;
    remedy.push_back(divide_micro_batch(samples, samples / size));
  }
  return remedy;
}

Remedy offload_activations(const JobOptions& job) {
  if (!job.settings.device.is_cuda || job.settings.offload.activations ||
      !job.graph->allows(Allowance::activation_offload)) {
    return {};
  }
  return {{Advice::set("activation_checkpointing.cpu_checkpointing", true),
           [](JobOptions& changed) { changed.settings.offload.activations = true; }}};
}

Remedy offload_state(const JobOptions& job, OffloadTarget OffloadSettings::* target) {
  const Settings& settings = job.settings;
  const bool pages = target == &OffloadSettings::parameters;
  if ((pages && !job.graph->allows(Allowance::parameter_paging)) ||
      (settings.optimizer.kind == OptimizerKind::host &&
       !job.graph->allows(Allowance::update_in_parts))) {
    return {};
  }
  Remedy remedy;
  for (const Residence residence : {Residence::host, Residence::file}) {
    const bool is_file = residence == Residence::file;
    if (residence <= (settings.offload.*target).residence ||
        !(is_file || settings.device.is_cuda)) {
      continue;
    }
    const std::string section =
        pages ? "zero_optimization.offload_param" : "zero_optimization.offload_optimizer";
    std::string text =
        is_file ? Advice::offload_to_file(section) : Advice::set(section + ".device", "cpu");
    if (pages && settings.zero_stage < 3) {
      text += ", under " + Advice::set("zero_optimization.stage", 3);
    }
    remedy.push_back({text, [=](JobOptions& changed) {
                        (changed.settings.offload.*target).residence = residence;
                        changed.settings.zero_stage = pages ? 3 : changed.settings.zero_stage;
                      }});
  }
  return remedy;
}

// First in place of replicas, and then on more ranks.
Remedy add_stages(const JobOptions& job) {
  const int stages = job.settings.stages;
  const int replicas = job.settings.replicas;
  const auto most = static_cast<int>(std::min<std::size_t>(job.graph->layers().size(), 256));
  Remedy remedy;
  const auto add = [&](int new_stages, int new_replicas) {
    const int ranks = new_stages * new_replicas;
    remedy.push_back({Advice::layout(new_stages, new_replicas), [=](JobOptions& changed) {
                        changed.settings.stages = new_stages;
                        changed.settings.replicas = new_replicas;
                        changed.settings.accumulation_steps *= replicas / new_replicas;
                        changed.room = changed.room.grown_to(ranks);
                        changed.ranks.clear();
                      }});
  };
  for (int factor = 2; factor <= replicas && stages * factor <= most; ++factor) {
    if (replicas % factor == 0) {
      add(stages * factor, replicas / factor);
    }
  }
  for (int more = stages + 1; more <= most; more += std::max(more / 4, 1)) {
    add(more, replicas);
  }
  return remedy;
}

// Those that change no bit come first, and those that cost most time or hardware last.
std::vector<Remedy> remedies_for(const JobOptions& job) {
  std::vector<Remedy> remedies = {open_schedule(job),
                                  open_cuts(job),
                                  shard_state(job, 1),
                                  release_parameters(job),
                                  recompute_more(job),
                                  shrink_micro_batch(job),
                                  shard_state(job, 3),
                                  offload_activations(job),
                                  offload_state(job, &OffloadSettings::optimizer),
                                  offload_state(job, &OffloadSettings::parameters)};
  std::erase_if(remedies, [](const Remedy& remedy) { return remedy.empty(); });
  return remedies;
}

using JobChanges = std::vector<const JobChange*>;  // Null for none of a kind.

bool would_fit(JobOptions job, const JobChanges& changes) {
  job.estimates.hardware = {};  // It bears only on time.
  for (const JobChange* change : changes) {
    if (change != nullptr) {
      change->apply(job);
    }
  }
  const FitRequest request = job.request(Room::Reach::all);
  if (!could_fit(request)) {
    return false;
  }
  // Where all is open the usual plan matters little, and `auto` is slow to find it.
  PlanRequest start = request.plan;
  if (request.schedules == OpenSchedules::all && start.partition.empty()) {
    start.schedule = "1f1b";
  }
  const Result<Plan> usual = make_plan(start);
  return usual.ok() && find_leanest(request, usual.value()).fits;
}

// From a set of changes that fits, makes each as mild as it can be, the most drastic first.
JobChanges softened(const JobOptions& job, std::span<const Remedy> remedies, JobChanges changes) {
  for (std::size_t kind = remedies.size(); kind-- > 0;) {
    const JobChange* strongest = std::exchange(changes[kind], nullptr);
    for (const JobChange* next = remedies[kind].data();
         changes[kind] != strongest && !would_fit(job, changes); ++next) {
      changes[kind] = next;
    }
  }
  std::erase(changes, nullptr);
  return changes;
}

std::string advice_for(const JobOptions& job) {
  const auto advise = [](const JobChanges& changes) {
    std::vector<std::string_view> texts;
    for (const JobChange* change : changes) {
      texts.emplace_back(change->text);
    }
    return fmt::format("{}{}", Advice::opening, fmt::join(texts, ", and "));
  };
  const std::vector<Remedy> remedies = remedies_for(job);
  JobChanges all;
  for (const Remedy& remedy : remedies) {
    for (const JobChange& change : remedy) {
      if (would_fit(job, {&change})) {
        return advise({&change});
      }
    }
    all.push_back(&remedy.back());
  }
  const Remedy deeper = add_stages(job);
  for (const JobChange& change : deeper) {
    if (would_fit(job, {&change})) {
      return advise({&change});
    }
  }
  if (would_fit(job, all)) {
    return advise(softened(job, remedies, all));
  }
  for (const JobChange& change : deeper) {
    JobChanges with_stages = all;
    with_stages.push_back(&change);
    if (would_fit(job, with_stages)) {
      return advise(softened(job, remedies, with_stages));
    }
  }
  return "No setting makes it fit: it needs more memory, more machines or a smaller model";
}

std::string breakdown_of(const MemoryLimit& limit, std::span<const Footprint> stages) {
  std::vector<std::string> parts;
  for (std::size_t category = 0; category < category_names.size(); ++category) {
    double bytes = 0;
    for (const MemoryLimit::Share& share : limit.shares) {
      bytes += share.ranks * stages[share.stage].of(share.store, static_cast<Category>(category));
    }
    if (bytes > 0) {
      parts.push_back(fmt::format("{} {}", category_names.at(category), size_text(bytes)));
    }
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace

std::string describe_refusal(const JobOptions& job, const Fit& leanest) {
  const std::vector<MemoryLimit> limits = job.room.limits(job.grid(), Room::Reach::all);
  const std::size_t tightest = tightest_limit(limits, leanest.stages);
  const Store store = limits[tightest].shares.front().store;
  const bool is_disk = store == Store::optimizer_file || store == Store::parameter_file;
  return fmt::format(
      "the job does not fit: {} would need at least {} ({}), and {}. {}",
      job.room.users_of(tightest), size_text(limits[tightest].need(leanest.stages)),
      breakdown_of(limits[tightest], leanest.stages), job.room.supply_of(tightest),
      is_disk ? "Free some of that disk, or name another in nvme_path" : advice_for(job));
}

}  // namespace headrace
