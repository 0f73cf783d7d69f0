#include "engine/fetch.hpp"

namespace headrace {
namespace {

Status check_fetch(const Assignment& assignment, std::string_view name, int root,
                   const Result<Tensor>& destination) {
  const Layout& layout = TRY(assignment.graph().find_weight(name))->layout;
  const Members& everyone = assignment.everyone();
  if (root < 0 || root >= everyone.size()) {
    return fail(Code::argument, "there is no rank {} in a world of {}", root, everyone.size());
  }
  if (root == everyone.own && TRY(destination).layout != layout) {
    return fail(Code::argument, "parameter \"{}\" is {}, but the destination is {}", name,
                to_string(layout), to_string(destination.value().layout));
  }
  return {};
}

}  // namespace

Task<Refusal> fetch(const Assignment& assignment, Connections& connections, const Weights& weights,
                    Device& device, std::string_view name, int root, Result<Tensor> destination) {
  const Group everyone = connections.group(assignment.everyone());
  Terms terms = {operation_term(fmt::format("fetching \"{}\" to rank {}", name, root))};
  Refusal refusal = co_await agree_on(everyone, check_fetch(assignment, name, root, destination),
                                      std::move(terms));
  if (refusal) {
    co_return std::move(refusal);
  }
  const Graph::Weight* weight = CO_TRY(assignment.graph().find_weight(name));
  const int holder = assignment.first_rank_of_layer(weight->first_layer);
  const Group copying = connections.group(assignment.everyone(), {Purpose::parameters});
  std::vector<Delivery> transfers;
  if (assignment.mesh().rank() == root) {
    transfers.push_back(copying.receive_into(holder, {destination.value().buffer}));
  }
  if (assignment.mesh().rank() == holder) {
    const Parameter* parameter = CO_TRY(weights.find(name));
    const Buffer values = CO_TRY(device.download(parameter->values.buffer));
    transfers.push_back(copying.send(root, {values}));
  }
  co_await await_all(std::move(transfers));
  co_return Refusal();
}

}  // namespace headrace
