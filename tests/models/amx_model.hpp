// AMX's instructions as Intel's manual describes them, in plain loops.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <stdexcept>

#include "models/kernels/cpu/amx.hpp"

namespace headrace::testing {

class AmxModel {
 public:
  static void configure(const models::amx::Configuration& configuration) {
    state_ = {.configuration = std::bit_cast<Bytes>(configuration)};
  }

  static void release() { state_ = {}; }

  template <int tile>
  static void zero() {
    state_.tiles[tile] = {};
  }

  template <int tile>
  static void load(models::ConstMatrix from) {
    for (int row = 0; row < rows_of(tile); ++row) {
      std::memcpy(state_.tiles[tile][row].data(), from.row(row), row_bytes_of(tile));
    }
  }

  template <int tile>
  static void store(models::Matrix to) {
    for (int row = 0; row < rows_of(tile); ++row) {
      std::memcpy(to.row(row), state_.tiles[tile][row].data(), row_bytes_of(tile));
    }
  }

  // The even and the odd terms have sums of their own.
  template <int sums, int left, int right>
  static void add_product() {
    for (int row = 0; row < rows_of(sums); ++row) {
      for (int column = 0; column < row_bytes_of(sums) / 4; ++column) {
        float even = 0;
        float odd = 0;
        for (int term = 0; term < row_bytes_of(left) / 4; ++term) {
          const std::uint32_t one = state_.tiles[left][row][term];
          const std::uint32_t other = state_.tiles[right][term][column];
          even += std::bit_cast<float>(one << 16U) * std::bit_cast<float>(other << 16U);
          odd +=
              std::bit_cast<float>(one & 0xffff0000U) * std::bit_cast<float>(other & 0xffff0000U);
        }
        std::uint32_t& sum = state_.tiles[sums][row][column];
        sum = std::bit_cast<std::uint32_t>(std::bit_cast<float>(sum) + (even + odd));
      }
    }
  }

 private:
  using Bytes = std::array<std::uint8_t, 64>;

  struct State {
    Bytes configuration;
    std::array<std::array<std::array<std::uint32_t, 16>, 16>, 8> tiles;
  };

  static int rows_of(int tile) {
    if (state_.configuration[0] != 1) {
      throw std::logic_error("the tiles are not configured");
    }
    return state_.configuration[48 + tile];
  }
  static int row_bytes_of(int tile) { return state_.configuration[16 + 2 * tile]; }

  static inline thread_local State state_;
};

}  // namespace headrace::testing
