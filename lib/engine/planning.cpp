#include "engine/planning.hpp"

#include "mesh/agreement.hpp"

namespace headrace {
namespace {

// Once the ranks have found that they describe one job, gives all of them rank 0's estimates.
Result<Estimates> agree_on_job(World& world, const Result<JobDescription>& description) {
  Result<Estimates> estimates = Estimates();
  if (!description.ok()) {
    estimates = description.error();
  } else if (world.transport().rank() == 0) {
    estimates = description.value().estimates();
  }
  Terms terms = {operation_term("making an engine")};
  if (estimates.ok()) {
    std::ranges::copy(description.value().terms, std::back_inserter(terms));
  }
  TRY(world.agree(estimates.ok() ? Status() : estimates.error(), std::move(terms)));
  return wire::decode_estimates(TRY(world.broadcast(wire::encode_estimates(estimates.value()))));
}

}  // namespace

Result<Blueprint> plan_job(World& world, Result<JobDescription> description) {
  Estimates estimates = TRY(agree_on_job(world, description));
  Result<Blueprint> blueprint =
      Blueprint::make(std::move(description).value(), std::move(estimates));
  TRY(blueprint.ok() ? world.agree({}, blueprint.value().terms()) : world.agree(blueprint.error()));
  return blueprint;
}

}  // namespace headrace
