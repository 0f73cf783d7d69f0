// The CPU's side of the seam.
#include <ctime>

#include "models/cpu/loss.hpp"
#include "models/devices.hpp"

namespace headrace::models::cpu {
namespace {

void drop_tile(const HostPass& pass, const Rider& rider, Matrix values, const Tile& tile) {
  for (std::int64_t token = tile.first_row; token < tile.first_row + tile.rows; ++token) {
    const std::span row(values.row(token) + tile.first_column, tile.columns);
    const std::uint64_t key =
        pass.random_key(rider.stream, token / pass.length, token % pass.length);
    pass.kernels().dropout(row, tile.first_column, key, rider.probability);
  }
}

// Applies an epilogue to one tile of a result.
struct FinishTile {
  const HostPass& pass;
  const Epilogue& epilogue;
  Matrix result;

  void operator()(const Tile& tile) const {
    Matrix values = result;
    for (const Rider& rider : epilogue.riders) {
      const Matrix slopes = matrix_of(rider.slopes);
      switch (rider.kind) {
        case Rider::Kind::gelu:
          pass.kernels().gelu(values.part(tile),
                              slopes.data != nullptr ? slopes.part(tile) : slopes);
          break;
        case Rider::Kind::gelu_backward:
          pass.kernels().multiply(values.part(tile), slopes.part(tile));
          values = slopes;
          break;
        case Rider::Kind::dropout: drop_tile(pass, rider, values, tile); break;
      }
    }
    if (epilogue.addend.data != nullptr) {
      pass.kernels().add(matrix_of(epilogue.addend).part(tile), values.part(tile));
    }
  }
};

class FusedOperation final : public Operation {
 public:
  FusedOperation(std::unique_ptr<TiledOperation> tiled, Workspace& workspace)
      : tiled_(std::move(tiled)), workspace_(workspace) {}

  Status forward(const Pass& pass, const Tape& tape, const Rows& output,
                 const Epilogue& epilogue) override {
    const HostPass own{pass, workspace_};
    const FinishTile finish{own, epilogue, matrix_of(output)};
    return tiled_->forward(own, host_tape(tape), finish.result, std::cref(finish));
  }

  Status backward_input(const Pass& pass, const Tape& tape, const Rows& output_gradient,
                        const Rows& input_gradient, const Epilogue& epilogue) override {
    const HostPass own{pass, workspace_};
    const FinishTile finish{own, epilogue, matrix_of(input_gradient)};
    return tiled_->backward_input(own, host_tape(tape), matrix_of(output_gradient), finish.result,
                                  std::cref(finish));
  }

  Status backward_weights(const Pass& pass, const Tape& tape,
                          const Rows& output_gradient) override {
    return tiled_->backward_weights({pass, workspace_}, host_tape(tape),
                                    matrix_of(output_gradient));
  }

 private:
  static HostTape host_tape(const Tape& tape) {
    return {matrix_of(tape.input), matrix_of(tape.saved)};
  }

  std::unique_ptr<TiledOperation> tiled_;
  Workspace& workspace_;
};

double seconds_on(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

// One thread's CPU time leaves out what other processes take from it, such as ranks that are still
// starting. Some sandboxes count it only in ticks of milliseconds, and are then no use.
clockid_t steadiest_clock(int threads) {
  const double before = seconds_on(CLOCK_THREAD_CPUTIME_ID);
  const double advance = seconds_on(CLOCK_THREAD_CPUTIME_ID) - before;
  const bool is_fine = advance > 0 && advance < 1e-4;
  return threads == 1 && is_fine ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC;
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : workspace_(threads), clock_(steadiest_clock(threads)) {}

  [[nodiscard]] bool is_host() const override { return true; }
  [[nodiscard]] DType dtype() const override { return DType::f32; }

  [[nodiscard]] std::int64_t stride(std::int64_t columns, DType /*dtype*/) const override {
    return padded_stride(columns);
  }

  std::unique_ptr<Operation> make(const spec::Kind& kind, std::uint64_t stream) override {
    return std::make_unique<FusedOperation>(make_tiled(kind, stream), workspace_);
  }

  Result<Buffer> allocate(std::size_t size) override { return HostMemory().allocate(size); }

  Status copy(void* target, const void* source, std::size_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(source), bytes, static_cast<std::byte*>(target));
    return {};
  }

  Status queue(void* /*stream*/, std::int64_t run, const Body& body) override {
    workspace_.run = run;
    return body();
  }

  Result<double> time(std::int64_t run, const Body& body) override {
    const double start = seconds_on(clock_);
    TRY(queue(nullptr, run, body));
    return seconds_on(clock_) - start;
  }

  Result<std::byte*> scratch(std::int64_t bytes) override {
    const std::int64_t floats = divide_rounding_up(bytes, std::int64_t{sizeof(float)});
    return reinterpret_cast<std::byte*>(TRY(for_layer_.reserve(floats)));
  }

  Result<const LossSum*> loss_forward(spec::Loss loss, const Pass& pass, const Rows& predictions,
                                      const Rows& saved) override {
    loss_ = cpu::loss_forward(loss, {pass, workspace_}, matrix_of(predictions), matrix_of(saved));
    return &loss_;
  }

  Status loss_backward(spec::Loss loss, const Pass& pass, const Tape& predictions, float factor,
                       const Epilogue& epilogue) override {
    const HostPass own{pass, workspace_};
    const FinishTile finish{own, epilogue, matrix_of(predictions.input)};
    cpu::loss_backward(loss, own, finish.result, matrix_of(predictions.saved), factor,
                       std::cref(finish));
    return {};
  }

 private:
  Workspace workspace_;
  Scratch for_layer_;
  clockid_t clock_;
  LossSum loss_;
};

}  // namespace
}  // namespace headrace::models::cpu

namespace headrace::models {

std::unique_ptr<Backend> make_cpu_backend(int threads) {
  return std::make_unique<cpu::CpuBackend>(threads);
}

}  // namespace headrace::models
