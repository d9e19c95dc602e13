// ModUp, key product and ModDown in one kernel, for key switching and encryption with one special
// prime. A team works modulo one prime, and nothing in NTT form reaches device memory.
#pragma once

#include "cuda/ring_kernels.cuh"
#include "cuda/rlwe/jobs.h"
#include "cuda/rlwe/key_products.cuh"

namespace jax_he::cuda {

// One prime's part of ModDown, for sum number `poly` of a key product, which `v` holds in NTT form
// and layout S::kLast. With P the special prime, round(sum / P) is found in two steps:
//   modulo P, if `special`:     r = (sum + P / 2) mod P, which goes to `remainders`
//   modulo each other prime:    (sum + P / 2 - r) / P, which goes to the result
// A kernel that never adds noise saves registers.
template <bool kMayAddNoise, class A, class S>
__device__ void mod_down_sum(Ntt<A, S>& ntt, const KeyJob& job, const Rows& remainders,
                             bool special, i64 element, u32 poly, int limb, Input input,
                             typename A::Value (&v)[S::kValues]) {
  const A& arithmetic = ntt.arithmetic;
  const u64 q = arithmetic.q, half = job.mod_down.source(0).offset;
  const bool adds = !special && job.addend && poly < job.addend.polys;
  if (adds) ntt.prefetch(job.addend.at(element, poly, limb));
  ntt.inverse(v, input);

  u64 words[S::kValues];
#pragma unroll
  for (int i = 0; i < S::kValues; ++i) words[i] = half;
  if (kMayAddNoise && job.noise) {
    const auto* noise = job.noise.at<const std::int8_t>(element, poly, 0) +
                        ntt.template first_index<S::kCoefficients>();
#pragma unroll
    for (int i = 0; i < S::kValues; ++i) words[i] += noise[deposit<S::kCoefficients>(i)];
  }
  u64* remainder = remainders.at(element, poly, 0);
  // A prime of these degrees is above 2^13, so P / 2 plus the noise is a residue.
  if (special)
    return ntt.template store<S::kCoefficients>(
        remainder, [&](int i) { return add_mod(arithmetic.finish_scaled(v[i]), words[i], q); });

  const Conversion::Target& target = job.mod_down.target(limb);
  const auto reciprocal =
      A::twiddle(fold(montgomery_reduce(target.own, q, target.inverse), q), job.primes.limb(limb));
  ntt.template load<S::kCoefficients>(remainder, [&](int i, u64 r) {
    words[i] = arithmetic.finish_scaled(
        arithmetic.scale(arithmetic.add_signed(v[i], words[i] - r), reciprocal));
  });
  if (adds)
    ntt.template load<S::kCoefficients>(job.addend.at(element, poly, limb),
                                        [&](int i, u64 x) { words[i] = add_mod(words[i], x, q); });
  ntt.template store<S::kCoefficients>(job.out.at(element, poly, limb),
                                       [&](int i) { return words[i]; });
}

// Elements come in groups along z, so that a group's digits stay in L2 for all its limbs while
// the group shares each limb of the key.
constexpr int kLogKeyGroup = 4;

// Launched twice, for the two steps of `mod_down_sum`: for the special prime, and then for the
// others. The second launch starts only once the first has waited for earlier kernels, so it may
// read the digits and the key at once. It waits only before it needs the remainders, and until then
// runs on the multiprocessors that the first launch leaves idle.
template <class A, class S>
__global__ void __launch_bounds__(1 << S::kLogBlock, S::kMinBlocks)
    key_kernel(const __grid_constant__ KeyJob job, const __grid_constant__ Rows remainders,
               bool special, bool followed) {
  if constexpr (kCompiled<S>) {
    using Value = typename A::Value;
    if (special) await_earlier_kernels(followed);
    const i64 element = (i64(blockIdx.z) << kLogKeyGroup) + Team<u64, S>::number();
    if (element >= job.elements) return;
    const int limb = special ? job.primes.leading : blockIdx.y, prime = job.primes[limb];
    Ntt<A, S> ntt(job.primes.basis, prime);
    const A& arithmetic = ntt.arithmetic;
    // The two sums are `first` and `second`.
    Value v[S::kValues], first[S::kValues];
    Parked<A, S> second;
#pragma unroll
    for (int i = 0; i < S::kValues; ++i) first[i] = second[i] = 0;

    const u64* digit = job.digits.at(element, 0, 0);
    const u64* key = job.key.at(element, 0, prime);
    const i64 key_stride = job.key.poly_stride / sizeof(u64);
    u64 words[S::kValues];
    if constexpr (!S::kLean) ntt.template read<S::kCoefficients>(digit, words);
#pragma unroll 1
    for (int left = job.digits.polys - 1;; --left, key += 2 * key_stride) {
      if constexpr (S::kLean) ntt.template read<S::kCoefficients>(digit, words);
      digit += 1 << S::kLogSize;
      if (left) ntt.prefetch(digit);
      const auto fill = [&] {
#pragma unroll
        for (int i = 0; i < S::kValues; ++i)
          v[i] = arithmetic.from_digit(words[i], job.digit_offset);
        if (!ntt.kClustered) ntt.restart();
      };
      ntt.forward_after(fill, v);
      // After the last digit it is read again, which is cheaper than a branch.
      add_key_products(
          ntt, v, [&](int half) { return key + half * key_stride; }, first, second,
          left ? digit : digit - (1 << S::kLogSize), words);
      if (left) ntt.arrive_at_barrier();
      // The sums are settled every `terms()` digits, and after the last.
      if (left & (arithmetic.terms() - 1)) continue;
#pragma unroll
      for (int i = 0; i < S::kValues; ++i)
        first[i] = arithmetic.settle(first[i]), second[i] = arithmetic.settle(second[i]);
      if (!left) break;
    }

    if (!special) await_earlier_kernels(followed);
#pragma unroll 1
    for (u32 poly = 0; poly < 2; ++poly) {
      if (poly) {
#pragma unroll
        for (int i = 0; i < S::kValues; ++i) first[i] = second[i];
        ntt.restart();
      }
      ntt.template exchange<S::kKeys, S::kLast>(first);
      mod_down_sum<true>(ntt, job, remainders, special, element, poly, limb, Input::kProducts,
                         first);
    }
  }
}

template <class A, class S>
Geometry key_geometry(i64 elements, int limbs) {
  Geometry geometry = team_geometry<u64, S>(1 << kLogKeyGroup, limbs, Parked<A, S>::kSharedBytes);
  geometry.grid.z = ((elements - 1) >> kLogKeyGroup) + 1;
  return geometry;
}

template <class A>
bool RlweKernels<A>::suits_key_product(const Launcher& launcher, const Basis& basis, i64 elements) {
  // The launch for the special prime has only one team for each element, and must fill the device.
  if (launcher.avoid & kAvoidFusion || wants_latency(launcher, elements, basis.log_degree))
    return false;
  return with_shape<A, Kernel::kKeyProduct>(launcher, basis.log_degree, elements, [&](auto shape) {
    using S = decltype(shape);
    return fits<key_kernel<A, S>>(launcher, key_geometry<A, S>(1, 1));
  });
}

template <class A>
void RlweKernels<A>::key_product(const Launcher& launcher, const KeyJob& job,
                                 const Rows& remainders) {
  count_path(Path::kFusedKeyProduct);
  const int log_degree = job.primes.basis.log_degree;
  with_shape<A, Kernel::kKeyProduct>(launcher, log_degree, kEnoughTeams, [&](auto shape) {
    using S = decltype(shape);
    if (!fits<key_kernel<A, S>>(launcher, key_geometry<A, S>(1, 1))) return false;
    for (const bool special : {true, false})
      launch<key_kernel<A, S>>(launcher,
                               key_geometry<A, S>(job.elements, special ? 1 : job.primes.leading),
                               job, remainders, special);
    return true;
  });
}

}  // namespace jax_he::cuda
