#include "engine/saved_state.hpp"

#include <algorithm>
#include <set>

#include "engine/saved_buffers.hpp"

namespace headrace {
namespace {

// These names are part of the stored format.
constexpr std::string_view weights_prefix = "weights/";
constexpr std::string_view master_prefix = "master/";
constexpr std::string_view optimizer_prefix = "optimizer/";
constexpr std::string_view missed_prefix = "missed_updates/";

std::string state_key(std::string_view state, const Parameter& parameter) {
  return fmt::format("{}{}/{}", optimizer_prefix, state, parameter.name);
}

Slice whole_slice(std::string_view prefix, std::string_view name, const Tensor& tensor) {
  return {fmt::format("{}{}", prefix, name), tensor.layout, 0, tensor};
}

// All that this rank has of each of its parameters: the weights, and its shards' masters and state.
std::vector<std::vector<Slice>> slices_by_parameter(Stage& stage) {
  std::vector<std::vector<Slice>> slices;
  for (const Parameter& parameter : stage.parameters.all()) {
    slices.push_back({whole_slice(weights_prefix, parameter.name, parameter.values)});
  }
  if (!stage.optimizer) {
    return slices;
  }
  for (int index = 0; index < std::ssize(slices); ++index) {
    slices[index].push_back(whole_slice(missed_prefix, stage.parameters.all()[index].name,
                                        stage.optimizer->missed_updates(index)));
  }
  for (const Optimizer::Shard& shard : stage.optimizer->shards()) {
    const Parameter& parameter = stage.parameters.all()[shard.segment.parameter];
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
Status make_host_state(Stage& stage, const checkpoint::Reader& reader) {
  std::set<std::string> names;
  for (const Manifest::Piece& piece : reader.manifest().pieces) {
    if (piece.key.starts_with(optimizer_prefix)) {
      const std::string rest = piece.key.substr(optimizer_prefix.size());
      names.insert(rest.substr(0, rest.find('/')));
    }
  }
  const std::span<const Optimizer::Shard> shards = stage.optimizer->shards();
  for (std::size_t shard = 0; shard < shards.size(); ++shard) {
    for (const std::string& name : names) {
      if (reader.has(state_key(name, stage.parameters.all()[shards[shard].segment.parameter]))) {
        TRY(stage.optimizer->state(shard, name));
      }
    }
  }
  return {};
}

Status check_no_strange_weights(const Stage& stage, const Manifest& manifest) {
  for (const Manifest::Piece& piece : manifest.pieces) {
    if (piece.key.starts_with(weights_prefix) &&
        !stage.blueprint.graph.find_weight(piece.key.substr(weights_prefix.size())).ok()) {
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

// Masters can be made from the weights. State that was never used is zeros.
bool is_optional(const Slice& slice, const Stage& stage, const Manifest& manifest) {
  if (slice.key.starts_with(optimizer_prefix)) {
    return manifest.history.updates == 0 || stage.settings().optimizer.kind == OptimizerKind::host;
  }
  return slice.key.starts_with(master_prefix) || slice.key.starts_with(missed_prefix);
}

// Most parameters miss no update, and need no count.
bool is_count_of_zero(const Slice& slice) {
  return slice.key.starts_with(missed_prefix) && slice.values.as_indices()[0] == 0;
}

}  // namespace

std::vector<Slice> slices_to_save(Stage& stage) {
  const std::span<const Parameter> parameters = stage.parameters.all();
  const bool is_first_replica = stage.topology.replica() == 0;

  // Each replica saves what it would reduce, with ZeRO or without, so they share the writing.
  std::vector<Segment> share(stage.reducer.owned().begin(), stage.reducer.owned().end());
  for (int index = 0; index < std::ssize(parameters); ++index) {
    if (parameters[index].frozen && is_first_replica) {
      share.push_back({index, 0, parameters[index].values.layout.elements()});
    }
  }
  const std::vector<std::vector<Slice>> held = slices_by_parameter(stage);
  std::vector<Slice> slices;
  for (const Segment& segment : share) {
    if (parameters[segment.parameter].holders.own != 0) {
      continue;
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

Manifest manifest_of(const Stage& stage) {
  return {.history = stage.counter.history(),
          .seed = stage.seed,
          .loss_scale = stage.loss_scale.state(),
          .losses = stage.ratings.record(),
          .attributes = stage.blueprint.graph.attributes()};
}

Result<std::vector<Slice>> slices_to_load(Stage& stage, const checkpoint::Reader& reader,
                                          bool weights_only) {
  const OptimizerKind optimizer = stage.settings().optimizer.kind;
  TRY(check_same_attributes(stage.blueprint.graph, reader.manifest()));
  if (!weights_only) {
    TRY(check_no_strange_weights(stage, reader.manifest()));
    if (optimizer != OptimizerKind::none) {
      TRY(stage.prepare_optimizer());
    }
    if (optimizer == OptimizerKind::host) {
      TRY(make_host_state(stage, reader));
    }
  }
  std::vector<Slice> slices;
  for (const std::vector<Slice>& own : slices_by_parameter(stage)) {
    slices.insert(slices.end(), own.begin(), weights_only ? own.begin() + 1 : own.end());
  }
  for (const auto& [name, tensor] : stage.host_buffers) {
    slices.push_back(buffer_to_load(reader, stage.topology.replica(), name, tensor));
  }
  for (const Slice& slice : slices) {
    if (reader.covers(slice) || is_optional(slice, stage, reader.manifest())) {
      continue;
    }
    if (slice.key.starts_with(optimizer_prefix)) {
      return fail(Code::mismatch, "it lacks \"{}\"; was it saved with another optimizer?",
                  slice.key);
    }
    return fail(Code::mismatch, "it lacks \"{}\" as {}", slice.key, to_string(slice.whole));
  }
  return slices;
}

Status restore(Stage& stage, checkpoint::Reader& reader, std::span<const Slice> slices,
               bool weights_only) {
  std::vector<Slice> masters;
  std::vector<Slice> others;
  for (const Slice& slice : slices) {
    (slice.key.starts_with(master_prefix) ? masters : others).push_back(slice);
    if (slice.key.starts_with(optimizer_prefix)) {
      stage.device->zero(slice.values.buffer);
    } else if (slice.key.starts_with(missed_prefix)) {
      slice.values.buffer.as<std::int64_t>()[0] = 0;
    }
  }
  TRY(reader.load(others, *stage.device));
  if (stage.optimizer) {
    stage.optimizer->load_masters();
  }
  TRY(reader.load(masters, *stage.device));
  stage.parameters_are_fresh = false;
  stage.masters_are_stale = false;
  stage.parameters_are_settled = true;
  if (weights_only) {
    return {};
  }
  const Manifest& manifest = reader.manifest();
  stage.counter.restore(manifest.history);
  stage.seed = manifest.seed;
  stage.ratings.restore(manifest.losses);
  stage.loss_scale.restore(manifest.loss_scale);
  stage.telemetry.resume_at({.steps = manifest.history.steps, .samples = manifest.history.samples});
  return {};
}

}  // namespace headrace
