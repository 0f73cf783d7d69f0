#include "engine/harness/abi.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "tensor/half.hpp"

namespace headrace::testing {
namespace {

struct ThrownFailure : std::runtime_error {
  explicit ThrownFailure(const Failure& failure)
      : std::runtime_error(failure.message), code(failure.code), rank(failure.rank) {}

  headrace_code code;
  int rank;
};

template <typename Element>
std::vector<char> narrow(const Floats& values) {
  const std::vector<Element> elements(values.begin(), values.end());
  const auto* first = reinterpret_cast<const char*>(elements.data());
  return {first, first + elements.size() * sizeof(Element)};
}

template <typename Element>
Floats widen(const std::vector<char>& bytes) {
  const auto* first = reinterpret_cast<const Element*>(bytes.data());
  const std::span elements(first, bytes.size() / sizeof(Element));
  return Floats(elements.begin(), elements.end());
}

std::unique_ptr<Memory>& installed_memory() {
  static auto memory = std::make_unique<Memory>();
  return memory;
}

}  // namespace

void expect(headrace_error* error) {
  if (error != nullptr) {
    throw ThrownFailure(failure_of(error));
  }
}

Failure failure_of(headrace_error* error) {
  if (error == nullptr) {
    return {};
  }
  const Owned<headrace_error> owned(error, headrace_error_free);
  return {headrace_error_code(error), headrace_error_rank(error), headrace_error_message(error)};
}

Failure failure_of(const std::function<void()>& action) {
  try {
    action();
    return {};
  } catch (const ThrownFailure& thrown) {
    return {thrown.code, thrown.rank, thrown.what()};
  }
}

Tensor::Tensor(const Floats& values, headrace_dtype element_type,
               const std::optional<Shape>& lengths)
    : dtype(element_type), shape(lengths.value_or(Shape{std::ssize(values)})) {
  switch (dtype) {
    case HEADRACE_DTYPE_F32: bytes = narrow<float>(values); break;
    case HEADRACE_DTYPE_F16: bytes = narrow<Float16>(values); break;
    case HEADRACE_DTYPE_BF16: bytes = narrow<BFloat16>(values); break;
    default: throw std::logic_error("floats cannot be rounded to this dtype");
  }
}

Tensor Tensor::copy_of(const DLTensor& view) {
  Tensor copy;
  copy.dtype = headrace_tensor_dtype(&view);
  copy.shape.assign(view.shape, view.shape + view.ndim);
  copy.bytes.resize(headrace_tensor_elements(&view) * view.dtype.bits / 8);
  Memory::installed().read(view, copy.bytes);
  return copy;
}

DLTensor Tensor::wrap(const void* data, headrace_dtype dtype, const Shape& shape) {
  DLTensor view;
  headrace_tensor_wrap(const_cast<void*>(data), dtype, static_cast<std::int32_t>(shape.size()),
                       shape.data(), &view);
  return view;
}

Floats Tensor::floats() const {
  switch (dtype) {
    case HEADRACE_DTYPE_F32: return widen<float>(bytes);
    case HEADRACE_DTYPE_F16: return widen<Float16>(bytes);
    case HEADRACE_DTYPE_BF16: return widen<BFloat16>(bytes);
    default: throw std::logic_error("this dtype cannot be read as floats");
  }
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  stream << "dtype " << std::hex << tensor.dtype << std::dec << ", shape";
  for (const std::int64_t length : tensor.shape) {
    stream << ' ' << length;
  }
  stream << ", bytes" << std::hex;
  for (const char byte : tensor.bytes) {
    stream << ' ' << int{static_cast<unsigned char>(byte)};
  }
  return stream << std::dec;
}

void overwrite(const DLTensor& view, const Tensor& tensor) {
  if (headrace_tensor_elements(&view) * view.dtype.bits / 8 != std::ssize(tensor.bytes)) {
    throw std::logic_error("the view and the tensor differ in size");
  }
  Memory::installed().write(view, tensor.bytes);
}

Memory& Memory::installed() { return *installed_memory(); }
void Memory::install(std::unique_ptr<Memory> memory) { installed_memory() = std::move(memory); }

void Memory::read(const DLTensor& view, std::span<char> bytes) {
  std::copy_n(static_cast<const char*>(view.data), bytes.size(), bytes.begin());
}

void Memory::write(const DLTensor& view, std::span<const char> bytes) {
  std::ranges::copy(bytes, static_cast<char*>(view.data));
}

Owned<headrace_batch> make_batch(const Batch& tensors) {
  headrace_batch* handle = nullptr;
  expect(headrace_batch_new(&handle));
  Owned<headrace_batch> batch(handle, headrace_batch_free);
  for (const auto& [name, tensor] : tensors) {
    const DLTensor view = tensor.view();
    expect(headrace_batch_set(handle, name.c_str(), &view));
  }
  return batch;
}

Owned<headrace_config> make_config(const Keys& keys) {
  headrace_config* handle = nullptr;
  expect(headrace_config_new(&handle));
  Owned<headrace_config> config(handle, headrace_config_free);
  for (const auto& [key, value] : keys) {
    expect(headrace_config_set(handle, key.c_str(), value.c_str()));
  }
  return config;
}

Owned<headrace_queue> make_queue(std::int64_t capacity) {
  headrace_queue* handle = nullptr;
  expect(headrace_queue_new(capacity, &handle));
  return {handle, headrace_queue_free};
}

float Work::loss_factor() const { return static_cast<float>(headrace_work_loss_factor(handle_)); }

Tensor Work::input(const std::string& name) const {
  DLTensor view;
  expect(headrace_work_input(handle_, name.c_str(), &view));
  return Tensor::copy_of(view);
}

Tensor Work::parameter(const std::string& name) const {
  DLTensor view;
  expect(headrace_work_parameter(handle_, name.c_str(), &view));
  return Tensor::copy_of(view);
}

Tensor Work::output_gradient(const std::string& name) const {
  DLTensor view;
  expect(headrace_work_output_gradient(handle_, name.c_str(), &view));
  return Tensor::copy_of(view);
}

void Work::set_output(const std::string& name, const Tensor& tensor, std::uint32_t flags) const {
  const DLTensor view = Memory::installed().offer(tensor);
  expect(headrace_work_set_output(handle_, name.c_str(), &view, flags));
}

void* Work::allocate_stash(std::int64_t bytes, const char* name) const {
  DLTensor view;
  expect(headrace_work_allocate_stash(handle_, name, HEADRACE_DTYPE_U8, 1, &bytes, &view));
  return view.data;
}

void* Work::stash(const char* name) const {
  DLTensor view;
  expect(headrace_work_stash(handle_, name, &view));
  return view.data;
}

void Work::set_input_gradient(const std::string& name, const Tensor& gradient) const {
  if (headrace_work_input_is_differentiable(handle_, name.c_str()) != 0) {
    const DLTensor view = Memory::installed().offer(gradient);
    expect(headrace_work_set_input_gradient(handle_, name.c_str(), &view));
  }
}

void Work::add_parameter_gradient(const std::string& name, const Tensor& gradient) const {
  if (headrace_work_parameter_is_frozen(handle_, name.c_str()) == 0) {
    const DLTensor view = Memory::installed().offer(gradient);
    expect(headrace_work_add_parameter_gradient(handle_, name.c_str(), &view));
  }
}

void Work::add_sparse_gradient(const std::string& name, const std::vector<std::int64_t>& indices,
                               const Tensor& rows) const {
  const Shape count{std::ssize(indices)};
  const DLTensor index_view = Tensor::wrap(indices.data(), HEADRACE_DTYPE_I64, count);
  const DLTensor row_view = Memory::installed().offer(rows);
  expect(headrace_work_add_sparse_gradient(handle_, name.c_str(), &index_view, &row_view));
}

void Work::pass_on(const Tensor& output) const {
  set_output("", output);
  if (is_last_layer() && headrace_work_wants_loss(handle_) != 0) {
    const Floats losses = output.floats();
    const double sum = std::accumulate(losses.begin(), losses.end(), 0.0);
    expect(headrace_work_report_loss(handle_, sum, static_cast<double>(losses.size())));
  }
}

Floats Work::passed_on_gradient() const {
  Floats gradient = output_gradient().floats();
  if (is_last_layer()) {
    std::ranges::fill(gradient, loss_factor());
  }
  return gradient;
}

}  // namespace headrace::testing
