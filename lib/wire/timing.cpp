#include "wire/timing.hpp"

#include "wire/decode.hpp"
#include "wire/timing_generated.h"

namespace headrace::wire {

std::vector<std::uint8_t> encode_timing(const Timing& contents) {
  std::vector<timing::Span> spans;
  spans.reserve(contents.spans.size());
  for (const Span& span : contents.spans) {
    spans.emplace_back(span.phase, span.chunk, span.micro_batch, span.start, span.duration);
  }
  std::vector<timing::Sent> sent;
  sent.reserve(contents.sent_bytes.size());
  for (const auto& [peer, bytes] : contents.sent_bytes) {
    sent.emplace_back(peer, bytes);
  }
  flatbuffers::FlatBufferBuilder builder;
  return encode(builder, timing::CreateTimingDirect(builder, contents.time, &contents.totals,
                                                    &spans, contents.host.c_str(), contents.cost,
                                                    &sent, contents.core_wait));
}

Result<Timing> decode_timing(std::span<const std::uint8_t> bytes) {
  const auto* table = TRY(decode<timing::Timing>(bytes, "set of timers"));
  Timing contents{.time = table->time(),
                  .totals = elements_of(table->totals()),
                  .host = flatbuffers::GetString(table->host()),
                  .cost = table->cost(),
                  .core_wait = table->core_wait()};
  contents.spans.reserve(table->spans()->size());
  for (const timing::Span& span : elements_of(table->spans())) {
    contents.spans.push_back(
        {span.phase(), span.chunk(), span.micro_batch(), span.start(), span.duration()});
  }
  for (const timing::Sent& sent : elements_of(table->sent())) {
    contents.sent_bytes[sent.peer()] = sent.bytes();
  }
  return contents;
}

}  // namespace headrace::wire
