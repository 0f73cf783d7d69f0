#include "models/families/rope.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

namespace headrace::models {
namespace {

constexpr const char* original_length_key = "original_max_position_embeddings";

// Reads a kind's numbers, and notes each.
class RopeKeys {
 public:
  explicit RopeKeys(ConfigKeys keys) : keys_(keys) {}

  Result<double> optional(const char* key, double usual) {
    return note(key, TRY(keys_.positive(key, usual)));
  }

  Result<double> required(const char* key) {
    if (!keys_.has(key)) {
      return fail(Code::config, "`{}` is missing", key);
    }
    return optional(key, 1);
  }

  template <typename Value>
  Value note(const char* key, Value value) {
    noted_[key] = value;
    return value;
  }

  [[nodiscard]] const ConfigKeys& all() const { return keys_; }
  [[nodiscard]] std::string noted() const { return noted_.dump(); }

 private:
  ConfigKeys keys_;
  nlohmann::json noted_;
};

// Slows each frequency by `factor`, all but the share of it that `kept_share` gives.
template <typename KeptShare>
void interpolate(Rope& rope, double factor, const KeptShare& kept_share) {
  for (std::size_t pair = 0; pair < rope.frequencies.size(); ++pair) {
    double& frequency = rope.frequencies[pair];
    const double kept = std::clamp(kept_share(static_cast<double>(pair), frequency), 0.0, 1.0);
    frequency *= kept + (1 - kept) / factor;
  }
}

// A pair keeps its speed by how often it turns within the original length.
Status apply_llama3(RopeKeys& keys, double original_length, Rope& rope) {
  const double factor = TRY(keys.required("factor"));
  const double low = TRY(keys.required("low_freq_factor"));
  const double high = TRY(keys.required("high_freq_factor"));
  if (high < low) {
    return fail(Code::config, "`high_freq_factor` is less than `low_freq_factor`");
  }
  interpolate(rope, factor, [&](double /*pair*/, double frequency) {
    const double turns = original_length * frequency / (2 * std::numbers::pi);
    return turns >= high ? 1 : (turns - low) / (high - low);
  });
  return {};
}

// The same, but along a ramp in the pairs' indices, and with sharper attention to make up for it.
Status apply_yarn(RopeKeys& keys, double original_length, double theta, Rope& rope) {
  const double factor =
      TRY(keys.optional("factor", static_cast<double>(rope.positions) / original_length));
  const auto magnitude = [&](double weight) {
    return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
  };
  const auto is_set = [&](const char* key) {
    return keys.all().has(key) && keys.all().json().at(key) != 0;
  };
  double usual_scale = magnitude(1);
  if (is_set("mscale") && is_set("mscale_all_dim")) {
    usual_scale =
        magnitude(TRY(keys.required("mscale"))) / magnitude(TRY(keys.required("mscale_all_dim")));
  }
  rope.scale = TRY(keys.optional("attention_factor", usual_scale));

  const auto width = static_cast<double>(2 * rope.frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return width * std::log(original_length / (turns * 2 * std::numbers::pi)) /
           (2 * std::log(theta));
  };
  double first = pair_that_turns(TRY(keys.optional("beta_fast", 32)));
  double last = pair_that_turns(TRY(keys.optional("beta_slow", 1)));
  if (keys.note("truncate", TRY(keys.all().flag("truncate", true)))) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, width - 1);
  const double ramp = first == last ? 0.001 : last - first;
  interpolate(rope, factor,
              [&](double pair, double /*frequency*/) { return 1 - (pair - first) / ramp; });
  rope.positions = std::max(rope.positions,
                            static_cast<std::int64_t>(std::min(original_length * factor, 0x1p30)));
  return {};
}

Result<Rope> read_kind(const ConfigKeys& model, const ConfigKeys& own, std::int64_t head_width,
                       std::int64_t positions) {
  enum Kind : std::uint8_t { plain, linear, llama3, yarn };
  for (const auto& [key, value] : own.json().items()) {
    if (value.is_object()) {
      return fail(Code::config, "`{}` has settings of its own, but all layers must have the same",
                  key);
    }
  }
  TRY(own.one_of("partial_rotary_factor", "[1]"));
  const char* kind_key = own.has("rope_type") ? "rope_type" : "type";
  const std::size_t kind = TRY(own.one_of(kind_key, R"(["default", "linear", "llama3", "yarn"])"));

  RopeKeys keys(own);
  const double outer_theta = TRY(model.positive("rope_theta", 10'000));
  const double theta = TRY(keys.optional("rope_theta", outer_theta));
  Rope rope{.frequencies = rotary_frequencies(head_width, theta), .positions = positions};
  if (kind == linear) {
    interpolate(rope, TRY(keys.required("factor")), [](double, double) { return 0.0; });
  } else if (kind != plain) {
    const double in_section =
        TRY(own.positive(original_length_key, static_cast<double>(positions)));
    const double length =
        keys.note(original_length_key, TRY(model.positive(original_length_key, in_section)));
    TRY(kind == llama3 ? apply_llama3(keys, length, rope) : apply_yarn(keys, length, theta, rope));
  }
  rope.settings = keys.noted();
  return rope;
}

}  // namespace

// In f32, step by step as `transformers` does, since a late position magnifies any difference.
std::vector<double> rotary_frequencies(std::int64_t head_width, double theta) {
  std::vector<double> frequencies;
  for (std::int64_t column = 0; column < head_width; column += 2) {
    const float exponent = static_cast<float>(column) / static_cast<float>(head_width);
    frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }
  return frequencies;
}

Result<Rope> read_rope(const ConfigKeys& keys, std::int64_t head_width, std::int64_t positions) {
  TRY(keys.one_of("partial_rotary_factor", "[1]"));
  const char* section =
      TRY(keys.section("rope_scaling")).json().empty() ? "rope_parameters" : "rope_scaling";
  return read_kind(keys, TRY(keys.section(section)), head_width, positions)
      .within(fmt::format("`{}`", section));
}

}  // namespace headrace::models
