// The limit on a process's open files, which `ulimit -n` shows.
#pragma once

#include <cstddef>

#include "base/result.hpp"

namespace headrace {

// Raises the soft limit until `count` more files can be opened, as far as the hard limit allows.
// Gives whether they can.
bool allow_open_files(std::size_t count);

// Raises it well beyond what any process of a job of `ranks` needs. Fails if not even `least` more
// files can be opened, and then names a limit that is enough for the launcher and for every rank.
Status allow_open_files_for_job(int ranks, std::size_t least);

}  // namespace headrace
