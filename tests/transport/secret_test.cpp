// Where a job's secret comes from, and how two processes show each other that they have it.
#include "transport/secret.hpp"

#include <sys/socket.h>

#include <future>

#include "support/temporary_folder.hpp"
#include "support/testing.hpp"
#include "transport/control/connection.hpp"
#include "variables.hpp"

using namespace headrace;
using namespace headrace::control;
using namespace headrace::testing;

namespace {

namespace fs = std::filesystem;

constexpr const char* sound_secret = "sixteen bytes, and more";

Result<Secret> secret_from(const Variables& variables, const char* address = "node7:1") {
  return find_secret(environment_of(variables), unwrap(Address::parse(address)));
}

// One end of a handshake, and all that it has said.
struct End {
  explicit End(Side side, const char* secret = sound_secret)
      : handshake(unwrap(Key::make(secret, "")), side) {
    handshake.begin([&](const Notice& notice) { said.push_back(notice); });
  }

  Status hear(const Notice& heard) {
    return handshake.hear(heard, [&](const Notice& notice) { said.push_back(notice); });
  }

  Handshake handshake;
  std::vector<Notice> said;
};

}  // namespace

TEST_CASE("the secret is the variable's, or else the named file's", "[secret]") {
  const TemporaryFolder folder;
  folder.write("secret", "what the file holds\r\n");
  fs::permissions(folder / "secret", fs::perms::owner_read);
  Variables variables{{"HEADRACE_SECRET_FILE", folder / "secret"}, {"HOME", folder.path()}};
  CHECK(unwrap(secret_from(variables)).text == "what the file holds");
  variables["HEADRACE_SECRET"] = sound_secret;
  CHECK(unwrap(secret_from(variables)).text == sound_secret);
  CHECK(folder.names() == std::set<std::string>{"secret"});
}

TEST_CASE("ranks that start together make the user one private secret", "[secret]") {
  const TemporaryFolder home;
  std::vector<std::future<Result<Secret>>> ranks(8);
  for (auto& rank : ranks) {
    rank = std::async(std::launch::async, [&] { return secret_from({{"HOME", home.path()}}); });
  }
  std::set<std::string> secrets;
  for (auto& rank : ranks) {
    secrets.insert(unwrap(rank.get()).text);
  }
  CHECK(secrets.size() == 1);
  CHECK(home.names().size() == 3);
  CHECK(fs::status(home / ".config/headrace/secret").permissions() ==
        (fs::perms::owner_read | fs::perms::owner_write));

  const TemporaryFolder other_home;
  CHECK_FALSE(secrets.contains(unwrap(secret_from({{"HOME", other_home.path()}})).text));
}

TEST_CASE("a missing, short or public secret is refused, and not shown", "[secret]") {
  const TemporaryFolder folder;
  folder.write("public", sound_secret);
  fs::permissions(folder / "public", fs::perms::owner_read | fs::perms::others_read);

  CHECK_THAT(message_of(secret_from({})),
             mentions("the same HEADRACE_SECRET") && mentions("HOME is not"));
  CHECK_THAT(message_of(secret_from({{"HOME", folder / "public"}})), mentions("cannot make"));
  CHECK_THAT(message_of(secret_from({{"HEADRACE_SECRET_FILE", folder / "absent"}})),
             mentions("absent"));
  CHECK_THAT(message_of(secret_from({{"HEADRACE_SECRET_FILE", folder / "public"}})),
             mentions("chmod 600") && !mentions(sound_secret));
  for (const std::string& text : {std::string("hunter2"), std::string(4097, 'x')}) {
    CHECK_THAT(message_of(secret_from({{"HEADRACE_SECRET", text}})),
               mentions("16 to 4096 bytes") && !mentions(text));
  }
  CHECK(secret_from({}, "@only-this-user").ok());
}

TEST_CASE("a proof serves once, and for one side", "[secret]") {
  End callee(Side::callee);
  End caller(Side::caller);
  unwrap(caller.hear(callee.said.at(0)));

  SECTION("both ends have the secret") {
    unwrap(callee.hear(caller.said.at(0)));
    CHECK_FALSE(caller.handshake.is_done());
    unwrap(caller.hear(callee.said.at(1)));
    CHECK((caller.handshake.is_done() && callee.handshake.is_done()));
  }
  SECTION("the caller's proof is repeated to another callee") {
    End other(Side::callee);
    CHECK(other.hear(caller.said.at(0)).error().code == Code::mismatch);
    CHECK(std::holds_alternative<Refusal>(other.said.at(1)));
  }
  SECTION("the callee's words are repeated to another caller") {
    unwrap(callee.hear(caller.said.at(0)));
    End other(Side::caller);
    unwrap(other.hear(callee.said.at(0)));
    CHECK_FALSE(other.hear(callee.said.at(1)).ok());
  }
  SECTION("the caller's proof is echoed") { CHECK_FALSE(caller.hear(caller.said.at(0)).ok()); }
  SECTION("an end skips its proof") {
    CHECK_FALSE(callee.hear(Hello{HEADRACE_VERSION, 1, 2}).ok());
    CHECK_FALSE(caller.hear(Heartbeat{}).ok());
  }
}

TEST_CASE("a stranger is told nothing, and may announce little", "[secret]") {
  std::array<int, 2> ends{};
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  Connection callee(Descriptor(ends.front()), unwrap(Key::make(sound_secret, "")), Side::callee);
  const Descriptor stranger(ends.back());
  callee.send(Failure{fail(Code::host, "for ranks only")});

  std::string heard(4096, '\0');
  CHECK(read(stranger.number(), heard.data(), heard.size()) > 0);
  CHECK_THAT(heard, !mentions("for ranks only") && !mentions(sound_secret));

  REQUIRE(write(stranger.number(), "\x01\x04\0\0", 4) == 4);
  CHECK_THAT(message_of(callee.receive()), mentions("1025 bytes, and the limit is 1024"));
}

TEST_CASE("even a rank may announce only so much", "[secret]") {
  std::array<int, 2> ends{};
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  const Key key = unwrap(Key::make(sound_secret, ""));
  Connection callee(Descriptor(ends.front()), key, Side::callee);
  Connection caller(Descriptor(ends.back()), key, Side::caller);
  unwrap(caller.shake_hands());
  REQUIRE(write(caller.socket().number(), "\x01\0\0\x04", 4) == 4);
  CHECK_THAT(message_of(callee.receive()), mentions("67108865 bytes, and the limit is 67108864"));
}
