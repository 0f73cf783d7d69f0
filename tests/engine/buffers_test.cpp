// The host's own state beside the parameters: in checkpoints, and from rank to rank.
#include "engine/cases.hpp"
#include "engine/harness/checkpoints.hpp"
#include "support/temporary_folder.hpp"

using namespace headrace::testing;

namespace {

Failure add_buffer(const Rank& rank, const char* name, const Tensor& memory) {
  const DLTensor view = memory.view();
  return failure_of(headrace_engine_add_buffer(rank.engine(), name, &view));
}

Failure broadcast(const Rank& rank, const char* axis, int root, const Tensor& memory) {
  const DLTensor view = memory.view();
  return failure_of(headrace_engine_broadcast(rank.engine(), axis, root, &view));
}

constexpr std::size_t table_size = 10'000;

// Two replicas, each with its own "statistics", and with the same "table".
void save_two_replicas(const std::string& folder) {
  Job{.model = chain({2}), .replicas = 2}.for_each_rank([&](Rank& rank) {
    const Tensor statistics = {5.0F + static_cast<float>(rank.replica())};
    const Tensor table = Floats(table_size, 7);
    add_buffer(rank, "statistics", statistics);
    add_buffer(rank, "table", table);
    save(rank, folder);
  });
}

}  // namespace

TEST_CASE("each replica gets its own buffer back, added before the load or after", "[buffers]") {
  const TemporaryFolder folder;
  save_two_replicas(folder.path());
  CHECK(std::filesystem::file_size(folder / "000001-step-0/shard-00001.safetensors") < table_size);

  const bool is_late = GENERATE(false, true);
  const auto found = Job{.model = chain({2}), .replicas = 3}.run([&](Rank& rank) {
    const Tensor statistics = {0};
    const Tensor table = Floats(table_size);
    if (is_late) {
      load(rank, folder.path());
    }
    add_buffer(rank, "statistics", statistics);
    add_buffer(rank, "table", table);
    if (!is_late) {
      load(rank, folder.path());
    }
    return Floats{statistics.floats()[0], table.floats().back()};
  });
  CHECK(found == std::vector<Floats>{{5, 7}, {6, 7}, {5, 7}});
}

TEST_CASE("a buffer that comes after a load is refused if it cannot be filled", "[buffers]") {
  const TemporaryFolder folder;
  save_two_replicas(folder.path());
  const Tensor memory = {1};
  std::vector<Failure> failures;
  Job{.model = chain({2})}.for_each_rank([&](Rank& rank) {
    load(rank, folder.path());
    failures.push_back(add_buffer(rank, "table", memory));
    rank.train_on({samples({1})});
    failures.push_back(add_buffer(rank, "statistics", memory));
    failures.push_back(add_buffer(rank, "new", memory));
  });
  CHECK_THAT(failures[0].message, mentions("f32[10000]") && mentions("f32[1] here"));
  CHECK_THAT(failures[1].message, mentions("\"statistics\"") && mentions("a run since"));
  CHECK(failures[2].code == HEADRACE_OK);
  CHECK(memory.floats() == Floats{1});
}

TEST_CASE("a checkpoint is passed over for a damaged buffer that is yet to be added", "[buffers]") {
  const TemporaryFolder folder;
  save_two_replicas(folder.path());
  save_two_replicas(folder.path());
  // The table is the last thing in its shard.
  std::fstream(folder / "000002-step-0/shard-00000.safetensors", std::ios::in | std::ios::out)
      .seekp(-1, std::ios::end)
      .put('x');
  const auto paths = Job{.model = chain({2})}.run([&](Rank& rank) -> std::string {
    return headrace_checkpoint_path(load(rank, folder.path()).get());
  });
  CHECK(paths[0] == folder / "000001-step-0");
}

TEST_CASE("a broadcast goes along one axis", "[buffers]") {
  const Job job{.model = chain({2, 2}), .medium = each_medium(), .stages = 2, .replicas = 3};
  const auto found = job.run([](Rank& rank) {
    const auto own = static_cast<float>(rank.index());
    const Tensor of_stage = Floats(rank.stage() + 1, own);
    const Tensor of_replica = {own};
    broadcast(rank, "replica", 2, of_stage);
    broadcast(rank, "stage", 1, of_replica);
    return Floats{of_stage.floats().back(), of_replica.floats()[0]};
  });
  CHECK(found == std::vector<Floats>{{2, 3}, {2, 4}, {2, 5}, {5, 3}, {5, 4}, {5, 5}});
}

TEST_CASE("a broadcast that does not match is an error on every rank, and no more", "[buffers]") {
  const Job job{.model = chain({2, 2}), .stages = 2, .replicas = 2};
  const auto failures = job.run([](Rank& rank) {
    const Tensor one = {1};
    return std::array{broadcast(rank, "replica", 0, rank.index() == 3 ? Tensor{1, 2} : one),
                      broadcast(rank, "replica", rank.stage(), one),
                      broadcast(rank, "replica", 2, one), broadcast(rank, "expert", 0, one),
                      broadcast(rank, "stage", 0, one)};
  });
  for (const auto& [shape, root, range, axis, fine] : failures) {
    CHECK_THAT(shape.message, mentions("f32[1] on rank 2 but f32[2] on rank 3"));
    CHECK(root.code == HEADRACE_ERROR_MISMATCH);
    CHECK_THAT(range.message, mentions("no replica 2 among 2"));
    CHECK_THAT(axis.message, mentions("no axis \"expert\""));
    CHECK(fine.code == HEADRACE_OK);
  }
}
