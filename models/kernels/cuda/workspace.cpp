#include "models/kernels/cuda/workspace.hpp"

#include <algorithm>

namespace headrace::models::gpu {
namespace {

std::int64_t aligned_bytes(const Rows& matrix) {
  constexpr std::int64_t alignment = 256;
  const auto element_bytes = static_cast<std::int64_t>(size_of(matrix.dtype));
  return round_up(matrix.rows * matrix.stride * element_bytes, alignment);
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

Result<Factor> Workspace::factor_of(const Pass& pass, const Weight& weight) {
  const Rows& stored = weight.stored;
  if (stored.dtype == dtype_) {
    return Factor{stored, weight.is_transposed};
  }
  WeightCopy& copy = weight_copies_[weight.id];
  Rows converted{nullptr, stored.rows, stored.columns,
                 round_up(stored.columns, tensor_core_columns), dtype_};
  converted.data = TRY(memory_.reserve(copy.memory, aligned_bytes(converted)));
  if (copy.run != run_) {
    TRY(apply(pass, {stored, converted}, {}));
    copy.run = run_;
  }
  return Factor{converted, weight.is_transposed};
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
  for (const Pointwise& fused : epilogue.pointwise) {
    if (job.fused_count == PointwiseJob::most_fused) {
      TRY(launched(pointwise(job, stream_)));
      job = {job.result, job.result};
    }
    job.fused[job.fused_count++] = fused;
    switch (fused.kind) {
      case Pointwise::Kind::gelu: break;
      case Pointwise::Kind::multiply_by_slopes: job.result = fused.slopes; break;
      case Pointwise::Kind::dropout:
        job.keys = TRY(random_keys(pass));
        job.length = pass.length;
        break;
    }
  }
  job.addend = epilogue.addend;
  const bool changes_nothing = job.source.data == job.result.data && job.table.data == nullptr &&
                               job.fused_count == 0 && job.addend.data == nullptr;
  return changes_nothing ? Status() : launched(pointwise(job, stream_));
}

// Many blocks each sum a group of rows, and then one sums the groups.
Status Workspace::add_column_sums(SumJob job, const Rows& sums) {
  const std::int64_t columns = job.values.columns;
  const std::int64_t group_rows = rows_to_sum_at_once(columns);
  if (job.values.rows > group_rows) {
    job.count = job.group_step = group_rows;
    job.result = {nullptr, divide_rounding_up(job.values.rows, group_rows), columns,
                  aligned_stride(columns, DType::f32)};
    TRY(for_kernel({&job.result}));
    TRY(launched(sum_rows(job, stream_)));
    job = {.values = job.result};
  }
  job.count = job.values.rows;
  job.result = sums;
  job.adds_to_result = true;
  return launched(sum_rows(job, stream_));
}

}  // namespace headrace::models::gpu
