// Sums of products of 32-bit words.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/shoup_field.h"

namespace jax_he::cpu {
namespace {

// Montgomery's product, and then Shoup's by 2^32 to undo its division.
void narrow_dot(const Limb& limb, const u32* const* a, const u32* const* b, int terms, u32* out,
                i64 count) {
  using Words = Vector<u32>;
  const ShoupField<u32> field(limb.q);
  const auto undo = field.factor(multiplier(reduce(u64{1} << 32, limb), limb));
  const Words q = splat<u32>(limb.q), inverse = splat<u32>(limb.inverse);
  for (i64 i = 0; i < count; i += kLanes<u32>) {
    Words sum{};
    for (int term = 0; term < terms; ++term) {
      const Words x = load<Words>(a[term] + i), y = load<Words>(b[term] + i);
      // Both top words are below q, so a term lies in (0, 2q) and the sum stays below 2q.
      sum = fold(sum + mul_high(x, y) + q - mul_high(x * y * inverse, q), q + q);
    }
    store(out + i, field.leave_scaled(sum, undo));
  }
}

}  // namespace
}  // namespace jax_he::cpu
