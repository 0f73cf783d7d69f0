// Causal attention: by the fused kernels where they serve, and otherwise in blocks.
#include <algorithm>

#include "models/cuda/blocked_attention.hpp"
#include "models/cuda/operations.hpp"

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

class Attention final : public Operation {
 public:
  Attention(Workspace& workspace, const spec::Attention& attention, std::uint64_t stream)
      : workspace_(workspace), spec_(attention), random_stream_(stream) {}

  Status forward(const Pass& pass, const Tape& tape, const Rows& output,
                 const Epilogue& epilogue) override {
    const AttentionJob job = TRY(job_of(pass, tape));
    TRY(suits_fused_kernels(job.heads, {job.input, output})
            ? fused_forward(job, output)
            : attend_in_blocks(workspace_, job, output));
    return workspace_.finish(pass, output, epilogue);
  }

  Status backward_input(const Pass& pass, const Tape& tape, const Rows& output_gradient,
                        const Rows& input_gradient, const Epilogue& epilogue) override {
    const AttentionJob job = TRY(job_of(pass, tape));
    TRY(suits_fused_kernels(job.heads, {job.input, output_gradient, input_gradient})
            ? fused_backward(job, {tape.result, output_gradient, input_gradient})
            : attend_backward_in_blocks(workspace_, job, output_gradient, input_gradient));
    return workspace_.finish(pass, input_gradient, epilogue);
  }

  Status backward_weights(const Pass& /*pass*/, const Tape& /*tape*/,
                          const Rows& /*output_gradient*/) override {
    return {};
  }

 private:
  Result<AttentionJob> job_of(const Pass& pass, const Tape& tape) const {
    AttentionJob job{.heads = {pass.samples, pass.length, spec_.heads,
                               tape.input.columns / part_count / spec_.heads},
                     .input = tape.input,
                     .log_sums = tape.saved,
                     .scale = spec_.scale,
                     .dropout = {.probability = spec_.dropout, .stream = random_stream_}};
    if (spec_.dropout > 0 && !pass.random_keys.empty()) {
      job.keys = TRY(workspace_.random_keys(pass));
    }
    return job;
  }

  Status fused_forward(const AttentionJob& job, const Rows& output) const {
    TRY(check_aligned(job.input));
    return launched(attend(job, output, workspace_.stream()));
  }

  Status fused_backward(const AttentionJob& job, AttentionGradients gradients) const {
    TRY(check_aligned(gradients.of_output));
    const std::int64_t tokens = job.input.rows;
    const bool has_output = gradients.output.data != nullptr;
    gradients.spare_queries =
        Rows::dense(nullptr, tokens, gradients.of_output.columns, DType::bf16);
    Rows repeated = gradients.spare_queries.some_rows(0, has_output ? 0 : tokens);
    Rows facts = Rows::dense(nullptr, tokens * job.heads.count, sizeof(QueryFacts) / sizeof(float));
    TRY(workspace_.for_operation({&gradients.spare_queries, &repeated, &facts}));
    gradients.facts = static_cast<QueryFacts*>(facts.data);
    if (!has_output) {
      gradients.output = repeated;
      TRY(fused_forward(job, repeated));
    }
    return launched(attend_backward(job, gradients, workspace_.stream()));
  }

  Workspace& workspace_;
  spec::Attention spec_;
  std::uint64_t random_stream_;
};

}  // namespace

std::unique_ptr<Operation> make_attention(Workspace& workspace, const spec::Attention& attention,
                                          std::uint64_t stream) {
  return std::make_unique<Attention>(workspace, attention, stream);
}

}  // namespace headrace::models::gpu
