// Sums of products in integer arithmetic.
#pragma once

#include "ffi/cpu/kernels.h"
#include "ffi/cpu/kernels/shoup_field.h"

namespace jax_he::cpu {
namespace {

// Montgomery's product, and then Shoup's by 2^32 to undo its division.
void narrow_dot(const Limb& limb, const u32* const* a, const u32* const* b, int terms, u32* out,
                i64 count) {
  using Words = Vector<u32>;
  const ShoupField<u32> field(limb.q);
  const u64 radix = reduce(u64{1} << 32, limb);
  const auto undo = field.factor({radix, shoup_quotient(radix, limb)});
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

// Every count is even, and two sums at once fill the multiplier's pipeline.
void wide_dot(const Limb& shared_limb, const u64* const* a, const u64* const* b, int terms,
              u64* out, i64 count) {
  const Limb limb = shared_limb;
  for (i64 i = 0; i < count; i += 2) {
    u128 first = 0, second = 0;
    for (int term = 0; term < terms; ++term) {
      first += u128(a[term][i]) * b[term][i];
      second += u128(a[term][i + 1]) * b[term][i + 1];
    }
    out[i] = reduce(first, limb), out[i + 1] = reduce(second, limb);
  }
}

void wide_combine(const Combination& combination, u64* out, i64 count) {
  const Combination c = combination;
  const Conversion::Target target{c.q, c.inverse, 0, 0, 0};
  const auto finish = [&](u128 sum, i64 i) {
    const u64 result = finish_target(sum, target);
    out[i] = c.addend ? add_mod(result, c.addend[i], c.q) : result;
  };
  for (i64 i = 0; i < count; i += 2) {
    u128 first = c.bias, second = c.bias;
    for (int term = 0; term < c.terms; ++term) {
      first += u128(c.rows[term][i]) * c.factors[term];
      second += u128(c.rows[term][i + 1]) * c.factors[term];
    }
    finish(first, i), finish(second, i + 1);
  }
}

}  // namespace
}  // namespace jax_he::cpu
