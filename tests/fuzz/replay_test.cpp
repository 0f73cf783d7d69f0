// Runs the fuzzers' seeds in the ordinary builds. An input that has found a fault belongs with
// them, under a name that begins with "refused-" if the right answer to it is an error.
#include <filesystem>

#include "base/file.hpp"
#include "support/testing.hpp"
#include "targets.hpp"
#include "transport/ucx/envelope.hpp"
#include "wire/agreement.hpp"
#include "wire/agreement_generated.h"
#include "wire/decode.hpp"

using namespace headrace;
using namespace headrace::testing;

TEST_CASE("each target accepts its seeds, and survives their being cut short") {
  constexpr std::uint64_t largest_seed = 4096;
  for (const fuzz::Target& target : fuzz::all_targets()) {
    std::vector<fuzz::Bytes> seeds = target.make_seeds();
    std::vector<fuzz::Bytes> refused;
    std::error_code absent;
    for (const auto& file :
         std::filesystem::directory_iterator(fmt::format("seeds/{}", target.name), absent)) {
      const std::string text = unwrap(read_whole_file(file.path(), largest_seed));
      const bool is_sound = !file.path().filename().string().starts_with("refused-");
      (is_sound ? seeds : refused).emplace_back(text.begin(), text.end());
    }
    CAPTURE(target.name);
    REQUIRE_FALSE(seeds.empty());
    for (const fuzz::Bytes& seed : seeds) {
      CAPTURE(fuzz::as_text(seed));
      const fuzz::Bytes half(seed.begin(), seed.begin() + std::ssize(seed) / 2);
      target.run(half);
      CHECK(target.run(seed));
    }
    for (const fuzz::Bytes& seed : refused) {
      CAPTURE(fuzz::as_text(seed));
      CHECK_FALSE(target.run(seed));
    }
  }
}

TEST_CASE("a message cannot unpack into more than itself by repeating one string") {
  flatbuffers::FlatBufferBuilder builder;
  const auto text = builder.CreateString(std::string(1000, 'x'));
  const std::vector terms(1000, wire::agreement::CreateTerm(builder, text, text));
  const std::vector<wire::agreement::Supply> supplies;
  const fuzz::Bytes message =
      wire::encode(builder, wire::agreement::CreateProposalDirect(builder, 0, &terms, &supplies));
  CHECK_THAT(message_of(wire::decode_proposal(message)), mentions("strings overlap"));
}

TEST_CASE("an offer of more than a message may hold is refused") {
  const auto is_accepted = [](const Message& message) {
    flatbuffers::FlatBufferBuilder builder;
    const ucx::Envelope offer{.purpose = ucx::Purpose::offer};
    return ucx::decode_envelope(ucx::encode_envelope(builder, offer, message), 1).ok();
  };
  std::byte never_read{};
  constexpr std::size_t largest_tensor = std::size_t{1} << 46U;
  CHECK(is_accepted({.payloads = {Buffer::borrow(&never_read, largest_tensor)}}));
  CHECK_FALSE(is_accepted({.payloads = {Buffer::borrow(&never_read, largest_tensor + 1)}}));
  CHECK_FALSE(is_accepted({.payloads = std::vector<Buffer>(Message::max_payloads + 1)}));
  CHECK_FALSE(is_accepted({.header = fuzz::Bytes(Message::max_header_bytes + 1)}));
}
