// The arithmetic of ciphertexts' tags, for host and device. jax_he/_ops/tags.py and logarithms.py
// are its reference, and give the reasons for each formula.
//
// The reductions are written once for a `Group` of threads that share one batch element. Each
// thread takes the items `first()`, `first() + stride()`, ..., and `max` and `sum` give every
// thread the result over the group.
#pragma once

#include "jax_he/modular.h"

namespace jax_he::tags {

constexpr int kWords = 5, kNormWords = 3, kConstants = 6;

enum Step {
  kFresh,
  kFlag,
  kAdd,
  kAffine,
  kScale,
  kPolynomial,
  kProduct,
  kSwitch,
  kRelinearizedProduct,
  kGather,
  kClaim,
  kAddBound,
  kRealProduct,
  kRescaledProduct
};
enum Refusal : u32 { kMixedKeys = 1, kOtherKey = 8, kNoiseSpent = 16, kNotVouchedFor = 32 };

// A magnitude m is held as (log2(m) + 64) * kBit, and 0 as 0.
constexpr int kFractionBits = 18, kShareBits = 30;
constexpr i64 kBit = 1 << kFractionBits, kOne = 64 * kBit, kLargest = 8000 * kBit;
constexpr i64 kUnknown = 5000 * kBit;
constexpr int kLuckyProducts = 10, kLoudestMask = 8, kUnvouchedMargin = 20;

JAX_HE_INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }
JAX_HE_INLINE i64 most(i64 a, i64 b) { return a < b ? b : a; }

// For n > 0.
JAX_HE_INLINE int leading_zeros(u64 n) {
#ifdef __CUDA_ARCH__
  return __clzll(n);
#else
  return __builtin_clzll(n);
#endif
}

// x (1 - x) (a x^2 + b x + c), all in units of 1 / kBit.
JAX_HE_INLINE i64 bulge(i64 x, i64 a, i64 b, i64 c) {
  const i64 parabola = (((a * x >> kFractionBits) + b) * x >> kFractionBits) + c;
  return parabola * x * (kBit - x) >> 2 * kFractionBits;
}

JAX_HE_INLINE i64 of_integer(i64 n) {
  if (n <= 0) return 0;
  const int zeros = leading_zeros(n);
  const i64 mantissa = i64(u64(n) << zeros >> (63 - kFractionBits)) - kBit;
  return kOne + (63 - zeros) * kBit + mantissa + bulge(mantissa, 21835, -64838, 116050);
}

JAX_HE_INLINE i64 to_integer(i64 magnitude) {
  if (magnitude < kOne) return 0;
  const i64 whole = (magnitude - kOne) >> kFractionBits, fraction = magnitude & (kBit - 1);
  return (kBit + fraction - bulge(fraction, 3594, 17231, 80440)) << whole >> kFractionBits;
}

JAX_HE_INLINE i64 times(i64 a, i64 b) {
  return least(a, b) > 0 ? least(most(a + b - kOne, 1), kLargest) : 0;
}

JAX_HE_INLINE i64 root(i64 magnitude) { return magnitude > 0 ? (magnitude + kOne + 1) >> 1 : 0; }

JAX_HE_INLINE i64 share(i64 term, i64 largest) {
  return term > 0 ? to_integer(term - largest + kOne + kShareBits * kBit) : 0;
}

JAX_HE_INLINE i64 of_shares(i64 shares, i64 largest) {
  return times(largest, of_integer(shares) - kShareBits * kBit);
}

JAX_HE_INLINE i64 plus(i64 a, i64 b) {
  return of_shares((i64{1} << kShareBits) + share(least(a, b), most(a, b)), most(a, b));
}

struct Tag {
  i64 key, faults, deviation, spread, depth;

  JAX_HE_INLINE static Tag read(const u32* words) {
    return {words[0], words[1], words[2], words[3], words[4]};
  }
  JAX_HE_INLINE void write(u32* words) const {
    words[0] = key, words[1] = faults, words[2] = deviation, words[3] = spread, words[4] = depth;
  }
  JAX_HE_INLINE Tag scaled(i64 factor) const {
    return {key, faults, times(deviation, factor), times(spread, factor), depth};
  }
  JAX_HE_INLINE bool clashes_with(i64 other_key) const {
    return key != other_key && least(key, other_key) > 0;
  }
  JAX_HE_INLINE Tag operator+(const Tag& other) const {
    return {most(key, other.key), faults | other.faults | clashes_with(other.key) * kMixedKeys,
            plus(deviation, other.deviation), plus(spread, other.spread), most(depth, other.depth)};
  }
};

JAX_HE_INLINE Tag noise_of(i64 key, i64 noise) {
  return {key, /*faults=*/0, /*deviation=*/noise, /*spread=*/noise, /*depth=*/0};
}

JAX_HE_INLINE Tag added_by(i64 key, i64 noise) { return noise_of(key, key ? noise : kUnknown); }

JAX_HE_INLINE i64 luck(i64 products) {
  return root(of_integer(2 * least(products, kLuckyProducts)));
}

JAX_HE_INLINE Tag polynomial(Tag x, const u32* norm, i64 root_of_degree) {
  const i64 absolute_sum = norm[0], length = norm[1], largest = norm[2];
  const i64 loudest =
      least(times(x.deviation, length), times(times(x.spread, root_of_degree), largest));
  x.spread = times(x.spread, least(absolute_sum, times(length, luck(++x.depth))));
  x.deviation = least(times(x.deviation, absolute_sum), most(x.spread, loudest));
  return x;
}

JAX_HE_INLINE i64 secret_to(i64 secret, i64 power, i64 earlier_powers) {
  return kOne + power * (secret - kOne + luck(earlier_powers + power) - kOne);
}

// What one factor's noise becomes in a product.
JAX_HE_INLINE i64 grown(const Tag& own, const Tag& other, i64 gain, i64 secret, i64 masks) {
  const i64 repeats = root(of_integer(least(most(own.depth - other.depth + 1, 1), kLoudestMask)));
  return times(own.spread, times(times(gain, repeats), secret_to(secret, masks, own.depth + 1)));
}

JAX_HE_INLINE Tag product(const Tag& x, const Tag& y, const u64* constants) {
  const i64 gain = constants[0], secret = constants[1], rounding = constants[2];
  const i64 x_masks = constants[3], y_masks = constants[4];
  i64 noise = times(rounding, secret_to(secret, x_masks + y_masks, 0));
  noise = plus(noise, grown(x, y, gain, secret, y_masks));
  Tag both = x + y;
  both.deviation = both.spread = plus(noise, grown(y, x, gain, secret, x_masks));
  ++both.depth;
  return both;
}

JAX_HE_INLINE Tag real_product(const Tag& x, const Tag& y, const u64* scales) {
  Tag both = x + y;
  both.deviation = plus(times(x.deviation, scales[1]), times(y.deviation, scales[0]));
  both.spread = times(x.spread, y.spread);
  ++both.depth;
  return both;
}

JAX_HE_INLINE Tag affine(const Tag& x, const u64* constants) {
  return x.scaled(constants[0]) + noise_of(x.key, constants[1]);
}

constexpr bool takes_key(Step step) {
  return step == kRelinearizedProduct || step == kRescaledProduct;
}

// How many words the second operand of a step has.
constexpr int other_words(Step step) {
  if (step == kFresh || step == kFlag || step == kSwitch) return 1;
  return step == kScale || step == kPolynomial || step == kAddBound ? kNormWords : kWords;
}

JAX_HE_INLINE Tag updated(Step step, const u32* tag, const u32* other, const u32* key,
                          const u64* constants) {
  if (step == kFresh) return added_by(other[0], constants[0]);
  Tag x = Tag::read(tag);
  switch (step) {
    case kFlag:
      x.faults |= other[0];
      return x;
    case kAdd:
      return x + Tag::read(other);
    case kAffine:
      return affine(x, constants);
    case kScale:
      return x.scaled(other[0]);
    case kPolynomial:
      return polynomial(x, other, constants[0]);
    case kProduct:
      return product(x, Tag::read(other), constants);
    case kSwitch:
      return x + added_by(other[0], constants[0]);
    case kRelinearizedProduct:
      return product(x, Tag::read(other), constants) + added_by(*key, constants[5]);
    case kClaim:
      x.spread = most(least(x.spread, constants[0]), constants[1]);
      return x;
    case kAddBound:
      x.spread = plus(x.spread, other[0]);
      return x + noise_of(x.key, constants[0]);
    case kRealProduct:
      return real_product(x, Tag::read(other), constants);
    case kRescaledProduct:
      x = real_product(x, Tag::read(other), constants) + added_by(*key, constants[2]);
      return affine(x, constants + 3);
    default:
      x.spread = least(x.spread, times(x.deviation, constants[0]));
      return x;
  }
}

struct OneThread {
  JAX_HE_INLINE static int first() { return 0; }
  JAX_HE_INLINE static int stride() { return 1; }
  JAX_HE_INLINE static i64 max(i64 x) { return x; }
  JAX_HE_INLINE static i64 sum(i64 x) { return x; }
};

template <class Group>
JAX_HE_INLINE void weighted_sum(const u32* terms, const u32* norms, i64 count, u32* out) {
  Tag y{};
  for (i64 k = Group::first(); k < count; k += Group::stride()) {
    const Tag x = Tag::read(terms + k * kWords).scaled(norms[k * kNormWords]);
    y = {most(y.key, x.key), most(y.faults, x.faults), most(y.deviation, x.deviation),
         most(y.spread, x.spread), most(y.depth, x.depth)};
  }
  y = {Group::max(y.key), Group::max(y.faults), Group::max(y.deviation), Group::max(y.spread),
       Group::max(y.depth)};
  i64 mixed = 0, deviations = 0, spreads = 0;
  for (i64 k = Group::first(); k < count; k += Group::stride()) {
    const Tag x = Tag::read(terms + k * kWords).scaled(norms[k * kNormWords]);
    mixed |= (x.faults & kMixedKeys) | x.clashes_with(y.key);
    deviations += share(x.deviation, y.deviation), spreads += share(x.spread, y.spread);
  }
  y.faults |= Group::max(mixed) * kMixedKeys;
  y.deviation = of_shares(Group::sum(deviations), y.deviation);
  y.spread = of_shares(Group::sum(spreads), y.spread);
  if (!Group::first()) y.write(out);
}

template <class Group>
JAX_HE_INLINE void norm(const u64* x, int degree, i64 modulus, u32* out) {
  constexpr int kKeptBits = 23;  // of the modulus, and so 22 of a centred coefficient
  const int shift = most(64 - leading_zeros(modulus) - kKeptBits, 0);
  const i64 round_up = (i64{1} << shift) - 1;
  i64 absolute_sum = 0, squares = 0, signed_sum = 0;
  u32 largest = 0;
  for (int i = Group::first(); i < degree; i += Group::stride()) {
    const i64 value = x[i];
    const bool is_negative = 2 * value >= modulus;
    const u32 top = u64((is_negative ? modulus - value : value) + round_up) >> shift;
    absolute_sum += top, squares += u64{top} * top;
    signed_sum += is_negative ? -i64{top} : i64{top};
    largest = top > largest ? top : largest;
  }
  absolute_sum = Group::sum(absolute_sum), squares = Group::sum(squares);
  signed_sum = Group::sum(signed_sum), largest = Group::max(largest);
  if (Group::first()) return;
  const i64 leaning = of_integer(most(signed_sum, -signed_sum)) - kBit, unit = kOne + shift * kBit;
  out[0] = times(of_integer(absolute_sum), unit);
  out[1] = times(most(root(of_integer(squares)), leaning), unit);
  out[2] = times(of_integer(largest), unit);
}

// The loops do not branch on the distances, which depend on the secret key.
template <class Group>
JAX_HE_INLINE void judge(const u32* distance, int log_degree, const u32* tag, u32 key,
                         const u64* constants, u32* out) {
  const i64 room = constants[0], farthest = constants[1];
  const int degree = 1 << log_degree;
  u32 largest = 0, count = 0;
  for (int i = Group::first(); i < degree; i += Group::stride())
    largest = distance[i] > largest ? distance[i] : largest;
  largest = Group::max(largest);
  const u32 least_loud = 3 * (largest >> 3);
  for (int i = Group::first(); i < degree; i += Group::stride()) count += distance[i] >= least_loud;
  i64 loud = Group::sum(count);
  if (Group::first()) return;

  const Tag x = Tag::read(tag);
  const i64 measured = of_integer(i64{largest} + 1) - 32 * kBit;
  const i64 estimate = x.deviation - room + kOne, gap = x.deviation - x.spread;
  const bool vouched = estimate <= kOne - 3 * kBit && measured <= estimate + 4 * kBit;
  if (gap > kBit / 2)
    loud = least(loud, most(to_integer(kOne + (log_degree - 4) * kBit - 2 * gap), 1));
  const bool unlikely =
      loud * (kOne - kBit - measured) > kUnvouchedMargin * kBit || 4 * loud >= most(degree, 8);

  const u32 noisy = largest >= farthest ? kNoiseSpent : !(vouched || unlikely) * kNotVouchedFor;
  *out = x.faults ? u32(x.faults) : x.key && x.key != key ? u32{kOtherKey} : noisy;
}

}  // namespace jax_he::tags
