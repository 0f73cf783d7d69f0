#include "transport/control/watch.hpp"

#include <algorithm>
#include <cmath>

#include "base/signals_blocked.hpp"
#include "transport/control/socket.hpp"

namespace headrace::control {
namespace {

// How long a rank that leaves tries to get its last words out.
constexpr Seconds parting_time(1);

// A beat a second, but never so few that one late beat matters.
int count_beats(Seconds peer_timeout) {
  return static_cast<int>(std::clamp(std::ceil(peer_timeout.count()), 10.0, 1e9));
}

}  // namespace

Watch::Watch(Membership membership, Seconds peer_timeout, Bell bell, Observer observer)
    : rank_(membership.rank),
      key_(membership.key),
      addresses_(std::move(membership.addresses)),
      peer_timeout_(peer_timeout),
      beats_a_timeout_(count_beats(peer_timeout)),
      beat_interval_(peer_timeout / beats_a_timeout_),
      bell_(std::move(bell)),
      observer_(std::move(observer)),
      listener_(std::move(membership.listener)),
      present_(addresses_.size(), true) {
  for (auto& [peer, connection] : membership.connections) {
    links_.push_back({peer, std::move(connection)});
  }
  const SignalsBlocked signals_blocked;
  thread_ = std::thread([this] {
    try {
      run();
    } catch (const std::exception& problem) {
      observer_.on_failure(announce(Error{Code::internal, problem.what()}.from_rank(rank_)));
    }
  });
}

Watch::~Watch() {
  {
    const std::scoped_lock lock(mutex_);
    leaving_ = true;
  }
  bell_.ring();
  thread_.join();
}

Error Watch::announce(const Error& cause) {
  const std::scoped_lock lock(mutex_);
  note_failure(cause);
  bell_.ring();
  return *failure_;
}

void Watch::run() {
  Deadline next_beat = Deadline::after(beat_interval_);
  std::unique_lock lock(mutex_);
  for (serve(); !leaving_; serve()) {
    if (next_beat.passed()) {
      beat();
      // Lateness must not add up over a timeout's beats, nor be made up for in a burst.
      next_beat = std::max(Deadline::after(beat_interval_, next_beat.time()),
                           Deadline::after(beat_interval_ / 2));
    }
    const std::optional<Error> failure = failure_;
    const std::vector<int> departures = std::exchange(unreported_departures_, {});
    std::vector<pollfd> awaited = requests();
    lock.unlock();

    // A rank that fails and then leaves must be reported for its failure.
    if (failure) {
      observer_.on_failure(*failure);
    } else {
      std::ranges::for_each(departures, std::cref(observer_.on_departure));
    }
    sleep(std::move(awaited), next_beat, lock);
  }
  leave(lock);
}

void Watch::leave(std::unique_lock<std::mutex>& lock) {
  const Deadline patience = Deadline::after(parting_time);
  // A new link holds a failure back until its handshake ends. A mere departure shows by itself.
  const auto is_new = [&](const Link& link) {
    return present_[link.peer] && !link.connection.is_trusted();
  };
  while (failure_ && std::ranges::any_of(links_, is_new) && !patience.passed()) {
    std::vector<pollfd> awaited = requests();
    lock.unlock();
    sleep(std::move(awaited), patience, lock);
    serve();
  }

  tell_all(Departure{rank_});
  for (Link& link : links_) {
    link.connection.flush(patience);
  }
}

// Takes the lock on waking. Only this thread adds or removes links, so they still match `awaited`.
void Watch::sleep(std::vector<pollfd> awaited, Deadline deadline,
                  std::unique_lock<std::mutex>& lock) {
  poll_until(awaited, deadline);
  bell_.silence();
  lock.lock();
  auto request = awaited.begin();
  for (Link& link : links_) {
    link.may_have_news = request->revents != 0;
    ++request;
  }
}

void Watch::serve() {
  hear_links();
  // Even while rank 0 is the hub, or strangers could fill the queue before a rank needs it.
  if (listener_) {
    admit_callers();
  }
  if (!present_.front()) {
    hear_links();
    link_with_hub();
  }
}

void Watch::hear_links() {
  for (auto link = links_.begin(); link != links_.end();) {
    // Asking every link at every heartbeat would keep the hub of a large world busy.
    const Status heard = link->may_have_news ? hear(*link) : Status();
    if (heard.ok()) {
      ++link;
      continue;
    }
    const int peer = link->peer;
    const bool answered = link->answered;
    link = links_.erase(link);
    if (!present_[peer] || (!answered && is_linked(peer))) {
      continue;
    }
    if (answered) {
      note_loss(peer, heard.error().message);
    } else {
      note_departure(peer);  // It went at the same time as the hub, which could not pass that on.
    }
  }
}

Status Watch::hear(Link& link) {
  while (const std::optional<Notice> notice = TRY(link.connection.receive())) {
    link.answered = true;
    link.silent_beats = 0;
    if (const auto* departure = std::get_if<Departure>(&*notice)) {
      note_departure(departure->rank);
    } else if (const auto* failure = std::get_if<Failure>(&*notice)) {
      note_failure(failure->cause);
    }
  }
  return {};
}

void Watch::admit_callers() {
  Result<std::vector<Listener::Caller>> callers = listener_->admit();
  if (!callers.ok()) {
    listener_.reset();
    note_failure(callers.error().from_rank(rank_));
    return;
  }
  for (auto& [connection, first_words] : callers.value()) {
    const auto* greeting = std::get_if<Greeting>(&first_words);
    if (greeting != nullptr && is_peer(greeting->rank)) {
      links_.push_back({greeting->rank, std::move(connection)});
      links_.back().connection.send(Heartbeat{});
      brief(links_.back());
    }
  }
}

void Watch::link_with_hub() {
  bool is_hub = true;
  for (int peer = 0; std::cmp_less(peer, present_.size()) && is_hub; ++peer) {
    if (peer != rank_ && present_[peer] && !is_linked(peer)) {
      call(peer);
    }
    is_hub = peer >= rank_ || !present_[peer];
  }
}

void Watch::call(int peer) {
  Result<std::optional<Descriptor>> socket = [&]() -> Result<std::optional<Descriptor>> {
    return start_dialling(TRY(resolve(addresses_[peer])).front());
  }();
  if (!socket.ok()) {
    note_loss(peer, socket.error().message);
  } else if (!socket.value()) {
    note_departure(peer);
  } else {
    links_.push_back(
        {peer, Connection(std::move(*socket.value()), key_, Side::caller), /*answered=*/false});
    links_.back().connection.send(Greeting{rank_});
    brief(links_.back());
  }
}

// Repeats all news on a new link, since the old hub may have left without passing it on.
void Watch::brief(Link& link) {
  if (failure_) {
    link.connection.send(Failure{*failure_});
    return;
  }
  for (int rank = 0; std::cmp_less(rank, present_.size()); ++rank) {
    if (!present_[rank]) {
      link.connection.send(Departure{rank});
    }
  }
}

// Silence is counted in this rank's own beats, not read from the clock, so that a job which is
// suspended as a whole and then resumed blames nobody. The last beat is left for spreading the
// news.
void Watch::beat() {
  tell_all(Heartbeat{});
  for (Link& link : links_) {
    if (++link.silent_beats >= beats_a_timeout_ - 1 && present_[link.peer]) {
      note_loss(link.peer, fmt::format("no heartbeat within {:g} s", peer_timeout_.count()));
    }
  }
}

void Watch::note_departure(int rank) {
  if (is_peer(rank) && present_[rank]) {
    present_[rank] = false;
    unreported_departures_.push_back(rank);
    tell_all(Departure{rank});
  }
}

void Watch::note_failure(const Error& cause) {
  if (!failure_) {
    failure_ = cause;
    tell_all(Failure{cause});
  }
}

void Watch::note_loss(int rank, std::string_view how) {
  present_[rank] = false;
  note_failure({Code::peer, fmt::format("rank {} was lost: {}", rank, how), rank});
}

void Watch::tell_all(const Notice& notice) {
  for (Link& link : links_) {
    link.connection.send(notice);
  }
}

bool Watch::is_linked(int peer) const {
  return std::ranges::any_of(links_, [&](const Link& link) { return link.peer == peer; });
}

bool Watch::is_peer(int rank) const {
  return rank >= 0 && std::cmp_less(rank, present_.size()) && rank != rank_;
}

std::vector<pollfd> Watch::requests() const {
  std::vector<pollfd> all;
  for (const Link& link : links_) {
    all.push_back(link.connection.request());
  }
  all.push_back(bell_.request());
  if (listener_) {
    listener_->add_requests(all);
  }
  return all;
}

}  // namespace headrace::control
