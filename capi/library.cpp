#include <headrace/library.h>

#include "capi/entry/guard.hpp"
#include "device/cpu/cpu_device.hpp"
#include "engine/backend.hpp"
#include "schedule/generators.hpp"
#include "telemetry/timers.hpp"
#include "transport/join.hpp"

using namespace headrace;
using namespace headrace::capi;

namespace {

Result<std::string> describe_backend(std::string_view name) {
  if (name == "cpu") {
    return describe_cpu();
  }
  if (name == "cuda") {
    return describe_cuda();
  }
  if (name == "ucx") {
    return describe_ucx();
  }
  return fail(Code::unavailable, "there is no back end \"{}\"; there are cpu, cuda and ucx", name);
}

}  // namespace

const char* headrace_library_version() { return HEADRACE_VERSION; }

const char* headrace_library_timer_name(int32_t index) {
  return index >= 0 && static_cast<std::size_t>(index) < timer_count ? phase_names[index] : nullptr;
}

const char* headrace_library_schedule_name(int32_t index) {
  return index >= 0 && index < std::ssize(strategy_names()) ? strategy_names()[index] : nullptr;
}

headrace_error* headrace_library_describe_backend(const char* name, char* text, int64_t capacity) {
  return guarded([&]() -> Status {
    TRY(check_not_null(name, "name"));
    TRY(check_not_null(text, "text"));
    if (capacity < 1) {
      return fail(Code::argument, "a capacity of {} leaves no room for text", capacity);
    }
    const std::string line = TRY(describe_backend(name));
    text[line.copy(text, capacity - 1)] = '\0';
    return {};
  });
}
