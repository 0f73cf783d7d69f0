#pragma once

#include <optional>

#include "transport/lineage.hpp"
#include "transport/rank_info.hpp"

namespace headrace {

// The place in a job that a launcher's variables describe, if any. The process's lineage shows
// which of several launchers is the innermost.
Result<std::optional<RankInfo>> find_launched_rank_info(const Environment& environment,
                                                        const Lineage& lineage = {});

}  // namespace headrace
