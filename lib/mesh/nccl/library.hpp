#pragma once

#include <nccl.h>

#include <string_view>

#include "base/result.hpp"

namespace headrace::nccl {

// NCCL's functions. It is loaded rather than linked, so that a job with nothing to reduce does not
// need it, and so that a host that has loaded its own shares that one.
struct Library {
  // On the first call; it is never unloaded.
  static Result<const Library*> load();

  // Whether a call has finished, as one on a non-blocking communicator may not have. `doing`
  // completes "NCCL cannot ...".
  [[nodiscard]] Result<bool> check(ncclResult_t result, std::string_view doing) const;

  decltype(&ncclGetErrorString) error_string = nullptr;
  decltype(&ncclGetLastError) last_error = nullptr;
  decltype(&ncclGetUniqueId) unique_id = nullptr;
  decltype(&ncclCommInitRankConfig) init_rank = nullptr;
  decltype(&ncclCommGetAsyncError) async_error = nullptr;
  decltype(&ncclCommFinalize) finalize = nullptr;
  decltype(&ncclCommDestroy) destroy = nullptr;
  decltype(&ncclCommAbort) abort = nullptr;
  decltype(&ncclGroupStart) group_start = nullptr;
  decltype(&ncclGroupEnd) group_end = nullptr;
  decltype(&ncclAllReduce) all_reduce = nullptr;
  decltype(&ncclReduce) reduce = nullptr;
  decltype(&ncclBroadcast) broadcast = nullptr;
};

}  // namespace headrace::nccl
