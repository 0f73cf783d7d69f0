#include "config/config.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>

#include "config/text.hpp"

namespace headrace {
namespace {

using hjson::Node;
using keys::Key;

constexpr std::string_view peak_rate = "scheduler.params.warmup_max_lr";
constexpr std::string_view decay_key = "optimizer.params.weight_decay";

std::string with_guess(std::string_view name, const keys::Guess& guess) {
  return text::excerpt(name) +
         (guess.name.empty() ? "" : fmt::format(" (did you mean \"{}\"?)", guess.name));
}

Error unknown_key(std::string_view name) {
  return fail(Code::config, "unknown key {}", with_guess(name, keys::guess(name)));
}

// JSON has no comments, so people write them as keys.
bool is_comment(std::string_view name) {
  const std::string_view last = name.substr(name.rfind('.') + 1);
  return last.find_first_of("_#/$") == 0 ||
         keys::is_among(last, "comment|comments|description|note|notes|remark|remarks");
}

// Whether a file's unknown key may stand for something that changes the training. Others pass with
// a notice, since files hold other programs' keys and those of other releases of DeepSpeed.
bool is_suspect(std::string_view name, const keys::Guess& guess) {
  const std::string_view section = name.substr(0, name.find('.'));
  return guess.is_slip || keys::is_among(section, "headrace|optimizer|scheduler") ||
         (keys::is_section(section) && keys::matters(guess.name));
}

bool is_auto(const Node& node) {
  return node.kind == Node::Kind::scalar &&
         text::equal_ignoring_case(text::trimmed(node.text), "auto");
}

// Whether DeepSpeed would make torch.optim.AdamW, whose default decay is not that of its own Adams.
bool is_torch_adamw(const Config& config) {
  const auto type = config.find<std::string>("optimizer.type");
  const bool decoupled = config.find<bool>("optimizer.params.adam_w_mode") == true;
  return config.find<bool>("optimizer.params.torch_adam") == true &&
         (type == "AdamW" || (type == "Adam" && decoupled));
}

Status check_entry_supported(const Config::Entry& entry) {
  const Key& key = *entry.key;
  if (!entry.value) {
    return {};
  }
  if (key.supported.empty() && key.use == keys::Use::refused) {
    return fail(Code::config, "{} is not supported. {}", key.name, key.help);
  }
  if (!key.supported.empty() && !keys::is_among(entry.text, key.supported)) {
    return fail(Code::config, "{} {} is not supported, only {}. {}", entry.name,
                text::excerpt(entry.text), text::alternatives(text::split(key.supported, '|')),
                key.help);
  }
  return {};
}

// One byte more than a config may have, so that the parser sees that a file is too long.
Result<std::string> read_file(const std::string& path) {
  const auto close = [](std::FILE* file) { static_cast<void>(std::fclose(file)); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"), close);
  std::string bytes(hjson::max_bytes + 1, '\0');
  if (file != nullptr) {
    bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  }
  if (file == nullptr || std::ferror(file.get()) != 0) {
    return fail(Code::file, "cannot read the config {}: {}", path, describe_errno(errno));
  }
  return bytes;
}

}  // namespace

// Puts a tree of values into a config.
class Config::Reader {
 public:
  // `file` is a file's path, which may be empty; without one, the tree comes from a call.
  Reader(Config& config, Source source, std::optional<std::string_view> file)
      : config_(config), source_(source), file_(file) {}

  Status read_document(const Node& document) {
    TRY(read_members("", document));
    if (strangers_ > 0 && config_.entries_.empty() && config_.check_readable().ok()) {
      return fail(Code::config, "none of its keys is known, so this is no DeepSpeed config")
          .within(place(document.children.front()));
    }
    return {};
  }

  Status read(const std::string& name, const Node& node) {
    if (!file_ && source_ == Source::user) {
      if (node.kind == Node::Kind::null && config_.remove(name)) {
        return {};
      }
      std::erase_if(config_.strays_, [&](const Stray& stray) { return stray.name == name; });
    }
    // DeepSpeed's first way of choosing between stages 1 and 0.
    if (name == "zero_optimization" && keys::is_among(node.text, "true|false")) {
      Node stage = node;
      stage.text = keys::is_among(node.text, "true") ? "1" : "0";
      return read(name + ".stage", stage);
    }
    const Key* key = keys::find(name);
    if (key == nullptr && !keys::is_section(name)) {
      return read_unknown(name, node);
    }
    // A refused section counts as one value, since even an empty one turns its feature on.
    const bool has_members =
        key == nullptr || (key->type == keys::Type::anything && key->use != keys::Use::refused);
    if (has_members && node.kind == Node::Kind::object) {
      return read_members(name + ".", node);
    }
    return object(name, node, read_leaf(name, key, node));
  }

 private:
  Status read_members(const std::string& prefix, const Node& section) {
    for (const Node& member : section.children) {
      TRY(read(keys::canonical(prefix + std::string(text::trimmed(member.name))), member));
    }
    return {};
  }

  // A call fails at once. A file's failure waits, since a call may yet replace the key.
  Status object(const std::string& name, const Node& node, Status status) {
    if (!file_ || status.ok()) {
      return status;
    }
    config_.strays_.push_back({.name = name, .objection = std::move(status).within(place(node))});
    return {};
  }

  Status read_unknown(const std::string& name, const Node& node) {
    if (!file_) {
      return unknown_key(name);
    }
    if (is_comment(name)) {
      config_.strays_.push_back({.name = name, .shown = text::excerpt(name)});
      return {};
    }
    if (++strangers_ > max_strangers) {
      return fail(Code::config, "over {} keys are unknown, so this is no config", max_strangers)
          .within(place(node));
    }
    const keys::Guess guess = keys::guess(name);
    if (name.starts_with("scheduler.params.") && node.kind != Node::Kind::null) {
      keep_for_host(name, node);
    }
    if (is_suspect(name, guess)) {
      return object(name, node, unknown_key(name));
    }
    config_.strays_.push_back({.name = name, .shown = with_guess(name, guess)});
    return {};
  }

  // A host with schedulers of its own may read it, as text, and must then remove it.
  void keep_for_host(const std::string& name, const Node& node) {
    static constexpr Key hosts_key{};
    keys::Value value = node.text;
    if (node.kind == Node::Kind::list) {
      std::vector<std::string> items;
      std::ranges::transform(node.children, std::back_inserter(items), &Node::text);
      value = std::move(items);
    }
    config_.put({.name = name, .key = &hosts_key, .value = value, .text = keys::to_text(value)});
  }

  Status read_leaf(const std::string& name, const Key* key, const Node& node) {
    if (node.kind == Node::Kind::null || (key == nullptr && is_auto(node))) {
      return {};
    }
    // An ignored section with rows of its own must not swallow what was meant for one of them.
    if (keys::is_section(name)) {
      return fail(Code::config, "{} is a section, so its value must be {{KEY: VALUE, ...}}", name);
    }
    if (key->name != name && key->type == keys::Type::anything && keys::matters(key->name) &&
        keys::guess(name).is_slip) {
      return unknown_key(name);
    }

    Entry entry{.name = name, .key = key, .source = source_, .place = place(node)};
    if (!is_auto(node) || key->type == keys::Type::name) {
      Result<keys::Value> value = keys::to_value(*key, node);
      if (!value.ok()) {
        return fail(Code::config, "{} {}", name, value.error().message);
      }
      entry.text = keys::to_text(value.value());
      entry.value = std::move(value).value();
    }
    if (!file_) {
      TRY(check_entry_supported(entry));
    } else if (const Entry* earlier = config_.entry(name)) {
      return fail(Code::config, "{} is given twice, first at {}", name, earlier->place);
    }
    if (source_ == Source::user || !config_.has(name)) {
      config_.put(std::move(entry));
    }
    return {};
  }

  [[nodiscard]] std::string place(const Node& node) const {
    if (!file_) {
      return "";
    }
    return fmt::format("{}{}line {}, column {}", *file_, file_->empty() ? "" : ": ", node.line,
                       node.column);
  }

  static constexpr int max_strangers = 100;

  Config& config_;
  int strangers_ = 0;  // Unknown keys that are no comments.
  Source source_;
  std::optional<std::string_view> file_;
};

Result<Config> Config::load(const std::string& path) { return read(TRY(read_file(path)), path); }

Result<Config> Config::parse(std::string_view text) { return read(text, ""); }

Result<Config> Config::read(std::string_view text, std::string_view path) {
  const Result<Node> document = hjson::parse_document(text);
  if (!document.ok()) {
    return path.empty() ? document.error() : document.error().within(path);
  }
  Config config;
  config.from_file_ = true;
  TRY(Reader(config, Source::user, path).read_document(document.value()));
  config.write_notices();
  return config;
}

Status Config::set(std::string_view name, std::string_view text) {
  return change(name, text, Source::user);
}

Status Config::set_default(std::string_view name, std::string_view text) {
  return change(name, text, Source::host);
}

Status Config::change(std::string_view name, std::string_view text, Source source) {
  if (!text::is_utf8(name) || !text::is_utf8(text)) {
    return fail(Code::config, "keys and values must be UTF-8");
  }
  const Node node = TRY(hjson::parse_value(text).within(name));
  Config changed = *this;
  TRY(Reader(changed, source, std::nullopt).read(keys::canonical(text::trimmed(name)), node));
  changed.write_notices();
  *this = std::move(changed);
  return {};
}

void Config::put(Entry entry) {
  const auto present = std::ranges::find(entries_, entry.name, &Entry::name);
  if (present == entries_.end()) {
    entries_.push_back(std::move(entry));
  } else {
    *present = std::move(entry);
  }
}

// Returns whether there was anything to remove.
bool Config::remove(std::string_view section) {
  const auto lies_within = [&](const auto& item) { return keys::is_within(item.name, section); };
  return std::erase_if(entries_, lies_within) + std::erase_if(strays_, lies_within) > 0;
}

void Config::derive(std::string_view name, std::int64_t value) {
  if (!has(name)) {
    put({.name = std::string(name),
         .key = keys::find(name),
         .value = value,
         .text = keys::to_text(value),
         .source = Source::derived});
  }
}

void Config::forget_derived() {
  std::erase_if(entries_, [](const Entry& entry) { return entry.source == Source::derived; });
}

const Config::Entry* Config::entry(std::string_view name) const {
  const auto found = std::ranges::find(entries_, keys::canonical(name), &Entry::name);
  return found == entries_.end() ? nullptr : &*found;
}

bool Config::has(std::string_view name) const {
  const Entry* own = entry(name);
  return own != nullptr && own->value;
}

Result<const char*> Config::text(std::string_view name) const {
  if (has(name)) {
    return entry(name)->text.c_str();
  }
  const Key* key = keys::find(keys::canonical(name));
  if (key == nullptr) {
    return unknown_key(name);
  }
  if (from_file_ && key->file_fallback != nullptr) {
    return key->file_fallback;
  }
  if (name == decay_key && is_torch_adamw(*this)) {
    return "0.01";
  }
  if (key->fallback != nullptr) {
    return key->fallback;
  }
  // Unlike WarmupLR, DeepSpeed's WarmupDecayLR does not fall back on the optimizer's rate.
  if (name == peak_rate) {
    const bool omitted = from_file_ && entry(name) == nullptr;
    const bool decays = find<std::string>("scheduler.type") == "WarmupDecayLR";
    return omitted && decays ? "0.001" : text("optimizer.params.lr");
  }
  return fail(Code::config, "{} is not set, and has no default", name);
}

Result<keys::Value> Config::value(std::string_view name) const {
  if (has(name)) {
    return *entry(name)->value;
  }
  const char* written = TRY(text(name));
  const Node fallback = TRY(hjson::parse_value(written));
  return keys::to_value(*keys::find(keys::canonical(name)), fallback);
}

Status Config::check_supported() const {
  for (const Entry& entry : entries_) {
    TRY(check_entry_supported(entry).within(entry.place));
  }
  return {};
}

Status Config::check_readable(std::optional<std::string_view> name) const {
  for (const Stray& stray : strays_) {
    if (!name || keys::is_within(keys::canonical(*name), stray.name)) {
      TRY(Status(stray.objection));
    }
  }
  return {};
}

}  // namespace headrace
