// The products of transformed digits with switching keys, where no fused kernel makes them.
#pragma once

#include "cuda/elementwise.cuh"
#include "cuda/jobs.h"
#include "cuda/product_sums.cuh"

namespace jax_he::cuda {

// A thread sums two neighbouring coefficients, which an automorphism keeps together, for one key
// and a run of kElements elements that share it. A warp takes a tile of the digits. The warps of
// all keys and runs on that tile are neighbours, so that the caches serve all but the first read of
// a word.
template <class Sums, int kElements>
void launch_key_sums(const Launcher& launcher, const KeySumJob& job) {
  const int log_degree = job.primes.basis.log_degree, log_pairs = least(kLogWarp, log_degree - 1);
  const u32 keys = job.sums.polys / 2, runs = (job.elements - 1) / kElements + 1;
  for_each(
      launcher, i64(runs) * keys << (log_degree - 1 - log_pairs), job.primes.count, log_pairs,
      [=] __device__(i64 item, int row, u32 lane) {
        // The last limb's digits were written last, and may still be in L2.
        const int limb = job.primes.count - 1 - row;
        const u32 k = u32(item) % keys, run = u32(item) / keys % runs,
                  tile = u32(item) / keys / runs;
        const i64 first = i64(run) * kElements;
        const int elements = min(job.elements - first, i64{kElements});
        const Sums arithmetic(job.primes.limb(limb), job.primes.basis.bits);
        const u32 source = 2 * (tile << log_pairs | lane);
        const u32 target =
            job.galois ? Automorphism::target(source, job.galois[k], log_degree) : source;
        const u64* digit = job.digits.at(first, 0, limb) + source;
        const u64* key =
            job.key.at(first, 0, job.primes[limb]) + job.key_offsets[k] / 8 + (target & ~1u);
        const i64 digit_stride = job.digits.poly_stride / 8, key_stride = job.key.poly_stride / 8;
        const int digits = job.digits.polys - !!job.galois;

        // Sums are kept in the order of the digits' words. A short run repeats its last element.
        typename Sums::Sum sums[kElements][2][2] = {};
        const auto read_digit = [&](const u64* from, Pair<u64>(&x)[kElements]) {
#pragma unroll
          for (int e = 0; e < kElements; ++e)
            x[e] = pair_at(from + min(e, elements - 1) * (job.digits.element_stride / 8));
        };
        Pair<u64> x[kElements], y[2];
        if (job.galois && limb < job.primes.leading) {
          read_digit(digit + digits * digit_stride, x);
#pragma unroll
          for (int i = 0; i < 2 * kElements; ++i)
            arithmetic.add(sums[i / 2][0][i % 2], x[i / 2].words[i % 2], job.special_product[limb]);
        }
        for (int start = 0; start < digits; start += Sums::terms()) {
#pragma unroll(kElements > 1 ? 2 : 4)
          for (int d = start; d < min(digits, start + Sums::terms()); ++d) {
            read_digit(digit + d * digit_stride, x);
            for (int half = 0; half < 2; ++half)
              y[half] = pair_at(key + (2 * d + half) * key_stride);
#pragma unroll
            for (int i = 0; i < 4 * kElements; ++i) {
              const int e = i / 4, half = i / 2 % 2, w = i % 2;
              arithmetic.add(sums[e][half][w], x[e].words[w],
                             target & 1 ? y[half].words[1 - w] : y[half].words[w]);
            }
          }
          if (start + Sums::terms() >= digits) break;
#pragma unroll
          for (int i = 0; i < 4 * kElements; ++i)
            sums[i / 4][i / 2 % 2][i % 2] = arithmetic.settle(sums[i / 4][i / 2 % 2][i % 2]);
        }

        u64* out = job.sums.at(first, 2 * k, limb) + (target & ~1u);
#pragma unroll
        for (int i = 0; i < 2 * kElements; ++i) {
          const u64 a = arithmetic.residue(sums[i / 2][i % 2][0]),
                    b = arithmetic.residue(sums[i / 2][i % 2][1]);
          const i64 offset = i / 2 * job.sums.element_stride + i % 2 * job.sums.poly_stride;
          if (i / 2 < elements)
            pair_at(out + offset / 8) = target & 1 ? Pair<u64>{b, a} : Pair<u64>{a, b};
        }
      });
}

}  // namespace jax_he::cuda
