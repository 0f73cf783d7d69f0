// SwiGLU: gate * sigmoid(gate) * up.
// Part of kernels.cpp, which includes it once for each instruction set.

namespace headrace::models::HWY_NAMESPACE {

struct Sigmoid {
  Vector value;
  Vector slope;
};

// From the sigmoids of |x| and of -|x|, neither of which can overflow or cancel.
HWY_INLINE Sigmoid sigmoid_of(Vector x) {
  const Vector odds = exponential(hn::Neg(hn::Abs(x)));
  const Vector larger = hn::Div(splat(1), hn::Add(splat(1), odds));
  const Vector smaller = hn::Mul(odds, larger);
  return {hn::IfThenElse(hn::Lt(x, splat(0)), smaller, larger), hn::Mul(smaller, larger)};
}

void swiglu(ConstMatrix gate, ConstMatrix up, Matrix output) {
  for (std::int64_t row = 0; row < output.rows; ++row) {
    const float* gates = gate.row(row);
    const float* ups = up.row(row);
    float* target = output.row(row);
    for_each_vector(output.columns, [&](auto at) HWY_ATTR {
      const Vector x = at.load(gates);
      at.store(hn::Mul(hn::Mul(x, sigmoid_of(x).value), at.load(ups)), target);
    });
  }
}

void swiglu_gradient(ConstMatrix gate, ConstMatrix up, ConstMatrix output_gradient,
                     Matrix gate_gradient, Matrix up_gradient) {
  const std::int64_t lead = lead_in(gate);
  for (std::int64_t row = 0; row < gate.rows; ++row) {
    const float* gates = gate.row(row);
    const float* ups = up.row(row);
    const float* source = output_gradient.row(row);
    for_each_vector(gate.columns, [&](auto at) HWY_ATTR {
      fetch(gates + at.first + lead);
      fetch(ups + at.first + lead);
      const Vector x = at.load(gates);
      const Vector gradient = at.load(source);
      const Vector through_up = hn::Mul(gradient, at.load(ups));
      const Sigmoid sigmoid = sigmoid_of(x);
      if (gate_gradient.data != nullptr) {
        at.store(hn::Mul(through_up, hn::MulAdd(x, sigmoid.slope, sigmoid.value)),
                 gate_gradient.row(row));
      }
      if (up_gradient.data != nullptr) {
        at.store(hn::Mul(gradient, hn::Mul(x, sigmoid.value)), up_gradient.row(row));
      }
    });
  }
}

}  // namespace headrace::models::HWY_NAMESPACE
