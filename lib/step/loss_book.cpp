#include "step/loss_book.hpp"

#include <algorithm>
#include <cmath>

#include "wire/sums.hpp"

namespace headrace {
namespace {

constexpr const char* loss_name = "loss";
constexpr const char* weight_name = "weight";
constexpr std::string_view term_prefix = "term/";

ExactSum sum_named(const NamedSums& sums, const char* name) {
  const auto sum = sums.find(name);
  return sum == sums.end() ? ExactSum() : sum->second;
}

void read_totals(const NamedSums& totals, RunResult& result) {
  const double weight = value_of(totals, weight_name);
  result.weight = weight;
  if (weight == 0) {
    return;
  }
  MeanLoss& loss = result.loss.emplace();
  loss.value = value_of(totals, loss_name) / weight;
  for (const auto& [name, sum] : totals) {
    if (name.starts_with(term_prefix)) {
      loss.terms.emplace_back(name.substr(term_prefix.size()), sum.value() / weight);
    }
  }
}

}  // namespace

Status check_loss_weight(double weight) {
  if (!std::isfinite(weight) || weight < 0) {
    return fail(Code::argument, "a loss cannot have a weight of {}", weight);
  }
  return {};
}

MicroBatchLoss LossBook::record(MicroBatchLoss reported, std::span<const LossTerm> terms) {
  std::vector<std::pair<std::string_view, double>> by_name;
  for (const LossTerm& term : terms) {
    const auto known = std::ranges::find(by_name, term.name, &decltype(by_name)::value_type::first);
    if (known == by_name.end()) {
      by_name.emplace_back(term.name, term.sum.value);
    } else {
      known->second += term.sum.value;
    }
  }
  for (const auto& [name, sum] : by_name) {
    sums_[std::string(term_prefix).append(name)] += sum;
    reported.sum += sum;
  }
  sums_[loss_name] += reported.sum;
  sums_[weight_name] += reported.weight;
  return reported;
}

ExactSum LossBook::loss() const { return sum_named(sums_, loss_name); }

ExactSum LossBook::weight() const { return sum_named(sums_, weight_name); }

Task<> LossBook::publish(const Assignment& assignment, Connections& connections, bool broadcast,
                         RunResult& result) const {
  const int last_stage = assignment.last_stage();
  const Group pipeline = connections.group(assignment.stages(), {Purpose::loss_broadcast});
  Message message;
  if (assignment.is_last_stage()) {
    const Group replicas = connections.group(assignment.replicas());
    const NamedSums totals = co_await replicas.all_reduce(sums_);
    read_totals(totals, result);
    if (broadcast) {
      message.header = wire::encode_sums(totals);
      co_await pipeline.broadcast(last_stage, std::move(message));
    }
  } else if (broadcast) {
    const Bytes header = co_await pipeline.broadcast(last_stage, std::move(message));
    read_totals(CO_TRY(wire::decode_sums(header)), result);
  }
  co_return {};
}

}  // namespace headrace
