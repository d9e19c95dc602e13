// Exact arithmetic modulo q < 2^50 on integers held in doubles, of either sign.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/vector.h"

namespace jax_he::cpu {
namespace {

// a * b + c, a * b - c and c - a * b, each rounded once.
#if JAX_HE_VECTOR_BYTES == 16
JAX_HE_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }
JAX_HE_INLINE Doubles multiply_subtract(Doubles a, Doubles b, Doubles c) {
  return vfmaq_f64(-c, a, b);
}
JAX_HE_INLINE Doubles subtract_product(Doubles a, Doubles b, Doubles c) {
  return vfmsq_f64(c, a, b);
}
#else
JAX_HE_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) {
  return _mm256_fmadd_pd(a, b, c);
}
JAX_HE_INLINE Doubles multiply_subtract(Doubles a, Doubles b, Doubles c) {
  return _mm256_fmsub_pd(a, b, c);
}
JAX_HE_INLINE Doubles subtract_product(Doubles a, Doubles b, Doubles c) {
  return _mm256_fnmadd_pd(a, b, c);
}
#endif

class FloatField {
 public:
  using Word = u64;
  using Words = U64s;
  using Value = Doubles;
  using Factor = Doubles;  // at most q / 2 in magnitude

  // Recovers a centred twiddle w from its table entry e (see kQuotientMarks). Read as a double,
  // e * q / 2^52 = 1.5q + w - d for some d in (0, 1/4), which rounds to (3q - 1) / 2 + w.
  class Twiddles {
   public:
    explicit Twiddles(const Prime& prime)
        : entries_(static_cast<const double*>(prime.twiddles)),
          scale_(splat(prime.limb.as_double * 0x1p-52)),
          offset_(splat(0x1p52 + i64(3 * prime.limb.q / 2))) {}

    template <int kCount = 1, bool kReversed = false>
    JAX_HE_INLINE Factor at(i64 index) const {
      const Doubles entry = load_repeated<kCount, kReversed>(entries_ + index);
      return multiply_add(entry, scale_, splat(0x1p52)) - offset_;
    }

   private:
    const double* entries_;
    Doubles scale_, offset_;
  };

  explicit FloatField(u64 q)
      : modulus_(q), q_(splat<double>(i64(q))), reciprocal_(splat(1 / double(i64(q)))) {}

  JAX_HE_INLINE Factor factor(Multiplier constant) const {
    const u64 half = modulus_ / 2;
    return splat<double>(i64(fold(constant.value + half, modulus_) - half));
  }

  // Takes [0, 2^52).
  JAX_HE_INLINE static Value enter(Words x) { return Doubles(x | U64s(splat(0x1p52))) - 0x1p52; }

  // Takes |x| <= 8q, returns [0, q).
  JAX_HE_INLINE Words leave(Value x) const { return to_residue(reduce(x)); }

  // Takes |x| < 2^52, returns x * w in [0, q).
  JAX_HE_INLINE Words leave_scaled(Value x, Factor w) const { return to_residue(multiply(x, w)); }

  // Takes |x| <= 8q, returns |x| < q / 2 + 1.
  JAX_HE_INLINE Value reduce(Value x) const { return subtract_product(quotient(x), q_, x); }

  // With k = |x * w / q| <= 2^51 - 2, returns x * w modulo q, below (1/2 + k / 2^52) * q in
  // magnitude: the rounded product and the reciprocal each err by under 2^-53. Both parts of the
  // result are integers below 2^53, so they are exact. For |x| = c * q <= 4q and a `Factor`, the
  // bound is (1/2 + c / 8) * q.
  JAX_HE_INLINE Value multiply(Value x, Value w) const {
    const Value high = x * w, low = multiply_subtract(x, w, high);
    return subtract_product(quotient(high), q_, high) + low;
  }

  // Takes magnitudes up to c * q <= 4q. Returns them up to (1/2 + 9c / 8) * q, or 1.5q + 1 if it
  // reduces. So a reducing stage and two plain ones give about 1.5, 2.19 and 2.97 times q.
  template <bool kReduce>
  JAX_HE_INLINE void forward(Value& a, Value& b, Factor w) const {
    const Value left = kReduce ? reduce(a) : a, right = multiply(b, w);
    a = left + right, b = left - right;
  }

  // (a + b, (b - a) * w). Takes magnitudes below c * q <= 2q, and returns them below 2c * q, or
  // below q if it reduces.
  template <bool kReduce>
  JAX_HE_INLINE void inverse(Value& a, Value& b, Factor w) const {
    const Value sum = a + b;
    b = multiply(b - a, w), a = kReduce ? reduce(sum) : sum;
  }

 private:
  // Adding this to a magnitude below 2^51 rounds it to an integer, in the low bits of the sum.
  static constexpr double kRounder = 0x1.8p52;

  JAX_HE_INLINE Value quotient(Value x) const {
    return multiply_add(x, reciprocal_, splat(kRounder)) - kRounder;
  }

  // Takes |x| < q.
  JAX_HE_INLINE Words to_residue(Value x) const {
    const Words shifted = Words(x + (q_ + kRounder)) - Words(splat(kRounder));
    return fold(shifted, splat(modulus_));
  }

  u64 modulus_;
  Doubles q_, reciprocal_;
};

}  // namespace
}  // namespace jax_he::cpu
