// What a rank reads as it joins: a launcher's variables, strangers' bytes and ranks' notices.
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "targets.hpp"
#include "transport/control/cards.hpp"
#include "transport/control/connection.hpp"
#include "transport/launcher.hpp"

namespace headrace::fuzz {
namespace {

using namespace control;

// Lines of NAME=VALUE.
bool read_variables(Input input) {
  std::map<std::string, std::string, std::less<>> variables;
  for (std::string_view text = as_text(input); !text.empty();) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    const std::size_t equals = line.find('=');
    variables.emplace(line.substr(0, equals), line.substr(equals + 1));
  }
  const Result<std::optional<RankInfo>> found = find_launched_rank_info([&](const char* name) {
    const auto variable = variables.find(name);
    return variable == variables.end() ? nullptr : variable->second.c_str();
  });
  if (!found.ok() || !found.value()) {
    return false;
  }
  insist(found.value()->rank >= 0 && found.value()->rank < found.value()->size);
  return true;
}

// Whether the connection is still open afterwards.
bool hear_stranger(Input input, Side side) {
  static const Key key = Key::make("what the fuzzer does not know", "").value();
  std::array<int, 2> ends{};
  insist(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  Connection connection(Descriptor(ends.front()), key, side);
  const Descriptor stranger(ends.back());

  bool is_open = true;
  for (const Input half : {input.first(input.size() / 2), input.subspan(input.size() / 2)}) {
    insist(write(stranger.number(), half.data(), half.size()) == std::ssize(half));
    is_open = is_open && connection.receive().ok();
    insist(!connection.is_trusted());
  }
  return is_open;
}

bool read_notice(Input input) {
  const Result<Notice> notice = decode_notice(input);
  if (notice.ok()) {
    insist(decode_notice(encode_notice(notice.value())).value().index() == notice.value().index());
  }
  return notice.ok();
}

bool read_rendezvous(Input input) {
  hear_stranger(input, Side::callee);
  const std::array accepted{read_variables(input),      hear_stranger(input, Side::caller),
                            read_notice(input),         decode_card(input).ok(),
                            decode_welcome(input).ok(), decode_entry(input).ok()};
  return accepted != decltype(accepted){};
}

// As it goes over a socket.
Bytes framed(const Notice& notice) {
  Bytes bytes = encode_notice(notice);
  bytes.insert(bytes.begin(), {static_cast<std::uint8_t>(bytes.size()), 0, 0, 0});
  return bytes;
}

std::vector<Bytes> make_rendezvous_seeds() {
  std::vector<Bytes> seeds{encode_card({.claim = {7, "a job"}}), encode_welcome({}),
                           encode_entry({"@rank", {1, 2}}), framed(Challenge{})};
  for (const Notice& notice :
       std::vector<Notice>{Challenge{}, Proof{}, control::Refusal{}, Hello{"0.1.0", 1, 2},
                           Waiting{"rank 1 is missing"}, Shares{{{1, 2}, {3}}}, Greeting{1},
                           Heartbeat{}, Departure{{1, 2}}, Failure{{Code::host, "no", 1}}}) {
    seeds.push_back(encode_notice(notice));
  }
  return seeds;
}

}  // namespace

Target rendezvous_target() { return {"rendezvous", read_rendezvous, make_rendezvous_seeds}; }

}  // namespace headrace::fuzz
