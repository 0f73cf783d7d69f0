#pragma once

namespace headrace::ucx {

// Makes every later send fail on the TCP sockets that an epoll descriptor watches, directly or
// through other such descriptors. What they have queued still goes out.
void shut_watched_sockets(int epoll);

}  // namespace headrace::ucx
