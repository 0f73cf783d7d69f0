// What may be done to a file while it is read, and what may not.
#include <fcntl.h>
#include <sys/mman.h>

#include "base/descriptor.hpp"
#include "files.hpp"
#include "models/data/dataset.hpp"

using namespace headrace;
using namespace headrace::models;
using namespace headrace::testing;

namespace {

void overwrite(const std::string& path, std::streamoff offset, char byte) {
  std::fstream(path, std::ios::binary | std::ios::in | std::ios::out).seekp(offset).put(byte);
}

}  // namespace

TEST_CASE("the fingerprint is XXH3 of every byte") {
  const DataFolder folder;
  std::string text(100'000, 'a');
  const auto fingerprint = [&] {
    return unwrap(unwrap(folder.open("a.txt", text, {}, 256))->fingerprint());
  };
  // From Python's xxhash.xxh3_64_intdigest.
  CHECK(fingerprint() == 0x8f809ef04c54838U);
  text[54'321] = 'b';
  CHECK(fingerprint() == 0x47f51ef3a405e34eU);
}

TEST_CASE("a data set outlasts all that leaves its contents as they were") {
  const DataFolder folder;
  const Tokens tokens = some_tokens(50'257, 20'000);
  const std::string path = folder / "a.bin";
  Dataset dataset(unwrap(folder.open("a.bin", packed(tokens, 2))));
  std::filesystem::last_write_time(path, {});
  std::filesystem::permissions(path, std::filesystem::perms::owner_all);
  overwrite(path, 0, static_cast<char>(tokens[0]));
  std::filesystem::rename(path, folder / "b.bin");
  folder.write("a.bin", "another file");
  std::filesystem::remove(folder / "b.bin");

  // Its two tokens lie in different blocks.
  unwrap(dataset.seek(0, 8191));
  TokenBatch batch;
  unwrap(dataset.peek(batch));
  CHECK(batch.inputs == Tokens{tokens[8191]});
  CHECK(batch.targets == Tokens{tokens[8192]});
}

TEST_CASE("a data set fails once any byte of its file has changed") {
  const DataFolder folder;
  const std::string path = folder / "a.txt";
  Dataset dataset(unwrap(folder.open("a.txt", std::string(100'000, 'a'), {}, 256)));
  TokenBatch batch;
  unwrap(dataset.peek(batch));

  SECTION("far from the next row") {
    overwrite(path, 99'999, 'b');
    // A file system's clock may not have ticked since the file was made.
    std::filesystem::last_write_time(path, {});
  }
  SECTION("with the time put back") {
    const auto time = std::filesystem::last_write_time(path);
    overwrite(path, 1, 'b');
    std::filesystem::last_write_time(path, time);
  }
  SECTION("by growing") { std::filesystem::resize_file(path, 100'001); }
  SECTION("by shrinking") { std::filesystem::resize_file(path, 0); }
  SECTION("through a memory map, which changes no time for a page that is dirty already") {
    const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
    void* map = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), 0);
    *static_cast<volatile char*>(map) = 'a';
    unwrap(dataset.peek(batch));
    *static_cast<volatile char*>(map) = 'b';
    munmap(map, 1);
  }
  CHECK_THAT(message_of(dataset.peek(batch)), mentions(path + " has changed"));
}

TEST_CASE("a large file is hashed when it is first used") {
  const DataFolder folder;
  const std::string path = folder / "a.bin";
  folder.write("a.bin", packed(some_tokens(256), 2));
  std::filesystem::resize_file(path, 65 << 20);
  const auto open = [&] {
    return Dataset(unwrap(open_data_file(path, {.vocabulary = 256, .positions = 4}, {})));
  };
  const Dataset used = open();
  const Dataset unused = open();
  TokenBatch batch;
  unwrap(used.peek(batch));
  std::filesystem::last_write_time(path, {});
  unwrap(used.peek(batch));
  CHECK(batch.inputs == some_tokens(256, 4));
  CHECK_THAT(message_of(unused.peek(batch)), mentions("has changed"));
}
