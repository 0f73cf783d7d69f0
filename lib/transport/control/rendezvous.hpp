#pragma once

#include <map>

#include "transport/control/listener.hpp"
#include "transport/rank_info.hpp"
#include "transport/secret.hpp"

namespace headrace::control {

// What a rank holds once its world has formed.
struct Membership {
  int rank = 0;
  Key key;                                // This world's own, once all have met.
  std::vector<Address> addresses;         // Where each rank can be called once rank 0 has left.
  std::map<int, Connection> connections;  // Rank 0 has one to each other rank, and they to it.
  std::optional<Listener> listener;       // At this rank's address. Rank 0 has none.
  // With some other rank, as containers do under Docker's --ipc=host.
  bool shares_memory_across_networks = false;
};

// Brings the ranks together around rank 0. A failure on one is reported by all who have come.
class Rendezvous {
 public:
  // `timeout` covers this call and all exchanges after it. Rank 0 may bring an open lobby.
  static Result<Rendezvous> meet(const RankInfo& rank_info, const Secret& secret, Seconds timeout,
                                 std::optional<Lobby> lobby = {});

  [[nodiscard]] bool on_one_machine() const { return on_one_machine_; }
  [[nodiscard]] const Key& key() const { return membership_.key; }

  // Gives every rank's share in order, or the error that one of them had in place of its own.
  Result<std::vector<Bytes>> exchange(Result<Bytes> share);

  Membership finish() && { return std::move(membership_); }

 private:
  Rendezvous(RankInfo rank_info, const Key& key, Seconds timeout);

  Status open_lobby(std::optional<Lobby> lobby);
  Status call_rank_0(const Secret& secret);
  Status swap_cards();
  Status swap_addresses();
  Result<Bytes> open_listener();
  Result<std::vector<Bytes>> gather(Bytes share);
  Result<std::vector<Bytes>> submit(Bytes share);
  Result<std::optional<Shares>> hear(int peer, Connection& connection);
  Result<bool> admit_callers();
  [[nodiscard]] Status check(const Hello& hello) const;
  void turn_away_latecomers(const Error& cause);
  void tell_all(const Notice& notice);
  void await_news(Deadline deadline);
  [[nodiscard]] Error timed_out(std::string_view reason) const;

  RankInfo rank_info_;
  Seconds timeout_;
  Deadline deadline_;
  Membership membership_;
  bool on_one_machine_ = true;  // Until a card says otherwise.

  std::optional<Listener> lobby_;  // Rank 0's, until everyone has come.
  int hellos_due_;                 // By the largest size that anyone has claimed.
  int hellos_heard_ = 0;
  std::string missing_;  // As rank 0 last told this rank.
};

}  // namespace headrace::control
