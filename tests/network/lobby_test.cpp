// Joining at an address that the host passes on itself.
#include <headrace/world.h>

#include <future>

#include "capi/entry/guard.hpp"
#include "support/testing.hpp"

using namespace headrace;
using namespace headrace::testing;
using capi::adopt;

TEST_CASE("ranks join at the address of rank 0's lobby, once") {
  const char* host = GENERATE(as<const char*>(), nullptr, "127.0.0.1");
  headrace_lobby* lobby = nullptr;
  unwrap(adopt(headrace_lobby_new(host, &lobby)));
  const std::string address = headrace_lobby_address(lobby);
  CHECK(address.starts_with(host == nullptr ? "@" : "127.0.0.1:"));

  headrace_world* first = nullptr;
  CHECK_THAT(message_of(adopt(headrace_world_join_from_lobby(nullptr, 0, lobby, &first))),
             mentions("ranks, not 0"));

  headrace_world* second = nullptr;
  auto other = std::async(std::launch::async, [&] {
    unwrap(adopt(headrace_world_join_at(nullptr, 1, 2, address.c_str(), &second)));
    unwrap(adopt(headrace_world_barrier(second)));
  });
  unwrap(adopt(headrace_world_join_from_lobby(nullptr, 2, lobby, &first)));
  CHECK(headrace_world_rank(first) == 0);
  unwrap(adopt(headrace_world_barrier(first)));
  other.get();

  CHECK_THAT(message_of(adopt(headrace_world_join_from_lobby(nullptr, 2, lobby, &first))),
             mentions("has served already"));
  headrace_lobby_free(lobby);
  headrace_world_free(first);
  headrace_world_free(second);
}
