#include "models/kernels/cuda/workspace.hpp"

#include <algorithm>

namespace headrace::models::gpu {
namespace {

std::int64_t aligned_bytes(const Rows& matrix) {
  constexpr std::int64_t alignment = 256;
  const auto element_bytes = static_cast<std::int64_t>(size_of(matrix.dtype));
  return round_up(matrix.rows * matrix.stride * element_bytes, alignment);
}

// Fills `piece` from the stored weight, beginning at a row and a column.
cudaError_t widen_piece(const Weight& weight, std::int64_t row, std::int64_t column,
                        const Rows& piece, cudaStream_t stream) {
  const auto part_of = [&](const auto& whole) {
    return whole.some_rows(row, piece.rows).some_columns(column, piece.columns);
  };
  return weight.quantized ? expand(part_of(*weight.quantized), piece, stream)
                          : pointwise({part_of(weight.stored), piece}, stream);
}

}  // namespace

Status Workspace::begin(cudaStream_t stream, std::int64_t run) {
  run_ = run;
  stream_ = stream;
  has_keys_ = false;
  return multiplier_.use_stream(stream);
}

Status Workspace::for_kernel(std::initializer_list<Rows*> matrices) {
  std::int64_t bytes = 0;
  for (const Rows* matrix : matrices) {
    bytes += aligned_bytes(*matrix);
  }
  std::byte* next = TRY(memory_.reserve(for_kernel_, bytes));
  for (Rows* matrix : matrices) {
    matrix->data = next;
    next += aligned_bytes(*matrix);
  }
  return {};
}

Status Workspace::multiply_by_weight(const Rows& input, const Weight& weight, const Rows& result) {
  if (weight.quantized || (weight.stored.dtype != DType::f32 && weight.stored.dtype != dtype_)) {
    return multiply_by_pieces(input, weight, result);
  }
  const Rows right = weight.stored.dtype == dtype_ ? weight.stored : TRY(narrow_copy_of(weight));
  return multiply({{input}, {right, weight.is_transposed}, {result}});
}

Result<Rows> Workspace::narrow_copy_of(const Weight& weight) {
  const Rows& stored = weight.stored;
  Rows narrow{nullptr, stored.rows, stored.columns, round_up(stored.columns, tensor_core_columns),
              DType::bf16};
  if (!keeps_copies_) {
    TRY(for_kernel({&narrow}));
    TRY(launched(pointwise({stored, narrow}, stream_)));
    return narrow;
  }
  WeightCopy& copy = weight_copies_[weight.id];
  narrow.data = TRY(memory_.reserve(copy.memory, aligned_bytes(narrow)));
  if (copy.run != run_) {
    TRY(launched(pointwise({stored, narrow}, stream_)));
    copy.run = run_;
  }
  return narrow;
}

// Some of the stored rows at a time, so that no weight is ever held in a second dtype. Where their
// products would be added up in bf16, which rounds every sum, it takes some columns instead.
Status Workspace::multiply_by_pieces(const Rows& input, const Weight& weight, const Rows& result) {
  const std::int64_t rows = weight.is_transposed ? result.columns : input.columns;
  const std::int64_t columns = weight.is_transposed ? input.columns : result.columns;
  const bool cuts_rows = weight.is_transposed || result.dtype == DType::f32;
  const std::int64_t length = cuts_rows ? rows : columns;
  const std::int64_t step =
      std::min(length, round_up(divide_rounding_up(widened_elements, cuts_rows ? columns : rows),
                                tensor_core_columns));
  Rows room{nullptr, cuts_rows ? step : rows, cuts_rows ? columns : step, 0, dtype_};
  room.stride = round_up(room.columns, tensor_core_columns);
  TRY(for_kernel({&room}));
  for (std::int64_t first = 0; first < length; first += step) {
    const std::int64_t count = std::min(step, length - first);
    const Rows piece = cuts_rows ? room.some_rows(0, count) : room.some_columns(0, count);
    TRY(launched(
        widen_piece(weight, cuts_rows ? first : 0, cuts_rows ? 0 : first, piece, stream_)));
    if (cuts_rows && !weight.is_transposed) {
      const Into into = first == 0 ? Into::overwrite : Into::add;
      TRY(multiply({{input.some_columns(first, count)}, {piece}, {result}, into}));
    } else {
      TRY(multiply({{input}, {piece, weight.is_transposed}, {result.some_columns(first, count)}}));
    }
  }
  return {};
}

Result<const std::uint64_t*> Workspace::random_keys(const Pass& pass) {
  const std::span<const std::uint64_t> keys = pass.random_keys;
  const auto bytes = static_cast<std::int64_t>(keys.size_bytes());
  auto* stored = reinterpret_cast<std::uint64_t*>(TRY(memory_.reserve(keys_, bytes)));
  for (std::size_t first = 0; !has_keys_ && first < keys.size(); first += KeyBatch::capacity) {
    KeyBatch batch{};
    batch.count = static_cast<int>(std::min<std::size_t>(KeyBatch::capacity, keys.size() - first));
    std::ranges::copy(keys.subspan(first, batch.count), batch.keys);
    TRY(launched(store_keys(batch, stored + first, stream_)));
  }
  has_keys_ = true;
  return stored;
}

Status Workspace::apply(const Pass& pass, PointwiseJob job, const Epilogue& epilogue) {
  job.samples = samples_of(pass);
  for (const Pointwise& fused : epilogue.pointwise) {
    if (job.fused_count == PointwiseJob::most_fused) {
      TRY(launched(pointwise(job, stream_)));
      job = {.source = job.result, .result = job.result, .samples = job.samples};
    }
    job.fused[job.fused_count++] = fused;
    switch (fused.kind) {
      case Pointwise::Kind::gelu:
      case Pointwise::Kind::scale: break;
      case Pointwise::Kind::multiply_by_slopes: job.result = fused.slopes; break;
      case Pointwise::Kind::dropout: job.random_keys = TRY(random_keys(pass)); break;
    }
  }
  job.addend = epilogue.addend;
  const bool changes_nothing = job.source.data == job.result.data && job.table.data == nullptr &&
                               job.fused_count == 0 && job.addend.data == nullptr;
  return changes_nothing ? Status() : launched(pointwise(job, stream_));
}

// Many blocks each sum a run of terms, and then one sums the runs.
Status Workspace::add_column_sums(SumJob job, const Rows& sums) {
  job.count = rows_to_sum_at_once(sums.columns);
  if (job.terms() > job.count) {
    job.result = {nullptr, divide_rounding_up(job.terms(), job.count), sums.columns,
                  aligned_stride(sums.columns, DType::f32)};
    TRY(for_kernel({&job.result}));
    TRY(launched(sum_rows(job, stream_)));
    job = {.values = job.result};
  }
  job.count = job.terms();
  job.result = sums;
  job.adds_to_result = true;
  return launched(sum_rows(job, stream_));
}

}  // namespace headrace::models::gpu
