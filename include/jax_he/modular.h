// Word-sized modular arithmetic for host and device. Nothing here branches on a residue.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define JAX_HE_INLINE __host__ __device__ __forceinline__
#else
#define JAX_HE_INLINE inline __attribute__((always_inline))
#endif

namespace jax_he {

using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i64 = std::int64_t;
using u128 = unsigned __int128;

constexpr int kMaxLimbs = 64;  // primes in a ring
// Primes in a scheme's chain. Operations that take each prime by itself, and those on ciphertexts
// in NTT form, allow so many.
constexpr int kMaxChainLimbs = 128;

// A modulus 2 <= q < 2^62 with its constants, as `limb_row` in jax_he/_runtime/basis.py packs it.
struct Limb {
  u64 q;
  u64 ratio_high, ratio_low;  // floor(2^128 / q)
  u64 inverse;                // q^-1 mod 2^64, for odd q
  u64 root;                   // the smallest primitive 2N-th root of unity, for an NTT prime
  u64 degree_inverse;         // N^-1 mod q, for an NTT prime
  double as_double;           // q, exact below 2^53
  double reciprocal;          // 1 / q, rounded to nearest
};

// A constant below q beside its Shoup quotient, floor(value * 2^bits / q).
template <class Word>
struct alignas(2 * sizeof(Word)) Shoup {
  Word value, quotient;
};

// The same pair inside a table, where only word alignment holds.
struct Multiplier {
  u64 value, quotient;
};

JAX_HE_INLINE u32 mul_high(u32 a, u32 b) {
#ifdef __CUDA_ARCH__
  return __umulhi(a, b);
#else
  return u64(a) * b >> 32;
#endif
}

JAX_HE_INLINE u64 mul_high(u64 a, u64 b) {
#ifdef __CUDA_ARCH__
  return __umul64hi(a, b);
#else
  return u128(a) * b >> 64;
#endif
}

// Takes x in (-bound, bound) as two's complement, returns [0, bound). Needs bound <= 2^63.
JAX_HE_INLINE u64 add_if_negative(u64 x, u64 bound) { return x + (bound & u64(i64(x) >> 63)); }

// Takes [0, 2 * bound), returns [0, bound). Needs bound <= 2^63.
JAX_HE_INLINE u64 fold(u64 x, u64 bound) {
#ifdef __CUDA_ARCH__
  const u64 less = x - bound;
  return i64(less) < 0 ? x : less;  // A select, and one instruction shorter than the mask.
#else
  return add_if_negative(x - bound, bound);
#endif
}

// Takes [0, 2 * bound), returns [0, bound). Needs bound <= 2^31.
JAX_HE_INLINE u32 fold(u32 x, u32 bound) {
  const u32 less = x - bound;
#ifdef __CUDA_ARCH__
  return min(x, less);
#else
  return less + (bound & u32(std::int32_t(less) >> 31));
#endif
}

// These three take and return [0, q).
JAX_HE_INLINE u64 add_mod(u64 a, u64 b, u64 q) { return fold(a + b, q); }
JAX_HE_INLINE u64 sub_mod(u64 a, u64 b, u64 q) { return add_if_negative(a - b, q); }
JAX_HE_INLINE u64 negate_mod(u64 a, u64 q) { return sub_mod(0, a, q); }

// Barrett reduction. Takes any x, returns [0, q). The quotient is rounded down in four places:
// in the ratio, and in three partial products. So the first remainder is below 4q, which fits a
// word since q < 2^62.
JAX_HE_INLINE u64 reduce(u128 x, const Limb& limb) {
  const u64 high = x >> 64, low = x;
  const u64 quotient =
      high * limb.ratio_high + mul_high(high, limb.ratio_low) + mul_high(low, limb.ratio_high);
  return fold(fold(low - quotient * limb.q, 2 * limb.q), limb.q);
}

// Takes any x, returns [0, q).
JAX_HE_INLINE u64 reduce(u64 x, const Limb& limb) {
  return fold(x - mul_high(x, limb.ratio_high) * limb.q, limb.q);
}

// Takes any a and b, returns [0, q).
JAX_HE_INLINE u64 mul_mod(u64 a, u64 b, const Limb& limb) { return reduce(u128(a) * b, limb); }

// Products of two residues by Shivdikar et al.'s Barrett reduction, for q below a quarter of the
// word. With q = t * 2^bits, truncating the product and the ratio costs the quotient about
// 1 / 4t + t^2 / 2, which is at most 3/4. So one correction is enough.
template <class Word>
struct ResidueProducts {
  using Wide = std::conditional_t<sizeof(Word) == 4, u64, u128>;

  int bits;
  Word q, ratio;  // just under 2^(2 * bits + 1) / q, so that it fits for a power of two too

  JAX_HE_INLINE explicit ResidueProducts(const Limb& limb) : q(limb.q) {
#ifdef __CUDA_ARCH__
    bits = 64 - __clzll(limb.q);
#else
    bits = 64 - __builtin_clzll(limb.q);
#endif
    ratio = ((u128(limb.ratio_high) << 64 | limb.ratio_low) - 1) >> (127 - 2 * bits);
  }

  JAX_HE_INLINE Word multiply(Word a, Word b) const {
    const Wide product = Wide(a) * b;
    const Word leading = product >> (bits - 2), quotient = Wide(leading) * ratio >> (bits + 3);
    return fold(Word(Word(product) - quotient * q), q);
  }
};

// Takes any x, returns [0, q).
JAX_HE_INLINE u64 mul_mod(u64 x, Multiplier constant, u64 q) {
  return fold(x * constant.value - mul_high(x, constant.quotient) * q, q);
}

// For public exponents only. Returns [0, q).
JAX_HE_INLINE u64 pow_mod(u64 base, u64 exponent, const Limb& limb) {
  u64 power = 1;
  for (; exponent; exponent >>= 1, base = mul_mod(base, base, limb))
    if (exponent & 1) power = mul_mod(power, base, limb);
  return power;
}

// floor(value * 2^64 / q) for value < q and odd q. The division of value * 2^64 less its
// remainder is exact, so it is a product with q^-1 modulo 2^64.
JAX_HE_INLINE u64 shoup_quotient(u64 value, const Limb& limb) {
  return (0 - reduce(u128(value) << 64, limb)) * limb.inverse;
}

// Montgomery reduction: x / 2^64 mod q, in (0, x / 2^64 + q]. `inverse` is q^-1 mod 2^64.
JAX_HE_INLINE u64 montgomery_reduce(u128 x, u64 q, u64 inverse) {
  return u64(x >> 64) + q - mul_high(u64(x) * inverse, q);
}

JAX_HE_INLINE int count_ones(u64 x) {
#ifdef __CUDA_ARCH__
  return __popcll(x);
#else
  return __builtin_popcountll(x);
#endif
}

// The low `bits` bits of x, reversed. Needs 1 <= bits <= 32.
JAX_HE_INLINE u32 reverse_bits(u32 x, int bits) {
#ifdef __CUDA_ARCH__
  return __brev(x) >> (32 - bits);
#else
  x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
  x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
  x = (x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f);
  return __builtin_bswap32(x) >> (32 - bits);
#endif
}

}  // namespace jax_he
