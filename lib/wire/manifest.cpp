#include "wire/manifest.hpp"

#include <algorithm>
#include <cmath>

#include "wire/decode.hpp"
#include "wire/manifest_generated.h"

namespace headrace::wire {
namespace {

Result<Manifest::Piece> read_piece(const manifest::Piece& table) {
  const auto whole = Layout::make(DType{table.dtype()}, elements_of(table.shape()));
  if (!whole.ok() || table.offset() < 0 || table.length() < 1 || table.shard() < 0 ||
      table.length() > whole.value().elements() - table.offset() ||
      std::cmp_greater(table.length() * size_of(whole.value().dtype()),
                       Manifest::max_piece_bytes)) {
    return fail(Code::file, "the manifest has an impossible piece");
  }
  return Manifest::Piece{table.key()->str(), whole.value(), table.offset(),
                         table.length(),     table.shard(), table.checksum()};
}

Status read_named_values(const manifest::Manifest& table, StringReader strings,
                         Manifest& contents) {
  if (table.ratings() != nullptr) {
    for (const manifest::Rating* rating : *table.ratings()) {
      contents.losses.ratings[TRY(strings.copy(rating->checkpoint()))] = rating->loss();
    }
  }
  if (table.attributes() != nullptr) {
    for (const manifest::Attribute* attribute : *table.attributes()) {
      const std::string name = TRY(strings.copy(attribute->name()));
      contents.attributes[name] = TRY(strings.copy(attribute->value()));
    }
  }
  if (table.controls() != nullptr) {
    for (const manifest::Control* control : *table.controls()) {
      contents.controls[TRY(strings.copy(control->name()))] = {control->value(),
                                                               control->configured()};
    }
  }
  return {};
}

// Counters go on growing, so they must be far from overflow.
bool is_count(std::int64_t count) { return count >= 0 && count <= std::int64_t{1} << 62; }

bool is_possible(const Manifest& contents) {
  const History& history = contents.history;
  const LossScaleState scale = contents.loss_scale.value_or(LossScaleState());
  const auto counts = {history.steps,    history.updates,   history.micro_batches,
                       history.samples,  history.tokens,    history.last_window_micro_batches,
                       scale.hysteresis, scale.clean_steps, history.overflows_since_update};
  const auto is_setting = [](const auto& control) {
    return control.second.value >= 0 && std::isfinite(control.second.value);
  };
  return std::ranges::all_of(contents.controls, is_setting) &&
         std::ranges::all_of(counts, is_count) && history.updates <= history.steps &&
         history.last_micro_batch_weight >= 0 && std::isfinite(scale.value) && scale.value > 0;
}

}  // namespace

std::vector<std::uint8_t> encode_manifest(const Manifest& contents) {
  flatbuffers::FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<manifest::Piece>> pieces;
  pieces.reserve(contents.pieces.size());
  for (const Manifest::Piece& piece : contents.pieces) {
    const auto key = builder.CreateSharedString(piece.key);
    const auto shape = builder.CreateVector(piece.whole.shape().data(), piece.whole.shape().size());
    pieces.push_back(
        manifest::CreatePiece(builder, key, static_cast<std::uint32_t>(piece.whole.dtype()), shape,
                              piece.offset, piece.length, piece.shard, piece.checksum));
  }
  flatbuffers::Offset<manifest::LossScale> loss_scale;
  if (const auto& scale = contents.loss_scale) {
    loss_scale =
        manifest::CreateLossScale(builder, scale->value, scale->hysteresis, scale->clean_steps);
  }
  std::vector<flatbuffers::Offset<manifest::Rating>> ratings;
  ratings.reserve(contents.losses.ratings.size());
  for (const auto& [name, loss] : contents.losses.ratings) {
    ratings.push_back(manifest::CreateRatingDirect(builder, name.c_str(), loss));
  }
  std::vector<flatbuffers::Offset<manifest::Attribute>> attributes;
  attributes.reserve(contents.attributes.size());
  for (const auto& [name, value] : contents.attributes) {
    attributes.push_back(manifest::CreateAttributeDirect(builder, name.c_str(), value.c_str()));
  }
  std::vector<flatbuffers::Offset<manifest::Control>> controls;
  controls.reserve(contents.controls.size());
  for (const auto& [name, control] : contents.controls) {
    controls.push_back(
        manifest::CreateControlDirect(builder, name.c_str(), control.value, control.configured));
  }
  const History& history = contents.history;
  return encode(builder,
                manifest::CreateManifestDirect(
                    builder, Manifest::version, &pieces, history.steps, history.updates,
                    history.micro_batches, history.samples, history.tokens,
                    history.last_window_micro_batches, history.last_micro_batch_weight,
                    contents.seed, loss_scale, &contents.blob, history.overflows_since_update,
                    &contents.losses.recent, &ratings, &attributes, &controls));
}

Result<Manifest> decode_manifest(std::span<const std::uint8_t> bytes) {
  const auto decoded = decode<manifest::Manifest>(bytes, "manifest");
  if (!decoded.ok()) {
    return fail(Code::file, "the manifest is malformed");
  }
  const manifest::Manifest& table = *decoded.value();
  if (table.version() > Manifest::version) {
    return fail(Code::mismatch, "its format is version {}, and this Headrace reads up to {}",
                table.version(), Manifest::version);
  }
  Manifest contents{.history = {.steps = table.steps(),
                                .updates = table.updates(),
                                .micro_batches = table.micro_batches(),
                                .samples = table.samples(),
                                .tokens = table.tokens(),
                                .last_window_micro_batches = table.last_window_micro_batches(),
                                .last_micro_batch_weight = table.last_micro_batch_weight(),
                                .overflows_since_update = table.overflows_since_update()},
                    .seed = table.seed(),
                    .blob = elements_of(table.blob()),
                    .losses = {.recent = elements_of(table.recent_losses())}};
  if (!read_named_values(table, StringReader(bytes), contents).ok()) {
    return fail(Code::file, "the manifest is malformed");
  }
  if (const manifest::LossScale* scale = table.loss_scale()) {
    contents.loss_scale = {scale->value(), scale->hysteresis(), scale->clean_steps()};
  }
  if (!is_possible(contents)) {
    return fail(Code::file, "the manifest has impossible counters");
  }
  for (const manifest::Piece* piece : *table.pieces()) {
    // Pieces may share one string, so a small manifest could otherwise ask for any amount.
    if (piece->key()->size() > Manifest::max_key_bytes) {
      return fail(Code::file, "the manifest has a name of {} bytes", piece->key()->size());
    }
    contents.pieces.push_back(TRY(read_piece(*piece)));
  }
  return contents;
}

}  // namespace headrace::wire
