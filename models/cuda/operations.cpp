// Every operation but attention. Small parameters and tables are read in f32, where they lie.
#include "models/cuda/operations.hpp"

namespace headrace::models::gpu {
namespace {

Rows values_of(const Pass& pass, ParameterId id, std::int64_t rows, std::int64_t columns) {
  return Rows::dense(pass.parameters[id].values, rows, columns);
}

class Identity : public Operation {
 public:
  explicit Identity(Workspace& workspace) : workspace_(workspace) {}

  Status forward(const Pass& pass, const Tape& tape, const Rows& output,
                 const Epilogue& epilogue) override {
    return workspace_.apply(pass, {tape.input, output}, epilogue);
  }

  Status backward_input(const Pass& pass, const Tape& /*tape*/, const Rows& output_gradient,
                        const Rows& input_gradient, const Epilogue& epilogue) override {
    return workspace_.apply(pass, {output_gradient, input_gradient}, epilogue);
  }

  Status backward_weights(const Pass& /*pass*/, const Tape& /*tape*/,
                          const Rows& /*output_gradient*/) override {
    return {};
  }

 protected:
  Workspace& workspace_;
};

// Token ids have no gradient, so its input half is never called.
class Embedding final : public Identity {
 public:
  Embedding(Workspace& workspace, const spec::Embedding& embedding)
      : Identity(workspace), spec_(embedding) {}

  Status forward(const Pass& pass, const Tape& /*tape*/, const Rows& output,
                 const Epilogue& epilogue) override {
    const Rows table = values_of(pass, spec_.table, spec_.vocabulary, output.columns);
    return workspace_.apply(pass, {table, output, pass.token_ids}, epilogue);
  }

  // Even a dense gradient takes this way: the engine adds rows that repeat in a fixed order.
  Status backward_weights(const Pass& pass, const Tape& /*tape*/,
                          const Rows& output_gradient) override {
    Rows dense = output_gradient;
    if (dense.stride != dense.columns) {
      dense.stride = dense.columns;
      TRY(workspace_.for_operation({&dense}));
      TRY(workspace_.apply(pass, {output_gradient, dense}, {}));
    }
    return pass.add_rows(spec_.table, dense);
  }

 private:
  spec::Embedding spec_;
};

// Its input's gradient is the identity's.
class Positions final : public Identity {
 public:
  Positions(Workspace& workspace, const spec::Positions& positions)
      : Identity(workspace), spec_(positions) {}

  Status forward(const Pass& pass, const Tape& tape, const Rows& output,
                 const Epilogue& epilogue) override {
    const Rows table = values_of(pass, spec_.table, pass.length, output.columns);
    return workspace_.apply(pass, {.source = tape.input, .result = output, .table = table},
                            epilogue);
  }

  Status backward_weights(const Pass& pass, const Tape& /*tape*/,
                          const Rows& output_gradient) override {
    const float* sums = pass.parameters[spec_.table].gradient;
    const SumJob job{.values = output_gradient,
                     .result = Rows::dense(sums, pass.length, output_gradient.columns),
                     .group_step = 1,
                     .row_step = pass.length,
                     .count = pass.samples,
                     .adds_to_result = true};
    return launched(sum_rows(job, workspace_.stream()));
  }

 private:
  spec::Positions spec_;
};

class Linear final : public Operation {
 public:
  Linear(Workspace& workspace, const spec::Linear& linear) : workspace_(workspace), spec_(linear) {}

  Status forward(const Pass& pass, const Tape& tape, const Rows& output,
                 const Epilogue& epilogue) override {
    const Factor right = TRY(weight(pass, tape.input.columns, output.columns));
    TRY(workspace_.multiply({{tape.input}, right, {output}}));
    const Rows bias = spec_.bias ? values_of(pass, *spec_.bias, 1, output.columns) : Rows{};
    return workspace_.apply(pass, {.source = output, .result = output, .table = bias}, epilogue);
  }

  Status backward_input(const Pass& pass, const Tape& /*tape*/, const Rows& output_gradient,
                        const Rows& input_gradient, const Epilogue& epilogue) override {
    const Factor right = TRY(weight(pass, input_gradient.columns, output_gradient.columns));
    TRY(workspace_.multiply({{output_gradient}, right.transposed(), {input_gradient}}));
    return workspace_.finish(pass, input_gradient, epilogue);
  }

  Status backward_weights(const Pass& pass, const Tape& tape,
                          const Rows& output_gradient) override {
    if (spec_.bias && pass.parameters[*spec_.bias].is_trained) {
      TRY(workspace_.add_column_sums({output_gradient}, pass.parameters[*spec_.bias].gradient));
    }
    if (!pass.parameters[spec_.weight].is_trained) {
      return {};
    }
    const Rows& left = spec_.is_transposed ? output_gradient : tape.input;
    const Rows& right = spec_.is_transposed ? tape.input : output_gradient;
    const Rows sums =
        Rows::dense(pass.parameters[spec_.weight].gradient, left.columns, right.columns);
    return workspace_.multiply({Factor{left}.transposed(), {right}, {sums}, Into::add});
  }

 private:
  // The weight as [inputs, outputs].
  Result<Factor> weight(const Pass& pass, std::int64_t inputs, std::int64_t outputs) {
    if (spec_.is_transposed) {
      return Factor{TRY(workspace_.factor_of(pass, spec_.weight, outputs, inputs))}.transposed();
    }
    return Factor{TRY(workspace_.factor_of(pass, spec_.weight, inputs, outputs))};
  }

  Workspace& workspace_;
  spec::Linear spec_;
};

class LayerNorm final : public Operation {
 public:
  LayerNorm(Workspace& workspace, const spec::LayerNorm& norm)
      : workspace_(workspace), spec_(norm) {}

  Status forward(const Pass& pass, const Tape& tape, const Rows& output,
                 const Epilogue& epilogue) override {
    const Rows bias = values_of(pass, spec_.bias, 1, output.columns);
    TRY(launched(norm_forward(job(pass, tape), bias, spec_.epsilon, output, workspace_.stream())));
    return workspace_.finish(pass, output, epilogue);
  }

  // Its kernel takes the residual sum with which a transformer's layers end their backward.
  Status backward_input(const Pass& pass, const Tape& tape, const Rows& output_gradient,
                        const Rows& input_gradient, const Epilogue& epilogue) override {
    const bool is_fused = epilogue.riders.empty();
    TRY(launched(norm_backward(job(pass, tape), output_gradient,
                               is_fused ? epilogue.addend : Rows{}, input_gradient,
                               workspace_.stream())));
    return is_fused ? Status() : workspace_.finish(pass, input_gradient, epilogue);
  }

  Status backward_weights(const Pass& pass, const Tape& tape,
                          const Rows& output_gradient) override {
    if (const Binding& weight = pass.parameters[spec_.weight]; weight.is_trained) {
      TRY(workspace_.add_column_sums(
          {.values = output_gradient, .norm_input = tape.input, .moments = tape.saved},
          weight.gradient));
    }
    const Binding& bias = pass.parameters[spec_.bias];
    return bias.is_trained ? workspace_.add_column_sums({output_gradient}, bias.gradient)
                           : Status();
  }

 private:
  [[nodiscard]] NormJob job(const Pass& pass, const Tape& tape) const {
    return {tape.input, tape.saved, values_of(pass, spec_.weight, 1, tape.input.columns)};
  }

  Workspace& workspace_;
  spec::LayerNorm spec_;
};

}  // namespace

std::unique_ptr<Operation> make_operation(Workspace& workspace, const spec::Kind& kind,
                                          std::uint64_t stream) {
  const auto make = [&]<typename Kind>(const Kind& described) -> std::unique_ptr<Operation> {
    if constexpr (std::same_as<Kind, spec::Embedding>) {
      return std::make_unique<Embedding>(workspace, described);
    } else if constexpr (std::same_as<Kind, spec::Positions>) {
      return std::make_unique<Positions>(workspace, described);
    } else if constexpr (std::same_as<Kind, spec::Linear>) {
      return std::make_unique<Linear>(workspace, described);
    } else if constexpr (std::same_as<Kind, spec::LayerNorm>) {
      return std::make_unique<LayerNorm>(workspace, described);
    } else if constexpr (std::same_as<Kind, spec::Attention>) {
      return make_attention(workspace, described, stream);
    } else {
      return std::make_unique<Identity>(workspace);
    }
  };
  return std::visit(make, kind);
}

}  // namespace headrace::models::gpu
