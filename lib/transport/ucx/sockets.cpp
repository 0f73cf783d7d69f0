#include "transport/ucx/sockets.hpp"

#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <fstream>
#include <string>

namespace headrace::ucx {
namespace {

bool is_tcp_socket(int descriptor) {
  int protocol = 0;
  socklen_t size = sizeof(protocol);
  return getsockopt(descriptor, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) == 0 &&
         protocol == IPPROTO_TCP;
}

}  // namespace

// The kernel lists each watched descriptor after the word "tfd:".
void shut_watched_sockets(int epoll) {
  std::ifstream description(fmt::format("/proc/self/fdinfo/{}", epoll));
  for (std::string word; description >> word;) {
    int watched = -1;
    if (word != "tfd:" || !(description >> watched)) {
      continue;
    }
    if (is_tcp_socket(watched)) {
      shutdown(watched, SHUT_WR);
    } else {
      shut_watched_sockets(watched);
    }
  }
}

}  // namespace headrace::ucx
