#include "models/kernels/cuda/attention.hpp"

#include <algorithm>

#include "models/kernels/cuda/blocked_attention.hpp"

namespace headrace::models::gpu {
namespace {

// Any matrix with such heads has aligned rows, so the answer does not depend on the pipeline's
// cuts.
bool suits_fused_kernels(const Heads& heads, std::initializer_list<Rows> matrices) {
  return heads.width <= widest_fused_head && heads.width % tensor_core_columns == 0 &&
         heads.length <= longest_fused_sample &&
         std::ranges::all_of(matrices, [](const Rows& rows) { return rows.dtype == DType::bf16; });
}

// Only a host that computes a neighbouring layer itself, in its own memory, can fail this.
Status check_aligned(const Rows& matrix) {
  constexpr std::uintptr_t alignment = 16;
  if (reinterpret_cast<std::uintptr_t>(matrix.data) % alignment != 0) {
    return fail(Code::argument, "attention needs tensors that are aligned to {} bytes", alignment);
  }
  return {};
}

Result<AttentionJob> attention_job(Workspace& workspace, const Pass& pass,
                                   const AttentionArguments& attention) {
  const std::int64_t head_width = attention.input.columns / part_count / attention.heads;
  AttentionJob job{.heads = {pass.samples, pass.length, attention.heads, head_width},
                   .input = attention.input,
                   .log_sums = attention.log_sums,
                   .scale = attention.scale,
                   .dropout = {.probability = attention.dropout, .salt = attention.salt}};
  if (attention.dropout > 0) {
    job.keys = TRY(workspace.random_keys(pass));
  }
  return job;
}

Status fused_forward(Workspace& workspace, const AttentionJob& job, const Rows& output) {
  TRY(check_aligned(job.input));
  return launched(attend(job, output, workspace.stream()));
}

Status fused_backward(Workspace& workspace, const AttentionJob& job, AttentionGradients gradients) {
  TRY(check_aligned(gradients.of_output));
  const std::int64_t tokens = job.input.rows;
  const bool has_output = gradients.output.data != nullptr;
  gradients.spare_queries = Rows::dense(nullptr, tokens, gradients.of_output.columns, DType::bf16);
  Rows repeated = gradients.spare_queries.some_rows(0, has_output ? 0 : tokens);
  Rows facts = Rows::dense(nullptr, tokens * job.heads.count, sizeof(QueryFacts) / sizeof(float));
  TRY(workspace.for_kernel({&gradients.spare_queries, &repeated, &facts}));
  gradients.facts = static_cast<QueryFacts*>(facts.data);
  if (!has_output) {
    gradients.output = repeated;
    TRY(fused_forward(workspace, job, repeated));
  }
  return launched(attend_backward(job, gradients, workspace.stream()));
}

}  // namespace

Status attention_forward(Workspace& workspace, const Pass& pass,
                         const AttentionArguments& attention, const Rows& output) {
  const AttentionJob job = TRY(attention_job(workspace, pass, attention));
  if (suits_fused_kernels(job.heads, {job.input, output})) {
    return fused_forward(workspace, job, output);
  }
  return attend_in_blocks(workspace, job, output);
}

Status attention_backward(Workspace& workspace, const Pass& pass,
                          const AttentionArguments& attention, const Rows& result,
                          const Rows& output_gradient, const Rows& input_gradient) {
  const AttentionJob job = TRY(attention_job(workspace, pass, attention));
  if (suits_fused_kernels(job.heads, {job.input, output_gradient, input_gradient})) {
    return fused_backward(workspace, job, {result, output_gradient, input_gradient});
  }
  return attend_backward_in_blocks(workspace, job, output_gradient, input_gradient);
}

}  // namespace headrace::models::gpu
