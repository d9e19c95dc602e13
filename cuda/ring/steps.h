// The steps on polynomials that operations are composed of. Each takes a fused kernel if one suits.
#pragma once

#include "cuda/jobs.h"

namespace jax_he::cuda {

// polynomials.cu
void transform(const Launcher& launcher, const TransformJob& job, const TransformJob& second = {});
// `work` has room for the job's rows, and is needed for an addend or an untransformed b.
void product(const Launcher& launcher, const ProductJob& job, const Rows& work);

// `in` and `out` may be the same rows.
inline TransformJob forward_job(const Primes& primes, i64 items, const Rows& in, const Rows& out) {
  return {.primes = primes, .items = items, .in = in, .out = out, .inverse = false};
}
inline TransformJob inverse_job(const Primes& primes, i64 items, const Rows& in, const Rows& out) {
  return {.primes = primes, .items = items, .in = in, .out = out, .inverse = true};
}

// automorphism.cu
void automorphism(const Launcher& launcher, const Primes& primes, i64 items, const Rows& in,
                  const Rows& out, u32 element, bool transformed);

// sampling.cu: a ternary or error sample. Writes to `out` rather than to `work.out`.
void sample_small(const Launcher& launcher, const Sample& work, const Rows& out);

}  // namespace jax_he::cuda
