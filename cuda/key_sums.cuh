// The products of transformed digits with switching keys, where no fused kernel makes them.
#pragma once

#include "cuda/arithmetic.cuh"
#include "cuda/elementwise.cuh"
#include "cuda/jobs.h"

namespace jax_he::cuda {

// Sums of products of two residues. Each is at most 0.75q in floats, so a settled sum has room for
// kTerms + 1. In integers, 65 products below 2^120 fit 128 bits.
struct FloatSums : Float50 {
  using Sum = double;
  using Float50::Float50;

  __device__ void add(Sum& sum, u64 x, u64 y) const {
    sum += multiply(from_residue(x), from_residue(y));
  }
  __device__ u64 residue(Sum sum) const { return finish_forward(sum); }
};

struct IntegerSums {
  using Sum = u128;
  static constexpr int kTerms = kMaxLimbs;
  const Limb& limb;

  __device__ IntegerSums(const Limb& limb, int) : limb(limb) {}
  __device__ void add(Sum& sum, u64 x, u64 y) const { sum += u128(x) * y; }
  __device__ Sum settle(Sum sum) const { return sum; }
  __device__ u64 residue(Sum sum) const { return reduce(sum, limb); }
};

// A thread sums two neighbouring coefficients, which an automorphism keeps together, for kElements
// elements that share the key. The elements of a group go through all keys before the next group,
// so that their digits stay in L2.
template <class Sums, int kElements>
void launch_key_sums(const Launcher& launcher, const KeySumJob& job) {
  constexpr int kLogRuns = kElements > 1 ? 2 : 0;  // of kElements, in a group
  const int log_degree = job.primes.basis.log_degree;
  const u32 keys = job.sums.polys / 2, groups = (job.elements - 1) / (kElements << kLogRuns) + 1;
  for_each(
      launcher, i64(groups) * keys << kLogRuns, job.primes.count, log_degree - 1,
      [=] __device__(i64 item, int limb, u32 pair) {
        const u32 k = u32(item >> kLogRuns) % keys, group = u32(item >> kLogRuns) / keys;
        const i64 first = ((group << kLogRuns) + (item & bit_range(0, kLogRuns))) * kElements;
        if (first >= job.elements) return;
        const int elements = min(job.elements - first, i64{kElements});
        const Sums arithmetic(job.primes.limb(limb), job.primes.basis.bits);
        const u32 source =
            job.galois ? Automorphism::source(2 * pair, job.galois[k], log_degree) : 2 * pair;
        const u64* digit = job.digits.at(first, 0, limb) + (source & ~1u);
        const u64* key = job.key.at(first, 0, job.primes[limb]) + job.key_offsets[k] / 8 + 2 * pair;
        const i64 digit_stride = job.digits.poly_stride / 8, key_stride = job.key.poly_stride / 8;
        const int digits = job.digits.polys - !!job.galois;

        // Sums are kept in the order of the digits' words. A short run repeats its last element.
        typename Sums::Sum sums[kElements][2][2] = {};
        const auto read_digit = [&](const u64* from, u64(&x)[kElements][2]) {
#pragma unroll
          for (int e = 0; e < kElements; ++e)
            load_once(from + min(e, elements - 1) * (job.digits.element_stride / 8), x[e]);
        };
        u64 x[kElements][2], y[2][2];
        if (job.galois && limb < job.primes.leading) {
          read_digit(digit + digits * digit_stride, x);
#pragma unroll
          for (int i = 0; i < 2 * kElements; ++i)
            arithmetic.add(sums[i / 2][0][i % 2], x[i / 2][i % 2], job.special_product[limb]);
        }
        for (int start = 0; start < digits; start += Sums::kTerms) {
#pragma unroll(kElements > 1 ? 2 : 4)
          for (int d = start; d < min(digits, start + Sums::kTerms); ++d) {
            read_digit(digit + d * digit_stride, x);
            for (int half = 0; half < 2; ++half)
              load_once(key + (2 * d + half) * key_stride, y[half]);
#pragma unroll
            for (int i = 0; i < 4 * kElements; ++i) {
              const int e = i / 4, half = i / 2 % 2, w = i % 2;
              arithmetic.add(sums[e][half][w], x[e][w], source & 1 ? y[half][1 - w] : y[half][w]);
            }
          }
          if (start + Sums::kTerms >= digits) break;
#pragma unroll
          for (int i = 0; i < 4 * kElements; ++i)
            sums[i / 4][i / 2 % 2][i % 2] = arithmetic.settle(sums[i / 4][i / 2 % 2][i % 2]);
        }

        u64* out = job.sums.at(first, 2 * k, limb) + 2 * pair;
#pragma unroll
        for (int i = 0; i < 2 * kElements; ++i) {
          const u64 a = arithmetic.residue(sums[i / 2][i % 2][0]),
                    b = arithmetic.residue(sums[i / 2][i % 2][1]);
          const i64 offset = i / 2 * job.sums.element_stride + i % 2 * job.sums.poly_stride;
          if (i / 2 < elements)
            *reinterpret_cast<Pair<u64>*>(out + offset / 8) =
                source & 1 ? Pair<u64>{b, a} : Pair<u64>{a, b};
        }
      });
}

}  // namespace jax_he::cuda
