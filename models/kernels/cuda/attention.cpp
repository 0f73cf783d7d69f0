#include "models/kernels/cuda/attention.hpp"

#include <algorithm>

#include "models/kernels/cuda/blocked_attention.hpp"

namespace headrace::models::gpu {
namespace {

static_assert(fuses_heads(widest_fused_head) &&
              !fuses_heads(widest_fused_head + tensor_core_columns));

// Any matrix with such heads has aligned rows, so the answer does not depend on the pipeline's
// cuts.
bool suits_fused_kernels(const AttentionJob& job, std::initializer_list<Rows> matrices) {
  const auto is_narrow = [](const Rows& rows) {
    return rows.data == nullptr || rows.dtype == DType::bf16;
  };
  return fuses_heads(job.heads.width) && job.heads.length <= longest_fused_sequence &&
         is_narrow(job.inputs.queries) && std::ranges::all_of(matrices, is_narrow);
}

// Only a host that computes a neighbouring layer itself, in its own memory, can fail this.
Status check_aligned(std::initializer_list<Rows> matrices) {
  constexpr std::uintptr_t alignment = 16;
  for (const Rows& matrix : matrices) {
    if (reinterpret_cast<std::uintptr_t>(matrix.data) % alignment != 0) {
      return fail(Code::argument, "attention needs tensors that are aligned to {} bytes",
                  alignment);
    }
  }
  return {};
}

Parts parts_of(const AttentionParts& parts) { return {parts.queries, parts.keys, parts.values}; }

// Without dropout.
AttentionJob plain_job(const Samples& samples, const AttentionArguments& attention) {
  const bool is_packed = samples.offsets.data != nullptr;
  return {
      .heads = {.sequences = is_packed ? 1 : samples.count,
                .length = is_packed ? samples.tokens : samples.length,
                .count = attention.heads,
                .width = attention.queries.columns / attention.heads},
      .inputs = parts_of(attention),
      .log_sums = attention.log_sums,
      .samples = samples,
      .window = attention.window > 0 ? std::min(attention.window, samples.length) : samples.length,
      .scale = attention.scale};
}

Result<AttentionJob> attention_job(Workspace& workspace, const Pass& pass,
                                   const AttentionArguments& attention) {
  AttentionJob job = plain_job(samples_of(pass), attention);
  if (attention.dropout > 0) {
    job.dropout = {.probability = attention.dropout, .salt = attention.salt};
    job.random_keys = TRY(workspace.random_keys(pass));
  }
  return job;
}

Status fused_forward(Workspace& workspace, const AttentionJob& job, const Rows& output) {
  TRY(check_aligned({job.inputs.queries, job.inputs.keys, job.inputs.values}));
  return launched(attend(job, output, workspace.stream()));
}

Status fused_backward(Workspace& workspace, const AttentionJob& job, AttentionGradients gradients) {
  TRY(check_aligned({gradients.of_output}));
  const std::int64_t tokens = job.samples.tokens;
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
  if (suits_fused_kernels(job, {output})) {
    return fused_forward(workspace, job, output);
  }
  return attend_in_blocks(workspace, job, output);
}

Status attention_backward(Workspace& workspace, const Pass& pass,
                          const AttentionArguments& attention, const Rows& result,
                          const Rows& output_gradient, const AttentionParts& gradients) {
  const AttentionJob job = TRY(attention_job(workspace, pass, attention));
  if (suits_fused_kernels(job,
                          {output_gradient, gradients.queries, gradients.keys, gradients.values})) {
    return fused_backward(workspace, job, {result, output_gradient, parts_of(gradients)});
  }
  return attend_backward_in_blocks(workspace, job, output_gradient, parts_of(gradients));
}

// The queries that share a head of the cache are the rows of one matrix, and cuBLAS reads that head
// where it lies.
Status attend_to_cache(Workspace& workspace, const AttentionArguments& attention,
                       const Rows& output) {
  const std::int64_t length = attention.keys.rows;
  SoftmaxJob job{plain_job({.count = 1, .length = length, .tokens = length}, attention)};
  job.log_sums = {};
  job.first_query = length - 1;
  job.queries = 1;
  job.scores = {nullptr, attention.heads, length, job.heads.padded_length()};
  job.weights = job.scores;
  job.weights.dtype = workspace.dtype();
  TRY(workspace.for_kernel({&job.scores, &job.weights}));

  const std::int64_t width = job.heads.width;
  const std::int64_t shares = job.heads.sharing(attention.keys);
  const auto in_groups = [&](const Rows& by_head) {
    return Factor{by_head.some_rows(0, shares), false, shares * by_head.stride};
  };
  const auto heads_of = [&](const Rows& token) {
    return in_groups(Rows::dense(token.data, attention.heads, width, token.dtype));
  };
  const auto cached = [&](const Rows& by_token) {
    return Factor{by_token.some_columns(0, width), false, width};
  };
  const std::int64_t batch = attention.heads / shares;
  TRY(workspace.multiply({heads_of(attention.queries), cached(attention.keys).transposed(),
                          in_groups(job.scores), Into::overwrite, batch}));
  TRY(launched(softmax_forward(job, workspace.stream())));
  return workspace.multiply(
      {in_groups(job.weights), cached(attention.values), heads_of(output), Into::overwrite, batch});
}

}  // namespace headrace::models::gpu
