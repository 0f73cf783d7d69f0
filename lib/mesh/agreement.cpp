#include "mesh/agreement.hpp"

#include <algorithm>

namespace headrace {
namespace {

std::string_view value_in(const Terms& terms, std::string_view name) {
  const auto term = std::ranges::find(terms, name, &Terms::value_type::first);
  return term == terms.end() ? std::string_view("not set") : term->second;
}

std::optional<Error> find_disagreement(const Proposal& earlier, const Proposal& later) {
  if (earlier.terms == later.terms) {
    return std::nullopt;
  }
  for (const Terms* terms : {&earlier.terms, &later.terms}) {
    for (const auto& term : *terms) {
      const std::string_view first = value_in(earlier.terms, term.first);
      const std::string_view second = value_in(later.terms, term.first);
      if (first != second) {
        Error error = fail(Code::mismatch, "ranks disagree: {} is {} on rank {} but {} on rank {}",
                           term.first, first, earlier.rank, second, later.rank);
        error.rank = later.rank;
        return error;
      }
    }
  }
  return std::nullopt;
}

Result<Bytes> merge(const Bytes& earlier_bytes, const Bytes& later_bytes) {
  Proposal earlier = TRY(wire::decode_proposal(earlier_bytes));
  const Proposal later = TRY(wire::decode_proposal(later_bytes));
  if (!earlier.refusal) {
    earlier.refusal = later.refusal ? later.refusal : find_disagreement(earlier, later);
  }
  earlier.supplies.insert(earlier.supplies.end(), later.supplies.begin(), later.supplies.end());
  return wire::encode_proposal(earlier);
}

}  // namespace

Task<Proposal> agree(const Group& group, Proposal own) {
  if (group.members().size() == 1) {
    co_return std::move(own);
  }
  own.rank = group.members().ranks[group.members().own];
  if (own.refusal) {
    own.refusal = own.refusal->from_rank(own.rank);
  }
  const Bytes merged = co_await group.all_reduce(wire::encode_proposal(own), merge);
  co_return wire::decode_proposal(merged);
}

Task<Refusal> agree_on(const Group& group, Status own, Terms terms) {
  Proposal proposal{.terms = std::move(terms)};
  if (!own.ok()) {
    proposal.refusal = own.error();
  }
  Proposal agreed = co_await agree(group, std::move(proposal));
  co_return std::move(agreed.refusal);
}

}  // namespace headrace
