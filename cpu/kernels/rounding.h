// The rounding that ends decryption.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/shoup_field.h"

namespace jax_he::cpu {
namespace {

#if JAX_HE_WIDE_VECTORS

// `round_phase` of include/jax_he/plaintext.h, with the whole part kept modulo t to fit one word.
void round_phases(const PlainTable& plain, const u64* phase, i64 stride, u64* message,
                  u32* distance, i64 count) {
  typedef u32 Halves __attribute__((vector_size(JAX_HE_VECTOR_BYTES / 2)));
  constexpr u64 kHalf = u64{1} << 63;
  // A row adds under 2^60 + 2t + 2 to the whole part, so four rows and 2t stay below 2^64.
  constexpr int kLazyRows = 4;

  const Limb& t = plain.header().t;
  const ShoupField<u64> field(t.q);
  const auto one = field.factor({1, t.ratio_high});
  Multiplier wholes[kMaxLimbs];
  for (int j = 0; j < plain.limbs; ++j)  // t may be even, which rules out `multiplier`.
    wholes[j] = {plain.row(j).whole, u64((u128(plain.row(j).whole) << 64) / t.q)};

  for (i64 i = 0; i < count; i += kLanes<u64>) {
    U64s whole{}, fraction = splat(kHalf);
    const auto add_fraction = [&](U64s part) { fraction += part, whole -= U64s(fraction < part); };
    for (int j = 0; j < plain.limbs; ++j) {
      if (j && j % kLazyRows == 0) whole = field.multiply(whole, one);
      const U64s x = load_tile<U64s>(phase + j * stride + i),
                 high = splat(plain.row(j).fraction_high);
      whole += field.multiply(x, field.factor(wholes[j])) + mul_high(x, high);
      add_fraction(x * high);
      add_fraction(mul_high(x, splat(plain.row(j).fraction_low)));
    }
    const U64s offset = fraction - kHalf, sign = 0 - (offset >> 63);
    store(message + i, field.leave_scaled(whole, one));
    store(distance + i, __builtin_convertvector(((offset ^ sign) - sign) >> 32, Halves));
  }
}

#else

void round_phases(const PlainTable& plain, const u64* phase, i64 stride, u64* message,
                  u32* distance, i64 count) {
  for (i64 i = 0; i < count; ++i) {
    const Rounded rounded = round_phase(phase + i, stride, plain);
    message[i] = rounded.message, distance[i] = rounded.distance;
  }
}

#endif

}  // namespace
}  // namespace jax_he::cpu
