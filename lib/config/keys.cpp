#include "config/keys.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "config/text.hpp"

namespace headrace::keys {
namespace {

constexpr std::string_view any_group = "NAME";

template <typename Visit>
void for_each_row(const Visit& visit) {
  std::ranges::for_each(active(), visit);
  std::ranges::for_each(inactive(), visit);
}

std::string with_group(std::string_view name, std::string_view group) {
  std::string result(name);
  const std::string_view present = group_of(name);
  if (!present.empty() && !group.empty()) {
    result.replace(groups.size() + 1, present.size(), group);
  }
  return result;
}

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

// The first few parts of a dotted name.
std::string_view first_parts(std::string_view name, std::ptrdiff_t parts) {
  for (std::size_t index = 0; index < name.size(); ++index) {
    if (name[index] == '.' && --parts == 0) {
      return name.substr(0, index);
    }
  }
  return name;
}

// How far a name is from a known one. How words are joined is free, and so is letter case.
// Breaking off after the first half counts as one edit.
std::size_t distance_between(std::string_view name, std::string_view known) {
  const auto letters = [](std::string_view text) {
    std::string kept(text);
    std::erase_if(kept, [](char byte) {
      return std::string_view("_-. ").find(byte) != std::string_view::npos;
    });
    return kept;
  };
  if (known.starts_with(name) && 2 * last_part(name).size() > last_part(known).size()) {
    return 1;
  }
  // A name that is twice as long is not near, and comparing takes time.
  return name.size() > 2 * known.size() ? name.size()
                                        : text::edit_distance(letters(name), letters(known));
}

// How many edits still make a slip of the fingers, rather than another word.
std::size_t slip_limit(std::string_view name) {
  return std::clamp<std::size_t>(last_part(name).size() / 4, 1, 3);
}

}  // namespace

std::string canonical(std::string_view name) {
  using Alias = std::pair<std::string_view, std::string_view>;
  constexpr std::array aliases = {
      Alias{"bfloat16", "bf16"},
      Alias{"zero_optimization.cpu_offload_params", "zero_optimization.cpu_offload_param"},
      Alias{"gradient_allreduce_op", "headrace.gradient_reduction"},
  };
  for (const auto& [other, present] : aliases) {
    if (is_within(name, other)) {
      return std::string(present).append(name.substr(other.size()));
    }
  }
  return std::string(name);
}

bool is_within(std::string_view name, std::string_view section) {
  return name.starts_with(section) &&
         (name.size() == section.size() || name[section.size()] == '.');
}

std::string_view group_of(std::string_view name) {
  if (!is_within(name, groups) || name == groups) {
    return {};
  }
  name.remove_prefix(groups.size() + 1);
  return name.substr(0, name.find('.'));
}

const Key* find(std::string_view name) {
  const std::string general = with_group(name, any_group);
  const Key* found = nullptr;
  for_each_row([&](const Key& key) {
    const bool governs =
        key.type == Type::anything ? is_within(general, key.name) : general == key.name;
    if (governs && (found == nullptr || key.name.size() > found->name.size())) {
      found = &key;
    }
  });
  return found;
}

bool is_section(std::string_view name) {
  const std::string general = with_group(name, any_group);
  bool found = false;
  for_each_row([&](const Key& key) {
    found = found || (key.name != general && is_within(key.name, general));
  });
  return found;
}

bool matters(std::string_view name) {
  bool found = false;
  for_each_row([&](const Key& key) {
    found = found || (key.use != Use::ignored && is_within(key.name, name));
  });
  return found;
}

Guess guess(std::string_view name) {
  const std::string general = with_group(name, any_group);
  const auto parts = std::ranges::count(general, '.') + 1;

  std::string_view nearest;
  std::size_t least = ((last_part(general).size() + 1) / 2) + 1;
  std::string_view elsewhere;  // A key of the same name in another section.
  for_each_row([&](const Key& key) {
    for (const std::string_view candidate : {first_parts(key.name, parts), key.name}) {
      const std::size_t distance = distance_between(general, candidate);
      if (distance < least) {
        least = distance;
        nearest = candidate;
      }
    }
    if (elsewhere.empty() && key.use != Use::ignored && last_part(key.name) == last_part(general)) {
      elsewhere = key.name;
    }
  });

  const bool is_near = !nearest.empty() && least <= slip_limit(nearest);
  if (!is_near && parts > 1 && !is_section(first_parts(name, 1)) &&
      find(first_parts(name, 1)) == nullptr) {
    return guess(first_parts(name, 1));
  }
  return {.name = with_group(is_near || elsewhere.empty() ? nearest : elsewhere, group_of(name)),
          .is_slip = is_near && matters(nearest)};
}

}  // namespace headrace::keys
