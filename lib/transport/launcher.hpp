#pragma once

#include <optional>

#include "transport/lineage.hpp"
#include "transport/seat.hpp"

namespace headrace {

// The seat that a launcher's variables describe, if any. The process's lineage shows which of
// several launchers is the innermost.
Result<std::optional<Seat>> find_launched_seat(const Environment& environment,
                                               const Lineage& lineage = {});

}  // namespace headrace
