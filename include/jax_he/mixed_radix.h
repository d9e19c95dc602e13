// One coefficient between residues and 32-bit words, on host and device.
#pragma once

#include "jax_he/operations.h"

namespace jax_he {

// Horner's rule. A negative number starts from the -1 that its sign extends to.
template <class Word>
JAX_HE_INLINE void coefficient_from_words(const FromWords& work, i64 element, int limb, u32 place) {
  const Limb prime = work.basis.limbs[limb];
  const u32* words = work.in.at<u32>(element) + place * work.count;
  u64 residue = (prime.q - 1) * (words[work.count - 1] >> 31 & work.is_signed);
  for (i64 i = work.count - 1; i >= 0; --i) residue = reduce(u128(residue) << 32 | words[i], prime);
  const i64 row = element * work.basis.count + limb;
  static_cast<Word*>(work.out)[(row << work.basis.log_degree) + place] = residue;
}

// Garner's algorithm finds the mixed-radix coefficients v_j of x = v_0 + q_0 * (v_1 + q_1 * ...),
// and Horner's rule then sums them. A signed x is computed as (x + H) - H, for H = floor(Q / 2).
// Both the residues and the mixed-radix coefficients of H are floor(q_j / 2).
template <class Word>
JAX_HE_INLINE void coefficient_to_words(const ToWords& work, i64 element, u32 place) {
  const int limbs = work.basis.count, log_degree = work.basis.log_degree;
  const Word* in = work.in.at<Word>(element) + place;
  const auto offset = [&](u64 q) { return q / 2 * work.is_signed; };
  // The v_j, highest first. Horner's rule writes the words of x over those that it has read.
  u64 slots[kMaxLimbs];
  for (int j = 0; j < limbs; ++j) {
    const Limb prime = work.basis.limbs[j];
    u64 rest = add_mod(in[j << log_degree], offset(prime.q), prime.q);
    for (int i = 0; i < j; ++i)
      rest = mul_mod(sub_mod(rest, reduce(slots[limbs - 1 - i], prime), prime.q),
                     work.inverses[j * limbs + i], prime.q);
    slots[limbs - 1 - j] = rest;
  }

  u64 sign = 0;  // After m steps the magnitude is below 2^(62m), so m words hold the sign too.
  for (int m = 0; m < limbs; ++m) {
    const u64 q = work.basis.limbs[limbs - 1 - m].q;
    __int128 carry = i64(slots[m] - offset(q));
    for (int i = 0; i < m; ++i) carry += u128(slots[i]) * q, slots[i] = carry, carry >>= 64;
    slots[m] = u64(carry) + sign * q;
    sign = i64(slots[m]) >> 63;
  }
  u32* out = work.out + ((element << log_degree) + place) * work.count;
  for (int i = 0; i < work.count; ++i) out[i] = slots[i / 2] >> i % 2 * 32;
}

}  // namespace jax_he
