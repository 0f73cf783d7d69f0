#include "transport/join.hpp"

#include <cstdlib>

#include "base/open_files.hpp"
#include "transport/launcher.hpp"
#include "transport/ucx_loader.hpp"

namespace headrace {
namespace {

// UCX can abort or hang when it runs out of descriptors, so that must be ruled out beforehand.
std::size_t least_open_files(const Seat& seat) {
  constexpr std::size_t for_ucx_and_the_engine = 32;
  // Any rank may become the hub, with two connections to each other. UCX's TCP takes two more.
  const bool may_use_tcp = !seat.address.is_unix() || secure_getenv("UCX_TLS") != nullptr;
  const std::size_t for_each_peer = may_use_tcp ? 4 : 2;
  return for_ucx_and_the_engine + for_each_peer * seat.size;
}

Result<std::unique_ptr<Transport>> join(const Seat& seat, const WorldSettings& settings,
                                        std::optional<Lobby> lobby = {}) {
  if (seat.size == 1) {
    return std::move(TRY(make_local_world(1)).front());
  }
  if (settings.join_timeout <= Seconds::zero() || settings.peer_timeout <= Seconds::zero()) {
    return fail(Code::config, "the join timeout ({} s) and peer timeout ({} s) must be positive",
                settings.join_timeout.count(), settings.peer_timeout.count());
  }
  TRY(allow_open_files_for_job(seat.size, least_open_files(seat)));
  const Secret secret = TRY(find_secret(secure_getenv, seat.address));
  return TRY(load_ucx_module())->join(seat, secret, settings, std::move(lobby));
}

}  // namespace

Result<std::unique_ptr<Transport>> join_world(int rank, int size, std::string_view address,
                                              const WorldSettings& settings) {
  return join(TRY(Seat::make(rank, size, address)), settings);
}

Result<std::unique_ptr<Transport>> join_from_lobby(Lobby lobby, int size,
                                                   const WorldSettings& settings) {
  const Seat seat = TRY(Seat::make(0, size, lobby.address.text()));
  return join(seat, settings, std::move(lobby));
}

Result<std::unique_ptr<Transport>> join_launched_world(const WorldSettings& settings) {
  const std::optional<Seat> seat = TRY(find_launched_seat(secure_getenv, read_lineage()));
  return join(seat.value_or(Seat()), settings);
}

Result<std::string> describe_ucx() { return TRY(load_ucx_module())->describe(); }

}  // namespace headrace
