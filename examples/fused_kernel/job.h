// x * x + y * y modulo X^N + 1, with two forward transforms and one inverse.
#pragma once

#include "jax_he/operations.h"

struct CUstream_st;

namespace fused {

using jax_he::i64;
using jax_he::Limb;
using jax_he::u64;

constexpr int kLogDegree = 12, kDegree = 1 << kLogDegree;
constexpr int kMaxBits = 60;
constexpr int kScratchWords = 2 * (kDegree + jax_he::kSpareTwiddles);

struct Job {
  const Limb* limbs;
  int primes;
  i64 batch;
  const u64 *x, *y;  // [batch, primes, N]
  u64* out;          // likewise
  u64* scratch;      // [primes, kScratchWords], for the twiddles
};

void run_on_cpu(const Job& job);
// Returns null, or what went wrong.
const char* run_on_gpu(const Job& job, CUstream_st* stream);

}  // namespace fused
