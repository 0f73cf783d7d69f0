#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "config/settings.hpp"
#include "transport/rank_info.hpp"
#include "transport/secret.hpp"
#include "transport/transport.hpp"

namespace headrace {

// What libheadrace-ucx.so offers.
struct UcxModule {
  Result<std::unique_ptr<Transport>> (*join)(const RankInfo& rank_info, const Secret& secret,
                                             const WorldSettings& settings,
                                             std::optional<Lobby> lobby);
  Result<std::string> (*describe)();
};

// Where HEADRACE_UCX says that UCX's libraries are, unless it leaves them to the system's loader.
inline std::optional<std::string> chosen_ucx_folder() {
  const char* value = secure_getenv("HEADRACE_UCX");
  std::string folder = value == nullptr ? "" : value;
  if (folder.empty() || folder == "system") {
    return std::nullopt;
  }
  return folder;
}

// Loads the module, and with it UCX, on the first call. Neither is ever unloaded.
Result<const UcxModule*> load_ucx_module();

}  // namespace headrace

// Gives a UcxModule, as load_module() expects.
extern "C" const void* headrace_ucx_module(const char* version);
