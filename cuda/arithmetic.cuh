// Lazy arithmetic modulo one prime, in four kinds with one interface and the same final bits.
//
//   Word, Value, Twiddle      in memory, in registers, and in the twiddle table
//   from_residue              takes a residue
//   from_digit                takes a residue of any prime of the basis, less an offset
//   forward, inverse          one butterfly
//   tame_forward              before a forward stage, on the operands that are not multiplied
//   tame_inverse              after an even inverse stage, on the sums that grew most
//   finish_forward            a forward output as a residue
//   scale, finish_scaled      a product with a twiddle; that product as a residue
//   factor, multiply          a forward output made fit to multiply; its product with another,
//                             which is fit for the inverse transform
//   scaled_factor, dot        a factor times a twiddle, perhaps negated; a sum of two products
//   meet_residues             makes forward outputs fit to multiply with `from_residue` values
//   terms, settle             a power of two; a sum of so many products and one settled value, made
//                             as small as an inverse transform's input must be
//
// `multiply` on integers is Montgomery's and leaves a factor of 1 / `radix`, which the inverse
// transform's last stage takes out together with N.
#pragma once

#include "cuda/ptx.cuh"

namespace jax_he::cuda {

// What the integer kinds share. `bound`, Derived::kProductBound times q, is above any `scale`.
template <class Derived, class W, class T>
struct IntegerArithmetic {
  using Word = W;
  using Value = W;
  using Twiddle = T;
  static constexpr int kWordBits = 8 * sizeof(W);

  const Limb& limb;
  Word q, bound;

  __device__ IntegerArithmetic(const Limb& limb, int)
      : limb(limb), q(limb.q), bound(opaque(Word(Derived::kProductBound * q))) {}

  __device__ static u64 radix(const Limb& limb) { return reduce(u128(1) << kWordBits, limb); }
  __device__ static Word to_bits(Value x) { return x; }
  __device__ static Value from_bits(Word x) { return x; }

  __device__ Value from_residue(Word x) const { return x; }

  // Takes x and y in [0, bound) and returns the same.
  __device__ void inverse(Value& x, Value& y, Twiddle w) const {
    const Word difference = y - x + bound;
    x = fold(Word(x + y), bound), y = self().scale(difference, w);
  }
  // The last stage leaves the sum to be scaled, so it needs no correction.
  __device__ void last_inverse(Value& x, Value& y, Twiddle scale, Twiddle scaled_w) const {
    const Word difference = y - x + bound;
    x = self().scale(x + y, scale), y = self().scale(difference, scaled_w);
  }

  template <int kStage, int kGap, int kCount>
  __device__ void tame_inverse(Value (&)[kCount], bool) const {}
  template <int kCount>
  __device__ void meet_residues(Value (&)[kCount]) const {}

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
      return fold(self().multiply(x, x_factor) + self().multiply(y, y_factor), bound);
    }
  }

 private:
  __device__ const Derived& self() const { return static_cast<const Derived&>(*this); }
};

// Harvey's butterflies, for q below a quarter of the word. Forward values lie in [0, 4q).
template <class W>
struct Harvey : IntegerArithmetic<Harvey<W>, W, Shoup<W>> {
  using Base = IntegerArithmetic<Harvey<W>, W, Shoup<W>>;
  using Base::Base;
  using Base::bound;
  using Base::q;
  static constexpr W kProductBound = 2;
  static constexpr bool kServesSchemes = false;

  __device__ static Shoup<W> twiddle(u64 w, const Limb& limb) {
    return {W(w), W(shoup_quotient(w, limb) >> (64 - Base::kWordBits))};
  }

  // Takes any x, returns [0, 2q).
  __device__ W scale(W x, Shoup<W> w) const {
    return x * w.value + mul_high(x, w.quotient) * opaque(W(0 - q));
  }

  __device__ void forward(W& x, W& y, Shoup<W> w) const {
    const W a = fold(x, bound), b = scale(y, w);
    x = a + b, y = a - b + bound;
  }
  template <int kStage, int kGap, int kCount>
  __device__ void tame_forward(W (&)[kCount]) const {}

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
  static constexpr u64 kProductBound = 4;
  static constexpr bool kServesSchemes = true;

  u32 minus_inverse;
  int bits;

  __device__ Wide60(const Limb& limb, int bits)
      : IntegerArithmetic(limb, bits), minus_inverse(0 - u32(limb.inverse)), bits(bits) {}

  __device__ static Twiddle twiddle(u64 w, const Limb& limb) {
    return {reduce(u128(w) << 32, limb), reduce(u128(w) << 64, limb)};
  }

  // Takes x below 2^60 and an offset of 0 or 1. The excess over q neither grows nor overflows in
  // the forward transform, and `multiply` takes it, but `finish_forward` does not.
  __device__ Value from_digit(Word x, u32 offset) const { return x + (q - 1) * offset; }

  // Takes any x, returns [0, 3q), in seven multiplications where Shoup's takes ten: the two halves
  // give a sum below 2^33 * q, which one 32-bit Montgomery step brings down.
  __device__ Value scale(Value x, Twiddle w) const {
    return split_montgomery(x, w.for_low, w.for_high, q, minus_inverse);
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
    x = a + b, y = a - b + opaque(3 * q);
  }
  template <int kStage, int kGap, int kCount>
  __device__ void tame_forward(Value (&v)[kCount]) const {
    if constexpr (kStage >= 5 && kStage % 2 == 1) {
      if (bits <= 58) return;
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        if (!(i & kGap)) v[i] = fold(v[i], opaque(8 * q));
    }
  }

  // Takes [0, 64q). Twelve leading bits of q give the quotient, or one less.
  __device__ Word finish_forward(Value x) const {
    const int shift = max(0, 52 - __clzll(q));
    const u32 ratio = (u128(limb.ratio_high) << 64 | limb.ratio_low) >> (104 - shift);
    return fold(x + (u32(x >> shift) * ratio >> 24) * (0 - q), q);
  }
  __device__ Word finish_scaled(Value x) const { return fold(fold(x, 2 * q), q); }

  // Takes 13q, or up to 58 bits 49q.
  __device__ int terms() const { return bits <= 58 ? 16 : 4; }
  __device__ Value settle(Value x) const { return finish_forward(x); }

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
  // second too keeps b = 1 at 50 bits. An unpaired stage comes first. It takes b = 1 or, after
  // `dot`, 1.95, and at 48 bits the sums of 3.6 that it leaves still reach only 14.4.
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
  __device__ Value scaled_factor(Value x, Twiddle w, bool negated) const {
    return reduce(scale(negated ? -x : x, w));
  }
  // At most 1.95 at 50 bits and 1.8 below, which only an unpaired inverse stage takes.
  __device__ Value dot(Value x, Value x_factor, Value y, Value y_factor) const {
    return scale(x, x_factor) + scale(y, y_factor);
  }

  // A residue is twice a centred twiddle, which halves the limit on x: 2^51 holds up to 47 bits.
  // Products are then at most q, and at most 0.63q after a reduction.
  template <int kCount>
  __device__ void meet_residues(Value (&v)[kCount]) const {
    if (bits >= 48) reduce_where<0, 0>(v);
  }
  __device__ static constexpr int terms() { return 8; }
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
