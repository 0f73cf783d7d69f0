// Each limit of docs/limits.md that no other test shows: one more is refused, with the limit named.
#include <array>

#include "graph/routing.hpp"
#include "schedule/schedule_file.hpp"
#include "support/temporary_folder.hpp"
#include "support/testing.hpp"
#include "tensor/safetensors.hpp"
#include "transport/delivery.hpp"
#include "transport/join.hpp"

using namespace headrace;
using namespace headrace::testing;

TEST_CASE("the limit on a safetensors header") {
  const TemporaryFolder folder;
  folder.write("file", std::string("\x01\0\0\x01\0\0\0\0", 8));
  CHECK_THAT(message_of(SafetensorsReader::open(folder / "file")),
             mentions("16777217 bytes, and the limit is 16777216"));
}

TEST_CASE("the limits on a tensor") {
  using Shape = std::vector<std::int64_t>;
  CHECK(Layout::make(DType::f32, Shape(8, 1)).ok());
  CHECK_THAT(message_of(Layout::make(DType::f32, Shape(9, 1))), mentions("the limit is 8"));
  constexpr std::int64_t most_bytes = std::int64_t{1} << 46;
  CHECK(Layout::make(DType::u8, Shape{most_bytes}).ok());
  CHECK_THAT(message_of(Layout::make(DType::u8, Shape{most_bytes + 1})), mentions("64 TiB"));
}

TEST_CASE("the limit on tensors across a cut") {
  Graph graph;
  unwrap(graph.add_layer("first", 1));
  unwrap(graph.add_layer("second", 1));
  constexpr std::array partition{1, 1};
  for (int named = 1; named < 4096; ++named) {
    unwrap(graph.add_input(1, std::to_string(named)));
  }
  CHECK(route_tensors(graph, partition).ok());
  unwrap(graph.add_input(1, "one more"));
  CHECK_THAT(message_of(route_tensors(graph, partition)), mentions("the limit is 4096"));
}

TEST_CASE("the limits on ranks, stages and chunks") {
  CHECK(check_world_size(65'536).ok());
  CHECK_THAT(message_of(make_local_world(65'537)), mentions("1 to 65536 ranks"));
  CHECK_THAT(message_of(join_world(0, 65'537, "@unused", {})), mentions("1 to 65536 ranks"));

  const std::string start = "headrace-schedule 1\nmicro-batches 1\nplacement";
  CHECK_THAT(message_of(parse_schedule(start + " 4096")), mentions("from 0 to 4095"));
  std::string crowded = start;
  for (int chunk = 0; chunk <= 65'536; ++chunk) {
    crowded += " 0";
  }
  CHECK_THAT(message_of(parse_schedule(crowded)), mentions("more than 65536 chunks"));
}

TEST_CASE("the limits on a message") {
  Message message{.header = std::vector<std::uint8_t>(std::size_t{16} << 20U),
                  .payloads = std::vector<Buffer>(4096)};
  CHECK(check_send(0, 1, message).ok());
  message.payloads.emplace_back();
  CHECK_THAT(message_of(check_send(0, 1, message)), mentions("the limit is 4096"));
  message.header.push_back(0);
  CHECK_THAT(message_of(check_send(0, 1, message)), mentions("the limit is 16777216"));
}
