#include "engine/broadcast.hpp"

namespace headrace {
namespace {

Status check_broadcast(const Members* line, std::string_view axis, int root,
                       const Result<Tensor>& tensor) {
  if (line == nullptr) {
    return fail(Code::argument, R"(there is no axis "{}", only "stage" and "replica")", axis);
  }
  if (root < 0 || root >= line->size()) {
    return fail(Code::argument, "there is no {} {} among {}", axis, root, line->size());
  }
  return tensor.ok() ? Status() : tensor.error();
}

}  // namespace

Task<Refusal> broadcast_along(Stage& stage, std::string_view axis, int root,
                              Result<Tensor> tensor) {
  const Members* line = stage.topology.members_along(axis);
  const Group everyone = stage.everyone();
  Terms terms = {operation_term(fmt::format("broadcasting from {} {}", axis, root))};
  Refusal refusal =
      co_await agree_on(everyone, check_broadcast(line, axis, root, tensor), std::move(terms));
  if (refusal) {
    co_return std::move(refusal);
  }

  // Each line of ranks has a tensor of its own, but a mismatch in one is an error for all.
  const Group group(stage.messenger, *line, {Purpose::parameters});
  terms.clear();
  terms.emplace_back("the tensor to broadcast", to_string(tensor.value().layout));
  refusal = co_await agree_on(group, Status(), std::move(terms));
  const Status matched = refusal ? Status(*refusal) : Status();
  refusal = co_await agree_on(everyone, matched);
  if (refusal) {
    co_return std::move(refusal);
  }
  Message message;
  message.payloads.push_back(tensor.value().buffer);
  co_await group.broadcast(root, std::move(message));
  co_return Refusal();
}

}  // namespace headrace
