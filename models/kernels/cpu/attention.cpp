#include "models/kernels/cpu/attention.hpp"

#include <array>

namespace headrace::models::cpu {
namespace {

std::int64_t head_width_of(const AttentionArguments& attention) {
  return attention.queries.columns / attention.heads;
}

// How many heads of the queries share one of the keys.
std::int64_t group_size_of(const AttentionArguments& attention) {
  return attention.queries.columns / attention.keys.columns;
}

// Where one head of one sample lies. In the output, it lies where its queries do.
struct Place {
  std::int64_t sample;
  std::int64_t head;
  Tile queries;
  Tile keys;  // And values.
};

// Packed samples differ in length, so a run of heads takes some of each.
Place place_of(const HostPass& pass, const AttentionArguments& attention, std::int64_t index) {
  const std::int64_t width = head_width_of(attention);
  const std::int64_t sample = pass.is_packed() ? index % pass.samples : index / attention.heads;
  const std::int64_t head = pass.is_packed() ? index / pass.samples : index % attention.heads;
  return {sample, head, pass.sample_tile(sample, head * width, width),
          pass.sample_tile(sample, head / group_size_of(attention) * width, width)};
}

std::int64_t head_scratch_floats(const HostPass& pass, const AttentionArguments& attention) {
  return pass.simd().attention_scratch(pass.length, head_width_of(attention));
}

std::int64_t share_count(const HostPass& pass, const AttentionArguments& attention) {
  return std::min<std::int64_t>(pass.samples * attention.heads, pass.workspace.threads());
}

// Each thread takes a run of heads, so that it knows which memory it will need next: its queries,
// keys and values, and the matrices that `touched` gives.
template <typename Touched, typename Body>
void for_heads(const HostPass& pass, const AttentionArguments& attention, float* scratch,
               const Touched& touched, const Body& body) {
  const std::int64_t count = pass.samples * attention.heads;
  const std::int64_t shares = share_count(pass, attention);
  const bool drops = attention.dropout > 0;
  pass.workspace.for_tasks(shares, [&](std::int64_t share, int /*thread*/) {
    const std::int64_t end = count * (share + 1) / shares;
    for (std::int64_t index = count * share / shares; index < end; ++index) {
      const Place place = place_of(pass, attention, index);
      const Place next = place_of(pass, attention, std::min(index + 1, end - 1));
      std::array<Region, 7> upcoming{region_of(matrix_of(attention.queries).part(next.queries)),
                                     region_of(matrix_of(attention.keys).part(next.keys)),
                                     region_of(matrix_of(attention.values).part(next.keys))};
      std::ranges::transform(touched(next), &upcoming[3],
                             [](ConstMatrix matrix) { return region_of(matrix); });
      const Tile own_sums{place.queries.first_row, place.queries.rows, place.head, 1};
      body(AttentionHead{.queries = matrix_of(attention.queries).part(place.queries),
                         .keys = matrix_of(attention.keys).part(place.keys),
                         .values = matrix_of(attention.values).part(place.keys),
                         .log_sums = matrix_of(attention.log_sums).part(own_sums),
                         .window = attention.window,
                         .scale = attention.scale,
                         .dropout = attention.dropout,
                         .random_key =
                             drops ? pass.random_key(attention.salt, place.sample, place.head) : 0,
                         .scratch = scratch + share * head_scratch_floats(pass, attention),
                         .upcoming = upcoming},
           place);
    }
  });
}

// Adds up, in the order of the heads, what each head of a group has given the group's one.
void sum_groups(const HostPass& pass, const AttentionArguments& attention, ConstMatrix by_head,
                Matrix sums) {
  const std::int64_t width = head_width_of(attention);
  const std::int64_t group = group_size_of(attention);
  pass.workspace.for_bands(by_head, [&](const Tile& band) {
    for (std::int64_t head = 0; head < attention.heads; ++head) {
      const auto combine = head % group == 0 ? pass.simd().copy : pass.simd().add;
      combine(by_head.part({band.first_row, band.rows, head * width, width}),
              sums.part({band.first_row, band.rows, head / group * width, width}));
    }
  });
}

}  // namespace

Status attention_forward(const HostPass& pass, const AttentionArguments& attention, Matrix output,
                         const OnTile& done) {
  float* scratch = TRY(pass.workspace.for_kernel.reserve(share_count(pass, attention) *
                                                         head_scratch_floats(pass, attention)));
  const auto touched = [&](const Place& place) { return std::array{output.part(place.queries)}; };
  for_heads(pass, attention, scratch, touched, [&](const AttentionHead& head, const Place& place) {
    pass.simd().attention_forward(head, output.part(place.queries));
    done(place.queries);
  });
  return {};
}

// Heads that share keys each get room for their own share of the gradients, so that all can be
// computed at once, and none overwrites keys that another still reads.
Status attention_backward(const HostPass& pass, const AttentionArguments& attention,
                          ConstMatrix output_gradient, const AttentionParts& gradients) {
  const bool is_grouped = group_size_of(attention) > 1;
  const std::int64_t stride = padded_stride(output_gradient.columns);
  const std::int64_t share_floats = is_grouped ? output_gradient.rows * stride : 0;
  const std::int64_t head_floats =
      share_count(pass, attention) * head_scratch_floats(pass, attention);
  float* scratch = TRY(pass.workspace.for_kernel.reserve(head_floats + 2 * share_floats));
  const auto by_head = [&](const Rows& gradient, std::int64_t offset) {
    return is_grouped && gradient.data != nullptr
               ? Matrix{scratch + offset, output_gradient.rows, output_gradient.columns, stride}
               : matrix_of(gradient);
  };
  const Matrix keys = by_head(gradients.keys, head_floats);
  const Matrix values = by_head(gradients.values, head_floats + share_floats);
  const auto targets = [&](const Place& place) {
    return AttentionGradients{part_if_any(matrix_of(gradients.queries), place.queries),
                              part_if_any(keys, place.queries), part_if_any(values, place.queries)};
  };
  const auto touched = [&](const Place& place) {
    const AttentionGradients own = targets(place);
    return std::array<ConstMatrix, 4>{output_gradient.part(place.queries), own.queries, own.keys,
                                      own.values};
  };
  for_heads(pass, attention, scratch, touched, [&](const AttentionHead& head, const Place& place) {
    pass.simd().attention_backward(head, output_gradient.part(place.queries), targets(place));
  });
  if (is_grouped && keys.data != nullptr) {
    sum_groups(pass, attention, keys, matrix_of(gradients.keys));
  }
  if (is_grouped && values.data != nullptr) {
    sum_groups(pass, attention, values, matrix_of(gradients.values));
  }
  return {};
}

Status attend_to_cache(const HostPass& pass, const AttentionArguments& attention, Matrix output) {
  const std::int64_t width = head_width_of(attention);
  const Matrix weights =
      TRY(pass.workspace.for_kernel.reserve(pass.workspace.threads(), attention.keys.rows));
  pass.workspace.for_tasks(attention.heads, [&](std::int64_t head, int thread) {
    const std::int64_t first_key_column = head / group_size_of(attention) * width;
    pass.simd().attend_once(
        {.queries = matrix_of(attention.queries).some_columns(head * width, width),
         .keys = matrix_of(attention.keys).some_columns(first_key_column, width),
         .values = matrix_of(attention.values).some_columns(first_key_column, width),
         .scale = attention.scale,
         .scratch = weights.row(thread)},
        output.some_columns(head * width, width));
  });
  return {};
}

}  // namespace headrace::models::cpu
