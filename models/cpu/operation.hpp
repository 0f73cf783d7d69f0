// The CPU's operations, which compute f32 matrices tile by tile.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "base/hash.hpp"
#include "models/backend.hpp"
#include "models/cpu/workspace.hpp"

namespace headrace::models::cpu {

// A pass, and the threads and memory that compute it.
struct HostPass : Pass {
  Workspace& workspace;

  [[nodiscard]] const Kernels& kernels() const { return workspace.kernels; }

  [[nodiscard]] std::int64_t token_id(std::int64_t token) const {
    return static_cast<const std::int64_t*>(token_ids.data)[token];
  }
  [[nodiscard]] std::int64_t target_class(std::int64_t token) const {
    return static_cast<const std::int64_t*>(target_classes.data)[token];
  }

  // The key of one of a sample's tokens or heads.
  [[nodiscard]] std::uint64_t random_key(std::uint64_t stream, std::int64_t sample,
                                         std::int64_t part) const {
    return mix(mix(random_keys[sample], stream), static_cast<std::uint64_t>(part));
  }
};

inline Matrix matrix_of(const Rows& rows) {
  return {static_cast<float*>(rows.data), rows.rows, rows.columns, rows.stride};
}

struct HostTape {
  ConstMatrix input;
  Matrix saved;
};

// Is told of each tile of a result as soon as it is written, on the thread that wrote it.
using OnTile = std::function<void(const Tile&)>;

// As an Operation, but it leaves the epilogue to `done`, which finds each tile in the cache.
class TiledOperation {
 public:
  virtual ~TiledOperation() = default;

  virtual Status forward(const HostPass& pass, const HostTape& tape, Matrix output,
                         const OnTile& done) = 0;
  virtual Status backward_input(const HostPass& pass, const HostTape& tape,
                                ConstMatrix output_gradient, Matrix input_gradient,
                                const OnTile& done) = 0;
  virtual Status backward_weights(const HostPass& /*pass*/, const HostTape& /*tape*/,
                                  ConstMatrix /*output_gradient*/) {
    return {};
  }
};

std::unique_ptr<TiledOperation> make_tiled(const spec::Kind& kind, std::uint64_t stream);
std::unique_ptr<TiledOperation> make_linear(const spec::Linear& linear);

}  // namespace headrace::models::cpu
