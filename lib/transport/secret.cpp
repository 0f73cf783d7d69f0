#include "transport/secret.hpp"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "base/file.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

// Editors and `echo` add line endings, which must not make two copies differ.
Result<Secret> make_secret(std::string text, std::string source) {
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  if (text.size() < Secret::min_bytes || text.size() > Secret::max_bytes) {
    return fail(Code::config,
                "the job's secret in {} must have {} to {} bytes; `openssl rand -hex 32` makes one",
                source, Secret::min_bytes, Secret::max_bytes);
  }
  return Secret{std::move(text), std::move(source)};
}

Result<Secret> read_secret(const std::string& path) {
  constexpr std::size_t room_for_line_ending = 2;
  std::string text = TRY(read_whole_file(path, Secret::max_bytes + room_for_line_ending)
                             .within("cannot read the job's secret"));
  std::error_code unknown;
  if ((fs::status(path, unknown).permissions() & fs::perms::others_all) != fs::perms::none) {
    return fail(Code::config, "the job's secret in {0} is open to all users; run chmod 600 {0}",
                path);
  }
  return make_secret(std::move(text), path);
}

Result<std::string> random_line() {
  std::array<std::uint64_t, 4> bits{};
  if (getentropy(bits.data(), sizeof(bits)) != 0) {
    return fail(Code::unavailable, "cannot get random bytes: {}", describe_errno(errno));
  }
  return fmt::format("{:016x}{:016x}{:016x}{:016x}\n", bits[0], bits[1], bits[2], bits[3]);
}

// Many ranks may try at once, over NFS too. A link, unlike a rename, lets only the first succeed.
Status create_secret(const fs::path& path) {
  const std::string line = TRY(random_line());
  std::error_code ignored;  // Making the file fails too, and says why.
  fs::create_directories(path.parent_path(), ignored);

  std::string draft = path.string() + ".XXXXXX";
  const Descriptor file(mkostemp(draft.data(), O_CLOEXEC));  // For its owner alone.
  const bool is_there =
      file.is_open() && write(file.number(), line.data(), line.size()) == std::ssize(line) &&
      fsync(file.number()) == 0 && (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const int problem = errno;
  if (file.is_open()) {
    unlink(draft.c_str());
  }
  if (!is_there) {
    return fail(Code::config, "cannot make {}: {}", path.string(), describe_errno(problem));
  }
  return {};
}

Result<fs::path> provide_users_file(const Environment& environment) {
  const char* home = environment("HOME");
  if (home == nullptr || *home == '\0') {
    return fail(Code::config, "HOME is not set");
  }
  fs::path path = fs::path(home) / ".config" / "headrace" / "secret";
  if (access(path.c_str(), F_OK) != 0) {
    TRY(create_secret(path));
  }
  return path;
}

}  // namespace

Result<Secret> find_secret(const Environment& environment, const Address& address) {
  if (const char* text = environment("HEADRACE_SECRET")) {
    return make_secret(text, "HEADRACE_SECRET");
  }
  if (const char* path = environment("HEADRACE_SECRET_FILE")) {
    return read_secret(path);
  }
  if (address.is_unix()) {
    // The kernel admits only this user's processes, all of which could read the user's file.
    return Secret{.source = "nowhere, since HEADRACE_SECRET is not set"};
  }
  constexpr std::string_view advice =
      "the job has no secret; give every rank the same HEADRACE_SECRET or HEADRACE_SECRET_FILE";
  return read_secret(TRY(provide_users_file(environment).within(advice)));
}

}  // namespace headrace
