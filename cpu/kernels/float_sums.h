// Sums of products modulo a prime below 2^50.
#pragma once

#include "cpu/kernels/float_field.h"

namespace jax_he::cpu {
namespace {

// Writes start + sum_term rows[term] * factor(term, i) + addend. One side of each product is below
// q and the other below 2^50, so a term comes to under 0.75q. Eight of them, a start or a reduced
// sum, and the addend stay within the 8q that a double holds exactly.
template <class Factor>
JAX_HE_INLINE void sum_floats(u64 q, double start, const u64* const* rows, int terms, Factor factor,
                              const u64* addend, u64* out, i64 count) {
  constexpr int kVectors = 4, kWidth = kLanes<u64>, kLazyTerms = 8;
  const FloatField field(q);
  for (i64 i = 0; i < count; i += kVectors * kWidth) {
    Doubles sums[kVectors];
    JAX_HE_UNROLL
    for (Doubles& sum : sums) sum = splat(start);
    for (int term = 0; term < terms; ++term) {
      if (term && term % kLazyTerms == 0) {
        JAX_HE_UNROLL
        for (Doubles& sum : sums) sum = field.reduce(sum);
      }
      JAX_HE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const i64 at = i + v * kWidth;
        sums[v] += field.multiply(field.enter(load<U64s>(rows[term] + at)), factor(term, at));
      }
    }
    JAX_HE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const i64 at = i + v * kWidth;
      prefetch_next_tile(rows[terms - 1] + at);  // A conversion has its own residues there.
      if (addend) sums[v] += field.enter(load_tile<U64s>(addend + at));
      store_tile(out + at, field.leave(sums[v]));
    }
  }
}

void float_dot(const Limb& limb, const u64* const* a, const u64* const* b, int terms, u64* out,
               i64 count) {
  const auto factor = [=](int term, i64 i) {
    return FloatField::enter(load_tile<U64s>(b[term] + i));
  };
  sum_floats(limb.q, 0, a, terms, factor, nullptr, out, count);
}

void float_combine(const Combination& c, u64* out, i64 count) {
  // Without the factor of 2^64, and in (0, q].
  const auto plain = [&](u64 x) { return double(i64(montgomery_reduce(x, c.q, c.inverse))); };
  double factors[kMaxTerms];
  for (int term = 0; term < c.terms; ++term) factors[term] = plain(c.factors[term]);
  const auto factor = [&](int term, i64) { return splat(factors[term]); };
  sum_floats(c.q, plain(c.bias), c.rows, c.terms, factor, c.addend, out, count);
}

}  // namespace
}  // namespace jax_he::cpu
