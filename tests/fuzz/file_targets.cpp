// The files that users bring.
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <tuple>

#include "config/config.hpp"
#include "models/data/dataset.hpp"
#include "models/data/formats.hpp"
#include "schedule/checker.hpp"
#include "schedule/schedule_file.hpp"
#include "targets.hpp"
#include "tensor/safetensors.hpp"

namespace headrace::fuzz {
namespace {

bool read_config(Input input) {
  const std::string_view text = as_text(input);
  Result<Config> config = Config::parse(text);
  if (!config.ok()) {
    // As --set would take it.
    const std::size_t equals = text.find('=');
    return equals != std::string_view::npos &&
           Config().set(text.substr(0, equals), text.substr(equals + 1)).ok();
  }
  constexpr int ranks = 4;
  const Result<Settings> settings = resolve_settings(config.value(), ranks);
  if (settings.ok()) {
    insist(settings.value().stages * settings.value().replicas == ranks);
    insist(!shared_terms(config.value(), ranks).empty());
  }
  return true;
}

// The reader wants a path, and a file in memory has one.
std::string store(Input input) {
  static const int file = memfd_create("fuzz", MFD_CLOEXEC);
  insist(ftruncate(file, 0) == 0);
  insist(pwrite(file, input.data(), input.size(), 0) == std::ssize(input));
  return fmt::format("/proc/self/fd/{}", file);
}

bool read_safetensors(Input input) {
  const Result<SafetensorsReader> reader = SafetensorsReader::open(store(input));
  if (!reader.ok()) {
    return false;
  }
  for (const auto& [name, tensor] : reader.value().tensors()) {
    insist(tensor.layout.bytes() <= input.size());
    std::vector<std::byte> bytes(tensor.layout.bytes());
    insist(reader.value().read(tensor, 0, bytes).ok());
    std::vector<float> floats(tensor.layout.elements());
    std::ignore = reader.value().read_floats(tensor, 0, floats);
  }
  return true;
}

Bytes make_safetensors(std::string_view header, std::size_t data_bytes) {
  Bytes file(sizeof(std::uint64_t));
  file.front() = static_cast<std::uint8_t>(header.size());
  file.insert(file.end(), header.begin(), header.end());
  file.resize(file.size() + data_bytes, 1);
  return file;
}

std::vector<Bytes> make_safetensors_seeds() {
  return {make_safetensors(R"({"__metadata__":{"format":"pt"}})", 0),
          make_safetensors(R"({"a":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8]}})", 8),
          make_safetensors(R"({"a":{"dtype":"BF16","shape":[],"data_offsets":[0,2]},)"
                           R"("b":{"dtype":"I64","shape":[0,9],"data_offsets":[2,2]}})",
                           2)};
}

bool read_token_file(Input input) {
  const std::string path = store(input);
  // Megatron's index is opened only beside its tokens, so here it stands for those too.
  const InputFile file = InputFile::open(path).value();
  if (!input.empty() && models::is_megatron_index(models::Glimpse::of(file).value())) {
    const Result<models::TokenLayout> layout = models::read_megatron_index(file, file);
    insist(!layout.ok() ||
           layout.value().ids.count * size_of(layout.value().ids.dtype) == input.size());
    return layout.ok();
  }
  std::ignore = models::needs_tokenizer(path, {}, 300);
  Result<std::unique_ptr<models::DataFile>> tokens =
      models::open_data_file(path, {.vocabulary = 256, .positions = 2});
  const auto treatment =
      input.size() % 2 == 0 ? models::LongRecords::cut : models::LongRecords::drop;
  if (!tokens.ok() || !tokens.value()->set_long_records(treatment).ok() ||
      !tokens.value()->check_every_token().ok()) {
    return false;
  }
  models::Dataset dataset(std::move(tokens).value());
  models::TokenBatch batch;
  for (const std::int64_t row : {std::int64_t{0}, dataset.file().size().rows - 1}) {
    insist(dataset.seek(0, row).ok() && dataset.peek(batch).ok());
    insist(batch.inputs.size() == 1 || batch.inputs.size() == 2);
    insist(std::ranges::all_of(batch.inputs, [](std::int64_t id) { return id >= 0 && id < 256; }));
    // The loss indexes the logits by these.
    insist(batch.targets.size() == batch.inputs.size());
    for (const std::int64_t place : batch.labelled) {
      insist(batch.targets.at(place) >= 0 && batch.targets.at(place) < 256);
    }
  }
  return true;
}

std::vector<Bytes> make_token_file_seeds() {
  using namespace std::string_view_literals;
  const auto padded = [](std::string_view start, std::size_t size) {
    Bytes file(start.begin(), start.end());
    file.resize(size);
    return file;
  };
  constexpr std::string_view lines =
      R"({"input_ids":[1,2,3,4],"labels":[-100,2,3,4]})"
      "\r\n"
      R"({"input_ids":[0,5,6],"attention_mask":[0,1,1],"position_ids":[0,0,1]})";
  return {
      padded("[1] a text", 10),
      padded(lines, lines.size()),
      padded("HRrecs\0\1\1\0\0\0\0\0\0\0line\0\0\0\0\7\0\0\0\0\0\0\0\2"sv, 56),
      padded("\x93NUMPY\1\0\x34\0{'descr':'>i2','fortran_order':False,'shape':(2,3)}\n"sv, 74),
      padded("\x88\xd8\x34\1\1\0\0\0\3"sv, 1030),
      padded("MMIDIDX\0\0\1\0\0\0\0\0\0\0\1\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x2e"sv, 46),
      make_safetensors(R"({"input_ids":{"dtype":"U8","shape":[2,3],"data_offsets":[0,6]},)"
                       R"("attention_mask":{"dtype":"BOOL","shape":[2,3],"data_offsets":[6,12]}})",
                       12)};
}

bool read_schedule(Input input) {
  const Result<Strategy> strategy = parse_schedule(as_text(input));
  if (!strategy.ok()) {
    return false;
  }
  // A file must serve runs of other lengths than its own, and evaluation.
  for (const int micro_batches : {1, strategy.value().period + 1}) {
    for (const Mode mode : {Mode::training, Mode::evaluation}) {
      insist(check(generate(strategy.value(), mode, micro_batches)).ok());
    }
  }
  insist(parse_schedule(write_schedule(strategy.value(), strategy.value().period)).ok());
  return true;
}

}  // namespace

Target config_target() { return {"config", read_config}; }
Target safetensors_target() { return {"safetensors", read_safetensors, make_safetensors_seeds}; }
Target tokens_target() { return {"tokens", read_token_file, make_token_file_seeds}; }
Target schedule_target() { return {"schedule", read_schedule}; }

}  // namespace headrace::fuzz
