// Makes the key reference of docs/configuration.md from the table, and keeps it from going stale.
#include <fstream>
#include <set>
#include <sstream>

#include "config/config.hpp"
#include "config/text.hpp"
#include "support/testing.hpp"

using namespace headrace;
using namespace headrace::testing;
using keys::Key;
using keys::Use;

namespace {

constexpr const char* page_path = "docs/configuration.md";
constexpr std::string_view marker = "<!-- The rest is generated: config-test '[rewrite]' -->\n";

std::string active_row(const Key& key) {
  std::string fallback = key.fallback == nullptr ? "" : fmt::format("`{}`", key.fallback);
  if (key.file_fallback != nullptr) {
    fallback += fmt::format("; in a file, `{}`", key.file_fallback);
  }
  std::string help(key.help);
  if (!key.only_with.key.empty()) {
    help += fmt::format(" Applies if `{}` is {}.", key.only_with.key,
                        text::alternatives(text::split(key.only_with.values, '|')));
  }
  if (key.use == Use::local) {
    help += " May differ between ranks.";
  }
  return fmt::format("| `{}` | {} | {} | {} |\n", key.name, keys::describe_values(key), fallback,
                     help);
}

std::string refused_row(const Key& key) {
  const std::string harmless =
      key.supported.empty() ? "absent" : text::alternatives(text::split(key.supported, '|'));
  return fmt::format("| `{}` | {} | {} |\n", key.name, harmless, key.help);
}

std::string ignored_row(std::string_view reason) {
  std::string names;
  for (const Key& key : keys::inactive()) {
    if (key.help == reason) {
      names += fmt::format("{}`{}`", names.empty() ? "" : ", ", key.name);
    }
  }
  return fmt::format("| {} | {} |\n", reason, names);
}

std::string reference() {
  std::string active =
      "\n## Keys\n\n"
      "A key must have the same value on all ranks, unless its row says that it may differ.\n\n"
      "| Key | Values | Default | Meaning |\n|---|---|---|---|\n";
  std::string refused =
      "\n## Refused keys\n\n"
      "These keys ask for something that Headrace does not support. Any other value than the one "
      "shown is an error.\n\n"
      "| Key | Must be | Note |\n|---|---|---|\n";
  std::string ignored =
      "\n## Ignored keys\n\n"
      "Headrace accepts these keys with a notice, and they have no effect.\n\n"
      "| Ignored because | Keys and sections |\n|---|---|\n";
  for (const Key& key : keys::active()) {
    active += active_row(key);
  }
  std::set<std::string_view> reasons;
  for (const Key& key : keys::inactive()) {
    if (key.use == Use::refused) {
      refused += refused_row(key);
    } else if (reasons.insert(key.help).second) {
      ignored += ignored_row(key.help);
    }
  }
  return active + refused + ignored;
}

std::string present_page() {
  std::ostringstream text;
  text << std::ifstream(page_path).rdbuf();
  return text.str();
}

std::string fresh_page() {
  const std::string page = present_page();
  const std::size_t place = page.find(marker);
  REQUIRE(place != std::string::npos);
  return page.substr(0, place + marker.size()) + reference();
}

}  // namespace

TEST_CASE("the docs' key reference is up to date") {
  INFO("from the repository's root, run build/tests/config/config-test '[rewrite]'");
  CHECK((present_page() == fresh_page()));
}

TEST_CASE("rewrite the docs' key reference", "[.][rewrite]") {
  const std::string page = fresh_page();
  CHECK((std::ofstream(page_path) << page << std::flush).good());
}

TEST_CASE("the docs' examples load with nothing ignored") {
  const std::string page = present_page();
  constexpr std::string_view fence = "```json\n";
  int examples = 0;
  for (auto start = page.find(fence); start != std::string::npos; start = page.find(fence, start)) {
    start += fence.size();
    const Config config =
        unwrap(Config::parse(page.substr(start, page.find("```", start) - start)));
    unwrap(resolve_settings(config, 4));
    CHECK(config.notices().empty());
    ++examples;
  }
  CHECK(examples > 0);
}

TEST_CASE(
    "each row of the table is reachable, and its defaults are valid and spelt as values are") {
  for (const auto rows : {keys::active(), keys::inactive()}) {
    for (const Key& key : rows) {
      CAPTURE(key.name);
      CHECK(keys::find(key.name) == &key);
      for (const char* fallback : {key.fallback, key.file_fallback}) {
        if (fallback != nullptr) {
          const hjson::Node node = unwrap(hjson::parse_value(fallback));
          CHECK(keys::to_text(unwrap(keys::to_value(key, node))) == fallback);
        }
      }
    }
  }
}
