#include "transport/ucx/envelope.hpp"

#include <algorithm>
#include <numeric>

#include "tensor/layout.hpp"
#include "transport/delivery.hpp"
#include "wire/decode.hpp"

namespace headrace::ucx {
namespace {

auto pack_contents(flatbuffers::FlatBufferBuilder& builder, const Message& message,
                   std::span<const std::uint64_t> sizes) {
  const std::size_t total = std::accumulate(sizes.begin(), sizes.end(), message.header.size());
  std::uint8_t* next = nullptr;
  const auto contents = builder.CreateUninitializedVector(total, &next);
  next = std::ranges::copy(message.header, next).out;
  for (const Buffer& payload : message.payloads) {
    next = std::copy_n(reinterpret_cast<const std::uint8_t*>(payload.data()), payload.size(), next);
  }
  return contents;
}

Result<Message> unpack_contents(const Envelope& envelope, const Buffer& contents) {
  const auto too_short = [&] {
    return fail(Code::peer, "rank {} sent an envelope with less in it than it says",
                envelope.source);
  };
  std::size_t used = envelope.header_size;
  if (used > contents.size()) {
    return too_short();
  }
  const std::span header = contents.as<const std::uint8_t>().first(used);
  Message message{.header = {header.begin(), header.end()}};
  message.payloads.reserve(envelope.payload_sizes.size());
  for (const std::uint64_t size : envelope.payload_sizes) {
    if (size > contents.size() - used) {
      return too_short();
    }
    message.payloads.push_back(contents.slice(used, size));
    used += size;
  }
  return message;
}

}  // namespace

std::vector<std::uint8_t> encode_envelope(flatbuffers::FlatBufferBuilder& builder,
                                          const Envelope& envelope, const Message& message) {
  const std::vector<std::uint64_t> sizes = payload_sizes(message);
  flatbuffers::Offset<flatbuffers::Vector<std::uint8_t>> contents;
  if (envelope.purpose == Purpose::whole) {
    contents = pack_contents(builder, message, sizes);
  }
  return wire::encode(
      builder, wire::CreateEnvelope(builder, envelope.purpose, envelope.source, envelope.sequence,
                                    envelope.ticket, envelope.channel,
                                    static_cast<std::uint32_t>(message.header.size()),
                                    sizes.empty() ? 0 : builder.CreateVector(sizes), contents));
}

Result<Envelope> decode_envelope(std::vector<std::uint8_t> bytes, int world_size) {
  const auto kept = std::make_shared<std::vector<std::uint8_t>>(std::move(bytes));
  const wire::Envelope* encoded = TRY(wire::decode<wire::Envelope>(*kept, "envelope"));
  std::vector<std::uint64_t> sizes = wire::elements_of(encoded->payload_sizes());
  const auto is_too_large = [](std::uint64_t size) { return size > Layout::max_bytes; };
  if (encoded->purpose() > Purpose::MAX || !check_peer(encoded->source(), world_size).ok() ||
      encoded->header_size() > Message::max_header_bytes || sizes.size() > Message::max_payloads ||
      std::ranges::any_of(sizes, is_too_large)) {
    return fail(Code::peer, "received an envelope with a field out of range");
  }

  Envelope envelope{.purpose = encoded->purpose(),
                    .source = encoded->source(),
                    .sequence = encoded->sequence(),
                    .ticket = encoded->ticket(),
                    .channel = encoded->channel(),
                    .header_size = encoded->header_size(),
                    .payload_sizes = std::move(sizes)};
  if (envelope.purpose == Purpose::whole) {
    const std::span<const std::uint8_t> contents = wire::view(encoded->contents());
    auto* start = reinterpret_cast<std::byte*>(const_cast<std::uint8_t*>(contents.data()));
    const Buffer shared(std::shared_ptr<std::byte>(kept, start), contents.size());
    envelope.message = TRY(unpack_contents(envelope, shared));
  }
  return envelope;
}

}  // namespace headrace::ucx
