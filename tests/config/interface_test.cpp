// headrace/config.h, as a host sees it.
#include <headrace/config.h>

#include <memory>
#include <thread>

#include "capi/config.hpp"
#include "support/testing.hpp"

using namespace headrace;
using namespace headrace::testing;
using capi::adopt;

namespace {

using Owner = std::unique_ptr<headrace_config, decltype(&headrace_config_free)>;

Owner handle_for(const char* text) {
  headrace_config* config = nullptr;
  unwrap(adopt(headrace_config_parse(text, &config)));
  return {config, headrace_config_free};
}

std::string message(headrace_error* error) { return message_of(adopt(error)); }

Code code(headrace_error* error) { return adopt(error).error().code; }

std::string text_of(const Owner& config, const char* key) {
  const char* text = nullptr;
  unwrap(adopt(headrace_config_get_text(config.get(), key, &text)));
  return text;
}

}  // namespace

TEST_CASE("hosts read a key's value or its default") {
  const Owner config = handle_for("steps_per_print: 5e1, fp16: {enabled: true}");
  std::int64_t integer = -1;
  double real = -1;
  unwrap(adopt(headrace_config_get_integer(config.get(), "fp16.enabled", &integer)));
  CHECK(integer == 1);
  unwrap(adopt(headrace_config_get_integer(config.get(), "sparse_gradients", &integer)));
  CHECK(integer == 0);
  unwrap(adopt(headrace_config_get_real(config.get(), "steps_per_print", &real)));
  CHECK(real == 50);
  CHECK(text_of(config, "headrace.schedule") == "1f1b");
  CHECK(headrace_config_has(config.get(), "steps_per_print") == 1);
  CHECK(headrace_config_has(config.get(), "headrace.schedule") == 0);

  CHECK_THAT(message(headrace_config_get_integer(config.get(), "train_batch_size", &integer)),
             mentions("train_batch_size is not set"));
  CHECK_THAT(message(headrace_config_get_integer(config.get(), "optimizer.params.lr", &integer)),
             mentions("does not hold an integer"));
  CHECK(integer == 0);
}

TEST_CASE("a key to which a file gave a wrong value does not read as its default") {
  const Owner config = handle_for("optimizer.params.lr: fast, bfloat16: true");
  double real = -1;
  const char* text = nullptr;
  CHECK_THAT(message(headrace_config_get_real(config.get(), "optimizer.params.lr", &real)),
             mentions("line 1, column 1: optimizer.params.lr must be"));
  CHECK_THAT(message(headrace_config_get_text(config.get(), "bf16.enabled", &text)),
             mentions("bf16 is a section"));
  CHECK(headrace_config_has(config.get(), "bf16.enabled") == 1);
  CHECK(text_of(config, "optimizer.params.eps") == "1e-08");
}

TEST_CASE("values are set as they are written on a command line") {
  const Owner config = handle_for("{}");
  const auto [key, written, read] = GENERATE(table<std::string, std::string, std::string>({
      {"optimizer.params.lr", " 3e-4", "0.0003"},
      {"optimizer.params.betas", "[0.9, 0.95]", "[0.9, 0.95]"},
      {"optimizer.type", "adamw", "AdamW"},
      {"headrace.partition", "3,1", "[3, 1]"},
      {"headrace.schedule", "auto", "auto"},
      {"gradient_clipping", "auto", "1"},
      {"tensorboard.output_path", "logs/a, #1", "logs/a, #1"},
  }));
  unwrap(adopt(headrace_config_set(config.get(), key.c_str(), written.c_str())));
  CHECK(text_of(config, key.c_str()) == read);
}

TEST_CASE("a change that fails changes nothing") {
  const Owner config = handle_for("optimizer.type: SGD");
  CHECK(code(headrace_config_set(config.get(), "optimizer", "{type: Adam, params: {lr: -1}}")) ==
        Code::config);
  CHECK(code(headrace_config_set(config.get(), "optimizer.type", "Lamb")) == Code::config);
  CHECK(message(headrace_config_set(config.get(), "my_tool", "1")) ==
        "headrace_config_set: unknown key \"my_tool\"");
  CHECK(text_of(config, "optimizer.type") == "SGD");
}

TEST_CASE("resolving fills in a copy, which keeps the notices") {
  const Owner config = handle_for("train_batch_size: 24, pipeline.stages: 2, dump_state: true");
  headrace_config* made = nullptr;
  CHECK(code(headrace_config_resolve(config.get(), 10, &made)) == Code::config);
  CHECK(made == nullptr);
  unwrap(adopt(headrace_config_resolve(config.get(), 6, &made)));
  const Owner resolved(made, headrace_config_free);
  CHECK(text_of(resolved, "headrace.replicas") == "3");
  CHECK(text_of(resolved, "train_micro_batch_size_per_gpu") == "8");
  CHECK(headrace_config_has(config.get(), "headrace.replicas") == 0);
  REQUIRE(headrace_config_notice_count(made) == 1);
  CHECK_THAT(headrace_config_notice(made, 0), mentions("dump_state"));
  CHECK(headrace_config_notice(made, 1) == nullptr);
  CHECK(headrace_config_notice(made, -1) == nullptr);
}

TEST_CASE("null and wrong arguments, and files that cannot be read, are errors") {
  const Owner config = handle_for("{}");
  headrace_config* made = nullptr;
  CHECK(code(headrace_config_new(nullptr)) == Code::argument);
  CHECK(code(headrace_config_parse(nullptr, &made)) == Code::argument);
  CHECK(code(headrace_config_set(nullptr, "headrace.seed", "1")) == Code::argument);
  CHECK(code(headrace_config_set(config.get(), nullptr, "1")) == Code::argument);
  CHECK(code(headrace_config_get_real(config.get(), "headrace.seed", nullptr)) == Code::argument);
  CHECK(headrace_config_has(config.get(), nullptr) == 0);
  CHECK(headrace_config_notice_count(nullptr) == -1);

  headrace_error* other = headrace_error_new(HEADRACE_ERROR_HOST, -1, "not a config");
  CHECK(code(headrace_config_resolve(reinterpret_cast<headrace_config*>(other), 1, &made)) ==
        Code::argument);
  headrace_error_free(other);

  CHECK_THAT(message(headrace_config_load("absent.json", &made)), mentions("absent.json: No such"));
  CHECK(code(headrace_config_load(".", &made)) == Code::file);
  CHECK(made == nullptr);
}

TEST_CASE("a change that overlaps another thread's use is refused", "[threads]") {
  const Owner config = handle_for("headrace.seed: 7");
  Status set;
  Status got;
  std::int64_t seed = 0;
  const auto use_from_another_thread = [&](const Config&) {
    std::jthread([&] {
      set = adopt(headrace_config_set(config.get(), "headrace.seed", "8"));
      got = adopt(headrace_config_get_integer(config.get(), "headrace.seed", &seed));
    }).join();
    return Status();
  };
  unwrap(config->change(use_from_another_thread));
  CHECK((set.error().code == Code::busy && got.error().code == Code::busy));
  unwrap(config->read(use_from_another_thread));
  CHECK((set.error().code == Code::busy && got.ok() && seed == 7));
}
