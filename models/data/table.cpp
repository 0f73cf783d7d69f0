// A safetensors file of rows, with the names that `transformers` gives a batch's tensors.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "models/data/formats.hpp"
#include "tensor/safetensors.hpp"

namespace headrace::models {
namespace {

using TableTensor = SafetensorsReader::Tensor;

Result<Column> column_of(const std::string& path, const std::string& name,
                         const TableTensor& tensor, const TableTensor& ids) {
  const Layout& layout = tensor.layout;
  const bool is_mask = name.find("mask") != std::string::npos;
  const DType dtype = is_mask && layout.dtype() == DType::boolean ? DType::u8 : layout.dtype();
  if (token_type_name(dtype).empty() || layout.shape().size() != 2) {
    return fail(Code::file, "{}: `{}` is {}, but must be [rows, length] of integers{}", path, name,
                to_string(layout), is_mask ? " or bools" : "");
  }
  if (!std::ranges::equal(layout.shape(), ids.layout.shape())) {
    return fail(Code::file, "{}: `{}` is {} and `input_ids` is {}, but their shapes must agree",
                path, name, to_string(layout), to_string(ids.layout));
  }
  return Column{.name = name, .dtype = dtype, .offset = tensor.offset, .count = layout.elements()};
}

// Null for a tensor that is not read.
Column* place_in(TokenLayout& layout, const std::string& name) {
  if (name == "input_ids") {
    return &layout.ids;
  }
  if (name == "labels") {
    return &layout.labels.emplace();
  }
  if (name == "attention_mask") {
    return &layout.attention_mask.emplace();
  }
  if (name == "position_ids") {
    return &layout.positions.emplace();
  }
  if (name == "token_type_ids") {
    return &layout.token_types.emplace();
  }
  // TRL's, which line up with the labels. Programs differ on what a `loss_mask` lines up with.
  if (name == "completion_mask" || name == "assistant_masks") {
    return &layout.label_masks.emplace_back();
  }
  return nullptr;
}

}  // namespace

bool bears_on_loss(std::string_view name, bool is_by_token) {
  const auto mentions = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(
        words, [&](std::string_view word) { return name.find(word) != std::string::npos; });
  };
  return mentions({"weight", "seqlen", "seq_len"}) ||
         (is_by_token && name != "special_tokens_mask" &&
          mentions({"mask", "label", "target", "pos", "seg", "seq", "doc"}));
}

bool is_safetensors(const Glimpse& file) {
  const auto length = file.integer_at<std::uint64_t>(0);
  return length > 0 && length <= SafetensorsReader::max_header_bytes &&
         file.head.compare(sizeof length, 2, "{\"") == 0;
}

Result<TokenLayout> read_table_header(const std::string& path) {
  const SafetensorsReader reader = TRY(SafetensorsReader::open(path));
  const TableTensor* ids = reader.find("input_ids");
  if (ids == nullptr) {
    return fail(Code::file, "{} has no tensor called `input_ids`", path);
  }
  TokenLayout layout;
  std::vector<std::string_view> read;
  std::vector<std::string_view> unread;
  for (const auto& [name, tensor] : reader.tensors()) {
    Column* column = place_in(layout, name);
    if (column != nullptr) {
      *column = TRY(column_of(path, name, tensor, *ids));
    } else if (bears_on_loss(name, tensor.layout.shape().size() >= 2)) {
      return fail(Code::file,
                  "{} has a tensor `{}`, which seems meant to change the loss but would not; put "
                  "-100 in `labels` for the tokens to ignore, give each sequence a row of its own, "
                  "and leave that tensor out",
                  path, name);
    }
    (column != nullptr ? read : unread).push_back(name);
  }
  layout.row_length = ids->layout.shape()[1];
  layout.description = fmt::format("safetensors rows of {}", fmt::join(read, ", "));
  if (!unread.empty()) {
    layout.description += fmt::format(" (not read: {})", fmt::join(unread, ", "));
  }
  return layout;
}

}  // namespace headrace::models
