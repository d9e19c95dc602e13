// BFV's maps between the plaintext modulus t and Q = q_0 ... q_(L-1), one coefficient at a time,
// for host and device. t and every q_j are below 2^60.
#pragma once

#include "jax_he/modular.h"

namespace jax_he {

// A view of the table that `plain_table` in jax_he/bfv/_ops/plaintext.py packs for one level.
struct PlainTable {
  struct Header {
    Limb t;
    Multiplier q_mod_t;
  };
  struct Row {
    Limb limb;
    Multiplier t_inverse;
    // t * ((Q / q)^-1 mod q) / q, in fixed point with 128 fractional bits.
    u64 whole, fraction_high, fraction_low;
    Multiplier noise_scale;  // t * (Q / q)^-1 mod q
  };

  const u64* table;  // Header, Row[limbs], then Q / q_j for each j and Q, in `limbs` words each
  int limbs;

  JAX_HE_INLINE static i64 words(int limbs) {
    return (sizeof(Header) + limbs * sizeof(Row)) / sizeof(u64) + (limbs + 1) * limbs;
  }
  JAX_HE_INLINE const Header& header() const { return *reinterpret_cast<const Header*>(table); }
  JAX_HE_INLINE const Row& row(int j) const {
    return reinterpret_cast<const Row*>(&header() + 1)[j];
  }
  JAX_HE_INLINE const u64* cofactor(int j) const {
    return reinterpret_cast<const u64*>(&row(limbs)) + j * limbs;
  }
  JAX_HE_INLINE const u64* modulus() const { return cofactor(limbs); }
};

// Takes m in [0, t); returns its centred value, negative from (t + 1) / 2 up, modulo q.
JAX_HE_INLINE u64 lift_message(u64 m, u64 t, const Limb& limb) {
  const u64 negative = u64(i64((t - 1) / 2 - m) >> 63);
  return sub_mod(reduce(m, limb), reduce(t, limb) & negative, limb.q);
}

// floor((Q * m + h) / t), with h = (t + 1) / 2, is (Q * m + h - r) / t for the remainder r, and
// so (h - r) / t modulo each q. Takes m in [0, t), returns r.
JAX_HE_INLINE u64 message_remainder(u64 m, const PlainTable::Header& header) {
  const u64 t = header.t.q;
  return fold(mul_mod(m, header.q_mod_t, t) + (t + 1) / 2, t);
}

// Takes that remainder, returns the scaled message in [0, q).
JAX_HE_INLINE u64 scaled_message(u64 remainder, u64 t, const PlainTable::Row& row) {
  // The multiple of q, between 2^62 and 2^63, keeps the difference positive.
  const u64 q = row.limb.q, multiple = (row.limb.ratio_high / 2) * q;
  return mul_mod(multiple + (t + 1) / 2 - remainder, row.t_inverse, q);
}

struct Rounded {
  u64 message;   // round(t * x / Q) mod t
  u32 distance;  // how far it was rounded, in units of 2^-32
};

// Takes the residues of x, `stride` words apart. The fraction errs by under 2^-56.
JAX_HE_INLINE Rounded round_phase(const u64* x, i64 stride, const PlainTable& plain) {
  constexpr u64 kHalf = u64{1} << 63;
  u128 whole = 0, fraction = kHalf;
  for (int j = 0; j < plain.limbs; ++j) {
    const PlainTable::Row& row = plain.row(j);
    const u64 residue = x[j * stride];
    const u128 part = u128(residue) * row.fraction_high + mul_high(residue, row.fraction_low);
    whole += u128(residue) * row.whole + u64(part >> 64);
    fraction += u64(part);
  }
  const u64 offset = u64(fraction) - kHalf, sign = u64(i64(offset) >> 63);
  return {reduce(whole + (fraction >> 64), plain.header().t), u32(((offset ^ sign) - sign) >> 32)};
}

// Takes the residues of x, `stride` words apart; returns the bit length of |t * x mod Q|, centred.
// Twice Q fits `limbs` words, since each prime leaves four bits spare.
JAX_HE_INLINE u32 noise_bit_length(const u64* x, i64 stride, const PlainTable& plain) {
  const int words = plain.limbs;
  const u64* modulus = plain.modulus();
  u64 sum[kMaxLimbs], other[kMaxLimbs];
  // Stores a - b in `other`, and returns all ones if that borrowed.
  const auto subtract = [&](const u64* a, const u64* b) {
    u64 borrow = 0;
    for (int k = 0; k < words; ++k) {
      const u128 difference = u128(a[k]) - b[k] - (borrow & 1);
      other[k] = u64(difference), borrow = u64(difference >> 64);
    }
    return borrow;
  };
  const auto bit_length = [&](const u64* value) {
    u64 length = 0;
    for (int k = 0; k < words; ++k) {
      const u64 nonzero = u64(i64(value[k] | (0 - value[k])) >> 63);
#ifdef __CUDA_ARCH__
      const u64 top = 64 * k + 64 - __clzll(value[k] | 1);
#else
      const u64 top = 64 * k + 64 - __builtin_clzll(value[k] | 1);
#endif
      length ^= (length ^ top) & nonzero;
    }
    return length;
  };

  for (int k = 0; k < words; ++k) sum[k] = 0;
  for (int j = 0; j < words; ++j) {
    const u64 y = mul_mod(x[j * stride], plain.row(j).noise_scale, plain.row(j).limb.q);
    u128 carry = 0;
    for (int k = 0; k < words; ++k, carry >>= 64) {
      carry += u128(y) * plain.cofactor(j)[k] + sum[k];
      sum[k] = u64(carry);
    }
    const u64 below = subtract(sum, modulus);
    for (int k = 0; k < words; ++k) sum[k] = other[k] ^ ((other[k] ^ sum[k]) & below);
  }
  subtract(modulus, sum);
  const u64 negative = bit_length(other), excess = bit_length(sum) - negative;
  return u32(negative + (excess & u64(i64(excess) >> 63)));
}

}  // namespace jax_he
