#include <headrace/memory.h>

#include "capi/entry/guard.hpp"
#include "device/memory_requests.hpp"

using namespace headrace;
using namespace headrace::capi;

headrace_error* headrace_memory_await_request(int64_t timeout_ms, int32_t* device_id,
                                              int64_t* bytes) {
  return guarded([&]() -> Status {
    TRY(check_not_null(device_id, "device_id"));
    TRY(check_not_null(bytes, "bytes"));
    const Seconds timeout = timeout_ms < 0 ? Seconds::max() : std::chrono::milliseconds(timeout_ms);
    const MemoryRequest request =
        memory_requests().await(Deadline::after(timeout)).value_or(MemoryRequest());
    *device_id = request.device;
    *bytes = static_cast<int64_t>(request.bytes);
    return {};
  });
}

headrace_error* headrace_memory_answer_request() {
  return guarded([] { return memory_requests().answer(); });
}
