#include "models/kernels/cpu/products.hpp"

#include <mutex>

namespace headrace::models::cpu {
namespace {

// With fewer tokens, laying a factor out costs more than it saves.
constexpr std::int64_t fewest_tokens = 64;

constexpr Extent largest_tile{.rows = 512, .columns = 4096};

// The part of a weight that a thread lays out at once.
constexpr Extent largest_panel{.rows = 256, .columns = 1024};

// Each thread would hold a transpose of wider activations.
constexpr std::int64_t widest_to_transpose = 8192;

bool is_small(std::int64_t weight_elements) {
  constexpr std::int64_t most_elements = 1 << 18;
  return weight_elements <= most_elements;
}

Matrix padded_matrix(float* memory, std::int64_t rows, std::int64_t columns) {
  return {memory, rows, columns, padded_stride(columns)};
}

// Calls body(tile, thread), which returns a Status, for tiles that are at most `largest`.
template <typename Body>
Status for_tiles(Workspace& workspace, const Cut& cut, const Extent& largest, const Body& body) {
  const Grid tiles = cut.tiles(largest, workspace.threads());
  std::mutex mutex;
  Status outcome;
  workspace.for_tasks(tiles.size(), [&](std::int64_t task, int thread) {
    Status status = body(tiles[task], thread);
    if (!status.ok()) {
      const std::scoped_lock lock(mutex);
      outcome = std::move(status);
    }
  });
  return outcome;
}

// Copies a factor so that it is not transposed.
void lay_out(const SimdKernels& kernels, const Factor& factor, Matrix copy) {
  (factor.is_transposed ? kernels.transpose : kernels.copy)(factor.stored, copy);
}

void lay_out(const SimdKernels& kernels, const FactorOf<NarrowMatrix>& factor, Matrix copy) {
  (factor.is_transposed ? kernels.widen_transposed : kernels.widen)(factor.stored, copy);
}

void lay_out(const SimdKernels& kernels, const FactorOf<HalfMatrix>& factor, Matrix copy) {
  (factor.is_transposed ? kernels.widen_half_transposed : kernels.widen_half)(factor.stored, copy);
}

void lay_out(const SimdKernels& kernels, const FactorOf<QuantizedRows>& factor, Matrix copy) {
  (factor.is_transposed ? kernels.expand_transposed : kernels.expand)(factor.stored, copy);
}

// Reports a tile in bands, each of which passes through all that follows while in the first-level
// cache.
void finish_in_bands(const Tile& tile, const OnTile& done) {
  const std::int64_t rows = band_rows(tile.columns);
  for (std::int64_t row = 0; row < tile.rows; row += rows) {
    done({tile.first_row + row, std::min(rows, tile.rows - row), tile.first_column, tile.columns});
  }
}

Status multiply_in_place(const HostPass& pass, ConstMatrix left, const Factor& right,
                         Matrix product, const OnTile& done) {
  const Cut cut({product.rows, product.columns}, left.columns);
  const auto compute = [&](const Tile& tile, int /*thread*/) -> Status {
    TRY(multiply(cut, {left.some_rows(tile.first_row, tile.rows)},
                 right.some_columns(tile.first_column, tile.columns), product.part(tile)));
    finish_in_bands(tile, done);
    return {};
  };
  return for_tiles(pass.workspace, cut, largest_tile, compute);
}

// Copies the weight to a padded stride, a panel at a time.
template <typename Stored>
Status multiply_by_panels(const HostPass& pass, ConstMatrix left, const FactorOf<Stored>& weight,
                          Matrix product, const OnTile& done) {
  constexpr std::int64_t panel_rows = largest_panel.rows;
  constexpr Extent largest{.rows = largest_tile.rows, .columns = largest_panel.columns};
  const Cut cut({product.rows, product.columns}, left.columns);
  const Matrix panels = TRY(pass.workspace.for_kernel.reserve(
      pass.workspace.threads() * panel_rows, std::min(product.columns, largest.columns)));
  const auto compute = [&](const Tile& tile, int thread) -> Status {
    const FactorOf<Stored> strip = weight.some_columns(tile.first_column, tile.columns);
    for (std::int64_t first = 0; first < strip.rows(); first += panel_rows) {
      const std::int64_t depth = std::min(panel_rows, strip.rows() - first);
      const Matrix panel = panels.part({thread * panel_rows, depth, 0, tile.columns});
      lay_out(pass.simd(), strip.some_rows(first, depth), panel);
      const Factor part{left.part({tile.first_row, tile.rows, first, depth})};
      TRY((first == 0 ? multiply : add_product)(cut, part, {panel}, product.part(tile)));
    }
    finish_in_bands(tile, done);
    return {};
  };
  return for_tiles(pass.workspace, cut, largest, compute);
}

// For a weight that is stored as [outputs, inputs]. The transposed product has it on the left,
// where any stride will do, and transposing the activations costs less than transposing it.
Status multiply_transposed(const HostPass& pass, ConstMatrix left, ConstMatrix weight,
                           Matrix product, const OnTile& done) {
  constexpr Extent largest{.rows = largest_tile.columns, .columns = largest_tile.rows};
  const std::int64_t depth = left.columns;
  const Cut cut({product.columns, product.rows}, depth);
  const std::int64_t thread_rows = depth + cut.block().rows;
  const Matrix rooms = TRY(pass.workspace.for_kernel.reserve(
      pass.workspace.threads() * thread_rows, std::min(product.rows, largest.columns)));
  const auto compute = [&](const Tile& tile, int thread) -> Status {
    const Matrix room = rooms.part({thread * thread_rows, thread_rows, 0, tile.columns});
    const Matrix transposed_left = room.some_rows(0, depth);
    pass.simd().transpose(left.some_rows(tile.first_column, tile.columns), transposed_left);
    const Grid bands(tile, {cut.block().rows, tile.columns});
    for (std::int64_t index = 0; index < bands.size(); ++index) {
      const Tile band = bands[index];
      const Matrix transposed_strip = room.some_rows(depth, band.rows);
      TRY(multiply(cut, {weight.some_rows(band.first_row, band.rows)}, {transposed_left},
                   transposed_strip));
      const Tile strip{band.first_column, band.columns, band.first_row, band.rows};
      pass.simd().transpose(transposed_strip, product.part(strip));
      finish_in_bands(strip, done);
    }
    return {};
  };
  return for_tiles(pass.workspace, cut, largest, compute);
}

// For a few tokens, and a weight that is stored as [outputs, inputs]. One in bf16 is read where it
// lies.
Status multiply_by_rows(const HostPass& pass, ConstMatrix left, NarrowMatrix weight, Matrix product,
                        const OnTile& done) {
  pass.workspace.for_strips(product, [&](const Tile& strip) {
    pass.simd().narrow_dot_products(left, weight.some_rows(strip.first_column, strip.columns),
                                    product.part(strip));
    done(strip);
  });
  return {};
}

// Any other is widened a few rows at a time.
template <typename Stored>
Status multiply_by_rows(const HostPass& pass, ConstMatrix left, const Stored& weight,
                        Matrix product, const OnTile& done) {
  constexpr std::int64_t rows_at_once = 4;
  constexpr std::int64_t rows_a_task = 128;
  const Matrix rooms = TRY(
      pass.workspace.for_kernel.reserve(pass.workspace.threads() * rows_at_once, weight.columns));
  const Grid strips(product.whole(), {product.rows, rows_a_task});
  pass.workspace.for_tasks(strips.size(), [&](std::int64_t task, int thread) {
    const Grid parts(strips[task], {product.rows, rows_at_once});
    for (std::int64_t index = 0; index < parts.size(); ++index) {
      const Tile part = parts[index];
      const Matrix room = rooms.some_rows(thread * rows_at_once, part.columns);
      lay_out(pass.simd(), FactorOf<Stored>{weight.some_rows(part.first_column, part.columns)},
              room);
      pass.simd().dot_products(left, room, product.part(part));
    }
    done(strips[task]);
  });
  return {};
}

}  // namespace

Status WeightProduct::compute(const HostPass& pass, ConstMatrix activations, const Factor& weight,
                              Matrix product, const OnTile& done) {
  if (pass.tokens() < fewest_tokens) {
    return multiply_in_place(pass, activations, weight, product, done);
  }
  if (is_small(weight.rows() * weight.columns())) {
    const ConstMatrix copy = TRY(packed(pass, weight));
    return multiply_in_place(pass, activations, {copy}, product, done);
  }
  if (!weight.is_transposed || activations.columns > widest_to_transpose) {
    return multiply_by_panels(pass, activations, weight, product, done);
  }
  return multiply_transposed(pass, activations, weight.stored, product, done);
}

Status multiply_by_narrow(const HostPass& pass, ConstMatrix activations, const Weight& weight,
                          Matrix product, const OnTile& done) {
  // As in generating, where reading the weight is all of the work.
  constexpr std::int64_t few_tokens = 4;
  const auto compute = [&]<typename Stored>(const Stored& stored) {
    if (activations.rows <= few_tokens && weight.is_transposed) {
      return multiply_by_rows(pass, activations, stored, product, done);
    }
    return multiply_by_panels(pass, activations, FactorOf<Stored>{stored, weight.is_transposed},
                              product, done);
  };
  if (weight.quantized) {
    return compute(*weight.quantized);
  }
  return weight.stored.dtype == DType::f16 ? compute(narrow_matrix_of<Float16>(weight.stored))
                                           : compute(narrow_matrix_of<BFloat16>(weight.stored));
}

Result<ConstMatrix> WeightProduct::packed(const HostPass& pass, const Factor& weight) {
  const bool is_kept = pass.workspace.keeps_copies;
  Scratch& home = is_kept ? copy_ : pass.workspace.for_kernel;
  const Matrix copy = TRY(home.reserve(weight.rows(), weight.columns()));
  if (!is_kept || copied_in_run_ != pass.workspace.run) {
    lay_out(pass.simd(), weight, copy);
    copied_in_run_ = pass.workspace.run;
  }
  return ConstMatrix(copy);
}

Status add_product_over_tokens(const HostPass& pass, ConstMatrix left, ConstMatrix right,
                               Matrix sums) {
  const Cut cut({sums.rows, sums.columns}, pass.tokens());
  const bool arranges = pass.tokens() >= fewest_tokens;
  const bool pads_right = arranges && right.stride != padded_stride(right.columns);
  const std::int64_t band_floats = arranges ? cut.block().rows * padded_stride(left.rows) : 0;
  const std::int64_t right_floats = pads_right ? right.rows * padded_stride(right.columns) : 0;
  float* memory =
      TRY(pass.workspace.for_kernel.reserve(right_floats + pass.workspace.threads() * band_floats));

  Factor right_factor{right};
  if (pads_right) {
    const Matrix padded = padded_matrix(memory, right.rows, right.columns);
    pass.workspace.for_bands(
        right, [&](const Tile& band) { pass.simd().copy(right.part(band), padded.part(band)); });
    right_factor = {padded};
  }
  const auto compute = [&](const Tile& tile, int thread) -> Status {
    const Grid bands(tile, {cut.block().rows, tile.columns});
    for (std::int64_t index = 0; index < bands.size(); ++index) {
      const Tile band = bands[index];
      Factor left_factor{left.some_columns(band.first_row, band.rows), true};
      if (arranges) {
        const Matrix transposed =
            padded_matrix(memory + right_floats + thread * band_floats, band.rows, left.rows);
        lay_out(pass.simd(), left_factor, transposed);
        left_factor = {transposed};
      }
      TRY(add_product(cut, left_factor, right_factor.some_columns(band.first_column, band.columns),
                      sums.part(band)));
    }
    return {};
  };
  return for_tiles(pass.workspace, cut, {largest_tile.columns, largest_tile.columns}, compute);
}

bool copies_weight(const ProductShape& shape) {
  return shape.dtype == DType::f32 && shape.tokens >= fewest_tokens &&
         is_small(shape.inputs * shape.outputs);
}

std::int64_t product_floats_a_thread(const ProductShape& shape) {
  const bool is_wide = shape.dtype == DType::f32;
  if (copies_weight(shape) || (is_wide && shape.tokens < fewest_tokens)) {
    return 0;
  }
  if (is_wide && shape.is_transposed && shape.inputs <= widest_to_transpose) {
    return (shape.inputs + Cut::largest_block.rows) *
           padded_stride(std::min(shape.tokens, largest_tile.rows));
  }
  return largest_panel.rows * padded_stride(std::min(shape.outputs, largest_panel.columns));
}

}  // namespace headrace::models::cpu
