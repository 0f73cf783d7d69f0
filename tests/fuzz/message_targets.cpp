// What ranks send each other once they have joined.
#include <array>
#include <tuple>

#include "engine/file_listing.hpp"
#include "targets.hpp"
#include "transport/ucx/envelope.hpp"
#include "wire/agreement.hpp"
#include "wire/bundle.hpp"
#include "wire/estimates.hpp"
#include "wire/memory_sources.hpp"
#include "wire/sums.hpp"
#include "wire/timing.hpp"

namespace headrace::fuzz {
namespace {

constexpr int world_size = 4;

Buffer payload() {
  static std::array<float, 6> values{};
  return Buffer::borrow(values.data(), sizeof(values));
}

bool read_envelope(Input input) {
  const Result<ucx::Envelope> envelope =
      ucx::decode_envelope(Bytes(input.begin(), input.end()), world_size);
  if (!envelope.ok()) {
    return false;
  }
  insist(envelope.value().source >= 0 && envelope.value().source < world_size);
  // This reads every byte that the message claims to have.
  flatbuffers::FlatBufferBuilder builder;
  return !ucx::encode_envelope(builder, envelope.value(), envelope.value().message).empty();
}

bool read_bundle(Input input) {
  const Result<Bundle> bundle = wire::decode_bundle(input, {payload()});
  if (!bundle.ok()) {
    return false;
  }
  std::size_t text_bytes = 0;
  for (const LossTerm& term : bundle.value().loss_terms) {
    text_bytes += term.name.size();
  }
  insist(text_bytes <= input.size());
  insist(bundle.value().entries.at(0).tensor.layout.bytes() == payload().size());
  return true;
}

bool read_proposal(Input input) {
  const Result<Proposal> proposal = wire::decode_proposal(input);
  if (!proposal.ok()) {
    return false;
  }
  std::size_t text_bytes = 0;
  for (const auto& [name, value] : proposal.value().terms) {
    text_bytes += name.size() + value.size();
  }
  insist(text_bytes <= input.size());
  return true;
}

bool read_sums(Input input) {
  Result<NamedSums> sums = wire::decode_sums(input);
  if (!sums.ok()) {
    return false;
  }
  for (auto& [name, sum] : sums.value()) {
    sum += ExactSum(sum);
    std::ignore = sum.value();
  }
  return wire::decode_sums(wire::encode_sums(sums.value())).ok();
}

bool read_announcement(Input input) {
  const Result<Announcement> announcement = wire::decode_announcement(input);
  insist(!announcement.ok() || announcement.value().call.size() <= input.size());
  return announcement.ok();
}

bool read_memory_sources(Input input) {
  const Result<std::vector<MemorySource>> sources = wire::decode_sources(input);
  if (!sources.ok()) {
    return false;
  }
  for (const MemorySource& source : sources.value()) {
    insist(static_cast<std::size_t>(source.store) < store_count);  // It is used as an index.
  }
  return wire::decode_sources(wire::encode_sources(sources.value())).ok();
}

bool read_file_listing(Input input) {
  const Result<FileListing> listing = FileListing::decode(Bytes(input.begin(), input.end()));
  if (!listing.ok()) {
    return false;
  }
  const Bytes written = listing.value().encode();
  insist(FileListing::decode(written).value().encode() == written);
  return true;
}

bool read_message(Input input) {
  const std::array accepted{read_envelope(input),           read_bundle(input),
                            read_proposal(input),           read_sums(input),
                            read_announcement(input),       read_memory_sources(input),
                            read_file_listing(input),       wire::decode_estimates(input).ok(),
                            wire::decode_timing(input).ok()};
  return accepted != decltype(accepted){};
}

std::vector<Bytes> make_message_seeds() {
  flatbuffers::FlatBufferBuilder builder;
  const Message message{.header = {1, 2, 3}, .payloads = {payload(), Buffer()}};
  const Layout layout = Layout::make(DType::f32, std::array<std::int64_t, 2>{2, 3}).value();
  const std::string long_name(200, 'n');
  NamedSums sums;
  sums["loss"] += 2.5;
  sums["weight"] += -1e300;
  return {
      ucx::encode_envelope(builder, {.purpose = ucx::Purpose::whole, .source = 1}, message),
      ucx::encode_envelope(builder, {.purpose = ucx::Purpose::offer, .ticket = 7}, message),
      wire::encode_bundle({.micro_batch = 1,
                           .entries = {{1, Tensor{layout, payload()}, true}},
                           .loss_terms = {{long_name, {1}}, {"balance", {2}}}}),
      wire::encode_proposal({.terms = {{"stages", "2"}, {"layers", long_name}},
                             .supplies = {{1, 4, true}},
                             .refusal = Error{Code::config, "no", 1}}),
      wire::encode_sums(sums),
      wire::encode_announcement({{3, 7}, "all_reduce of f32[4]"}),
      wire::encode_sources(std::array{MemorySource{.identity = 9, .rank = 1, .free = 1e9}}),
      FileListing{.path = "model", .is_folder = true, .entries = {{"config.json", {1, 2, 3, 4, 5}}}}
          .encode(),
      wire::encode_estimates({.layers = {{}, {}}, .schedule_text = "text"}),
      wire::encode_timing({.time = 1,
                           .totals = {2, 3},
                           .spans = {{}},
                           .host = "a",
                           .cost = 4,
                           .sent_bytes = {{5, 6}}})};
}

}  // namespace

Target wire_target() { return {"wire", read_message, make_message_seeds}; }

}  // namespace headrace::fuzz
