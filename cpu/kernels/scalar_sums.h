// Sums of products of 64-bit words, in 128-bit integers.
#pragma once

#include "cpu/kernels.h"

namespace jax_he::cpu {
namespace {

// Every count is even, and two sums at once fill the multiplier's pipeline.
void scalar_dot(const Limb& shared_limb, const u64* const* a, const u64* const* b, int terms,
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

void scalar_combine(const Combination& combination, u64* out, i64 count) {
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
