#include "transport/ucx_loader.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "base/module.hpp"
#include "base/signals_blocked.hpp"

namespace headrace {
namespace {

// UCX reads these as it is loaded, before any call could configure it.
constexpr std::array<std::string_view, 5> load_settings{
    "UCX_HANDLE_ERRORS=none",  // Or it takes SIGSEGV, SIGBUS, SIGILL and SIGFPE.
    "UCX_DEBUG_SIGNO=0",       // Or it takes SIGHUP.
    "UCX_MEM_EVENTS=n",        // Or it patches libc's mmap family.
    "UCX_LOG_LEVEL=fatal",     // Or it prints on losing a peer, which we report ourselves.
    "UCX_VFS_ENABLE=n",        // Or it may start a thread that waits for its monitoring daemon.
};

// Adds the settings that the user has not made to the environment, for a while. setenv could free
// the array that another thread is reading, so this swaps in a whole new one, which is never freed.
class LoadEnvironment {
 public:
  LoadEnvironment() {
    static auto* const kept = new std::vector<char*>;
    for (char** variable = original_; variable != nullptr && *variable != nullptr; ++variable) {
      kept->push_back(*variable);
    }
    for (const std::string_view setting : load_settings) {
      const std::string name(setting.substr(0, setting.find('=')));
      if (secure_getenv(name.c_str()) == nullptr) {
        kept->push_back(const_cast<char*>(setting.data()));
      }
    }
    kept->push_back(nullptr);
    extended_ = kept->data();
    environ = extended_;
  }
  LoadEnvironment(const LoadEnvironment&) = delete;
  LoadEnvironment& operator=(const LoadEnvironment&) = delete;

  ~LoadEnvironment() {
    // Otherwise the host has added a variable meanwhile, which must not be lost.
    if (environ == extended_) {
      environ = original_;
    }
  }

 private:
  char** original_ = environ;
  char** extended_ = nullptr;
};

// The module then finds these by their sonames, and looks no further.
Status load_ucx_from(const std::string& folder) {
  // The host has a UCX already, whose parts would be mixed with another version's.
  if (dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD) != nullptr) {
    return {};
  }
  for (const char* file : {"libucs.so.0", "libuct.so.0", "libucp.so.0"}) {
    if (dlopen(fmt::format("{}/{}", folder, file).c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr) {
      // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps this message for each thread.
      const char* reason = dlerror();
      return fail(Code::unavailable,
                  "HEADRACE_UCX must be \"system\" or the folder of UCX's libraries: {}", reason);
    }
  }
  return {};
}

Result<const UcxModule*> load() {
  const SignalsBlocked signals_blocked;
  const LoadEnvironment environment;
  if (const std::optional<std::string> folder = chosen_ucx_folder()) {
    TRY(load_ucx_from(*folder));
  }
  return load_module<UcxModule>({.file = "libheadrace-ucx.so",
                                 .entry = "headrace_ucx_module",
                                 .build_folder = "lib/transport/ucx",
                                 .needed_for = "a world of several processes"});
}

}  // namespace

Result<const UcxModule*> load_ucx_module() {
  static const Result<const UcxModule*> loaded = load();
  return loaded;
}

}  // namespace headrace
