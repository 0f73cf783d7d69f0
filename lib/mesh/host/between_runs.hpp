#pragma once

#include "mesh/agreement.hpp"
#include "mesh/host/host_collective.hpp"

namespace headrace {

// A host's collective that every rank calls, each with the others of its `line`. `scope` names the
// lines, as in `over "stage"`. A rank whose call is wrong takes part too, and all get one refusal.
Task<Refusal> run_on_all_ranks(Messenger& messenger, const Members& everyone, const Members& line,
                               std::string scope, Result<HostCollective> call);

}  // namespace headrace
