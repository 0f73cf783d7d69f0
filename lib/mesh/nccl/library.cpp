#include "mesh/nccl/library.hpp"

#include <dlfcn.h>

namespace headrace::nccl {
namespace {

constexpr const char* file = "libnccl.so.2";

// The first that can abort several communicators as one group.
constexpr int oldest_version = NCCL_VERSION(2, 22, 0);

template <typename Function>
Status find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr) {
    return fail(Code::unavailable, "{} has no {}", file, name);
  }
  return {};
}

Status check_version(void* library) {
  decltype(&ncclGetVersion) get_version = nullptr;
  TRY(find(library, "ncclGetVersion", get_version));
  int version = 0;
  get_version(&version);
  if (version < oldest_version) {
    return fail(Code::unavailable, "this process has NCCL version code {}, and {} is the least",
                version, oldest_version);
  }
  return {};
}

Result<Library> open() {
  // If a library of this name is loaded already, from wherever, this gives that one.
  void* handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps this message for each thread.
    return fail(Code::unavailable, "reducing between GPUs needs NCCL: {}", dlerror());
  }
  TRY(check_version(handle));
  Library library;
  TRY(find(handle, "ncclGetErrorString", library.error_string));
  TRY(find(handle, "ncclGetLastError", library.last_error));
  TRY(find(handle, "ncclGetUniqueId", library.unique_id));
  TRY(find(handle, "ncclCommInitRankConfig", library.init_rank));
  TRY(find(handle, "ncclCommGetAsyncError", library.async_error));
  TRY(find(handle, "ncclCommFinalize", library.finalize));
  TRY(find(handle, "ncclCommDestroy", library.destroy));
  TRY(find(handle, "ncclCommAbort", library.abort));
  TRY(find(handle, "ncclGroupStart", library.group_start));
  TRY(find(handle, "ncclGroupEnd", library.group_end));
  TRY(find(handle, "ncclAllReduce", library.all_reduce));
  TRY(find(handle, "ncclReduce", library.reduce));
  TRY(find(handle, "ncclBroadcast", library.broadcast));
  return library;
}

}  // namespace

Result<const Library*> Library::load() {
  static const Result<Library> loaded = open();
  if (!loaded.ok()) {
    return loaded.error();
  }
  return &loaded.value();
}

Result<bool> Library::check(ncclResult_t result, std::string_view doing) const {
  if (result == ncclSuccess || result == ncclInProgress) {
    return result == ncclSuccess;
  }
  const std::string_view detail = last_error(nullptr);
  return fail(result == ncclRemoteError ? Code::peer : Code::unavailable, "NCCL cannot {}: {}{}{}",
              doing, error_string(result), detail.empty() ? "" : ": ", detail);
}

}  // namespace headrace::nccl
