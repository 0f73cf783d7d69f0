#include "models/cuda/workspace.hpp"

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

Status Workspace::for_operation(std::initializer_list<Rows*> matrices) {
  std::int64_t bytes = 0;
  for (const Rows* matrix : matrices) {
    bytes += aligned_bytes(*matrix);
  }
  std::byte* next = TRY(memory_.reserve(for_operation_, bytes));
  for (Rows* matrix : matrices) {
    matrix->data = next;
    next += aligned_bytes(*matrix);
  }
  return {};
}

Result<Rows> Workspace::factor_of(const Pass& pass, ParameterId id, std::int64_t rows,
                                  std::int64_t columns) {
  const Rows wide = Rows::dense(pass.parameters[id].values, rows, columns);
  if (dtype_ == DType::f32) {
    return wide;
  }
  NarrowCopy& copy = narrow_copies_[id];
  Rows narrow{nullptr, rows, columns, round_up(columns, tensor_core_columns), dtype_};
  narrow.data = TRY(memory_.reserve(copy.memory, aligned_bytes(narrow)));
  if (copy.run != run_) {
    TRY(apply(pass, {wide, narrow}, {}));
    copy.run = run_;
  }
  return narrow;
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
  for (const Rider& rider : epilogue.riders) {
    if (job.rider_count == PointwiseJob::most_riders) {
      TRY(launched(pointwise(job, stream_)));
      job = {job.result, job.result};
    }
    job.riders[job.rider_count++] = rider;
    if (rider.kind == Rider::Kind::gelu_backward) {
      job.result = rider.slopes;
    } else if (rider.kind == Rider::Kind::dropout) {
      job.keys = TRY(random_keys(pass));
      job.length = pass.length;
    }
  }
  job.addend = epilogue.addend;
  const bool changes_nothing = job.source.data == job.result.data && job.table.data == nullptr &&
                               job.rider_count == 0 && job.addend.data == nullptr;
  return changes_nothing ? Status() : launched(pointwise(job, stream_));
}

// Many blocks each sum a group of rows, and then one sums the groups.
Status Workspace::add_column_sums(SumJob job, float* sums) {
  const std::int64_t columns = job.values.columns;
  const std::int64_t group_rows = rows_to_sum_at_once(columns);
  if (job.values.rows > group_rows) {
    job.count = job.group_step = group_rows;
    job.result = {nullptr, divide_rounding_up(job.values.rows, group_rows), columns,
                  aligned_stride(columns, DType::f32)};
    TRY(for_operation({&job.result}));
    TRY(launched(sum_rows(job, stream_)));
    job = {.values = job.result};
  }
  job.count = job.values.rows;
  job.result = Rows::dense(sums, 1, columns);
  job.adds_to_result = true;
  return launched(sum_rows(job, stream_));
}

}  // namespace headrace::models::gpu
