// X -> X^element on the coefficients of one row.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/vector.h"

namespace jax_he::cpu {
namespace {

// Coefficient i comes from i / element modulo 2N, negated if that is N or more. Moving and negating
// are separate loops, since only the second vectorises well.
template <class Word>
void automorphism(u64 q, u32 element, int log_degree, const Word* in, Word* out) {
  // Newton's iteration doubles the three bits in which an odd number is its own inverse.
  u32 step = element;
  for (int bits = 3; bits <= log_degree; bits *= 2) step *= 2 - element * step;
  const u32 degree = 1u << log_degree, chunk = degree < 256 ? degree : 256;

  // Scattered reads would each wait for memory; these stream.
  for (u32 i = 0; i < degree; i += kCacheLine / sizeof(Word)) __builtin_prefetch(in + i, 0, 2);
  for (u32 begin = 0; begin < degree; begin += chunk, out += chunk) {
    u32 source = begin * step;
    JAX_HE_UNROLL
    for (i64 i = 0; i < chunk; ++i, source += step) out[i] = in[source & (degree - 1)];
    source = begin * step;
    for (i64 i = 0; i < chunk; ++i, source += step) {
      const Word negate = 0 - Word(source >> log_degree & 1);
      out[i] = fold(Word((out[i] ^ negate) - negate + Word(q)), Word(q));
    }
  }
}

}  // namespace
}  // namespace jax_he::cpu
