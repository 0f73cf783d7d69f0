#include "base/advice.hpp"

#include "support/testing.hpp"

using namespace headrace;

namespace {

std::string settings_in(const std::string& phrases) {
  const Advice advice = Advice::read("rank 1 needs 1.5 GiB. It would fit with " + phrases).value();
  CHECK(advice.refusal == "rank 1 needs 1.5 GiB. ");
  std::string text;
  for (const auto& [key, value] : advice.settings) {
    text += fmt::format("{}={};", key, value);
  }
  return text;
}

}  // namespace

TEST_CASE("each phrase of a refusal's advice reads back as its settings") {
  CHECK(settings_in(Advice::set("batch_size", 4)) == "batch_size=4;");
  CHECK(settings_in(Advice::unset({"a.b", "a.c"})) == "a.b=null;a.c=null;");
  CHECK(settings_in(Advice::layout(6, 2)) == "pipeline.stages=6;headrace.replicas=2;");
  CHECK(settings_in(Advice::offload_to_file("a.b")) == "a.b.device=nvme;a.b.nvme_path=DIR;");
  CHECK(settings_in("a.b auto and no a.c, and d.e cpu, under d.f 3") ==
        "a.b=auto;a.c=null;d.e=cpu;d.f=3;");
  CHECK(!Advice::read("No setting makes it fit"));
}
