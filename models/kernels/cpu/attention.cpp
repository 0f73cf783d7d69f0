#include "models/kernels/cpu/attention.hpp"

#include <array>

namespace headrace::models::cpu {
namespace {

// Where one head of one sample lies in the input. In the output, it lies where its queries do.
struct Place {
  std::int64_t sample;
  std::int64_t head;
  Tile queries;
  Tile keys;
  Tile values;
};

Place place_of(std::int64_t index, std::int64_t heads, std::int64_t length,
               std::int64_t head_width) {
  const std::int64_t sample = index / heads;
  const std::int64_t head = index % heads;
  const auto tile_in = [&](std::int64_t third) {
    return Tile{sample * length, length, (third * heads + head) * head_width, head_width};
  };
  return {sample, head, tile_in(0), tile_in(1), tile_in(2)};
}

// Each thread takes a run of heads, so that it knows which memory it will need next.
template <typename Touched, typename Body>
Status for_heads(const HostPass& pass, const AttentionArguments& attention, const Touched& touched,
                 const Body& body) {
  const ConstMatrix input = matrix_of(attention.input);
  const Matrix log_sums = matrix_of(attention.log_sums);
  const std::int64_t heads = attention.heads;
  const std::int64_t head_width = input.columns / 3 / heads;
  const std::int64_t count = pass.samples * heads;
  const std::int64_t shares = std::min<std::int64_t>(count, pass.workspace.threads());
  const std::int64_t scratch_floats = pass.simd().attention_scratch(pass.length, head_width);
  float* scratch = TRY(pass.workspace.for_kernel.reserve(shares * scratch_floats));
  const bool drops = attention.dropout > 0;

  pass.workspace.for_tasks(shares, [&](std::int64_t share, int /*thread*/) {
    const std::int64_t end = count * (share + 1) / shares;
    for (std::int64_t index = count * share / shares; index < end; ++index) {
      const Place place = place_of(index, heads, pass.length, head_width);
      const auto upcoming =
          touched(place_of(std::min(index + 1, end - 1), heads, pass.length, head_width));
      body(
          AttentionHead{
              .queries = input.part(place.queries),
              .keys = input.part(place.keys),
              .values = input.part(place.values),
              .log_sums = log_sums.part({place.queries.first_row, pass.length, place.head, 1}),
              .scale = attention.scale,
              .dropout = attention.dropout,
              .random_key = drops ? pass.random_key(attention.salt, place.sample, place.head) : 0,
              .scratch = scratch + share * scratch_floats,
              .upcoming = upcoming},
          place);
    }
  });
  return {};
}

}  // namespace

Status attention_forward(const HostPass& pass, const AttentionArguments& attention, Matrix output,
                         const OnTile& done) {
  const ConstMatrix input = matrix_of(attention.input);
  const auto touched = [&](const Place& place) {
    return std::array<ConstMatrix, 4>{input.part(place.queries), input.part(place.keys),
                                      input.part(place.values), output.part(place.queries)};
  };
  return for_heads(pass, attention, touched, [&](const AttentionHead& head, const Place& place) {
    pass.simd().attention_forward(head, output.part(place.queries));
    done(place.queries);
  });
}

Status attention_backward(const HostPass& pass, const AttentionArguments& attention,
                          ConstMatrix output_gradient, Matrix input_gradient, const OnTile& done) {
  const ConstMatrix input = matrix_of(attention.input);
  const auto touched = [&](const Place& place) {
    return std::array<ConstMatrix, 7>{
        input.part(place.queries),          input.part(place.keys),
        input.part(place.values),           output_gradient.part(place.queries),
        input_gradient.part(place.queries), input_gradient.part(place.keys),
        input_gradient.part(place.values)};
  };
  return for_heads(pass, attention, touched, [&](const AttentionHead& head, const Place& place) {
    pass.simd().attention_backward(head, output_gradient.part(place.queries),
                                   {.queries = input_gradient.part(place.queries),
                                    .keys = input_gradient.part(place.keys),
                                    .values = input_gradient.part(place.values)});
    done(place.queries);
    done(place.keys);
    done(place.values);
  });
}

}  // namespace headrace::models::cpu
