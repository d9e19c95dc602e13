// Rows in NTT form, read through an automorphism.
#pragma once

#include <array>

#include "cpu/converter.h"

namespace jax_he::cpu {

// Where an aligned tile of an automorphism's output lies in its input, in NTT form.
class TileSource {
 public:
  TileSource(i64 begin, i64 count, u32 element, int log_degree) : count_(count) {
    static const auto kReversed = [] {
      std::array<std::uint8_t, kTile> table;
      for (u32 i = 0; i < kTile; ++i) table[i] = reverse_bits(i, kLogTile);
      return table;
    }();
    const u32 first = Automorphism::source(begin, element, log_degree);
    start_ = first & ~(count - 1);
    // With their bits reversed, places within the tile map to each other by an affine function.
    const u32 offset = kReversed[first - start_];
    for (i64 i = 0; i < count; ++i)
      places_[i] = kReversed[(kReversed[i] * element + offset) % kTile];
  }

  void gather(const u64* row, u64* out) const {
    for (i64 i = 0; i < count_; ++i) out[i] = row[start_ + places_[i]];
  }

 private:
  static constexpr int kLogTile = __builtin_ctz(kTile);
  static_assert(kTile <= 256, "a place is one byte");

  i64 count_, start_;
  std::uint8_t places_[kTile];
};

// The key product modulo prime j: sums[half] = sum_d automorphism(digits[d]) * key[2 * d + half].
void permuted_key_product(const Kernels& kernels, const Basis& basis, int j, u32 element,
                          Rows<const u64> digits, int dnum, Rows<const u64> key, Rows<u64> sums);

}  // namespace jax_he::cpu
