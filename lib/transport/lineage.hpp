#pragma once

#include <string>
#include <vector>

namespace headrace {

// What a process was started with. Either part is empty if the system does not show it.
struct StartedProcess {
  std::vector<std::string> command;
  std::vector<std::string> environment;  // NAME=VALUE
};

// A process, its parent, and so on.
using Lineage = std::vector<StartedProcess>;

// Ours, as far as /proc shows it.
Lineage read_lineage();

}  // namespace headrace
