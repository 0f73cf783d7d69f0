#include "graph/job_forecast.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "graph/refusal.hpp"
#include "graph/step_overhead.hpp"

namespace headrace {
namespace {

// Takes no more of the reserve than the leanest plan would, if that can be helped.
Fit fit_with_reserve(const JobOptions& job, FitRequest request, const Plan& usual,
                     const Fit& leanest) {
  const FitRequest widest = job.request(Room::Reach::with_reserve);
  for (std::size_t index = 0; index < request.limits.size(); ++index) {
    MemoryLimit& limit = request.limits[index];
    limit.bytes =
        std::min(std::max(limit.bytes, limit.need(leanest.stages)), widest.limits[index].bytes);
  }
  Fit fit = fit_plan(request, usual);
  return fit.fits ? std::move(fit) : fit_plan(widest, usual);
}

// Once the usual plan must be given up, one with a margin is better than one that only just fits.
Fit choose_fit(const JobOptions& job, const FitRequest& request, const Plan& usual) {
  Fit fit = weigh_plan(request, usual);
  if (!fit.fits) {
    fit = fit_plan(job.request(Room::Reach::with_margin), usual);
  }
  if (!fit.fits) {
    fit = fit_plan(request, usual);
  }
  if (!fit.fits && job.room.has_reserve()) {
    fit = fit_with_reserve(job, request, usual, fit);
  }
  return fit;
}

std::vector<std::string> changes_from(const Plan& usual, const FitRequest& request,
                                      const Fit& fit) {
  std::vector<std::string> changes;
  const Plan& plan = fit.plan;
  const int count = std::min(plan.micro_batches, 8 * request.plan.stages);
  if (plan.name != usual.name) {
    changes.push_back(fmt::format("the schedule {} in place of {}", plan.name, usual.name));
  } else if (plan.strategy.orders(count) != usual.strategy.orders(count)) {
    changes.emplace_back("an order with fewer micro-batches in flight");
  }
  if (plan.partition != usual.partition) {
    changes.push_back(fmt::format("the partition [{}] in place of [{}]",
                                  fmt::join(plan.partition, ", "),
                                  fmt::join(usual.partition, ", ")));
  }
  std::vector<int> recomputed;
  for (int layer = 0; layer < std::ssize(fit.is_recomputed); ++layer) {
    if (fit.is_recomputed[layer]) {
      recomputed.push_back(layer);
    }
  }
  if (!recomputed.empty()) {
    changes.push_back("recomputation of " + numbered("layer", recomputed));
  }
  if (request.may_save_in_background && !fit.saves_in_background) {
    changes.emplace_back("saves that make no copy, and so pause training");
  }
  return changes;
}

std::string describe_choice(const JobOptions& job, const FitRequest& request, const Plan& usual,
                            const Fit& fit) {
  if (fit.is_usual && fit.saves_in_background == request.may_save_in_background) {
    return "";
  }
  FitRequest unlimited = request;
  unlimited.limits.clear();
  const std::vector<Footprint> wanted = weigh_plan(unlimited, usual).stages;
  const std::size_t tightest = tightest_limit(request.limits, wanted);
  const MemoryLimit& limit = request.limits[tightest];
  const double slowdown = fit.plan.simulation.step_time / usual.simulation.step_time - 1;
  return fmt::format(
      "{} would need {}, and {}. To fit in {}, the plan has {}{}", job.room.users_of(tightest),
      size_text(limit.need(wanted)), job.room.supply_of(tightest),
      size_text(limit.need(fit.stages)), fmt::join(changes_from(usual, request, fit), "; "),
      slowdown >= 0.005 ? fmt::format(". A step takes about {:.0f}% longer", 100 * slowdown) : "");
}

std::int64_t whole_bytes(double bytes) {
  return static_cast<std::int64_t>(std::min(std::ceil(bytes), 0x1p62));
}

}  // namespace

Result<std::int64_t> JobForecast::bytes(int rank, std::string_view name) const {
  if (rank < 0 || rank / replicas >= std::ssize(stages)) {
    return fail(Code::argument, "there is no rank {} among {}", rank, stages.size() * replicas);
  }
  const Footprint& own = stages[rank / replicas];
  if (name == "file") {
    return whole_bytes(own.peak(Store::optimizer_file) + own.peak(Store::parameter_file));
  }
  constexpr std::string_view host_prefix = "host.";
  const Store store = name.starts_with(host_prefix) ? Store::host : Store::device;
  const std::string_view figure = name.substr(store == Store::host ? host_prefix.size() : 0);
  if (figure == "peak") {
    return whole_bytes(own.peak(store));
  }
  if (figure == "room") {
    const double share = room.share_of(rank, store);
    return std::isfinite(share) ? whole_bytes(share) : -1;
  }
  const auto* found = std::ranges::find(category_names, figure);
  if (found == category_names.end()) {
    return fail(Code::argument, "a plan has no figure \"{}\"; it has peak, room, {} and file", name,
                fmt::join(category_names, ", "));
  }
  return whole_bytes(own.of(store, static_cast<Category>(found - category_names.begin())));
}

Result<FittedJob> fit_job(const JobOptions& job) {
  const FitRequest request = job.request(Room::Reach::all);
  const Result<Plan> usual = make_plan(request.plan);
  if (!usual.ok()) {
    return fail(Code::config, "{}", usual.error().message);
  }
  Fit fit = choose_fit(job, request, usual.value());
  JobForecast forecast{.stages = fit.stages,
                       .replicas = job.settings.replicas,
                       .room = job.room,
                       .fits = fit.fits,
                       .choice = fit.fits ? describe_choice(job, request, usual.value(), fit)
                                          : describe_refusal(job, fit)};
  if (job.estimates.are_measured) {
    forecast.step_seconds = fit.plan.simulation.step_time +
                            step_overhead(request.model, fit.plan, job.settings.threads);
  }
  return FittedJob{std::move(fit), std::move(forecast)};
}

}  // namespace headrace
