// The loops over rows that every operation is composed of. kernels/ compiles them once for each
// instruction set, and `kernels_for` picks one at run time.
//
// Rows hold residues in [0, q) unless more is allowed. `out` may be an input row, but may not
// overlap one otherwise. `count` is a power of two, and either the degree or at least kLeastCount.
#pragma once

#include "jax_he/operations.h"

namespace jax_he::cpu {

// Work on many rows at once goes by tiles of coefficients, which stay in the nearest cache.
constexpr i64 kTile = 256;
constexpr int kLeastCount = 32;
// The most rows that a conversion sums: its sources, its correction and its own residue.
constexpr int kMaxTerms = 2 * kMaxLimbs + 2;

// Takes a value below an odd modulus.
JAX_HE_INLINE Multiplier multiplier(u64 value, const Limb& limb) {
  return {value, shoup_quotient(value, limb)};
}

// Arithmetic::kFloat stores floor(twiddle * 2^52 / q) with these bits flipped. Read as a double,
// that is 1.5 * 2^52 plus the same quotient for the centred twiddle.
constexpr u64 kQuotientMarks = 0x4338'0000'0000'0000;

// A prime with its twiddles, whose layout twiddles.cc describes.
struct Prime {
  const Limb& limb;
  const void* twiddles;
  int log_degree;

  JAX_HE_INLINE Prime(const Basis& basis, int index)
      : limb(basis.limbs[index]),
        twiddles(basis.from(index).twiddles),
        log_degree(basis.log_degree) {}
};

// (bias + sum_i rows[i] * factors[i]) / 2^64 + addend, modulo q < 2^60. The bias and factors are
// below q; the rows need only be below the arithmetic's largest prime, and total under 7 * 2^64.
struct Combination {
  u64 q, inverse;
  int terms;
  const u64* const* rows;
  const u64* factors;
  u64 bias = 0;
  const u64* addend = nullptr;

  JAX_HE_INLINE Combination(u64 q, u64 inverse, int terms, const u64* const* rows,
                            const u64* factors)
      : q(q), inverse(inverse), terms(terms), rows(rows), factors(factors) {}
};

// The kernels of one arithmetic.
template <class Word>
struct RowKernels {
  // Takes [0, 4q).
  void (*forward)(const Prime&, const Word* in, Word* out);
  void (*inverse)(const Prime&, const Word* in, Word* out);
  // in * factor + offset. Takes anything below the arithmetic's largest prime; q may be even.
  void (*scale)(u64 q, const Word* in, Multiplier factor, u64 offset, Word* out, i64 count);
  // sum_i a[i] * b[i], for 1 to kMaxLimbs terms; more than one need q < 2^60.
  void (*dot)(const Limb&, const Word* const* a, const Word* const* b, int terms, Word* out,
              i64 count);
  // In coefficient form. Here `out` may not be `in`.
  void (*automorphism)(u64 q, u32 element, int log_degree, const Word* in, Word* out);
  // Null for 32-bit words.
  void (*combine)(const Combination&, u64* out, i64 count);

  JAX_HE_INLINE void multiply(const Limb& limb, const Word* a, const Word* b, Word* out,
                              i64 count) const {
    dot(limb, &a, &b, 1, out, count);
  }
};

// A coefficient of a ternary or error sample.
using Small = signed char;

// Which key stream a sample reads: the nonce is (distribution, index, 0).
struct Stream {
  const u32* seed;
  Distribution distribution;
  u32 index;
};

struct Kernels {
  i64 least_degree;
  RowKernels<u32> narrow;
  RowKernels<u64> floating, wide;

  // The correction of each coefficient, from `conversion.sources` scaled rows that lie end to end.
  void (*correction)(Correction, const Conversion&, const u64* scaled, u64* out, i64 count);
  void (*add)(u64 q, const u64* a, const u64* b, u64* out, i64 count);
  // The residues of ternary or error samples, plus `addend` unless that is null.
  void (*add_small)(u64 q, const Small* small, const u64* addend, u64* out, i64 count);
  // Coefficients `begin` to `begin + count` of a sample, for `begin` a multiple of kTile.
  void (*sample_small)(const Stream&, i64 begin, Small* out, i64 count);
  void (*sample_uniform)(const Stream&, const Limb&, i64 begin, u64* out, i64 count);
  // `round_phase` of each coefficient, for rows `stride` words apart.
  void (*round_phases)(const PlainTable&, const u64* phase, i64 stride, u64* message, u32* distance,
                       i64 count);
  // Those of jax_he/tags.h.
  void (*norm)(const u64* x, int degree, i64 modulus, u32* out);
  void (*judge)(const u32* distance, int log_degree, const u32* tag, u32 key, const u64* constants,
                u32* out);

  // Any prime stands for all of a basis that is not mixed.
  JAX_HE_INLINE const RowKernels<u64>& of(const Basis& basis, int prime = 0) const {
    return basis.is_wide(prime) ? wide : floating;
  }
};

extern const Kernels kPortableKernels, kAvx2Kernels, kAvx512Kernels, kNeonKernels;

// The fastest kernels that this processor has and `work.avoid` allows, among those whose vectors
// are not too wide for rows of this length.
const Kernels& kernels_for(const Work& work, int log_degree);

}  // namespace jax_he::cpu
