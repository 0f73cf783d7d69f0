#include "models/data/dataset.hpp"

#include <headrace/dataset.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "base/permutation.hpp"
#include "capi/entry/guard.hpp"
#include "models/data/formats.hpp"
#include "support/testing.hpp"

using namespace headrace;
using namespace headrace::models;
using namespace headrace::testing;
using capi::adopt;

namespace {

using Integers = std::vector<std::int64_t>;

constexpr std::int64_t length = 3;
constexpr TokenLimits limits{.vocabulary = 65536, .positions = length};

// A stream in which each token is its own index, so that a row's first token names the row.
class CountingFile {
 public:
  explicit CountingFile(std::int64_t rows)
      : path_(std::filesystem::temp_directory_path() / fmt::format("headrace-{}.bin", getpid())) {
    std::ofstream file(path_, std::ios::binary);
    for (std::int64_t token = 0; token <= rows * length; ++token) {
      file.put(static_cast<char>(token % 256)).put(static_cast<char>(token / 256));
    }
  }
  CountingFile(const CountingFile&) = delete;
  CountingFile& operator=(const CountingFile&) = delete;
  ~CountingFile() { unlink(path_.c_str()); }

  [[nodiscard]] const char* path() const { return path_.c_str(); }
  [[nodiscard]] Dataset open() const { return Dataset(unwrap(open_data_file(path_, limits, {}))); }

 private:
  std::string path_;
};

// The rows of the rest of a shuffled pass, taking one micro-batch from each replica in turn.
Integers deal_out(const CountingFile& file, std::int64_t batch_rows, int replicas,
                  std::int64_t pass, std::int64_t start) {
  std::vector<Dataset> datasets;
  std::int64_t promised = 0;
  for (int replica = 0; replica < replicas; ++replica) {
    Dataset& dataset = datasets.emplace_back(file.open());
    dataset.shuffle(7);
    unwrap(dataset.deal(batch_rows, replica, replicas));
    unwrap(dataset.seek(pass, start));
    promised += dataset.remaining();
  }
  Integers rows;
  TokenBatch batch;
  for (std::int64_t turn = 0; turn < promised; ++turn) {
    Dataset& dataset = datasets[static_cast<std::size_t>(turn % replicas)];
    unwrap(dataset.peek(batch));
    dataset.advance();
    for (std::size_t first = 0; first < batch.inputs.size(); first += length) {
      rows.push_back(batch.inputs[first] / length);
    }
  }
  return rows;
}

bool is_each_index_once(Integers values) {
  Integers indices(values.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::sort(values);
  return values == indices;
}

}  // namespace

TEST_CASE("targets are the inputs shifted by one, and a last micro-batch is short") {
  const CountingFile file(20001);
  Dataset dataset = file.open();
  unwrap(dataset.deal(2, 0, 1));
  TokenBatch batch;
  unwrap(dataset.peek(batch));
  CHECK(batch.inputs == Integers{0, 1, 2, 3, 4, 5});
  CHECK(batch.targets == Integers{1, 2, 3, 4, 5, 6});

  unwrap(dataset.seek(0, 20000));
  unwrap(dataset.peek(batch));
  CHECK(batch.rows == 1);
  CHECK(batch.targets == Integers{60001, 60002, 60003});
  dataset.advance();
  CHECK_THAT(message_of(dataset.peek(batch)), mentions("no micro-batch left"));
}

TEST_CASE("a pass has one order, however it is dealt and wherever it is entered") {
  const CountingFile file(101);
  const Integers order = deal_out(file, 1, 1, 4, 0);
  REQUIRE(order.size() == 101);
  CHECK(is_each_index_once(order));
  CHECK(order != deal_out(file, 1, 1, 5, 0));
  for (const std::int64_t batch_rows : {1, 4, 60, 200}) {
    for (const int replicas : {1, 2, 3}) {
      CAPTURE(batch_rows, replicas);
      CHECK(deal_out(file, batch_rows, replicas, 4, 0) == order);
      CHECK(deal_out(file, batch_rows, replicas, 4, 37) == Integers(&order[37], &order[100] + 1));
    }
  }
}

TEST_CASE("a permutation of any size takes each index once") {
  for (const std::int64_t size : {1, 2, 3, 255, 256, 257, 1023, 1024, 1025, 5000}) {
    Integers values;
    for (std::int64_t index = 0; index < size; ++index) {
      values.push_back(Permutation(size, 11)(index));
    }
    CAPTURE(size);
    CHECK(is_each_index_once(values));
  }
}

TEST_CASE("a permutation favours no pair of neighbours") {
  constexpr std::int64_t size = 5;
  std::array<int, size * size> counts{};
  for (std::uint64_t key = 0; key < 4000; ++key) {
    const Permutation shuffled(size, key);
    ++counts[static_cast<std::size_t>((shuffled(0) * size) + shuffled(1))];
  }
  for (std::size_t pair = 0; pair < counts.size(); ++pair) {
    // Twenty pairs, so 200 each, with a standard deviation of 14.
    const int expected = pair / size == pair % size ? 0 : 200;
    CHECK(std::abs(counts[pair] - expected) < 60);
  }
}

TEST_CASE("a caller's mistake gets an error and leaves the data set where it was") {
  const CountingFile file(5);
  headrace_dataset* dataset = nullptr;
  headrace_batch* batch = nullptr;
  const auto message = [](headrace_error* error) { return message_of(adopt(error)); };
  CHECK_THAT(message(headrace_dataset_open(nullptr, 10, 3, 0, &dataset)), mentions("`path`"));
  CHECK_THAT(message(headrace_dataset_open(file.path(), 10, 0, 0, &dataset)), mentions("(0)"));
  CHECK_THAT(message(headrace_dataset_open(file.path(), 10, 3, -2, &dataset)), mentions("-2"));
  unwrap(adopt(headrace_dataset_open(file.path(), 5, length, 0, &dataset)));
  unwrap(adopt(headrace_batch_new(&batch)));

  CHECK_THAT(message(headrace_dataset_deal(dataset, 0, 0, 1)), mentions("not 0"));
  CHECK_THAT(message(headrace_dataset_deal(dataset, 1, 2, 2)), mentions("replica 2 among 2"));
  CHECK_THAT(message(headrace_dataset_seek(dataset, 0, 6)), mentions("a pass has 5 rows"));
  CHECK_THAT(message(headrace_dataset_next(dataset, nullptr)), mentions("null"));
  CHECK_THAT(message(headrace_dataset_check(reinterpret_cast<headrace_dataset*>(batch))),
             mentions("is not one"));
  CHECK(headrace_dataset_rows(nullptr) == -1);
  CHECK(headrace_dataset_remaining(dataset) == 5);

  unwrap(adopt(headrace_dataset_next(dataset, batch)));
  CHECK_THAT(message(headrace_dataset_next(dataset, batch)), mentions("token 5 at index 5"));
  CHECK(headrace_dataset_remaining(dataset) == 4);
  headrace_batch_free(batch);
  headrace_dataset_free(dataset);
}
