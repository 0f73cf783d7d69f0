#include "transport/control/rendezvous.hpp"

#include <algorithm>
#include <thread>

#include "transport/control/socket.hpp"

namespace headrace::control {
namespace {

// How long rank 0 keeps telling ranks that start late why the world failed to form.
constexpr Seconds latecomer_grace(3);

// Telling every rank of every arrival would take a million notices for a thousand ranks.
constexpr Seconds report_interval(0.1);

// "rank 2 is missing", or "ranks 2, 5 are missing".
std::string name_missing(const std::vector<std::optional<Bytes>>& shares) {
  constexpr int most_named = 16;
  std::string names;
  int count = 0;
  for (std::size_t rank = 0; rank < shares.size(); ++rank) {
    if (!shares[rank] && ++count <= most_named) {
      names += fmt::format("{}{}", count == 1 ? "" : ", ", rank);
    }
  }
  if (count > most_named) {
    names += fmt::format(" and {} more", count - most_named);
  }
  return count == 1 ? fmt::format("rank {} is missing", names)
                    : fmt::format("ranks {} are missing", names);
}

// Whether the handshake ended before the deadline.
Result<bool> shake_hands(Connection& connection, Deadline deadline) {
  while (true) {
    TRY(connection.shake_hands());
    std::array request{connection.request()};
    if (connection.is_trusted() || !poll_until(request, deadline)) {
      return connection.is_trusted();
    }
  }
}

}  // namespace

Rendezvous::Rendezvous(RankInfo rank_info, const Key& key, Seconds timeout)
    : rank_info_(std::move(rank_info)),
      timeout_(timeout),
      deadline_(Deadline::after(timeout)),
      membership_{.rank = rank_info_.rank, .key = key},
      hellos_due_(rank_info_.size - 1) {}

Result<Rendezvous> Rendezvous::meet(const RankInfo& rank_info, const Secret& secret,
                                    Seconds timeout, std::optional<Lobby> lobby) {
  Rendezvous rendezvous(rank_info, TRY(Key::make(secret.text, rank_info.job)), timeout);
  TRY(rank_info.rank == 0 ? rendezvous.open_lobby(std::move(lobby))
                          : rendezvous.call_rank_0(secret));
  TRY(rendezvous.swap_cards());
  TRY(rendezvous.swap_addresses());
  return rendezvous;
}

Result<std::vector<Bytes>> Rendezvous::exchange(Result<Bytes> share) {
  Result<std::vector<Bytes>> all = [&]() -> Result<std::vector<Bytes>> {
    Bytes own = TRY(std::move(share));
    return rank_info_.rank == 0 ? gather(std::move(own)) : submit(std::move(own));
  }();
  if (all.ok()) {
    return all;
  }
  const Error cause = all.error().from_rank(rank_info_.rank);
  tell_all(Failure{cause});
  turn_away_latecomers(cause);
  return cause;
}

Status Rendezvous::open_lobby(std::optional<Lobby> lobby) {
  if (!lobby) {
    lobby = TRY(Lobby::open(rank_info_.address, rank_info_.spans_machines));
  }
  lobby_.emplace(std::move(lobby->listener), key(), rank_info_.size);
  return {};
}

Status Rendezvous::call_rank_0(const Secret& secret) {
  constexpr Seconds pause(0.1);
  std::string_view trouble = "rank 0 is missing: nobody listens there";
  while (true) {
    Result<Descriptor> dialled = dial(rank_info_.address, deadline_);
    if (!dialled.ok()) {
      return dialled.error().code == Code::timeout ? timed_out(trouble) : dialled.error();
    }
    Connection connection(std::move(dialled).value(), key(), Side::caller);
    const Result<bool> trusted = shake_hands(connection, deadline_);
    if (trusted.ok() && trusted.value()) {
      connection.send(Hello{HEADRACE_VERSION, rank_info_.rank, rank_info_.size});
      membership_.connections.emplace(0, std::move(connection));
      return {};
    }
    if (!trusted.ok() && trusted.error().code == Code::mismatch) {
      return fail(Code::mismatch,
                  "cannot join at {}: rank 0 there has another secret than rank {}, or belongs to "
                  "another job. All ranks need the same secret, and this one's is from {}",
                  rank_info_.address.text(), rank_info_.rank, secret.source);
    }
    // Or else a crowd of strangers has pushed this rank out of the lobby, so it tries again.
    trouble = "rank 0 does not answer; another program may be using that address";
    std::this_thread::sleep_for(std::min(pause, deadline_.remaining()));
  }
}

Status Rendezvous::swap_cards() {
  const Card own{.beside_rank_0 = rank_info_.rank == 0 ||
                                  stays_on_machine(membership_.connections.at(0).socket()),
                 .nonce = Key::make_nonce(),
                 .namespaces = Namespaces::own()};
  const std::vector<Bytes> cards = TRY(exchange(encode_card(own)));
  for (const Bytes& bytes : cards) {
    const Card card = TRY(decode_card(bytes));
    on_one_machine_ &= card.beside_rank_0;
    membership_.shares_memory_across_networks |= card.namespaces.ipc == own.namespaces.ipc &&
                                                 card.namespaces.network != own.namespaces.network;
  }
  membership_.key = key().for_world(TRY(decode_card(cards.front())).nonce);
  return {};
}

Status Rendezvous::swap_addresses() {
  const std::vector<Bytes> all = TRY(exchange(rank_info_.rank == 0 ? Bytes() : open_listener()));
  Address rank_0 = rank_info_.address;
  if (rank_info_.rank != 0) {
    rank_0 = peer_address(membership_.connections.at(0).socket()).value_or(rank_0);
  }
  membership_.addresses = {rank_0};
  for (const Bytes& text : std::span(all).subspan(1)) {
    Address address = TRY(Address::parse(std::string(text.begin(), text.end())));
    if (address.host == address.on_every_interface().host) {
      address.host = rank_0.host;
    }
    membership_.addresses.push_back(std::move(address));
  }
  return {};
}

// Gives its address.
Result<Bytes> Rendezvous::open_listener() {
  // The interface that reaches rank 0 is the best guess at one that the other ranks can reach. If
  // that is loopback, they will call this rank wherever they call rank 0.
  Address place{.host = on_one_machine_ ? "@"
                                        : own_address(membership_.connections.at(0).socket()).host};
  if (place.is_loopback()) {
    place = place.on_every_interface();
  }
  membership_.listener.emplace(TRY(listen_at(place)), key(), rank_info_.size);
  const std::string address = membership_.listener->address().text();
  return Bytes(address.begin(), address.end());
}

Result<std::vector<Bytes>> Rendezvous::gather(Bytes share) {
  std::vector<std::optional<Bytes>> shares(rank_info_.size);
  shares.front() = std::move(share);
  bool has_news = false;
  Deadline next_report = Deadline::after(report_interval);
  while (true) {
    has_news |= TRY(admit_callers());
    for (auto& [peer, connection] : membership_.connections) {
      std::optional<Shares> heard = TRY(hear(peer, connection));
      if (heard && heard->shares.size() == 1) {
        shares[peer] = std::move(heard->shares.front());
        has_news = true;
      }
    }
    if (std::ranges::all_of(shares, &std::optional<Bytes>::has_value)) {
      break;
    }
    const std::string_view hint = lobby_ && lobby_->has_met_another_key()
                                      ? ", and a caller with another secret was turned away"
                                      : "";
    if (deadline_.passed()) {
      return timed_out(name_missing(shares).append(hint));
    }
    if (has_news && next_report.passed()) {
      tell_all(Waiting{name_missing(shares).append(hint)});
      has_news = false;
      next_report = Deadline::after(report_interval);
    }
    await_news(has_news ? std::min(deadline_, next_report) : deadline_);
  }

  // Closed before anyone is let go, so that the address is free for whatever they do next.
  lobby_.reset();
  Shares all;
  for (std::optional<Bytes>& each : shares) {
    all.shares.push_back(std::move(*each));
  }
  tell_all(all);
  for (auto& [peer, connection] : membership_.connections) {
    connection.flush(deadline_);
  }
  return std::move(all.shares);
}

Result<std::vector<Bytes>> Rendezvous::submit(Bytes share) {
  tell_all(Shares{{std::move(share)}});
  missing_ = "rank 0 has stopped answering";
  while (true) {
    std::optional<Shares> heard = TRY(hear(0, membership_.connections.at(0)));
    if (heard && std::cmp_equal(heard->shares.size(), rank_info_.size)) {
      return std::move(heard->shares);
    }
    if (deadline_.passed()) {
      return timed_out(missing_);
    }
    await_news(deadline_);
  }
}

Result<std::optional<Shares>> Rendezvous::hear(int peer, Connection& connection) {
  while (true) {
    Result<std::optional<Notice>> heard = connection.receive();
    if (!heard.ok()) {
      const std::string context =
          fmt::format("cannot join at {}: lost rank {}", rank_info_.address.text(), peer);
      return Error{Code::peer, heard.error().within(context).message, peer};
    }
    if (!heard.value()) {
      return std::optional<Shares>();
    }
    Notice& notice = *heard.value();
    if (auto* shares = std::get_if<Shares>(&notice)) {
      return std::optional(std::move(*shares));
    }
    if (const auto* failure = std::get_if<Failure>(&notice)) {
      return failure->cause;
    }
    if (const auto* waiting = std::get_if<Waiting>(&notice)) {
      missing_ = waiting->missing;
    }
  }
}

// Whether any rank has come.
Result<bool> Rendezvous::admit_callers() {
  if (!lobby_) {
    return false;
  }
  const int heard_before = hellos_heard_;
  Status verdict;
  std::vector<Listener::Caller> callers = TRY(lobby_->admit());
  for (auto& [connection, first_words] : callers) {
    const auto* hello = std::get_if<Hello>(&first_words);
    if (hello == nullptr || hello->rank < 1 || hello->rank >= hello->size) {
      continue;
    }
    ++hellos_heard_;
    hellos_due_ = std::max(hellos_due_, hello->size - 1);
    if (verdict.ok()) {
      verdict = check(*hello);
    }
    if (verdict.ok()) {
      membership_.connections.emplace(hello->rank, std::move(connection));
    } else {
      connection.send(Failure{verdict.error().from_rank(0)});
    }
  }
  TRY(std::move(verdict));
  return hellos_heard_ != heard_before;
}

Status Rendezvous::check(const Hello& hello) const {
  if (hello.version != HEADRACE_VERSION) {
    return fail(Code::mismatch, "rank {} runs Headrace {} but rank 0 runs {}", hello.rank,
                hello.version, HEADRACE_VERSION);
  }
  if (hello.size != rank_info_.size) {
    return fail(Code::mismatch, "rank {} expects a world of {} ranks but rank 0 expects {}",
                hello.rank, hello.size, rank_info_.size);
  }
  if (membership_.connections.contains(hello.rank)) {
    return fail(Code::mismatch, "two processes at {} both claim to be rank {}",
                rank_info_.address.text(), hello.rank);
  }
  return {};
}

void Rendezvous::turn_away_latecomers(const Error& cause) {
  membership_.connections.clear();
  const Deadline end = std::min(deadline_, Deadline::after(latecomer_grace));
  while (lobby_ && hellos_heard_ < hellos_due_ && !end.passed()) {
    await_news(end);
    Result<std::vector<Listener::Caller>> callers = lobby_->admit();
    if (!callers.ok()) {
      return;
    }
    for (auto& [connection, first_words] : callers.value()) {
      if (std::holds_alternative<Hello>(first_words)) {
        ++hellos_heard_;
        connection.send(Failure{cause});
      }
    }
  }
}

void Rendezvous::tell_all(const Notice& notice) {
  for (auto& [peer, connection] : membership_.connections) {
    connection.send(notice);
  }
}

void Rendezvous::await_news(Deadline deadline) {
  std::vector<pollfd> requests;
  if (lobby_) {
    lobby_->add_requests(requests);
  }
  for (const auto& [peer, connection] : membership_.connections) {
    requests.push_back(connection.request());
  }
  poll_until(requests, deadline);
}

Error Rendezvous::timed_out(std::string_view reason) const {
  return fail(Code::timeout, "the world of {} ranks at {} did not form within {:g} s: {}",
              rank_info_.size, rank_info_.address.text(), timeout_.count(), reason);
}

}  // namespace headrace::control
