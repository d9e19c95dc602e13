// Lazy arithmetic modulo one prime: values in registers may exceed q, and are reduced only where a
// bound requires it. There are four kinds, with one interface and the same final bits.
//
// Types
//   Word, Value, Twiddle   a number in memory, in a register, and in the twiddle table
// Loading
//   from_residue           takes a residue in [0, q)
//   from_digit             takes a gadget digit: a residue of any prime of the basis, plus an
//   offset
// Transforms
//   forward, inverse       one butterfly
//   reduce_before_forward  before a forward stage, reduces the operands that are not multiplied
//   reduce_after_inverse   after an even inverse stage, reduces the sums that grew most
//   scale                  multiplies by a twiddle
//   divide                 divides the last inverse stage's sum by a power of two
// Products
//   factor                 makes a forward output fit to be the second operand of `multiply`
//   multiply               a forward output times a factor; the inverse transform takes the result
//   scaled_factor          the factor of a value times a twiddle, perhaps negated
//   dot                    a sum of two products
//   prepare_for_residues   makes forward outputs fit to multiply with `from_residue` values
//   settle                 reduces a sum of products, so that the inverse transform takes it
//   terms                  how many products may be added to a settled sum; a power of two
// Storing
//   finish_forward, finish_scaled, finish_divided
//                          the residue in [0, q) of a forward output, of `scale`, and of `divide`
//
// `multiply` on integers is Montgomery's and leaves a factor of 1 / `radix`, which the inverse
// transform's last stage takes out together with N.
#pragma once

#include "cuda/ptx.cuh"
#include "jax_he/work.h"

namespace jax_he::cuda {

// What is known of a value while compiling: it is a sum of 2^sums values of this origin. That
// bounds it, and may save a reduction.
enum class Origin { kUnknown, kResidue, kProduct };
struct History {
  Origin origin;
  int sums;
};

// What the integer kinds share. `scale` returns less than Derived::kScaleBound * q, and the inverse
// transform keeps its values below `bound`, which is Derived::kBound * q.
template <class Derived, class W, class T>
struct IntegerArithmetic {
  using Word = W;
  using Value = W;
  using Twiddle = T;
  static constexpr int kWordBits = 8 * sizeof(W);
  static constexpr bool kHasRadix = true;

  const Limb& limb;
  // To save registers, the assembler would compute a multiple of q again at each use, with the
  // integer multiplier that limits these kernels. An XOR with `zero`, whose value it cannot know,
  // makes it keep the multiple.
  Word zero, q, minus_q, bound;

  __device__ IntegerArithmetic(const Limb& limb, int)
      : limb(limb),
        zero(i64(limb.q) >> 63),
        q(limb.q),
        minus_q((0 - q) ^ zero),
        bound(Derived::kBound * q ^ zero) {}

  __device__ static u64 radix(const Limb& limb) { return reduce(u128(1) << kWordBits, limb); }
  __device__ static Word to_bits(Value x) { return x; }
  __device__ static Value from_bits(Word x) { return x; }

  __device__ Value from_residue(Word x) const { return x; }

  // Takes x and y in [0, bound) and returns the same. `history` holds for both.
  __device__ void inverse(Value& x, Value& y, Twiddle w, History history) const {
    const Word difference = y - x + bound;
    x = sum(x, y, history), y = self().scale(difference, w);
  }
  // The last stage leaves its sum to be scaled or divided, so that needs no correction.
  __device__ void last_inverse(Value& x, Value& y, Twiddle scaled_w) const {
    const Word difference = y - x + bound;
    x = x + y, y = self().scale(difference, scaled_w);
  }
  // Takes [0, 2^kLog * q), returns (0, 2q). As q is 1 modulo 2^kLog, the multiple of it that clears
  // x's low bits is minus those bits.
  template <int kLog>
  __device__ Value divide(Value x) const {
    constexpr u32 kPower = 1u << kLog;
    return (x >> kLog) + 1 + (kPower - u32(x) % kPower) * (q >> kLog ^ zero);
  }

  __device__ Word finish_divided(Value x) const { return fold(x, q); }

  template <int kStage, int kGaps, int kCount>
  __device__ void reduce_after_inverse(Value (&)[kCount], bool) const {}
  template <int kCount>
  __device__ void prepare_for_residues(Value (&)[kCount]) const {}

  __device__ Value factor(Value x) const { return self().finish_forward(x); }
  // May return q itself, which the bounds of `multiply` allow.
  __device__ Value scaled_factor(Value x, Twiddle w, bool negated) const {
    const Value residue = self().finish_scaled(self().scale(x, w));
    return negated ? q - residue : residue;
  }
  // Returns [0, bound). In 32-bit words the sum is below 8q^2, and one reduction leaves (0, 3q).
  __device__ Value dot(Value x, Value x_factor, Value y, Value y_factor) const {
    if constexpr (sizeof(Word) == 4) {
      const u64 sum = u64(x) * x_factor + u64(y) * y_factor;
      return fold(Word((sum >> 32) + q - mul_high(Word(sum) * Word(limb.inverse), q)), bound);
    } else {
      return sum(self().multiply(x, x_factor), self().multiply(y, y_factor), {Origin::kProduct});
    }
  }

 private:
  __device__ const Derived& self() const { return static_cast<const Derived&>(*this); }

  __device__ Value sum(Value x, Value y, History history) const {
    const Word each = history.origin == Origin::kResidue ? 1 : Derived::kScaleBound;
    const bool fits =
        history.origin != Origin::kUnknown && each * 2 << history.sums <= Derived::kBound;
    return fits ? x + y : fold(Word(x + y), bound);
  }
};

// Harvey's butterflies, for q below a quarter of the word. Forward values lie in [0, 4q).
template <class W>
struct Harvey : IntegerArithmetic<Harvey<W>, W, Shoup<W>> {
  using Base = IntegerArithmetic<Harvey<W>, W, Shoup<W>>;
  using Base::Base;
  using Base::bound;
  using Base::q;
  static constexpr W kScaleBound = 2, kBound = 2;
  static constexpr bool kTakesDigits = false;

  __device__ static Shoup<W> twiddle(u64 w, const Limb& limb) {
    return {W(w), W(shoup_quotient(w, limb) >> (64 - Base::kWordBits))};
  }

  // Takes any x, returns [0, 2q).
  __device__ W scale(W x, Shoup<W> w) const {
    return x * w.value + mul_high(x, w.quotient) * this->minus_q;
  }

  __device__ void forward(W& x, W& y, Shoup<W> w) const {
    const W a = fold(x, bound), b = scale(y, w);
    x = a + b, y = a - b + bound;
  }
  template <int kStage, int kGap, int kCount>
  __device__ void reduce_before_forward(W (&)[kCount]) const {}

  // Takes any x and a factor below q, returns (0, 2q).
  __device__ W multiply(W x, W factor) const {
    return mul_high(x, factor) + q - mul_high(W(x * factor * W(this->limb.inverse)), q);
  }

  __device__ W finish_forward(W x) const { return fold(fold(x, bound), q); }
  __device__ W finish_scaled(W x) const { return fold(x, q); }
};

using Narrow = Harvey<u32>;  // q < 2^30
using Wide62 = Harvey<u64>;  // q < 2^62

// A constant w as w * 2^32 and w * 2^64 modulo q, one for each half of what it multiplies.
struct alignas(16) SplitTwiddle {
  u64 for_low, for_high;
};

// For q < 2^60, whose four spare bits pay for a looser product and fewer corrections.
struct Wide60 : IntegerArithmetic<Wide60, u64, SplitTwiddle> {
  static constexpr u64 kScaleBound = 3, kBound = 8;
  static constexpr bool kTakesDigits = true;

  u64 three_q;
  u32 minus_inverse;
  int bits;
  static constexpr int kLeadingBits = 12, kRatioBits = 24;
  int low_bits;  // of q, below its leading ones
  u32 ratio;     // 2^(kRatioBits + low_bits) / q

  __device__ Wide60(const Limb& limb, int bits)
      : IntegerArithmetic(limb, bits),
        three_q(3 * q ^ zero),
        minus_inverse(0 - u32(limb.inverse)),
        bits(bits),
        low_bits(width(q >> kLeadingBits)),
        ratio((u128(limb.ratio_high) << 64 | limb.ratio_low) >> (128 - kRatioBits - low_bits)) {}

  __device__ static Twiddle twiddle(u64 w, const Limb& limb) {
    return {reduce(u128(w) << 32, limb), reduce(u128(w) << 64, limb)};
  }

  // Takes x below 2^60 and an offset of 0 or 1, returns x - offset modulo q. The result may be far
  // above q. That excess neither grows nor overflows in the forward transform, and `multiply` takes
  // it, but `finish_forward` does not.
  __device__ Value from_digit(Word x, u32 offset) const { return x + (q - 1) * offset; }

  // Takes any x, returns [0, 3q), in seven multiplications where Shoup's takes ten: the two halves
  // give a sum below 2^33 * q, which one 32-bit Montgomery step brings down.
  __device__ Value scale(Value x, Twiddle w) const {
    return split_montgomery(x, w.for_low, w.for_high, q, minus_inverse, zero);
  }

  // Takes any x and a factor below q, returns [0, 3q). x / 2^32 and x act as a twiddle, and two
  // products with one x share the step that makes it.
  __device__ Value multiply(Value x, Value factor) const {
    return scale(factor, {short_montgomery(x, q, minus_inverse), x});
  }

  // Each stage adds 3q. Up to 58 bits there is room for all 52q. Above that five stages reach 16q,
  // and every later two go from 8q to 14q.
  __device__ void forward(Value& x, Value& y, Twiddle w) const {
    const u64 a = x, b = scale(y, w);
    x = a + b, y = a - b + three_q;
  }
  template <int kStage, int kGap, int kCount>
  __device__ void reduce_before_forward(Value (&v)[kCount]) const {
    if constexpr (kStage >= 5 && kStage % 2 == 1) {
      if (bits <= 58) return;
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        if (!(i & kGap)) v[i] = fold(v[i], bound);
    }
  }

  // Takes [0, 64q). A Barrett reduction by q's twelve leading bits, whose quotient may be one
  // short.
  __device__ Word finish_forward(Value x) const {
    return fold(x + (opaque(u32(x >> low_bits)) * ratio >> kRatioBits) * minus_q, q);
  }
  __device__ Word finish_scaled(Value x) const { return fold(fold(x, 2 * q), q); }

  // A settled sum and so many products are below 13q, or for primes of up to 58 bits 49q.
  __device__ int terms() const { return bits <= 58 ? 16 : 4; }
  __device__ Value settle(Value x) const { return finish_forward(x); }

  // Adds a signed difference of magnitude below 2^61 to a result of `scale`, for scaling again. A
  // multiple of q between 2^62 and 2^63 keeps the sum positive.
  __device__ Value add_signed(Value x, i64 difference) const {
    return x + limb.ratio_high / 2 * q + difference;
  }

 private:
  __device__ static int width(u64 x) { return 64 - __clzll(x); }
};

// Signed integers up to 2^53 held exactly in doubles, for q < 2^50. A value counts units of
// 2^-1074, the least subnormal, which a GPU handles at full speed. So a residue's bits are already
// its double, and a multiplication by 1 / q rounds to a whole quotient. Twiddles and factors are
// plain integers. A product's low half comes back exactly from a fused multiply-add. With twiddles
// centred, |w| <= q / 2, the roundings of the high half and of 1 / q give
//   |scale(x, w)| <= q * (1/2 + |x| / 2^53).
// Bounds below are in units of 2^bits, where `bits` is that of the basis's largest prime, so the
// limit on x is 8 at 50 bits, 16 at 49 and at least 32 otherwise.
struct Float50 {
  using Word = u64;
  using Value = double;
  using Twiddle = double;
  static constexpr bool kTakesDigits = true, kHasRadix = false;

  u64 q;
  double modulus, reciprocal;
  int bits;

  __device__ Float50(const Limb& limb, int bits)
      : q(limb.q), modulus(limb.as_double), reciprocal(limb.reciprocal), bits(bits) {}

  __device__ static Twiddle twiddle(u64 w, const Limb& limb) {
    return double(i64(w > limb.q / 2 ? w - limb.q : w));
  }
  __device__ static u64 radix(const Limb&) { return 1; }
  __device__ static Word to_bits(Value x) { return __double_as_longlong(x); }
  __device__ static Value from_bits(Word x) { return __longlong_as_double(x); }

  __device__ Value from_residue(Word x) const { return from_bits(x); }
  __device__ Value from_digit(Word x, u32 offset) const { return from_bits(x) - from_bits(offset); }
  // Takes any word below 2^60, if `bits` is at least 48. Returns at most q / 2 + 2^33.
  __device__ Value from_wide(Word x) const {
    return reduce(__dmul_rn(from_bits(x >> 32), 0x1p32)) + from_bits(u32(x));
  }
  // Shortens a gadget digit for a transform modulo an auxiliary prime, which is within 2^30 of
  // 2^49. The bits from 49 up are a multiple of 2^49, which is replaced by that multiple of 2^49 -
  // q. A word below 2^60 so becomes at most 1.004, which the bounds for 49 bits allow. A word of up
  // to `bits` bits stays as it is.
  __device__ Word shorten(Word x) const {
    constexpr int kAuxiliaryBits = 49;
    const u32 excess = u32(x >> 32) >> (kAuxiliaryBits - 32) & -u32(bits == kAuxiliaryBits);
    return (x ^ u64(excess) << kAuxiliaryBits) + u64(excess) * (0 - u32(q));
  }
  // Takes |x| < 2^51.
  __device__ Value from_signed(i64 x) const {
    constexpr u64 kBias = u64{1} << 51;
    return from_bits(kBias + x) - from_bits(kBias);
  }

  // Returns |x| <= q / 2 + 1.
  __device__ Value reduce(Value x) const { return fma(-quotient(x), modulus, x); }

  __device__ Value scale(Value x, Twiddle w) const {
    const double high = __dmul_rn(x, w), low = fma(x, w, -high);
    return __dadd_rn(fma(-quotient(high), modulus, high), low);
  }

  __device__ void forward(Value& x, Value& y, Twiddle w) const {
    const double a = x, b = scale(y, w);
    x = a + b, y = a - b;
  }

  // Inputs of at most 1 grow in sixteen stages to 15.8 at 49 bits, and to 11.9 at 48. At 50 bits
  // they grow to 7.5 in seven stages, and after a reduction to 6.7 in six more.
  template <int kStage, int kGap, int kCount>
  __device__ void reduce_before_forward(Value (&v)[kCount]) const {
    if constexpr (kStage == 7 || kStage == 13 || kStage == 16)
      branch_if(kStage == 16 || bits >= 50, [&] { reduce_where<kGap, 0>(v); });
  }

  __device__ void inverse(Value& x, Value& y, Twiddle w, History = {}) const {
    const double difference = y - x;
    x = x + y, y = scale(difference, w);
  }
  __device__ void last_inverse(Value& x, Value& y, Twiddle scaled_w) const {
    inverse(x, y, scaled_w);
  }
  // Returns |x| / 2^kLog + q / 2 at most, since 1 / 2^kLog is -(q - 1) / 2^kLog modulo q.
  template <int kLog>
  __device__ Value divide(Value x) const {
    constexpr double kPower = 1 << kLog;
    const double high = __dmul_rn(x, 1 / kPower);
    return fma(fma(high, kPower, -x), (modulus - 1) / kPower, high);
  }

  // Inverse stages go in pairs. From four inputs of at most b, a pair of stages makes a sum of all
  // four (at most 4b), a sum of two products, and two products. Only the first is reduced here.
  // From b <= 1.5, that keeps b < 2 at 50 bits and b <= 1.5 below 50.
  //
  // The last pair must return less than q. It does if 4b is under half the limit, so at 50 bits
  // every value is reduced before it.
  //
  // If the stages are odd in number, the first is not `paired`. Its inputs, from `dot`, are at most
  // 2.9. Below 49 bits they are at most 1.8, and its sums of 3.6 need no reduction: the next pair
  // takes them only to 14.4.
  //
  // kGaps has the register bits of the two stages, or of this one if it is the first in its pass.
  template <int kStage, int kGaps, int kCount>
  __device__ void reduce_after_inverse(Value (&v)[kCount], bool paired) const {
    if (paired || bits >= 49) reduce_where<kGaps, 0>(v);
    if constexpr (kStage == 2) branch_if(bits >= 50, [&] { reduce_where<0, 0>(v); });
  }

  __device__ Word finish_forward(Value x) const { return finish_scaled(reduce(x)); }
  // Takes |x| < q. Neither `reduce` nor `scale` returns -0: each ends on a sum that is -0 only if
  // both its terms are, and two terms of opposite sign lead to it.
  __device__ Word finish_scaled(Value x) const {
    return to_bits(fma(from_bits(to_bits(x) >> 63), modulus, x));
  }

  __device__ Word finish_divided(Value x) const { return finish_scaled(x); }

  __device__ Value factor(Value x) const { return as_integer(reduce(x)); }
  // Returns at most 1.5.
  __device__ Value multiply(Value x, Value factor) const { return scale(x, factor); }
  __device__ Value scaled_factor(Value x, Twiddle w, bool negated) const {
    return factor(scale(negated ? -x : x, w));
  }
  __device__ Value dot(Value x, Value x_factor, Value y, Value y_factor) const {
    return scale(x, x_factor) + scale(y, y_factor);
  }

  // A residue can be twice as large as a centred twiddle. Its products are at most 1.3 below 49
  // bits, and at most 0.63 after a reduction.
  template <int kCount>
  __device__ void prepare_for_residues(Value (&v)[kCount]) const {
    if (bits >= 49) reduce_where<0, 0>(v);
#pragma unroll
    for (int i = 0; i < kCount; ++i) v[i] = as_integer(v[i]);
  }
  __device__ static constexpr int terms() { return 8; }
  __device__ Value settle(Value x) const { return reduce(x); }

  // Adds a signed difference of magnitude below 2^51 to a result of `scale`, for scaling again.
  __device__ Value add_signed(Value x, i64 difference) const { return x + from_signed(difference); }

 protected:
  // Multiplies by 2^1074, from units of the least subnormal to a plain integer. That takes two
  // steps, since no double is so large.
  __device__ static double as_integer(Value x) { return __dmul_rn(__dmul_rn(x, 0x1p537), 0x1p537); }

 private:
  __device__ double quotient(double x) const { return __dmul_rn(x, reciprocal); }

  template <int kMask, int kMatch, int kCount>
  __device__ void reduce_where(Value (&v)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      if ((i & kMask) == kMatch) v[i] = reduce(v[i]);
  }
};

// Float50 or Wide60, whichever each prime has. A kernel that takes this holds the code of both, so
// one launch serves all the primes.
struct Mixed {
  using Word = u64;
  using Twiddle = SplitTwiddle;
};

template <class A>
struct Kind {
  using Arithmetic = A;
};

// Calls `run(Kind<B>{}, basis, prime)` with a prime's arithmetic B, and a basis that is not mixed.
template <class A, class Run>
__device__ void with_arithmetic_of(const Basis& basis, int prime, Run run) {
  if constexpr (!std::is_same_v<A, Mixed>)
    run(Kind<A>{}, basis, prime);
  else if (basis.is_wide(prime))
    run(Kind<Wide60>{}, basis.run_from(prime), 0);
  else
    run(Kind<Float50>{}, basis.run_from(prime), 0);
}

}  // namespace jax_he::cuda
