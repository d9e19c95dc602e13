// The key product as a kernel of its own, on gadget digits and keys in NTT form. It serves hoisted
// rotations, and every key switch that the fused kernel does not suit.
#pragma once

#include "cuda/elementwise.cuh"
#include "cuda/product_sums.cuh"
#include "cuda/rlwe/jobs.h"

namespace jax_he::cuda {

// Sums two neighbouring coefficients, which an automorphism keeps together, for a run of up to
// kElements elements that share their keys.
template <class Sums, int kElements>
class KeySums {
 public:
  __device__ KeySums(const KeySumJob& job, i64 first, int limb, u32 source, int bits)
      : job_(job),
        limb_(limb),
        elements_(min(job.elements - first, i64{kElements})),
        source_(source),
        arithmetic_(job.primes.limb(limb), bits),
        digits_(job.digits.at(first, 0, limb) + source),
        addend_(job.addend && limb < job.primes.leading ? job.addend.at(first, 0, limb) + source
                                                        : nullptr),
        keys_(job.key.at(first, 0, job.primes[limb])),
        out_(job.sums.at(first, 0, limb)) {}

  __device__ void sum_with_key(u32 k) const {
    const u32 target = job_.galois
                           ? Automorphism::source(source_, Automorphism::inverse(job_.galois[k]),
                                                  job_.primes.basis.log_degree)
                           : source_;
    const bool swaps = target & 1;
    const u64* key = keys_ + job_.key_offsets[k] / 8 + (target & ~1u);
    const i64 key_stride = job_.key.poly_stride / 8;
    const int dnum = job_.digits.polys;

    // Indexed by element, polynomial and coefficient. The coefficients are in the digits' order,
    // and are swapped as they are stored if the automorphism swaps them.
    typename Sums::Sum sums[kElements][2][2] = {};
    Pair<u64> x[kElements], y[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!addend_ || half >= job_.addend.polys) break;
      read(job_.addend, addend_, half, x);
#pragma unroll
      for (int i = 0; i < 2 * kElements; ++i)
        arithmetic_.add(sums[i / 2][half][i % 2], x[i / 2].words[i % 2],
                        job_.special_product[limb_]);
    }
    for (int start = 0; start < dnum; start += Sums::terms()) {
#pragma unroll(kElements > 1 ? 2 : 4)
      for (int d = start; d < min(dnum, start + Sums::terms()); ++d) {
        read(job_.digits, digits_, d, x);
        for (int half = 0; half < 2; ++half) y[half] = pair_at(key + (2 * d + half) * key_stride);
#pragma unroll
        for (int i = 0; i < 4 * kElements; ++i) {
          const int e = i / 4, half = i / 2 % 2, w = i % 2;
          arithmetic_.add(sums[e][half][w], x[e].words[w],
                          swaps ? y[half].words[1 - w] : y[half].words[w]);
        }
      }
      if (start + Sums::terms() >= dnum) break;
#pragma unroll
      for (int i = 0; i < 4 * kElements; ++i)
        sums[i / 4][i / 2 % 2][i % 2] = arithmetic_.settle(sums[i / 4][i / 2 % 2][i % 2]);
    }

#pragma unroll
    for (int i = 0; i < 2 * kElements; ++i) {
      const u64 a = arithmetic_.residue(sums[i / 2][i % 2][0]),
                b = arithmetic_.residue(sums[i / 2][i % 2][1]);
      const i64 offset = i / 2 * job_.sums.element_stride + (2 * k + i % 2) * job_.sums.poly_stride;
      if (i / 2 < elements_)
        pair_at(out_ + offset / 8 + (target & ~1u)) = swaps ? Pair<u64>{b, a} : Pair<u64>{a, b};
    }
  }

 private:
  // A short run repeats its last element.
  __device__ void read(const Rows& rows, const u64* start, int poly,
                       Pair<u64> (&x)[kElements]) const {
    start += poly * (rows.poly_stride / 8);
#pragma unroll
    for (int e = 0; e < kElements; ++e)
      x[e] = pair_at(start + min(e, elements_ - 1) * (rows.element_stride / 8));
  }

  const KeySumJob& job_;
  int limb_, elements_;
  u32 source_;
  Sums arithmetic_;
  const u64 *digits_, *addend_, *keys_;
  u64* out_;
};

// A warp takes a tile of 64 coefficients, for a run of kElements elements and for up to kElements
// keys in turn. The warps of one tile are neighbours, so that the caches serve all but the first
// read of each word. The launch covers the rows of `part`, which start at `first_limb`. A is
// Float50, Mixed, or Wide60 for any integers.
template <class A, int kElements>
void launch_key_sums(const Launcher& launcher, const KeySumJob& job, int first_limb,
                     const Primes& part) {
  const int log_degree = job.primes.basis.log_degree, log_pairs = least(kLogWarp, log_degree - 1);
  const u32 keys = job.sums.polys / 2, turns = (keys - 1) / kElements + 1;
  const u32 runs = (job.elements - 1) / kElements + 1;
  for_each(launcher, i64(runs) * turns << (log_degree - 1 - log_pairs), part.count, log_pairs,
           [=] __device__(i64 item, int row, u32 lane) {
             const u32 first_key = u32(item) % turns * kElements, run = u32(item) / turns % runs,
                       tile = u32(item) / turns / runs;
             // The last limb's digits were written last, and may still be in L2.
             const int limb = part.count - 1 - row;
             const auto sum = [&](auto kind, const Basis& basis, int) {
               const KeySums<SumsIn<typename decltype(kind)::Arithmetic>, kElements> sums(
                   job, i64(run) * kElements, first_limb + limb, 2 * (tile << log_pairs | lane),
                   basis.bits);
#pragma unroll 1
               for (u32 k = first_key; k < min(keys, first_key + kElements); ++k)
                 sums.sum_with_key(k);
             };
             with_arithmetic_of<A>(part.basis, part[limb], sum);
           });
}

}  // namespace jax_he::cuda
