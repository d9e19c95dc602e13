// The one linear map behind base extension (ModUp), scaling, and division by primes (ModDown).
//
// From residues x_i modulo source primes, and optionally own residues z_j modulo target primes:
//   y_i   = (x_i * scale_i + offset_i) mod q_i
//   c     = a small correction, computed from all y_i
//   out_j = (sum_i y_i * matrix_ji + c * correction_j + z_j * own_j + bias_j) mod p_j
// jax_he/_ops/conversion.py packs the tables. Moduli are odd and below 2^60, and need not be prime.
#pragma once

#include "jax_he/modular.h"

namespace jax_he {

enum class Correction {
  kNone,
  kMontgomery,  // c = (2^31 + sum_i y_i * weight_i) mod 2^32
  kRounded,     // c = round(sum_i y_i / q_i), for moduli in (2^48, 2^49) and sums not near a half
};

struct Conversion {
  struct Source {
    u64 q;
    Multiplier scale;
    u64 offset, weight;
  };
  // `bias`, `own`, `correction` and the matrix carry a factor of 2^64, for Montgomery reduction.
  struct Target {
    u64 q, inverse, bias, own, correction;
  };

  static constexpr int kSourceWords = sizeof(Source) / sizeof(u64);
  static constexpr int kTargetWords = sizeof(Target) / sizeof(u64);

  const u64* table;  // Source[sources], Target[targets], matrix[targets][sources]
  int sources, targets;

  JAX_HE_INLINE static i64 words(int sources, int targets) {
    return kSourceWords * sources + kTargetWords * targets + sources * targets;
  }
  JAX_HE_INLINE const Source& source(int i) const {
    return reinterpret_cast<const Source*>(table)[i];
  }
  JAX_HE_INLINE const Target& target(int j) const {
    return reinterpret_cast<const Target*>(table + kSourceWords * sources)[j];
  }
  JAX_HE_INLINE const u64* matrix_row(int j) const {
    static_assert(kSourceWords == kTargetWords);
    return table + kSourceWords * (sources + targets) + j * sources;
  }
  // Tables of one size follow each other, one for each gadget digit of a ModUp.
  JAX_HE_INLINE Conversion operator[](int index) const {
    return {table + index * words(sources, targets), sources, targets};
  }
};

// Takes any x, returns y in [0, q).
JAX_HE_INLINE u64 scale_source(u64 x, const Conversion::Source& source) {
  return add_mod(mul_mod(x, source.scale, source.q), source.offset, source.q);
}

// Sums the correction over the sources.
template <Correction kKind>
struct CorrectionSum {
  // kRounded sums each y / q in fixed point. With weight = floor(2^72 / q), the high word of
  // (y >> 17) * weight is y / q times 2^(72 - 17 - 32), short by under two units. So 128 terms
  // neither overflow nor err by 2^-15.
  static constexpr int kWeightBits = 72, kDroppedBits = 17;
  static constexpr int kFractionBits = kWeightBits - kDroppedBits - 32;
  // Either sum starts from a half: of the radix 2^32, or of 1.
  static constexpr u32 kHalfRadix = 1u << 31, kHalf = 1u << (kFractionBits - 1);

  u32 sum = kKind == Correction::kMontgomery ? kHalfRadix : kHalf;

  JAX_HE_INLINE void add(u64 y, u64 weight) {
    sum += kKind == Correction::kMontgomery ? u32(y) * u32(weight)
                                            : mul_high(u32(y >> kDroppedBits), u32(weight));
  }
  JAX_HE_INLINE u32 value() const {
    return kKind == Correction::kNone         ? 0
           : kKind == Correction::kMontgomery ? sum
                                              : sum >> kFractionBits;
  }
};

// Takes a sum of constants below p times factors that total less than 7 * 2^64, returns [0, p).
JAX_HE_INLINE u64 finish_target(u128 sum, const Conversion::Target& target) {
  const u64 p = target.q;
  return fold(fold(fold(montgomery_reduce(sum, p, target.inverse), 4 * p), 2 * p), p);
}

}  // namespace jax_he
