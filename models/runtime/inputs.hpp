// Checking the tensors that a micro-batch brings, and viewing them as the layers want them.
#pragma once

#include <headrace/tensor.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "models/graph/description.hpp"
#include "models/kernels/rows.hpp"

namespace headrace::models {

constexpr const char* targets_name = "targets";
constexpr const char* offsets_name = "offsets";
constexpr const char* labelled_name = "labelled";

// A layer's input without its width: the axes that count tokens. The first counts samples.
struct TokenShape {
  std::span<const std::int64_t> axes;
  std::int64_t samples = 1;
  std::int64_t length = 1;

  [[nodiscard]] std::int64_t tokens() const { return samples * length; }
  [[nodiscard]] Result<Layout> with_width(std::int64_t width, DType dtype = DType::f32) const;
};

Result<Layout> layout_of(const DLTensor& tensor);

inline std::int32_t dimensions_of(const Layout& layout) {
  return static_cast<std::int32_t>(layout.shape().size());
}

// Whether the engine's view of a parameter has its dtype and size.
Status check_view(const spec::Parameter& parameter, const DLTensor& view);

// These read no values, so the tensors may be on any device. The shape points into `input`'s.
Result<TokenShape> check_input(const spec::Layer& layer, bool needs_sequences, DType dtype,
                               const DLTensor& input);
Status check_targets(const spec::Layer& layer, const TokenShape& shape, const DLTensor& targets);
Status check_offsets(const TokenShape& shape, const DLTensor& offsets);
Status check_labelled(const TokenShape& shape, const DLTensor& labelled);

// Widen integers that have passed those checks and are in the host's memory, and check their range.
Status read_token_ids(const DLTensor& input, std::int64_t vocabulary,
                      std::vector<std::int64_t>& ids);
Status read_target_classes(const DLTensor& targets, const TokenShape& shape, std::int64_t classes,
                           std::vector<std::int64_t>& ids);

// Gives the length of the longest sample.
Result<std::int64_t> read_offsets(const DLTensor& tensor, std::int64_t tokens,
                                  std::vector<std::int64_t>& offsets);

// Lists the places of the targets that are not ignored. Fails if `given` lists others.
Status find_labelled(std::span<const std::int64_t> classes, const std::optional<DLTensor>& given,
                     std::vector<std::int64_t>& places);

}  // namespace headrace::models
