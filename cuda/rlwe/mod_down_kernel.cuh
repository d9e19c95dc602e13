// The inverse transform and ModDown in one kernel, for hoisted rotations with one special prime.
// Their key products are already in memory, so this is just the end of `key_kernel`.
#pragma once

#include "cuda/rlwe/key_kernel.cuh"

namespace jax_he::cuda {

// Launched twice, as `key_kernel` is. A team takes one sum modulo one prime. Teams that share a row
// of remainders are neighbours.
template <class A, class S>
__global__ void __launch_bounds__(1 << S::kLogBlock, S::kMinBlocks)
    mod_down_kernel(const __grid_constant__ KeyJob job, const __grid_constant__ Rows remainders,
                    bool special, bool followed) {
  if constexpr (kCompiled<S>) {
    await_earlier_kernels(followed);
    const u32 team = Team<u64, S>::number(), limbs = special ? 1 : job.primes.leading;
    const u32 element = team / limbs / job.out.polys, poly = team / limbs % job.out.polys;
    const int limb = special ? job.primes.leading : team % limbs;
    Ntt<A, S> ntt(job.primes.basis, job.primes[limb], /*part=*/0, /*starts_forward=*/false);
    typename A::Value v[S::kValues];
    ntt.template load<S::kSpectrum>(job.digits.at(element, poly, limb),
                                    [&](int i, u64 x) { v[i] = ntt.arithmetic.from_residue(x); });
    ntt.template exchange<S::kSpectrum, S::kLast>(v);
    mod_down_sum<false>(ntt, job, remainders, special, element, poly, limb, Input::kResidues, v);
  }
}

template <class A>
bool RlweKernels<A>::mod_down(const Launcher& launcher, const KeyJob& job, const Rows& remainders) {
  const i64 sums = job.elements * job.out.polys;
  const int log_degree = job.primes.basis.log_degree;
  if (launcher.avoid & kAvoidFusion || wants_latency(launcher, sums, log_degree)) return false;
  return with_shape<A, Kernel::kModDown>(launcher, log_degree, sums, [&](auto shape) {
    using S = decltype(shape);
    if (!fits<mod_down_kernel<A, S>>(launcher, team_geometry<u64, S>(1, 1))) return false;
    count_path(Path::kFusedModDown);
    for (const bool special : {true, false})
      launch<mod_down_kernel<A, S>>(
          launcher, team_geometry<u64, S>(special ? sums : sums * job.primes.leading, 1), job,
          remainders, special);
    return true;
  });
}

}  // namespace jax_he::cuda
