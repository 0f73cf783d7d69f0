#include "transport/rank_info.hpp"

#include "transport/control/socket.hpp"
#include "transport/delivery.hpp"

namespace headrace {

Result<RankInfo> RankInfo::make(int rank, int size, std::string_view address) {
  TRY(check_world_size(size));
  TRY(check_peer(rank, size));
  const bool needs_no_address = size == 1 && address.empty();
  return RankInfo{rank, size, needs_no_address ? Address() : TRY(Address::parse(address))};
}

Result<Lobby> Lobby::open(const Address& address, bool spans_machines) {
  Address place = address;
  if (spans_machines && !address.is_loopback()) {
    // Debian resolves a machine's own name to loopback, where no other machine would find it.
    const Address resolved = control::to_address(TRY(control::resolve(address)).front());
    if (resolved.is_loopback()) {
      place = resolved.on_every_interface();
    }
  }
  Descriptor listener = TRY(control::listen_at(place));
  Address chosen = control::own_address(listener);
  if (!address.is_unix()) {
    chosen.host = address.host;
  }
  return Lobby{std::move(listener), std::move(chosen)};
}

}  // namespace headrace
