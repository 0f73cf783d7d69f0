#include "transport/control/socket.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <thread>

namespace headrace::control {
namespace {

constexpr int socket_flags = SOCK_CLOEXEC | SOCK_NONBLOCK;
constexpr std::size_t unix_name_offset = offsetof(sockaddr_un, sun_path);

Descriptor open_socket(const SocketAddress& address) {
  return Descriptor(socket(address.storage.ss_family, SOCK_STREAM | socket_flags, 0));
}

void switch_on(const Descriptor& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.number(), level, option, &on, sizeof(on));
}

// An abstract socket has no file permissions to keep other users out.
bool is_own_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(socket.number(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

bool finish_dialling(const Descriptor& socket, Deadline deadline) {
  std::array request{pollfd{.fd = socket.number(), .events = POLLOUT}};
  poll_until(request, deadline);
  // While nobody listens, TCP may give a socket the very port that it dials, and join it to itself.
  const std::optional<Address> peer = peer_address(socket);
  return peer && peer->text() != own_address(socket).text();
}

}  // namespace

Address to_address(const SocketAddress& address) {
  if (address.storage.ss_family == AF_UNIX) {
    const auto* name = reinterpret_cast<const char*>(&address.storage) + unix_name_offset;
    const std::size_t size = address.size - unix_name_offset;
    return {.host = size == 0 ? "@" : "@" + std::string(name + 1, size - 1)};
  }
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(address.get(), address.size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  // The port is at the same place in both IP families.
  sockaddr_in start{};
  std::memcpy(&start, &address.storage, sizeof(start));
  return {.host = host.data(), .port = ntohs(start.sin_port)};
}

std::optional<Address> peer_address(const Descriptor& socket) {
  SocketAddress address;
  if (getpeername(socket.number(), address.get(), &address.size) != 0) {
    return std::nullopt;
  }
  return to_address(address);
}

Result<std::vector<SocketAddress>> resolve(const Address& address) {
  if (address.is_unix()) {
    sockaddr_un abstract{.sun_family = AF_UNIX};
    const std::size_t size =
        address.host.copy(abstract.sun_path + 1, sizeof(abstract.sun_path) - 1, 1);
    SocketAddress resolved;
    resolved.size = static_cast<socklen_t>(unix_name_offset + (size == 0 ? 0 : size + 1));
    std::memcpy(&resolved.storage, &abstract, sizeof(abstract));
    return std::vector{resolved};
  }

  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const std::string port = std::to_string(address.port);
  if (const int problem = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &first)) {
    return fail(Code::unavailable, "cannot find the host \"{}\": {}", address.host,
                gai_strerror(problem));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  std::vector<SocketAddress> all;
  for (const addrinfo* found = first; found != nullptr; found = found->ai_next) {
    SocketAddress& resolved = all.emplace_back();
    resolved.size = found->ai_addrlen;
    std::memcpy(&resolved.storage, found->ai_addr, found->ai_addrlen);
  }
  return all;
}

Result<Descriptor> listen_at(const Address& address) {
  const std::vector<SocketAddress> candidates = TRY(resolve(address));
  int problem = 0;
  for (const SocketAddress& candidate : candidates) {
    Descriptor listener = open_socket(candidate);
    if (listener.is_open()) {
      // So that a job can start where the last one has just ended.
      switch_on(listener, SOL_SOCKET, SO_REUSEADDR);
      if (bind(listener.number(), candidate.get(), candidate.size) == 0 &&
          listen(listener.number(), SOMAXCONN) == 0) {
        return listener;
      }
    }
    problem = errno;
    if (problem == EADDRINUSE) {
      return fail(Code::unavailable,
                  "cannot listen at {}: it is in use, by another program or a second rank 0",
                  address.text());
    }
  }
  return fail(Code::unavailable, "cannot listen at {}: {}", address.text(),
              describe_errno(problem));
}

Result<std::optional<Descriptor>> accept_from(const Descriptor& listener) {
  SocketAddress caller;
  Descriptor socket(accept4(listener.number(), caller.get(), &caller.size, socket_flags));
  if (!socket.is_open()) {
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
      return fail(Code::unavailable, "cannot accept a connection: {}", describe_errno(errno));
    }
    return std::optional<Descriptor>();
  }
  if (caller.storage.ss_family != AF_UNIX) {
    switch_on(socket, IPPROTO_TCP, TCP_NODELAY);
  } else if (!is_own_user(socket)) {
    return std::optional<Descriptor>();
  }
  return std::optional(std::move(socket));
}

Result<std::optional<Descriptor>> start_dialling(const SocketAddress& address) {
  Descriptor socket = open_socket(address);
  if (!socket.is_open() ||
      (connect(socket.number(), address.get(), address.size) != 0 && errno != EINPROGRESS)) {
    const int problem = errno;
    if (problem == ECONNREFUSED || problem == EAGAIN) {
      return std::optional<Descriptor>();
    }
    return fail(Code::unavailable, "cannot connect to {}: {}", to_address(address).text(),
                describe_errno(problem));
  }
  if (address.storage.ss_family != AF_UNIX) {
    switch_on(socket, IPPROTO_TCP, TCP_NODELAY);
  } else if (!is_own_user(socket)) {
    return fail(Code::unavailable, "{} belongs to another user", to_address(address).text());
  }
  return std::optional(std::move(socket));
}

Result<Descriptor> dial(const Address& address, Deadline deadline) {
  // One of a host's addresses may swallow packets while another works.
  constexpr Seconds longest_attempt(5);
  constexpr Seconds longest_pause(0.1);
  const std::vector<SocketAddress> candidates = TRY(resolve(address));
  for (Seconds pause(0.001); !deadline.passed(); pause = std::min(2 * pause, longest_pause)) {
    std::size_t unusable = 0;
    for (const SocketAddress& candidate : candidates) {
      Result<std::optional<Descriptor>> socket = start_dialling(candidate);
      if (!socket.ok()) {
        if (++unusable == candidates.size()) {
          return socket.error();
        }
      } else if (socket.value() &&
                 finish_dialling(*socket.value(),
                                 std::min(deadline, Deadline::after(longest_attempt)))) {
        return std::move(*socket.value());
      }
    }
    std::this_thread::sleep_for(std::min(pause, deadline.remaining()));
  }
  return fail(Code::timeout, "nobody listens at {}", address.text());
}

Address own_address(const Descriptor& socket) {
  SocketAddress address;
  getsockname(socket.number(), address.get(), &address.size);
  return to_address(address);
}

bool stays_on_machine(const Descriptor& socket) {
  const Address own = own_address(socket);
  const Address peer = peer_address(socket).value_or(Address());
  return own.is_unix() || own.host == peer.host || peer.is_loopback();
}

}  // namespace headrace::control
