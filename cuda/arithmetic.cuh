// Lazy arithmetic modulo one prime, in four kinds with one interface and the same final bits.
//
//   Word, Value, Twiddle      in memory, in registers, and in the twiddle table
//   from_residue, from_digit  take a residue; take a residue of any prime of the basis, less an
//   offset forward, inverse          one butterfly tame_forward              before forward stage
//   s, on the operands that are not multiplied tame_inverse              after an even inverse
//   stage, on the sums that grew most finish_forward            a forward output as a residue
//   scale, finish_scaled      a product with a twiddle; that product as a residue
//   factor, multiply          a forward output made fit to multiply; its product with another,
//                             which is fit for the inverse transform
//   meet_residues             makes forward outputs fit to multiply with `from_residue` values
//   settle                    a sum of up to kTerms products and one settled value, made as small
//                             as an inverse transform's input must be
//
// `multiply` on integers is Montgomery's and leaves a factor of 1 / `radix`, which the inverse
// transform's last stage takes out together with N.
#pragma once

#include "jax_he/modular.h"

namespace jax_he::cuda {

// What the integer kinds share. `Derived::kProductBound` times q bounds `scale`.
template <class Derived, class W>
struct IntegerArithmetic {
  using Word = W;
  using Value = W;
  using Twiddle = Shoup<W>;
  static constexpr int kWordBits = 8 * sizeof(W);

  const Limb& limb;
  Word q, montgomery_inverse;

  __device__ IntegerArithmetic(const Limb& limb, int)
      : limb(limb), q(limb.q), montgomery_inverse(limb.inverse) {}

  __device__ static Twiddle twiddle(u64 w, const Limb& limb) {
    return {Word(w), Word(shoup_quotient(w, limb) >> (64 - kWordBits))};
  }
  __device__ static u64 radix(const Limb& limb) { return reduce(u128(1) << kWordBits, limb); }
  __device__ static Word to_bits(Value x) { return x; }
  __device__ static Value from_bits(Word x) { return x; }

  __device__ Value from_residue(Word x) const { return x; }

  // Takes x and y in [0, bound), where bound = kProductBound * q, and returns the same.
  __device__ void inverse(Value& x, Value& y, Twiddle w) const {
    const Word bound = Derived::kProductBound * q, difference = y - x + bound;
    x = fold(Word(x + y), bound), y = self().scale(difference, w);
  }
  // The last stage leaves the sum to be scaled, so it needs no correction.
  __device__ void last_inverse(Value& x, Value& y, Twiddle scale, Twiddle scaled_w) const {
    const Word difference = y - x + Derived::kProductBound * q;
    x = self().scale(x + y, scale), y = self().scale(difference, scaled_w);
  }

  template <int kStage, int kGap, int kCount>
  __device__ void tame_inverse(Value (&)[kCount], bool) const {}
  template <int kCount>
  __device__ void meet_residues(Value (&)[kCount]) const {}

  __device__ Value factor(Value x) const { return self().finish_forward(x); }

  // Takes any x and a factor below q, returns (0, 2q).
  __device__ Value multiply(Value x, Value factor) const {
    if constexpr (kWordBits == 64) {
      return montgomery_reduce(u128(x) * factor, q, montgomery_inverse);
    } else {
      const u64 product = u64(x) * factor;
      return u32(product >> 32) + q - mul_high(u32(product) * montgomery_inverse, q);
    }
  }

 private:
  __device__ const Derived& self() const { return static_cast<const Derived&>(*this); }
};

// Harvey's butterflies, for q below a quarter of the word. Forward values lie in [0, 4q).
template <class W>
struct Harvey : IntegerArithmetic<Harvey<W>, W> {
  using Base = IntegerArithmetic<Harvey<W>, W>;
  using Base::Base;
  using Base::q;
  static constexpr W kProductBound = 2;
  static constexpr bool kServesSchemes = false;

  // Takes any x, returns [0, 2q).
  __device__ W scale(W x, Shoup<W> w) const { return x * w.value - mul_high(x, w.quotient) * q; }

  __device__ void forward(W& x, W& y, Shoup<W> w) const {
    const W a = fold(x, W(2 * q)), b = scale(y, w);
    x = a + b, y = a - b + 2 * q;
  }
  template <int kStage, int kGap, int kCount>
  __device__ void tame_forward(W (&)[kCount]) const {}

  __device__ W finish_forward(W x) const { return fold(fold(x, W(2 * q)), q); }
  __device__ W finish_scaled(W x) const { return fold(x, q); }
};

using Narrow = Harvey<u32>;  // q < 2^30
using Wide62 = Harvey<u64>;  // q < 2^62

// For q < 2^60. The four spare bits pay for a cheaper quotient and half as many corrections.
struct Wide60 : IntegerArithmetic<Wide60, u64> {
  static constexpr u64 kProductBound = 4;
  static constexpr bool kServesSchemes = true;
  static constexpr int kTerms = 6;

  u64 minus_q;

  __device__ Wide60(const Limb& limb, int bits) : IntegerArithmetic(limb, bits), minus_q(0 - q) {}

  // Takes x below 2^60 and an offset of 0 or 1. A value above 16q is safe in the forward transform
  // and `multiply`, since it loses 8q as often as it gains that, but not in `finish_forward`.
  __device__ Value from_digit(Word x, u32 offset) const { return x + (q - 1) * offset; }

  // Takes any x, returns [0, 4q): the quotient drops its low partial product and two carries,
  // which leaves it at most 2 short of Shoup's.
  __device__ Value scale(Value x, Twiddle w) const {
    const u32 x0 = x, x1 = x >> 32, s0 = w.quotient, s1 = w.quotient >> 32;
    const u64 quotient = u64(x1) * s1 + mul_high(x1, s0) + mul_high(x0, s1);
    return x * w.value + quotient * minus_q;
  }

  // Each stage adds 4q: from q to 13q in three, then [0, 8q) to [0, 16q) in every two.
  __device__ void forward(Value& x, Value& y, Twiddle w) const {
    const u64 a = x, b = scale(y, w);
    x = a + b, y = a - b + 4 * q;
  }
  template <int kStage, int kGap, int kCount>
  __device__ void tame_forward(Value (&v)[kCount]) const {
    if constexpr (kStage >= 3 && kStage % 2 == 1) {
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        if (!(i & kGap)) v[i] = fold(v[i], 8 * q);
    }
  }

  // Takes [0, 16q). Twelve leading bits of q give the quotient, or one less.
  __device__ Word finish_forward(Value x) const {
    const int shift = max(0, 52 - __clzll(q));
    const u32 ratio = (u128(limb.ratio_high) << 64 | limb.ratio_low) >> (104 - shift);
    return fold(x + (u32(x >> shift) * ratio >> 24) * minus_q, q);
  }
  __device__ Word finish_scaled(Value x) const { return fold(fold(x, 2 * q), q); }

  // Takes 4q + 6 * 2q = 16q, returns [0, 4q).
  __device__ Value settle(Value x) const { return fold(fold(x, 8 * q), 4 * q); }

  // Takes a scaled value and a difference of magnitude below 2^61, returns something to scale.
  // The multiple of q lies between 2^62 and 2^63.
  __device__ Value shift(Value x, i64 difference) const {
    return x + limb.ratio_high / 2 * q + difference;
  }
};

// Signed integers held exactly in doubles, for q < 2^50. A product's low half comes back exactly
// from a fused multiply-add. With twiddles centred, |w| <= q / 2, `scale` needs |x| < 2^52 so that
// its quotient can be rounded, and the two roundings before that give
//   |scale(x, w)| <= q * (1/2 + |x| / 2^53).
// Bounds below are in units of 2^bits, where `bits` is that of the basis's largest prime, so the
// limit on x is 4 at 50 bits, 8 at 49 and at least 16 otherwise.
struct Float50 {
  using Word = u64;
  using Value = double;
  using Twiddle = double;
  static constexpr bool kServesSchemes = true;
  static constexpr int kTerms = 8;

  // 1.5 * 2^52: adding it rounds to an integer and leaves that in the low bits.
  static constexpr double kRound = 6755399441055744.0;
  static constexpr u64 kRoundBits = 0x4338000000000000;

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

  __device__ Value from_residue(Word x) const { return from_digit(x, 0); }
  __device__ Value from_digit(Word x, u32 offset) const {
    return from_bits(x | kRoundBits) - from_bits(kRoundBits | offset);
  }

  // Takes |x| < 2^53 with |x / q| < 2^51, returns |x| <= q / 2 + 1.
  __device__ Value reduce(Value x) const { return fma(-quotient(x), modulus, x); }

  __device__ Value scale(Value x, Twiddle w) const {
    const double high = __dmul_rn(x, w), low = fma(x, w, -high);
    return __dadd_rn(fma(-quotient(high), modulus, high), low);
  }

  __device__ void forward(Value& x, Value& y, Twiddle w) const {
    const double a = x, b = scale(y, w);
    x = a + b, y = a - b;
  }

  // From 1, seventeen stages reach 12.7 at 48 bits. At 49 bits seven reach 5.8, and eight from a
  // reduction 6.5; at 50 bits three reach 3.2, and four from a reduction 3.8.
  template <int kStage, int kGap, int kCount>
  __device__ void tame_forward(Value (&v)[kCount]) const {
    if constexpr (kStage % 4 == 3)
      if (bits >= (kStage % 8 == 7 ? 49 : 50)) reduce_where<kGap, 0>(v);
  }

  __device__ void inverse(Value& x, Value& y, Twiddle w) const {
    const double difference = y - x;
    x = x + y, y = scale(difference, w);
  }
  __device__ void last_inverse(Value& x, Value& y, Twiddle factor, Twiddle scaled_w) const {
    inverse(x, y, scaled_w);
    x = scale(x, factor);
  }

  // Two stages take inputs of at most b to a sum of four, 4b, a sum of two products, and two
  // products. Reducing the first keeps b = 4/3 at 49 bits, and b = 2 below that; reducing the
  // second too keeps b = 1 at 50 bits. An unpaired stage comes first, and doubles b = 1.
  template <int kStage, int kGap, int kCount>
  __device__ void tame_inverse(Value (&v)[kCount], bool paired) const {
    if (!paired) {
      if (bits >= 49) reduce_where<kGap, 0>(v);
    } else {
      reduce_where<kGap | kGap / 2, 0>(v);
      if (bits >= 50) reduce_where<kGap | kGap / 2, kGap / 2>(v);
    }
  }

  __device__ Word finish_forward(Value x) const { return finish_scaled(reduce(x)); }
  // Takes |x| < q.
  __device__ Word finish_scaled(Value x) const {
    return add_if_negative(to_bits(x + kRound) - kRoundBits, q);
  }

  __device__ Value factor(Value x) const { return reduce(x); }
  __device__ Value multiply(Value x, Value factor) const { return scale(x, factor); }

  // A residue is twice a centred twiddle, which halves the limit on x: 2^51 holds up to 47 bits.
  // Products are then at most q, and at most 0.63q after a reduction.
  template <int kCount>
  __device__ void meet_residues(Value (&v)[kCount]) const {
    if (bits >= 48) reduce_where<0, 0>(v);
  }
  __device__ Value settle(Value x) const { return reduce(x); }

  // Takes a scaled value and a difference of magnitude below 2^51, returns something to scale.
  __device__ Value shift(Value x, i64 difference) const {
    return x + (from_bits(kRoundBits + difference) - kRound);
  }

 private:
  __device__ double quotient(double x) const {
    return __dadd_rn(fma(x, reciprocal, kRound), -kRound);
  }

  template <int kMask, int kMatch, int kCount>
  __device__ void reduce_where(Value (&v)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      if ((i & kMask) == kMatch) v[i] = reduce(v[i]);
  }
};

}  // namespace jax_he::cuda
