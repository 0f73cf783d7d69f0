#include "models/kernels/product.hpp"

#include <dnnl.h>
#include <dnnl_debug.h>

#include <algorithm>

#include "base/signals_blocked.hpp"
#include "models/kernels/kernels.hpp"

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
// Declared here because omp.h belongs to one compiler, and other tools cannot read it.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int threads);
#endif

namespace headrace::models {
namespace {

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
// Keeps oneDNN from starting a team of its own. OpenMP's setting belongs to the calling thread,
// which may be the host's, so it is put back.
class OneThread {
 public:
  OneThread() { omp_set_num_threads(1); }
  ~OneThread() { omp_set_num_threads(previous_); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;

 private:
  int previous_ = omp_get_max_threads();
};
#else
struct OneThread {};
#endif

Status sgemm(const Factor& left, const Factor& right, bool adds, Matrix product) {
  // oneDNN takes about as long to set out as this many multiplications do.
  constexpr std::int64_t most_in_tiny = 1024;
  const bool is_tiny =
      product.rows * product.columns <= most_in_tiny / std::max<std::int64_t>(left.columns(), 1);
  if (is_tiny && !(left.is_transposed && right.is_transposed)) {
    best_kernels().tiny_product(left, right, adds, product);
    return {};
  }
  [[maybe_unused]] const OneThread one_thread;
  // Its kernels point the stack into a block of the heap, and a signal handler's frame would land
  // on whatever lies before that.
  const SignalsBlocked signals_blocked;
  const dnnl_status_t status = dnnl_sgemm(
      left.is_transposed ? 'T' : 'N', right.is_transposed ? 'T' : 'N', product.rows,
      product.columns, left.columns(), 1, left.stored.data, left.stored.stride, right.stored.data,
      right.stored.stride, adds ? 1 : 0, product.data, product.stride);
  if (status != dnnl_success) {
    return fail(status == dnnl_out_of_memory ? Code::memory : Code::internal,
                "oneDNN cannot multiply [{}, {}] by [{}, {}]: {}", left.rows(), left.columns(),
                right.rows(), right.columns(), dnnl_status2str(status));
  }
  return {};
}

}  // namespace

Status multiply(const Factor& left, const Factor& right, Matrix product) {
  return sgemm(left, right, false, product);
}

Status add_product(const Factor& left, const Factor& right, Matrix product) {
  return sgemm(left, right, true, product);
}

std::string describe_products() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("oneDNN {}.{}.{}", version->major, version->minor, version->patch);
}

}  // namespace headrace::models
