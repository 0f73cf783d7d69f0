#include "mesh/host/ordered_collectives.hpp"

#include <algorithm>

namespace headrace {
namespace {

std::vector<Buffer> payloads_of(const std::vector<Tensor>& shard) {
  std::vector<Buffer> payloads(shard.size());
  std::ranges::transform(shard, payloads.begin(), &Tensor::buffer);
  return payloads;
}

}  // namespace

Task<> OrderedCollectives::reduce_scatter(const Group& group, Shards shards) {
  CO_TRY(check_summable(shards));
  const Members& members = group.members();
  const std::vector<Buffer> own = payloads_of(shards[members.own]);
  PayloadsByMember copies(members.size());
  copies[members.own] = own;
  std::vector<Delivery> receives;
  std::vector<Delivery> sends;
  for (const int member : group.others()) {
    for (const Buffer& piece : own) {
      Buffer copy = CO_TRY(scratch_.allocate(piece.size()));
      copies[member].push_back(std::move(copy));
    }
    if (!own.empty()) {
      receives.push_back(group.receive_into(member, copies[member]));
    }
    if (!shards[member].empty()) {
      sends.push_back(group.send(member, payloads_of(shards[member])));
    }
  }
  co_await await_all(std::move(receives));

  std::vector<Buffer> terms(members.size());
  for (std::size_t piece = 0; piece < own.size(); ++piece) {
    std::ranges::transform(copies, terms.begin(), [&](const auto& copy) { return copy[piece]; });
    device_.sum(own[piece], terms);
  }
  co_return co_await await_all(std::move(sends));
}

Task<> OrderedCollectives::all_gather(const Group& group, Shards shards) {
  const std::vector<Buffer> own = payloads_of(shards[group.members().own]);
  std::vector<Delivery> transfers;
  for (const int member : group.others()) {
    if (!shards[member].empty()) {
      transfers.push_back(group.receive_into(member, payloads_of(shards[member])));
    }
    if (!own.empty()) {
      transfers.push_back(group.send(member, own));
    }
  }
  return await_all(std::move(transfers));
}

Task<> OrderedCollectives::all_reduce(const Group& group, Shards shards) {
  co_await reduce_scatter(group, shards);
  co_return co_await all_gather(group, std::move(shards));
}

}  // namespace headrace
