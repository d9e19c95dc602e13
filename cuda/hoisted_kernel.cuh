// The end of `key_kernel` alone, for hoisted rotations, whose sums are already in memory.
#pragma once

#include "cuda/scheme_kernels.cuh"

namespace jax_he::cuda {

// A team takes one sum modulo one prime. Those that share a row of remainders are neighbours.
template <class A, class S>
__global__ void __launch_bounds__(1 << S::kLogBlock, S::kMinBlocks)
    hoisted_kernel(const __grid_constant__ KeyJob job, const __grid_constant__ Rows remainders,
                   bool special, bool followed) {
  if constexpr (kCompiled<S>) {
    await_earlier_kernels(followed);
    const u32 team = Team<u64, S>::number(), limbs = special ? 1 : job.primes.leading;
    const u32 element = team / limbs / job.out.polys, poly = team / limbs % job.out.polys;
    const int limb = special ? job.primes.leading : team % limbs;
    Ntt<A, S> ntt(job.primes.basis, job.primes[limb], 0, false);
    typename A::Value v[S::kValues];
    ntt.template load<S::kSpectrum>(job.digits.at(element, poly, limb),
                                    [&](int i, u64 x) { v[i] = ntt.arithmetic.from_residue(x); });
    ntt.template exchange<S::kSpectrum, S::kLast>(v);
    divide_sum<false>(ntt, job, remainders, special, element, poly, limb, Input::kResidues, v);
  }
}

template <class A>
bool SchemeKernels<A>::divide_sums(const Launcher& launcher, const KeyJob& job,
                                   const Rows& remainders) {
  const i64 sums = job.elements * job.out.polys;
  if (launcher.avoid & kAvoidFusion || wants_latency(launcher, sums, job.primes.basis.log_degree))
    return false;
  return with_shape<A, Kernel::kHoisted>(job.primes.basis.log_degree, [&](auto shape) {
    using S = decltype(shape);
    if (!fits<hoisted_kernel<A, S>>(launcher, team_geometry<u64, S>(1, 1))) return false;
    for (const bool special : {true, false})
      launch<hoisted_kernel<A, S>>(
          launcher, team_geometry<u64, S>(special ? sums : sums * job.primes.leading, 1), job,
          remainders, special);
    return true;
  });
}

}  // namespace jax_he::cuda
