// What the benchmark's own hosts share.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "cli/abi.hpp"

namespace headrace::bench {

// From settings written as KEY=VALUE.
Result<cli::Owned<headrace_config>> make_config(std::span<const std::string> settings);

// Binds the calling thread to a core of its own, if there is one for each rank. Otherwise any other
// load on the machine can make the kernel put two ranks on one core, and leave them there.
void take_own_core(const headrace_world* world);

// Fills a queue with micro-batches that hold nothing, for layers that make up their own data.
Status push_empty(headrace_queue* queue, std::int64_t micro_batches);

// The seconds from when every rank is ready for `action` until every rank has done it.
Result<double> time_on_all_ranks(headrace_world* world, const std::function<Status()>& action);

// Gives `run` the program's arguments, and its failure to the user.
int run_main(int argc, char** argv, Status (*run)(std::span<const std::string> arguments));

}  // namespace headrace::bench
