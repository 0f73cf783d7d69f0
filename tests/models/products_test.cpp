// The CPU's matrix products, in fp32 and in bf16, against sums of doubles.
#include "models/kernels/cpu/products.hpp"

#include <random>

#include "models/amx_model.hpp"
#include "models/gradient_checks.hpp"
#include "models/kernels/cpu/bf16.hpp"

using namespace headrace;
using namespace headrace::models;
using namespace headrace::testing;

namespace {

struct ProductSizes {
  std::int64_t rows, depth, columns;
};

// How the factors are stored. The last is a weight's gradient, which is added to.
enum class Form : std::uint8_t { plain, right_transposed, left_transposed };

class ProductCase {
 public:
  ProductCase(ProductSizes sizes, Form form, DType weight_dtype)
      : sizes_(sizes),
        form_(form),
        dtype_(weight_dtype),
        left_(random_values(sizes.rows * sizes.depth)),
        right_(random_values(sizes.depth * sizes.columns)) {
    for (float& value : right_) {
      halves_.emplace_back(value);
      narrow_.emplace_back(value);
      if (dtype_ != DType::f32) {
        value = dtype_ == DType::f16 ? float{halves_.back()} : float{narrow_.back()};
      }
    }
  }

  [[nodiscard]] Reals computed(int threads, const PairKernels* pairs) const {
    const auto [rows, depth, columns] = sizes_;
    cpu::Workspace workspace(threads, pairs);
    std::vector<float> result(rows * columns, start);
    const Matrix product = Matrix::dense(result.data(), rows, columns);
    if (form_ == Form::left_transposed) {
      unwrap(cpu::add_product_over_tokens(workspace, ConstMatrix::dense(left_.data(), depth, rows),
                                          ConstMatrix::dense(right_.data(), depth, columns),
                                          product));
      return {result.begin(), result.end()};
    }
    // Half the start is an addend, and half comes afterwards. So a value is right only if it is
    // reported once, and after its last term.
    const std::vector<float> row(columns, start / 2);
    const ConstMatrix half_start{row.data(), rows, columns, 0};
    const auto add_half = [&](const Tile& tile) {
      workspace.simd.add(half_start.part(tile), product.part(tile));
    };
    unwrap(cpu::multiply_by_weight(workspace, ConstMatrix::dense(left_.data(), rows, depth),
                                   weight(), half_start, product, add_half));
    return {result.begin(), result.end()};
  }

  [[nodiscard]] Reals expected(DType factors) const {
    const auto [rows, depth, columns] = sizes_;
    const auto rounded = [&](std::vector<float> values) {
      for (float& value : values) {
        value = factors == DType::bf16 ? float{BFloat16(value)} : value;
      }
      return values;
    };
    const std::vector<float> left_values = rounded(left_);
    const std::vector<float> right_values = rounded(right_);
    const float* left = left_values.data();
    const float* right = right_values.data();
    Reals result;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t column = 0; column < columns; ++column) {
        double sum = start;
        for (std::int64_t term = 0; term < depth; ++term) {
          sum +=
              double{
                  left[form_ == Form::left_transposed ? term * rows + row : row * depth + term]} *
              right[form_ == Form::right_transposed ? column * depth + term
                                                    : term * columns + column];
        }
        result.push_back(sum);
      }
    }
    return result;
  }

 private:
  static constexpr float start = 3;

  static std::vector<float> random_values(std::int64_t count) {
    std::minstd_rand random(count);
    std::vector<float> values(count);
    std::ranges::generate(values,
                          [&] { return std::uniform_real_distribution(-1.F, 1.F)(random); });
    return values;
  }

  [[nodiscard]] Weight weight() const {
    const void* data = right_.data();
    if (dtype_ != DType::f32) {
      data = dtype_ == DType::f16 ? static_cast<const void*>(halves_.data()) : narrow_.data();
    }
    if (form_ == Form::right_transposed) {
      return {0, Rows::dense(data, sizes_.columns, sizes_.depth, dtype_), true};
    }
    return {0, Rows::dense(data, sizes_.depth, sizes_.columns, dtype_)};
  }

  ProductSizes sizes_;
  Form form_;
  DType dtype_;
  std::vector<float> left_;
  std::vector<float> right_;
  std::vector<Float16> halves_;
  std::vector<BFloat16> narrow_;
};

template <typename Body>
void for_each_form(ProductSizes sizes, const Body& body) {
  for (const Form form : {Form::plain, Form::right_transposed, Form::left_transposed}) {
    for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
      if (form != Form::left_transposed || dtype == DType::f32) {
        CAPTURE(sizes.rows, sizes.depth, sizes.columns, form, to_string(dtype));
        body(ProductCase(sizes, form, dtype));
      }
    }
  }
}

void check_in_bf16(ProductSizes sizes, const PairKernels* pairs) {
  for_each_form(sizes, [&](const ProductCase& product) {
    const Reals alone = product.computed(1, pairs);
    CHECK(relative_distance(alone, product.expected(DType::bf16)) < 1e-6);
    CHECK((product.computed(3, pairs) == alone));
  });
}

bool lacks_bf16() {
  if (best_pair_kernels() == nullptr) {
    WARN("skipped: this CPU lacks AVX-512 BF16");
  }
  return best_pair_kernels() == nullptr;
}

}  // namespace

TEST_CASE("a product is right with any rest of rows and columns, and past each block's limit") {
  const ProductSizes sizes =
      GENERATE(ProductSizes{1, 1, 1}, ProductSizes{4, 19, 21}, ProductSizes{23, 7, 127},
               ProductSizes{17, 1301, 70}, ProductSizes{531, 5, 67}, ProductSizes{5, 3, 4201});
  for_each_form(sizes, [](const ProductCase& product) {
    const Reals expected = product.expected(DType::f32);
    for_each_instruction_set(
        [&] { CHECK(relative_distance(product.computed(1, nullptr), expected) < 1e-6); });
  });
}

TEST_CASE("a product in bf16 is that of its rounded factors, on any number of threads") {
  if (!lacks_bf16()) {
    check_in_bf16(GENERATE(ProductSizes{71, 651, 83}, ProductSizes{64, 64, 577}),
                  best_pair_kernels());
  }
}

TEST_CASE("AMX's kernel gives that too, on a model of its instructions") {
  if (lacks_bf16()) {
    return;
  }
  PairKernels modelled = *best_kernels().pairs;
  modelled.multiply_block = [](const BlockProduct& block, Prefetcher& upcoming) {
    amx::multiply_block<AmxModel>(block, upcoming, *best_kernels().pairs);
  };
  const ProductCase product({71, 651, 83}, GENERATE(Form::plain, Form::left_transposed),
                            DType::f32);
  const Reals alone = product.computed(1, &modelled);
  CHECK(relative_distance(alone, product.expected(DType::bf16)) < 1e-6);
  CHECK((product.computed(3, &modelled) == alone));
}

TEST_CASE("a Llama's gradients in bf16 are near those in fp32, whatever holds its weights") {
  if (lacks_bf16()) {
    return;
  }
  const Description llama =
      small_llama({.head_width = 32, .width = 96, .inner_width = 130, .vocabulary = 67});
  const Description with_adapters = adapted(llama, {.rank = 4, .scale = 0.1});
  const auto never = [](ParameterId /*id*/) { return false; };
  for (const Description& model :
       {llama, with_adapters, unwrap(quantized(with_adapters, Quantization::nf4, never))}) {
    const Problem problem(model, 2, 33);
    const auto gradients_in = [&](DType products) {
      Reals all;
      Chain chain(problem.model, make_cpu_backend(1, products));
      for (const Reals& one : chain.train(problem.example, problem.variables, {}).gradients) {
        all.insert(all.end(), one.begin(), one.end());
      }
      return all;
    };
    const double distance = relative_distance(gradients_in(DType::bf16), gradients_in(DType::f32));
    CHECK(distance > 1e-4);
    CHECK(distance < 3e-2);
  }
}
