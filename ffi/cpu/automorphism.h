// X -> X^element on one row.
#pragma once

#include "jax_he/modular.h"

namespace jax_he::cpu {

template <class Word>
void permute_coefficients(const Word* in, u32 element, int log_degree, u64 q, Word* out) {
  // Newton's iteration doubles the three bits in which an odd number is its own inverse.
  u32 inverse = element;
  for (int bits = 3; bits <= log_degree; bits *= 2) inverse *= 2 - element * inverse;
  const u32 degree = 1u << log_degree;
  // Scattered reads would each wait for memory; these stream.
  for (u32 i = 0; i < degree; i += 64 / sizeof(Word)) __builtin_prefetch(in + i);
  for (u32 i = 0, source = 0; i < degree; ++i, source += inverse) {
    const u64 value = in[source & (degree - 1)], negate = 0 - u64(source >> log_degree & 1);
    out[i] = add_if_negative((value ^ negate) - negate, q);
  }
}

// Value i is the polynomial at root^(2 * rev(i) + 1).
template <class Word>
void permute_values(const Word* in, u32 element, int log_degree, Word* out) {
  for (u32 i = 0; i < 1u << log_degree; ++i)
    out[i] = in[reverse_bits((2 * reverse_bits(i, log_degree) + 1) * element >> 1, log_degree)];
}

}  // namespace jax_he::cpu
