#include "state/row_exchange.hpp"

namespace headrace {
namespace {

// Memory for the rows that go with a peer's indices.
Result<RowSet> make_room_for_rows(Buffer indices, const Layout& table, Allocator& pool) {
  const std::int64_t height = table.shape().front();
  const auto rows = indices.as<const std::int64_t>();
  if (rows.size_bytes() != indices.size() || std::ssize(rows) > height) {
    return fail(Code::peer, "a peer's sparse gradient has {} bytes of indices for {} rows",
                indices.size(), height);
  }
  TRY(check_row_indices(rows, height).within("a peer's sparse gradient"));
  if (rows.empty()) {
    return RowSet();
  }
  Buffer values = TRY(pool.allocate(rows.size() * (table.elements() / height) * sizeof(float)));
  return RowSet{std::move(indices), std::move(values)};
}

}  // namespace

// The indices go first, between the CPUs, since they say how much memory the rows need.
Task<std::vector<std::vector<RowSet>>> exchange_rows(const DeviceContext& compute,
                                                     Connections& connections,
                                                     const Members& members, Route route,
                                                     const Layout& table, std::vector<int> counts,
                                                     std::vector<RowSet> own) {
  std::vector<Buffer> own_indices(own.size());
  std::ranges::transform(own, own_indices.begin(), &RowSet::indices);
  const Group cpus = connections.group(members, route);
  const PayloadsByMember indices = co_await cpus.exchange(std::move(own_indices), compute.cpu_pool);

  std::vector<std::vector<RowSet>> all(members.size());
  all[members.own] = std::move(own);
  for (const int member : cpus.others()) {
    if (std::ssize(indices[member]) != counts[member]) {
      co_return fail(Code::peer, "rank {} sent {} sparse gradients where {} were due",
                     members.ranks[member], indices[member].size(), counts[member]);
    }
    for (const Buffer& list : indices[member]) {
      RowSet set = CO_TRY(make_room_for_rows(list, table, *compute.pool));
      all[member].push_back(std::move(set));
    }
  }

  Shards values(members.size());
  for (int member = 0; member < members.size(); ++member) {
    for (const RowSet& set : all[member]) {
      if (set.values.size() > 0) {
        values[member].push_back(Tensor::vector(DType::f32, set.values));
      }
    }
  }
  const Group devices = connections.group(members, route.between_devices());
  co_await connections.collectives().all_gather(devices, std::move(values));
  CO_TRY(connections.collectives().join());
  co_return std::move(all);
}

}  // namespace headrace
