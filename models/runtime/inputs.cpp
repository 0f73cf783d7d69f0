#include "models/runtime/inputs.hpp"

#include <algorithm>
#include <array>

namespace headrace::models {
namespace {

Status check_integers(const Layout& layout, const char* what) {
  if (!is_index(layout.dtype())) {
    return fail(Code::argument, "the {} are {}, but must be integers that fit i64", what,
                to_string(layout));
  }
  return {};
}

void widen(const DLTensor& tensor, std::vector<std::int64_t>& ids) {
  const Indices given{tensor.data, static_cast<DType>(headrace_tensor_dtype(&tensor))};
  ids.resize(headrace_tensor_elements(&tensor));
  for (std::int64_t place = 0; place < std::ssize(ids); ++place) {
    ids[place] = given[place];
  }
}

}  // namespace

Result<Layout> TokenShape::with_width(std::int64_t width, DType dtype) const {
  std::array<std::int64_t, Layout::max_dimensions + 1> shape{};
  *std::ranges::copy(axes, shape.begin()).out = width;
  return Layout::make(dtype, std::span(shape).first(axes.size() + 1));
}

Result<Layout> layout_of(const DLTensor& tensor) {
  return Layout::make(static_cast<DType>(headrace_tensor_dtype(&tensor)),
                      {tensor.shape, static_cast<std::size_t>(tensor.ndim)});
}

// An engine made from some other graph may have a parameter of the same name and another size.
Status check_view(const spec::Parameter& parameter, const DLTensor& view) {
  if (static_cast<DType>(headrace_tensor_dtype(&view)) != parameter.layout.dtype() ||
      headrace_tensor_elements(&view) != parameter.layout.elements()) {
    return fail(Code::argument,
                "the engine was not made from this model's graph: its `{}` is not {}",
                parameter.name, to_string(parameter.layout));
  }
  return {};
}

Result<TokenShape> check_input(const spec::Layer& layer, bool needs_sequences, DType dtype,
                               const DLTensor& input) {
  const Layout layout = TRY(layout_of(input));
  TokenShape shape{.axes = {input.shape, layout.shape().size()}};
  if (layer.input_width == 0) {
    if (shape.axes.size() != 2) {
      return fail(Code::argument, "the token ids are {}, but must be [rows, length]",
                  to_string(layout));
    }
    TRY(check_integers(layout, "token ids"));
  } else {
    if (layout.dtype() != dtype || shape.axes.empty() || shape.axes.back() != layer.input_width ||
        (needs_sequences && shape.axes.size() != 3)) {
      return fail(Code::argument, "the input is {}, but must be {}[{}, {}]", to_string(layout),
                  to_string(dtype), needs_sequences ? "rows, length" : "...", layer.input_width);
    }
    shape.axes = shape.axes.first(shape.axes.size() - 1);
  }
  for (std::size_t axis = 0; axis < shape.axes.size(); ++axis) {
    (axis == 0 ? shape.samples : shape.length) *= shape.axes[axis];
  }
  return shape;
}

Status check_targets(const spec::Layer& layer, const TokenShape& shape, const DLTensor& targets) {
  const Layout layout = TRY(layout_of(targets));
  const Layout predictions = TRY(shape.with_width(layer.output_width()));
  if (layer.loss == Loss::mean_squared_error) {
    if (layout != predictions) {
      return fail(Code::argument, "the targets are {}, but the predictions are {}",
                  to_string(layout), to_string(predictions));
    }
    return {};
  }
  if (!std::ranges::equal(layout.shape(), shape.axes)) {
    return fail(Code::argument,
                "the targets are {}, but must have one class for each row of the logits, {}",
                to_string(layout), to_string(predictions));
  }
  return check_integers(layout, "targets");
}

Status check_offsets(const TokenShape& shape, const DLTensor& offsets) {
  const Layout layout = TRY(layout_of(offsets));
  if (layout.shape().size() != 1 || layout.elements() < 1 ||
      (layout.elements() == 1 && shape.tokens() > 0)) {
    return fail(Code::argument, "the offsets are {}, but must be [samples + 1]", to_string(layout));
  }
  if (shape.samples != 1) {
    return fail(Code::argument, "a micro-batch with offsets must be one row, not {}",
                shape.samples);
  }
  return check_integers(layout, "offsets");
}

Status check_labelled(const TokenShape& shape, const DLTensor& labelled) {
  const Layout layout = TRY(layout_of(labelled));
  if (layout.shape().size() != 1 || layout.elements() > shape.tokens()) {
    return fail(Code::argument, "\"labelled\" is {}, but must be a list of at most {} places",
                to_string(layout), shape.tokens());
  }
  return check_integers(layout, "places of the labelled tokens");
}

Result<std::int64_t> read_offsets(const DLTensor& tensor, std::int64_t tokens,
                                  std::vector<std::int64_t>& offsets) {
  widen(tensor, offsets);
  if (offsets.front() != 0 || offsets.back() != tokens || !std::ranges::is_sorted(offsets)) {
    return fail(Code::argument,
                "the offsets must rise from 0 to the {} tokens of the micro-batch, and never fall",
                tokens);
  }
  std::int64_t longest = 0;
  for (std::size_t sample = 1; sample < offsets.size(); ++sample) {
    longest = std::max(longest, offsets[sample] - offsets[sample - 1]);
  }
  return longest;
}

Status find_labelled(std::span<const std::int64_t> classes, const std::optional<DLTensor>& given,
                     std::vector<std::int64_t>& places) {
  places.clear();
  for (std::int64_t place = 0; place < std::ssize(classes); ++place) {
    if (classes[place] != ignored_class) {
      places.push_back(place);
    }
  }
  if (!given) {
    return {};
  }
  std::vector<std::int64_t> listed;
  widen(*given, listed);
  if (listed != places) {
    return fail(Code::argument,
                "\"labelled\" must list, in order, the places of the {} targets that are not {}",
                places.size(), ignored_class);
  }
  return {};
}

Status read_token_ids(const DLTensor& input, std::int64_t vocabulary,
                      std::vector<std::int64_t>& ids) {
  widen(input, ids);
  const auto wrong =
      std::ranges::find_if(ids, [&](std::int64_t id) { return id < 0 || id >= vocabulary; });
  if (wrong != ids.end()) {
    const std::int64_t index = wrong - ids.begin();
    return fail(Code::argument, "token {} (row {}, position {}) is outside the vocabulary of {}",
                *wrong, index / input.shape[1], index % input.shape[1], vocabulary);
  }
  return {};
}

Status read_target_classes(const DLTensor& targets, const TokenShape& shape, std::int64_t classes,
                           std::vector<std::int64_t>& ids) {
  widen(targets, ids);
  const auto wrong = std::ranges::find_if(
      ids, [&](std::int64_t id) { return (id < 0 && id != ignored_class) || id >= classes; });
  if (wrong != ids.end()) {
    const std::int64_t index = wrong - ids.begin();
    return fail(Code::argument,
                "target {} (row {}, position {}) is outside the vocabulary of {}, and is not {}",
                *wrong, index / shape.length, index % shape.length, classes, ignored_class);
  }
  return {};
}

}  // namespace headrace::models
