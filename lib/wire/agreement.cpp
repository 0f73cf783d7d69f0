#include "wire/agreement.hpp"

#include "wire/agreement_generated.h"
#include "wire/decode.hpp"

namespace headrace::wire {

std::vector<std::uint8_t> encode_proposal(const Proposal& proposal) {
  flatbuffers::FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<agreement::Term>> terms;
  terms.reserve(proposal.terms.size());
  for (const auto& [name, value] : proposal.terms) {
    terms.push_back(agreement::CreateTermDirect(builder, name.c_str(), value.c_str()));
  }
  std::vector<agreement::Supply> supplies;
  supplies.reserve(proposal.supplies.size());
  for (const Supply& supply : proposal.supplies) {
    supplies.emplace_back(supply.replica, supply.micro_batches, supply.exhausted);
  }
  flatbuffers::Offset<agreement::Refusal> refusal;
  if (const std::optional<Error>& error = proposal.refusal) {
    refusal = agreement::CreateRefusalDirect(builder, static_cast<std::int32_t>(error->code),
                                             error->rank, error->message.c_str());
  }
  return encode(
      builder, agreement::CreateProposalDirect(builder, proposal.rank, &terms, &supplies, refusal));
}

Result<Proposal> decode_proposal(std::span<const std::uint8_t> bytes) {
  const auto* table = TRY(decode<agreement::Proposal>(bytes, "proposal"));
  Proposal proposal{.rank = table->rank()};
  StringReader strings(bytes);
  for (const agreement::Term* term : *table->terms()) {
    std::string name = TRY(strings.copy(term->name()));
    proposal.terms.emplace_back(std::move(name), TRY(strings.copy(term->value())));
  }
  for (const agreement::Supply* supply : *table->supplies()) {
    proposal.supplies.push_back({supply->replica(), supply->micro_batches(), supply->exhausted()});
  }
  if (const agreement::Refusal* refusal = table->refusal()) {
    proposal.refusal = Error{Code{refusal->code()}, refusal->message()->str(), refusal->rank()};
  }
  return proposal;
}

std::vector<std::uint8_t> encode_announcement(const Announcement& announcement) {
  flatbuffers::FlatBufferBuilder builder;
  return encode(builder, agreement::CreateAnnouncementDirect(builder, announcement.place.run,
                                                             announcement.place.action,
                                                             announcement.call.c_str()));
}

Result<Announcement> decode_announcement(std::span<const std::uint8_t> bytes) {
  const auto* table = TRY(decode<agreement::Announcement>(bytes, "announcement"));
  return Announcement{{table->run(), table->action()}, table->call()->str()};
}

}  // namespace headrace::wire
