#include "state/frozen_set.hpp"

#include <fnmatch.h>

#include "base/hash.hpp"

namespace headrace {
namespace {

// This name is part of the stored format.
std::string frozen_control(const Graph::Weight& weight) { return "frozen/" + weight.name; }

}  // namespace

Result<bool> FrozenSet::has(std::string_view name) const {
  return has(static_cast<int>(TRY(graph_->find_weight(name)) - graph_->weights().data()));
}

Status FrozenSet::set(const std::string& pattern, bool is_frozen) {
  const std::vector<int> matches = TRY(find_all(pattern));
  for (const int weight : matches) {
    if (!is_frozen && graph_->weights()[weight].role == Graph::Role::base) {
      return fail(Code::argument,
                  "\"{}\" cannot be unfrozen: it belongs to a base model, of which checkpoints "
                  "hold only a checksum; declare it frozen, rather than base",
                  graph_->weights()[weight].name);
    }
  }
  for (const int weight : matches) {
    if (has(weight) != is_frozen) {
      chosen_[weight] = is_frozen;
    }
  }
  return {};
}

void FrozenSet::write_to(Terms& terms) const {
  int changed = 0;
  std::uint64_t hash = 0;
  for (int weight = 0; weight < std::ssize(chosen_); ++weight) {
    if (has(weight) != configured_[weight]) {
      ++changed;
      hash = mix(hash, weight);
    }
  }
  if (changed > 0) {
    terms.emplace_back("the set of frozen parameters",
                       fmt::format("changed in {} (hash {:x})", changed, hash));
  }
}

void FrozenSet::write_to(Controls& controls) const {
  for (int weight = 0; weight < std::ssize(chosen_); ++weight) {
    if (was_changed(weight)) {
      controls[frozen_control(graph_->weights()[weight])] = {has(weight) ? 1.0 : 0.0,
                                                             configured_[weight] ? 1.0 : 0.0};
    }
  }
}

FrozenSet FrozenSet::restored(const Controls& controls) const {
  FrozenSet made(*graph_, configured_);
  for (int index = 0; index < std::ssize(chosen_); ++index) {
    const Graph::Weight& weight = graph_->weights()[index];
    const auto value = find_control(controls, frozen_control(weight), configured_[index] ? 1 : 0);
    if (value && weight.role != Graph::Role::base) {
      made.chosen_[index] = *value != 0;
    }
  }
  return made;
}

Result<std::vector<int>> FrozenSet::find_all(const std::string& pattern) const {
  const auto weights = graph_->weights();
  if (const Result<const Graph::Weight*> exact = graph_->find_weight(pattern); exact.ok()) {
    return std::vector{static_cast<int>(exact.value() - weights.data())};
  }
  std::vector<int> matches;
  for (int weight = 0; weight < std::ssize(weights); ++weight) {
    if (fnmatch(pattern.c_str(), weights[weight].name.c_str(), 0) == 0) {
      matches.push_back(weight);
    }
  }
  if (matches.empty()) {
    return fail(Code::argument, "\"{}\" matches no parameter{}", pattern,
                weights.empty() ? "" : fmt::format("; one is called \"{}\"", weights[0].name));
  }
  return matches;
}

}  // namespace headrace
