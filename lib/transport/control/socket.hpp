// Stream sockets, over TCP or in the abstract Unix namespace. None blocks or survives an exec.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <vector>

#include "transport/address.hpp"
#include "transport/system.hpp"

namespace headrace::control {

// An address as the kernel wants it.
struct SocketAddress {
  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }

  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);
};

Address to_address(const SocketAddress& address);

// Gives at least one.
Result<std::vector<SocketAddress>> resolve(const Address& address);

// The kernel chooses for port 0, and for the bare name "@".
Result<Descriptor> listen_at(const Address& address);

// Empty if nobody is waiting, or if another user was, at a Unix socket, and has been turned away.
Result<std::optional<Descriptor>> accept_from(const Descriptor& listener);

// Starts to connect. Empty if it is clear at once that nobody listens.
Result<std::optional<Descriptor>> start_dialling(const SocketAddress& address);

// Tries until somebody listens, or the deadline passes.
Result<Descriptor> dial(const Address& address, Deadline deadline);

Address own_address(const Descriptor& socket);

// Empty unless the socket is connected.
std::optional<Address> peer_address(const Descriptor& socket);

// Whether both ends of a connection are on this machine.
bool stays_on_machine(const Descriptor& socket);

}  // namespace headrace::control
