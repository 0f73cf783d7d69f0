#pragma once

#include "mesh/group.hpp"
#include "wire/agreement.hpp"

namespace headrace {

// Compares all members' terms and gathers their supplies. If the terms differ or a member refuses,
// every member gets the same refusal, and no message is left in flight.
Task<Proposal> agree(const Group& group, Proposal own);

// Why a collective call was not made, if it was not. Unlike a failure, it leaves the job usable.
using Refusal = std::optional<Error>;

// The same without supplies. This member refuses unless `own` is ok.
Task<Refusal> agree_on(const Group& group, Status own, Terms terms = {});

// Every collective call has this term, so that ranks in different calls find out.
inline Terms::value_type operation_term(std::string name) {
  return {"the operation", std::move(name)};
}

}  // namespace headrace
