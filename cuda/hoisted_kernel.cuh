// The fused kernel of hoisted rotations: `key_kernel` with digits that are already transformed.
#pragma once

#include "cuda/scheme_kernels.cuh"

namespace jax_he::cuda {

// Along x a block's team takes a key, and within that one of 2^log_group elements; groups go along
// z. So a group's digits stay in L2 for all its keys, while the group shares each key.
template <class A, class S>
__global__ void __launch_bounds__(1 << S::kLogBlock, S::kMinBlocks)
    hoisted_kernel(const __grid_constant__ HoistedJob job, const __grid_constant__ Rows remainders,
                   int log_group, bool special) {
  if constexpr (kCompiled<S>) {
    using Value = typename A::Value;
    static_assert(S::kSpectrum & 1, "a thread holds neighbours, which an automorphism keeps so");
    await_earlier_kernels();
    const u32 team = Team<u64, S>::number(), k = team >> log_group;
    const i64 element = (i64(blockIdx.z) << log_group) + (team & bit_range(0, log_group));
    if (element >= job.elements) return;
    const int limb = special ? job.primes.leading : blockIdx.y, digits = job.digits.polys - 1;
    Ntt<A, S> ntt(job.primes.basis, job.primes[limb]);
    const A& arithmetic = ntt.arithmetic;
    const Parked<A, S> second{0};
    Value first[S::kValues];

    const u32 galois = job.galois[k], start = ntt.template first_index<S::kSpectrum>();
    const u32 digit_stride = job.digits.poly_stride / 8, key_stride = job.key.poly_stride / 8;
    const u64 *digit_row = job.digits.at(element, 0, limb),
              *key_row = job.key_row(element, k, limb) + start;

    // A few pairs at a time go through all digits, so that both their sums stay in registers.
    constexpr int kPairs = 4;
#pragma unroll
    for (int base = 0; base < S::kValues; base += 2 * kPairs) {
      u32 sources[kPairs];
#pragma unroll
      for (int p = 0; p < kPairs; ++p)
        sources[p] =
            Automorphism::source(start + deposit<S::kSpectrum>(base + 2 * p), galois, S::kLogSize);
      const auto gather = [&](const u64* row, Value(&to)[2 * kPairs]) {
        u64 words[kPairs][2];
#pragma unroll
        for (int p = 0; p < kPairs; ++p) load_once(row + (sources[p] & ~1u), words[p]);
#pragma unroll
        for (int i = 0; i < 2 * kPairs; ++i)
          to[i] = arithmetic.from_residue(sources[i / 2] & 1 ? words[i / 2][~i & 1]
                                                             : words[i / 2][i & 1]);
      };

      Value v[2 * kPairs], sums[2][2 * kPairs] = {};
      if (!special) {
        gather(digit_row + digits * digit_stride, v);
        const Value factor = arithmetic.from_residue(job.special_product[limb]);
#pragma unroll
        for (int i = 0; i < 2 * kPairs; ++i) sums[0][i] = arithmetic.multiply(v[i], factor);
      }
      // A product of two residues is at most 0.75q in floats and 3q in integers, so the first sum
      // has room for kTerms more.
      const u64 *digit = digit_row, *key = key_row;
#pragma unroll 1
      for (int left = digits - 1;; --left, digit += digit_stride, key += 2 * key_stride) {
        u64 words[2][kPairs][2];
#pragma unroll
        for (int i = 0; i < 2 * kPairs; ++i)
          load_once(key + i / kPairs * key_stride + deposit<S::kSpectrum>(base + i % kPairs * 2),
                    words[i / kPairs][i % kPairs]);
        gather(digit, v);
#pragma unroll
        for (int half = 0; half < 2; ++half)
#pragma unroll
          for (int i = 0; i < 2 * kPairs; ++i)
            sums[half][i] +=
                arithmetic.multiply(v[i], arithmetic.from_residue(words[half][i / 2][i % 2]));
        if (left % A::kTerms) continue;
#pragma unroll
        for (int i = 0; i < 2 * kPairs; ++i)
          sums[0][i] = arithmetic.settle(sums[0][i]), sums[1][i] = arithmetic.settle(sums[1][i]);
        if (!left) break;
      }
#pragma unroll
      for (int i = 0; i < 2 * kPairs; ++i)
        first[base + i] = sums[0][i], second[base + i] = sums[1][i];
    }
    ntt.withdraw_invitation();
    finish_key_product(ntt, job, remainders, special, element, 2 * k, limb, first);
  }
}

template <class A>
bool SchemeKernels<A>::hoisted_product(const Launcher& launcher, const HoistedJob& job,
                                       const Rows& remainders) {
  constexpr int kMostLogGroup = 3;
  if (launcher.avoid & kAvoidFusion ||
      wants_latency(launcher, leading(job.primes.basis, 1), job.elements * job.count))
    return false;
  return with_log_degree<kMinSchemeLogDegree, kMaxSchemeLogDegree>(
      job.primes.basis.log_degree, [&](auto log_degree) {
        using S = FusedShape<A, decltype(log_degree)::value>;
        const int log_group = least(kMostLogGroup, bit_width(job.elements - 1));
        Geometry geometry = team_geometry<u64, S>(job.count << log_group, 1, Parked<A, S>::kBytes);
        geometry.grid.z = ((job.elements - 1) >> log_group) + 1;
        if (!fits<hoisted_kernel<A, S>>(launcher, geometry)) return false;
        launch<hoisted_kernel<A, S>>(launcher, geometry, job, remainders, log_group, true);
        geometry.grid.y = job.primes.leading;
        launch<hoisted_kernel<A, S>>(launcher, geometry, job, remainders, log_group, false);
        return true;
      });
}

}  // namespace jax_he::cuda
