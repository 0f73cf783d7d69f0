#pragma once

#include <vector>

#include "mesh/connections.hpp"
#include "state/sparse_rows.hpp"

namespace headrace {

// Gives every member's sets of rows of a table, by member. Each must give as many as `counts` says.
Task<std::vector<std::vector<RowSet>>> exchange_rows(const DeviceContext& compute,
                                                     Connections& connections,
                                                     const Members& members, Route route,
                                                     const Layout& table, std::vector<int> counts,
                                                     std::vector<RowSet> own);

}  // namespace headrace
