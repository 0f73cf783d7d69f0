#include "mesh/group.hpp"

#include <algorithm>
#include <bit>

#include "wire/sums.hpp"

namespace headrace {
namespace {

// In a binomial tree, node n's parent is n minus its lowest set bit, and its children are n plus
// each power of two below that bit.
int subtree_width(int node, int size) {
  const auto width = node == 0 ? std::bit_ceil(static_cast<unsigned>(size))
                               : 1U << std::countr_zero(static_cast<unsigned>(node));
  return static_cast<int>(width);
}

Result<Bytes> add_encoded_sums(const Bytes& earlier, const Bytes& later) {
  NamedSums sums = TRY(wire::decode_sums(earlier));
  const NamedSums addends = TRY(wire::decode_sums(later));
  for (const auto& [name, addend] : addends) {
    sums[name] += addend;
  }
  return wire::encode_sums(sums);
}

}  // namespace

Task<Bytes> Group::broadcast(int root, Message message) const {
  const int size = members_.size();
  const int node = (members_.own - root + size) % size;
  const int width = subtree_width(node, size);
  if (node != 0) {
    Delivery arrival = receive_into((root + node - width) % size, message.payloads);
    message.header = (co_await arrival).header;
  }
  std::vector<Delivery> sends;
  for (int step = width / 2; step > 0; step /= 2) {
    if (node + step < size) {
      sends.push_back(
          messenger_.send(members_.ranks[(root + node + step) % size], route_, message));
    }
  }
  co_await await_all(std::move(sends));
  co_return std::move(message.header);
}

Task<std::vector<Bytes>> Group::gather(Bytes value) const {
  std::vector<Bytes> all;
  if (members_.own != 0) {
    co_await send_header(0, std::move(value));
    co_return std::move(all);
  }
  all.push_back(std::move(value));
  for (const int member : others()) {
    Delivery arrival = receive_into(member, {});
    Message message = co_await arrival;
    all.push_back(std::move(message.header));
  }
  co_return std::move(all);
}

Task<Bytes> Group::all_reduce(Bytes value, Combine combine) const {
  const int node = members_.own;
  const int width = subtree_width(node, members_.size());
  for (int step = 1; step < width && node + step < members_.size(); step *= 2) {
    Delivery arrival = receive_into(node + step, {});
    const Message later = co_await arrival;
    value = CO_TRY(combine(value, later.header));
  }
  Message message{.header = std::move(value)};
  if (node != 0) {
    co_await messenger_.send(members_.ranks[node - width], route_, message);
  }
  co_return co_await broadcast(0, std::move(message));
}

Task<NamedSums> Group::all_reduce(NamedSums sums) const {
  if (members_.size() == 1) {
    co_return std::move(sums);
  }
  const Bytes totals = co_await all_reduce(wire::encode_sums(sums), add_encoded_sums);
  co_return wire::decode_sums(totals);
}

Task<PayloadsByMember> Group::exchange(std::vector<Buffer> own,
                                       std::shared_ptr<Allocator> memory) const {
  const std::vector<int> peers = others();
  std::vector<Delivery> receives;
  std::vector<Delivery> sends;
  for (const int member : peers) {
    receives.push_back(receive(member, memory));
    sends.push_back(send(member, own));
  }
  PayloadsByMember all(members_.size());
  all[members_.own] = std::move(own);
  for (std::size_t index = 0; index < peers.size(); ++index) {
    Message message = co_await receives[index];
    all[peers[index]] = std::move(message.payloads);
  }
  co_await await_all(std::move(sends));
  co_return std::move(all);
}

Delivery Group::send(int member, std::vector<Buffer> payloads) const {
  return messenger_.send(members_.ranks[member], route_, {.payloads = std::move(payloads)});
}

Delivery Group::send_header(int member, Bytes header) const {
  return messenger_.send(members_.ranks[member], route_, {.header = std::move(header)});
}

Delivery Group::receive_into(int member, std::vector<Buffer> buffers) const {
  return messenger_.receive(members_.ranks[member], route_, {.buffers = std::move(buffers)});
}

Delivery Group::receive(int member, std::shared_ptr<Allocator> memory) const {
  return messenger_.receive(members_.ranks[member], route_, {.allocator = std::move(memory)});
}

std::vector<int> Group::others() const {
  std::vector<int> members;
  for (int step = 1; step < members_.size(); ++step) {
    members.push_back((members_.own + step) % members_.size());
  }
  return members;
}

}  // namespace headrace
