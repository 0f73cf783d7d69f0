#include "models/kernels/cpu/onednn.hpp"

#include <dnnl.h>
#include <dnnl_debug.h>

#include <optional>

#include "base/signals_blocked.hpp"
#include "models/kernels/cpu/simd/kernels.hpp"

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
#elif DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_TBB
#error "a oneDNN that uses TBB cuts products by the number of cores; use one built with OpenMP"
#else
struct OneThread {};
#endif

struct InOneDnn {
  OneThread one_thread;
  // Its kernels point the stack into a block of the heap, and a signal handler's frame would land
  // on whatever lies before that.
  SignalsBlocked signals_blocked;
};

bool is_tiny(const Factor& left, const Factor& right) {
  // oneDNN takes about as long to set out as this many multiplications do.
  constexpr std::int64_t most_multiplications = 1024;
  return left.rows() * right.columns() * left.columns() <= most_multiplications &&
         !(left.is_transposed && right.is_transposed);
}

Status sgemm(const Factor& left, const Factor& right, bool adds, Matrix product) {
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

Status by_blocks(const Cut& cut, const Factor& left, const Factor& right, bool adds,
                 Matrix product) {
  std::optional<InOneDnn> in_onednn;  // Entering takes a call to the system.
  const Grid blocks(product.whole(), cut.block());
  for (std::int64_t index = 0; index < blocks.size(); ++index) {
    const Tile block = blocks[index];
    const Factor rows = left.some_rows(block.first_row, block.rows);
    const Factor columns = right.some_columns(block.first_column, block.columns);
    if (is_tiny(rows, columns)) {
      best_kernels().tiny_product(rows, columns, adds, product.part(block));
      continue;
    }
    if (!in_onednn) {
      in_onednn.emplace();
    }
    TRY(sgemm(rows, columns, adds, product.part(block)));
  }
  return {};
}

}  // namespace

Status multiply(const Cut& cut, const Factor& left, const Factor& right, Matrix product) {
  return by_blocks(cut, left, right, false, product);
}

Status add_product(const Cut& cut, const Factor& left, const Factor& right, Matrix product) {
  return by_blocks(cut, left, right, true, product);
}

std::string describe_products() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("oneDNN {}.{}.{}", version->major, version->minor, version->patch);
}

}  // namespace headrace::models
