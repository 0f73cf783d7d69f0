// Addresses and the rendezvous.
#include <array>

#include "media.hpp"
#include "transport/control/watch.hpp"

using namespace headrace;
using namespace headrace::testing;

namespace {

using Joining = std::future<Result<std::unique_ptr<Transport>>>;

Joining start_joining(int rank, int size, const std::string& address, Seconds timeout = patience) {
  return std::async(std::launch::async, join_world, rank, size, address,
                    WorldSettings{timeout, patience, patience});
}

Descriptor call(const std::string& address) {
  return unwrap(control::dial(unwrap(Address::parse(address)), Deadline::after(patience)));
}

// Says one thing to rank 0, as a process that has the secret, and hangs up.
void tell(const std::string& address, const control::Notice& notice) {
  control::Connection connection(call(address), unwrap(control::Key::make(test_secret, "")),
                                 control::Side::caller);
  connection.send(notice);
  REQUIRE(eventually([&] { return connection.shake_hands().ok() && connection.is_trusted(); }));
}

// Rank 1 of two, with a secret and a job of its own.
Result<control::Rendezvous> meet_as(const std::string& address, const char* secret,
                                    const char* job) {
  RankInfo rank_info = unwrap(RankInfo::make(1, 2, address));
  rank_info.job = job;
  return control::Rendezvous::meet(rank_info, {secret, "the test"}, patience);
}

}  // namespace

TEST_CASE("addresses are read, or refused by name", "[joining]") {
  for (const char* text : {"node7:29500", "[::1]:1", "127.0.0.1:65535", "@job:7"}) {
    CHECK(unwrap(Address::parse(text)).text() == text);
  }
  CHECK(unwrap(Address::parse("[::1]:80")).host == "::1");
  for (const char* text : {"", "node", ":80", "node:", "node:0", "node:65536", "node:8o", "@"}) {
    CHECK_THAT(message_of(Address::parse(text)), mentions(fmt::format("\"{}\"", text)));
  }
  CHECK_THAT(message_of(Address::parse("@" + std::string(108, 'x'))), mentions("1 to 107 bytes"));
}

TEST_CASE("a damaged notice is refused without reading past its end", "[joining]") {
  const control::Bytes whole = control::encode_notice(control::Shares{{{1, 2, 3}, {4, 5, 6, 7}}});
  CHECK(std::get<control::Shares>(unwrap(control::decode_notice(whole))).shares[1][3] == 7);
  int refused = 0;
  for (std::size_t index = 0; index < whole.size(); ++index) {
    control::Bytes damaged = whole;
    damaged[index] ^= 0x84U;
    refused += control::decode_notice(damaged).ok() ? 0 : 1;
    damaged = control::Bytes(whole.data(), whole.data() + index);
    CHECK(
        (index + 1 == whole.size() || !control::decode_notice(damaged).ok()));  // But for padding.
  }
  CHECK(refused > 20);
}

TEST_CASE("UCX says what it offers", "[joining]") {
  CHECK_THAT(unwrap(describe_ucx()), mentions("sysv, ") && mentions("tcp"));
}

TEST_CASE("an address serves one world after another", "[joining]") {
  const std::string address = GENERATE(fresh_address(), free_loopback_address());
  const Ranks first = make_ucx_world(2, address);
  const Ranks second = make_ucx_world(3, address);
  first[0]->abort(fail(Code::host, "only the first"));
  second[2]->send(1, 0, make_message(1, {5}));
  CHECK(
      same(unwrap(finish(*second[1], second[1]->receive(2, 0, anywhere()))), make_message(1, {5})));
}

TEST_CASE("ranks that disagree all hear why", "[joining]") {
  const std::string address = fresh_address();
  const auto check_all = [](auto joinings, const char* expected) {
    for (Joining& joining : joinings) {
      CHECK_THAT(message_of(joining.get()), mentions(expected));
    }
  };
  check_all(std::array{start_joining(0, 3, address), start_joining(1, 3, address),
                       start_joining(2, 4, address), start_joining(3, 4, address)},
            "expects a world of 4 ranks but rank 0 expects 3");
  check_all(std::array{start_joining(0, 3, address), start_joining(1, 3, address),
                       start_joining(1, 3, address)},
            "both claim to be rank 1");
}

TEST_CASE("a rank that starts after the world has failed to form hears why", "[joining]") {
  const std::string address = fresh_address();
  Joining first = start_joining(0, 3, address);
  CHECK_THAT(message_of(start_joining(1, 2, address).get()), mentions("a world of 2 ranks"));
  CHECK_THAT(message_of(start_joining(2, 3, address).get()), mentions("a world of 2 ranks"));
  CHECK(first.get().error().code == Code::mismatch);
}

TEST_CASE("whoever gives up first names the missing ranks to all", "[joining]") {
  const std::string address = fresh_address();
  const Seconds brief(1);
  const bool rank_0_is_first = GENERATE(true, false);
  Joining first = start_joining(0, 4, address, rank_0_is_first ? brief : patience);
  Joining second = start_joining(2, 4, address, rank_0_is_first ? patience : brief);
  for (Joining* joining : {&first, &second}) {
    const Error error = joining->get().error();
    CHECK(error.code == Code::timeout);
    CHECK_THAT(error.message, mentions("within 1 s: ranks 1, 3 are missing"));
  }
  CHECK_THAT(message_of(start_joining(1, 2, address, Seconds(0.05)).get()),
             mentions("rank 0 is missing"));
}

TEST_CASE("a busy port is reported on every rank", "[joining]") {
  const Descriptor squatter = unwrap(control::listen_at({.host = "127.0.0.1"}));
  const std::string address = control::own_address(squatter).text();
  CHECK_THAT(message_of(start_joining(0, 2, address).get()), mentions(address + ": it is in use"));
  CHECK_THAT(message_of(start_joining(1, 2, address, Seconds(0.2)).get()),
             mentions("another program may be using that address"));
}

TEST_CASE("junk and silence neither join nor stall", "[joining]") {
  using namespace std::string_view_literals;
  const std::string address = GENERATE(fresh_address(), free_loopback_address());
  Joining first = start_joining(0, 2, address);
  std::vector<Descriptor> strangers;
  for (const std::string_view junk : {"GET / HTTP/1.1\r\n\r\n"sv, "\x08\0\0\0garbage!"sv,
                                      "\0\0\0\0"sv, "\x40\0\0\0half"sv, "\x01"sv}) {
    strangers.push_back(call(address));
    REQUIRE(write(strangers.back().number(), junk.data(), junk.size()) > 0);
  }
  for (int count = 0; count < 100; ++count) {
    strangers.push_back(call(address));
  }
  tell(address, control::Failure{fail(Code::host, "not a rank")});
  tell(address, control::Hello{HEADRACE_VERSION, -1, 2});

  CHECK(unwrap(start_joining(1, 2, address).get())->rank() == 1);
  CHECK(unwrap(first.get())->size() == 2);
}

TEST_CASE("a process with another secret, or of another job, is told so and harms nobody",
          "[joining]") {
  const std::string address = GENERATE(fresh_address(), free_loopback_address());
  Joining first = start_joining(0, 2, address);
  const Error refusal = meet_as(address, "another job's secret", "").error();
  CHECK(refusal.code == Code::mismatch);
  CHECK_THAT(refusal.message, mentions("another secret than rank 1") && mentions("from the test"));
  CHECK_THAT(message_of(meet_as(address, test_secret, "srun 7 0")), mentions("another job"));

  CHECK(unwrap(start_joining(1, 2, address).get())->rank() == 1);
  CHECK(unwrap(first.get())->size() == 2);
}

TEST_CASE("those who wait in vain hear that a caller had another secret", "[joining]") {
  const std::string address = fresh_address();
  Joining first = start_joining(0, 2, address, Seconds(1));
  CHECK_FALSE(meet_as(address, "another job's secret", "").ok());
  CHECK_THAT(message_of(first.get()),
             mentions("rank 1 is missing, and a caller with another secret was turned away"));
}

TEST_CASE("a rank that is pushed out of the lobby calls again", "[joining]") {
  Lobby lobby = unwrap(Lobby::open({.host = "127.0.0.1"}, false));
  Joining second = start_joining(1, 2, lobby.address.text());
  REQUIRE(eventually([&] { return unwrap(control::accept_from(lobby.listener)).has_value(); }));
  const auto first = unwrap(join_from_lobby(std::move(lobby), 2, patient_settings));
  CHECK(unwrap(second.get())->rank() == 1);
}

TEST_CASE("a rank of another version, or one that dies while joining, is named", "[joining]") {
  const std::string address = fresh_address();
  const auto outcome_after = [&](const control::Hello& hello) {
    Joining first = start_joining(0, 2, address);
    tell(address, hello);
    return message_of(first.get());
  };
  CHECK_THAT(outcome_after({"0.0.1", 1, 2}), mentions("rank 1 runs Headrace 0.0.1"));
  CHECK_THAT(outcome_after({HEADRACE_VERSION, 1, 2}), mentions("lost rank 1"));
}

TEST_CASE("a rank that cannot start UCX tells the others", "[joining]") {
  const Medium medium("no-such-transport");
  const std::string address = fresh_address();
  Joining first = start_joining(0, 2, address);
  CHECK_THAT(message_of(start_joining(1, 2, address).get()), mentions("UCX cannot start"));
  CHECK_THAT(message_of(first.get()), mentions("UCX cannot start"));
}
