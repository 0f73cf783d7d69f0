#include "engine/broadcast.hpp"

namespace headrace {
namespace {

Status check_broadcast(const Mesh& mesh, std::string_view axis, int root,
                       const Result<Tensor>& tensor) {
  const int size = TRY(mesh.axis(axis))->size();
  if (root < 0 || root >= size) {
    return fail(Code::argument, "there is no {} {} among {}", axis, root, size);
  }
  return tensor.ok() ? Status() : tensor.error();
}

}  // namespace

Task<Refusal> broadcast_along(const Mesh& mesh, Connections& connections, std::string_view axis,
                              int root, Result<Tensor> tensor) {
  const Group everyone = connections.group(mesh.everyone());
  Terms terms = {operation_term(fmt::format("broadcasting from {} {}", axis, root))};
  Refusal refusal =
      co_await agree_on(everyone, check_broadcast(mesh, axis, root, tensor), std::move(terms));
  if (refusal) {
    co_return std::move(refusal);
  }

  // Each line of ranks has a tensor of its own, but a mismatch in one is an error for all.
  const Group group = connections.group(mesh.axis(axis).value()->members, {Purpose::parameters});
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
