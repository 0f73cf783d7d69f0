#include "engine/fetch.hpp"

namespace headrace {
namespace {

Status check_fetch(const Stage& stage, std::string_view name, int root,
                   const Result<Tensor>& destination) {
  const Layout& layout = TRY(stage.blueprint.graph.find_weight(name))->layout;
  const Members& everyone = stage.topology.everyone;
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

Task<Refusal> fetch(Stage& stage, std::string_view name, int root, Result<Tensor> destination) {
  const Group everyone = stage.everyone();
  Terms terms = {operation_term(fmt::format("fetching \"{}\" to rank {}", name, root))};
  Refusal refusal =
      co_await agree_on(everyone, check_fetch(stage, name, root, destination), std::move(terms));
  if (refusal) {
    co_return std::move(refusal);
  }
  const Graph::Weight* weight = co_await stage.blueprint.graph.find_weight(name);
  const int holder = stage.topology.rank_of(stage.blueprint.stage_of_layer[weight->first_layer], 0);
  const Group copying(stage.messenger, stage.topology.everyone, {Purpose::parameters});
  std::vector<Delivery> transfers;
  if (stage.topology.everyone.own == root) {
    transfers.push_back(copying.receive_into(holder, {destination.value().buffer}));
  }
  if (stage.topology.everyone.own == holder) {
    const Parameter* parameter = co_await stage.parameters.find(name);
    const Buffer values = co_await stage.device->download(parameter->values.buffer);
    transfers.push_back(copying.send(root, {values}));
  }
  co_await await_all(std::move(transfers));
  co_return Refusal();
}

}  // namespace headrace
