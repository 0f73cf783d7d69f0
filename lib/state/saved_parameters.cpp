#include "state/saved_parameters.hpp"

#include <algorithm>
#include <set>

namespace headrace {
namespace {

// These names are part of the stored format.
constexpr std::string_view weights_prefix = "weights/";
constexpr std::string_view master_prefix = "master/";
constexpr std::string_view optimizer_prefix = "optimizer/";
constexpr std::string_view base_prefix = "base_checksum/";
constexpr std::string_view missed_prefix = "missed_updates/";

std::string state_key(std::string_view state, const Parameter& parameter) {
  return fmt::format("{}{}/{}", optimizer_prefix, state, parameter.name);
}

Slice whole_slice(std::string_view prefix, std::string_view name, const Tensor& tensor) {
  return {fmt::format("{}{}", prefix, name), tensor.layout, 0, tensor};
}

// All that this rank has of each of its parameters: the weights, and its shards' masters and state.
std::vector<std::vector<Slice>> slices_by_parameter(ParameterStore& store) {
  std::vector<std::vector<Slice>> slices;
  for (const Parameter& parameter : store.parameters()) {
    slices.emplace_back();
    if (!parameter.is_base) {
      slices.back().push_back(whole_slice(weights_prefix, parameter.name, parameter.values));
    }
  }
  OptimizerState* state = store.optimizer_state();
  if (state == nullptr) {
    return slices;
  }
  for (int index = 0; index < std::ssize(slices); ++index) {
    if (const Parameter& parameter = store.parameters()[index]; !parameter.is_base) {
      slices[index].push_back(
          whole_slice(missed_prefix, parameter.name, state->missed_updates_tensor(index)));
    }
  }
  for (const OptimizerState::Shard& shard : state->shards()) {
    const Parameter& parameter = store.parameters()[shard.segment.parameter];
    const Layout whole = parameter.values.layout.with_dtype(DType::f32);
    std::vector<Slice>& own = slices[shard.segment.parameter];
    if (whole != parameter.values.layout) {
      own.push_back({fmt::format("{}{}", master_prefix, parameter.name), whole,
                     shard.segment.offset, shard.weights});
    }
    for (const auto& [name, values] : shard.state) {
      own.push_back({state_key(name, parameter), whole, shard.segment.offset, values});
    }
  }
  return slices;
}

// A host's optimizer asks for its state only in an update, which comes after the loading.
Status make_host_state(ParameterStore& store, const checkpoint::Reader& reader) {
  std::set<std::string> names;
  for (const Manifest::Piece& piece : reader.manifest().pieces) {
    if (piece.key.starts_with(optimizer_prefix)) {
      const std::string rest = piece.key.substr(optimizer_prefix.size());
      names.insert(rest.substr(0, rest.find('/')));
    }
  }
  const std::span<const OptimizerState::Shard> shards = store.optimizer_state()->shards();
  for (std::size_t shard = 0; shard < shards.size(); ++shard) {
    for (const std::string& name : names) {
      if (reader.has(state_key(name, store.parameters()[shards[shard].segment.parameter]))) {
        TRY(store.optimizer_state()->state(shard, name));
      }
    }
  }
  return {};
}

Status check_no_strange_weights(const Graph& graph, const Manifest& manifest) {
  for (const Manifest::Piece& piece : manifest.pieces) {
    if (piece.key.starts_with(weights_prefix) &&
        !graph.find_weight(piece.key.substr(weights_prefix.size())).ok()) {
      return fail(Code::mismatch, "it has \"{}\", which this model has not", piece.key);
    }
  }
  return {};
}

Status check_same_attributes(const Graph& graph, const Manifest& manifest) {
  for (const auto& [name, value] : graph.attributes()) {
    const auto saved = manifest.attributes.find(name);
    if (saved != manifest.attributes.end() && saved->second != value) {
      return fail(Code::mismatch, "its model has {} as \"{}\", and this one has {}", saved->second,
                  name, value);
    }
  }
  return {};
}

Status check_same_base(ParameterStore& store, checkpoint::Reader& reader) {
  for (int index = 0; index < std::ssize(store.parameters()); ++index) {
    const Parameter& parameter = store.parameters()[index];
    if (!parameter.is_base) {
      continue;
    }
    const Slice own = whole_slice(base_prefix, parameter.name, TRY(store.checksum(index)));
    if (!reader.covers(own)) {
      return fail(Code::mismatch, "\"{}\" was no base weight when it was saved", parameter.name);
    }
    if (!TRY(reader.holds(own))) {
      return fail(
          Code::mismatch,
          "it was trained on another base model, whose \"{}\" had other values or another dtype",
          parameter.name);
    }
  }
  return {};
}

// Masters can be made from the weights. State that was never used is zeros.
bool is_optional(const Slice& slice, OptimizerKind optimizer, const Manifest& manifest) {
  if (slice.key.starts_with(optimizer_prefix)) {
    return manifest.history.updates == 0 || optimizer == OptimizerKind::host;
  }
  return slice.key.starts_with(master_prefix) || slice.key.starts_with(missed_prefix);
}

// Most parameters miss no update, and need no count.
bool is_count_of_zero(const Slice& slice) {
  return slice.key.starts_with(missed_prefix) && slice.values.as_indices()[0] == 0;
}

}  // namespace

Result<std::vector<Slice>> parameters_to_save(ParameterStore& store) {
  const std::vector<std::vector<Slice>> held = slices_by_parameter(store);
  std::vector<Slice> slices;
  for (const Segment& segment : store.sharding().counted()) {
    if (const Parameter& parameter = store.parameters()[segment.parameter];
        parameter.is_base && segment.offset == 0) {
      slices.push_back(
          whole_slice(base_prefix, parameter.name, TRY(store.checksum(segment.parameter))));
    }
    for (const Slice& slice : held[segment.parameter]) {
      const std::int64_t from = std::max(slice.offset, segment.offset);
      const std::int64_t to = std::min(slice.end(), segment.offset + segment.length);
      if (from < to && !is_count_of_zero(slice)) {
        slices.push_back(slice.part(from, to));
      }
    }
  }
  return slices;
}

Result<std::vector<Slice>> parameters_to_load(ParameterStore& store, const Assignment& assignment,
                                              checkpoint::Reader& reader, bool weights_only) {
  const OptimizerKind optimizer = assignment.settings().optimizer.kind;
  TRY(check_same_attributes(assignment.graph(), reader.manifest()));
  TRY(check_same_base(store, reader));
  if (!weights_only) {
    TRY(check_no_strange_weights(assignment.graph(), reader.manifest()));
    if (optimizer != OptimizerKind::none) {
      TRY(store.prepare_optimizer());
    }
    if (optimizer == OptimizerKind::host) {
      TRY(make_host_state(store, reader));
    }
  }
  std::vector<Slice> slices;
  for (const std::vector<Slice>& own : slices_by_parameter(store)) {
    std::ranges::copy_if(own, std::back_inserter(slices), [&](const Slice& slice) {
      return !weights_only || slice.key.starts_with(weights_prefix);
    });
  }
  for (const Slice& slice : slices) {
    if (is_optional(slice, optimizer, reader.manifest())) {
      continue;
    }
    if (slice.key.starts_with(optimizer_prefix) && !reader.covers(slice)) {
      return fail(Code::mismatch, "it lacks \"{}\"; was it saved with another optimizer?",
                  slice.key);
    }
    TRY(reader.check_covers(slice));
  }
  return slices;
}

Status restore_parameters(ParameterStore& store, checkpoint::Reader& reader,
                          std::span<const Slice> slices, Device& device) {
  std::vector<Slice> masters;
  std::vector<Slice> others;
  for (const Slice& slice : slices) {
    (slice.key.starts_with(master_prefix) ? masters : others).push_back(slice);
    if (slice.key.starts_with(optimizer_prefix)) {
      device.zero(slice.values.buffer);
    } else if (slice.key.starts_with(missed_prefix)) {
      slice.values.buffer.as<std::int64_t>()[0] = 0;
    }
  }
  TRY(reader.load(others, device));
  if (OptimizerState* state = store.optimizer_state()) {
    state->load_masters();
  }
  TRY(reader.load(masters, device));
  store.note_restored();
  return {};
}

}  // namespace headrace
