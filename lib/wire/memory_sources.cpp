#include "wire/memory_sources.hpp"

#include "wire/decode.hpp"
#include "wire/estimates_generated.h"

namespace headrace::wire {

std::vector<std::uint8_t> encode_sources(std::span<const MemorySource> sources) {
  std::vector<estimates::Source> stored;
  stored.reserve(sources.size());
  for (const MemorySource& source : sources) {
    stored.emplace_back(source.identity, source.free, source.reserve, source.held, source.rank,
                        static_cast<std::uint8_t>(source.kind),
                        static_cast<std::uint8_t>(source.store));
  }
  flatbuffers::FlatBufferBuilder builder;
  return encode(builder, estimates::CreateSources(builder, builder.CreateVectorOfStructs(stored)));
}

Result<std::vector<MemorySource>> decode_sources(std::span<const std::uint8_t> bytes) {
  const auto* table = TRY(decode<estimates::Sources>(bytes, "list of free memory"));
  std::vector<MemorySource> sources;
  for (const estimates::Source& source : elements_of(table->sources())) {
    if (source.kind() > static_cast<std::uint8_t>(MemorySource::Kind::disk) ||
        source.store() >= store_count) {
      return fail(Code::peer, "received an unknown kind of memory");
    }
    sources.push_back({.kind = static_cast<MemorySource::Kind>(source.kind()),
                       .identity = source.identity(),
                       .rank = source.rank(),
                       .store = static_cast<Store>(source.store()),
                       .free = source.free(),
                       .reserve = source.reserve(),
                       .held = source.held()});
  }
  return sources;
}

}  // namespace headrace::wire
