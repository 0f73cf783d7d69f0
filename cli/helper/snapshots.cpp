#include "cli/helper/snapshots.hpp"

#include <fnmatch.h>

#include <filesystem>

#include "cli/abi.hpp"
#include "cli/helper/helper.hpp"

namespace headrace::cli {
namespace {

// A slip in a folder's name must not fetch a stranger's model, so OWNER may not exist here.
bool is_hub_name(const std::string& name) {
  constexpr const char* owner_and_name = "[[:alnum:]_]*([[:alnum:]_.-])/+([[:alnum:]_.-])";
  if (fnmatch(owner_and_name, name.c_str(), FNM_EXTMATCH) != 0) {
    return false;
  }
  std::error_code ignored;
  const std::filesystem::path owner = std::filesystem::path(name).parent_path();
  return !std::filesystem::exists(std::filesystem::symlink_status(owner, ignored));
}

const char* word_for(HubFiles files) {
  switch (files) {
    case HubFiles::model: return "model";
    case HubFiles::tokenizer: return "tokenizer";
    case HubFiles::adapter: break;
  }
  return "adapter";
}

// What else is wrong may be only that the download has not ended.
Status check_config_is_supported(const std::string& folder) {
  const Result<Owned<headrace_model>> model =
      make<headrace_model>(headrace_model_open, folder.c_str());
  return model.ok() || model.error().code != Code::config ? Status() : model.error();
}

}  // namespace

Result<std::string> find_snapshot(const std::string& name, HubFiles files,
                                  const std::string& commit) {
  if (commit.empty() && !is_hub_name(name)) {
    if (std::error_code error; !name.empty() && !std::filesystem::exists(name, error) && !error) {
      return fail(Code::file,
                  "there is no folder {}; a name on the hub would be OWNER/NAME, with no OWNER in "
                  "the current folder",
                  name);
    }
    return std::string();
  }
  const std::string task =
      fmt::format("{} is no folder here, and cannot be downloaded from the hub", name);
  Helper helper = TRY(Helper::start({"download", word_for(files), name, commit}).within(task));
  const std::string folder = TRY(helper.answer().within(task));
  show_as(folder, name);
  // Before gigabytes of weights have come in vain.
  if (files != HubFiles::adapter) {
    TRY(check_config_is_supported(folder));
  }
  return helper.answer().within(task);
}

}  // namespace headrace::cli
