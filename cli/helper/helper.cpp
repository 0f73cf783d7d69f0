#include "cli/helper/helper.hpp"

#include <sys/mman.h>
#include <sys/socket.h>

#include <filesystem>
#include <numeric>

#include "base/hash.hpp"
#include "cli/abi.hpp"
#include "helper/helper_archive.hpp"

namespace headrace::cli {
namespace {

std::string choose_python() {
  if (const std::string_view chosen = environment_variable("HEADRACE_PYTHON"); !chosen.empty()) {
    return std::string(chosen);
  }
  // Where scripts/install-hub puts one: in an installation's prefix, or in the build folder.
  std::error_code error;
  const std::filesystem::path command = std::filesystem::read_symlink("/proc/self/exe", error);
  const std::filesystem::path own =
      command.parent_path().parent_path() / "libexec/headrace/python/bin/python";
  return std::filesystem::exists(own, error) ? own.string() : "python3";
}

}  // namespace

Result<Helper> Helper::start(const std::vector<std::string>& task) {
  const Descriptor program(memfd_create("headrace-hub", MFD_CLOEXEC));
  std::array<int, 2> ends{};
  if (!program.is_open() ||
      write(program.number(), helper_archive.data(), helper_archive.size()) !=
          std::ssize(helper_archive) ||
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return fail(Code::unavailable, "cannot prepare to run Python: {}", describe_errno(errno));
  }
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);

  const std::string python = choose_python();
  ProcessGroup::Recipe recipe{.command = {python, fmt::format("/proc/self/fd/{}", program.number()),
                                          std::to_string(theirs.number())},
                              .environment = inheriting({}),
                              .inherited_descriptors = {program.number(), theirs.number()}};
  recipe.command.insert(recipe.command.end(), task.begin(), task.end());
  Result<ProcessGroup> process = ProcessGroup::start(std::move(recipe));
  if (!process.ok()) {
    return fail(Code::unavailable,
                "{}; set HEADRACE_PYTHON to a Python in which you have run `pip install "
                "transformers jinja2 huggingface_hub pyarrow`",
                process.error().message);
  }
  return Helper(python, std::move(ours), std::move(process).value());
}

std::uint64_t Helper::version() {
  return std::accumulate(helper_archive.begin(), helper_archive.end(), std::uint64_t{0},
                         [](std::uint64_t hash, unsigned char byte) { return mix(hash, byte); });
}

Result<std::string> Helper::answer() {
  struct {
    std::uint64_t is_answer = 0;
    std::uint64_t bytes = 0;
  } header;
  TRY(receive(&header, sizeof header));
  std::string body(header.bytes, '\0');
  TRY(receive(body.data(), body.size()));
  if (header.is_answer == 0) {
    return fail(Code::file, "{}", with_users_names(body));
  }
  return body;
}

Result<std::string> Helper::ask(std::string_view request) {
  const std::string line = fmt::format("{}\n", request);
  if (TEMP_FAILURE_RETRY(send(socket_.number(), line.data(), line.size(), MSG_NOSIGNAL)) < 0) {
    return early_end();
  }
  return answer();
}

Status Helper::receive(void* destination, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        read(socket_.number(), static_cast<char*>(destination) + done, bytes - done));
    if (count <= 0) {
      return early_end();
    }
    done += static_cast<std::size_t>(count);
  }
  return {};
}

Error Helper::early_end() const {
  return fail(Code::unavailable,
              "{} ended without an answer: it was killed, or is not Python 3.10 or later, which "
              "HEADRACE_PYTHON can name",
              python_);
}

}  // namespace headrace::cli
