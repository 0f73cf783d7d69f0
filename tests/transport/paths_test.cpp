#include "transport/paths.hpp"

#include "support/testing.hpp"

using namespace headrace;

namespace {

using Machines = std::vector<std::uint64_t>;
using ByRank = std::vector<GpuDirect>;

constexpr const char* direct = "straight from device memory";
constexpr const char* staged = "through pinned CPU memory";

bool says(const GpuPaths& paths, std::string_view phrase) {
  return paths.description.find(phrase) != std::string::npos;
}

}  // namespace

TEST_CASE("a quick path is named and no more", "[paths]") {
  CHECK(choose_paths(GpuDirect::within_machine, true, Machines{7, 7}, 0).description == direct);
  CHECK(choose_paths(GpuDirect::hands_over, false, Machines{7, 7}, 0).description ==
        "by a copy within the process");

  const GpuPaths by_rdma = choose_paths(GpuDirect::transfers, false, Machines{7, 8}, 0);
  CHECK(by_rdma.gpu_direct == ByRank(2, GpuDirect::transfers));
  CHECK(by_rdma.description == direct);
}

TEST_CASE("what UCX cannot move directly is staged, with the reason", "[paths]") {
  const auto check_staged = [](const GpuPaths& paths, std::string_view remedy) {
    CHECK(paths.gpu_direct.back() == GpuDirect::none);
    CHECK(says(paths, staged));
    CHECK(says(paths, remedy));
    CHECK_FALSE(says(paths, direct));
  };
  check_staged(choose_paths(GpuDirect::none, true, Machines{7, 7}, 0), "libucx-cu13");
  check_staged(choose_paths(GpuDirect::within_machine, false, Machines{7, 7}, 0), "peer access");
  check_staged(choose_paths(GpuDirect::within_machine, true, Machines{7, 8}, 0), "GPUDirect");
}

TEST_CASE("without GPUDirect, only ranks on one machine go direct", "[paths]") {
  const Machines machines{7, 8, 7, 8};
  const GpuPaths paths = choose_paths(GpuDirect::within_machine, true, machines, 1);
  CHECK(paths.gpu_direct ==
        ByRank{GpuDirect::none, GpuDirect::transfers, GpuDirect::none, GpuDirect::transfers});
  CHECK(says(paths, direct));
  CHECK(says(paths, staged));
}
