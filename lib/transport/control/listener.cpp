#include "transport/control/listener.hpp"

#include <algorithm>

#include "transport/control/socket.hpp"

namespace headrace::control {
namespace {

constexpr std::size_t spare_room = 64;

}  // namespace

Listener::Listener(Descriptor socket, const Key& key, int world_size)
    : socket_(std::move(socket)), key_(key), room_(spare_room + world_size) {}

Address Listener::address() const { return own_address(socket_); }

void Listener::add_requests(std::vector<pollfd>& requests) const {
  requests.push_back(readable(socket_.number()));
  for (const Connection& stranger : strangers_) {
    requests.push_back(stranger.request());
  }
}

Result<std::vector<Listener::Caller>> Listener::admit() {
  std::vector<Caller> callers;
  for (Connection& stranger : std::exchange(strangers_, {})) {
    hear(std::move(stranger), callers);
  }
  // Few at a time, so that a flood neither keeps the owner from its deadline, nor pushes a rank out
  // before it has been heard again.
  for (std::size_t count = 0; count < spare_room / 4; ++count) {
    Result<std::optional<Descriptor>> socket = accept_from(socket_);
    if (!socket.ok() && drop_a_stranger()) {
      continue;
    }
    if (!socket.ok()) {
      return socket.error();
    }
    if (!socket.value()) {
      break;
    }
    hear(Connection(std::move(*socket.value()), key_, Side::callee), callers);
  }
  return callers;
}

void Listener::hear(Connection stranger, std::vector<Caller>& callers) {
  Result<std::optional<Notice>> heard = stranger.receive();
  if (!heard.ok()) {
    has_met_another_key_ |= heard.error().code == Code::mismatch;
  } else if (heard.value()) {
    callers.push_back({std::move(stranger), std::move(*heard.value())});
  } else {
    strangers_.push_back(std::move(stranger));
  }
  if (strangers_.size() > room_) {
    drop_a_stranger();
  }
}

// Whether there was one. A caller that has shown the key is safe.
bool Listener::drop_a_stranger() {
  const auto oldest = std::ranges::find_if_not(strangers_, &Connection::is_trusted);
  if (oldest == strangers_.end()) {
    return false;
  }
  strangers_.erase(oldest);
  return true;
}

}  // namespace headrace::control
