// The fused tensor product of two pairs: four transforms, the products and three inverse transforms
// in one kernel. A team works modulo one prime, and nothing in NTT form reaches device memory.
#pragma once

#include "cuda/ring_kernels.cuh"
#include "cuda/rlwe/jobs.h"
#include "cuda/rlwe/parked.cuh"

namespace jax_he::cuda {

template <class A, class S>
__global__ void __launch_bounds__(1 << S::kLogBlock, S::kMinBlocks)
    tensor_kernel(const __grid_constant__ TensorJobs jobs, bool followed) {
  if constexpr (kCompiled<S>) {
    using Value = typename A::Value;
    await_earlier_kernels(followed);
    const TensorJob& job = jobs.job(blockIdx.y);
    const int limb = jobs.limb(blockIdx.y);
    Ntt<A, S> ntt(job.primes.basis, job.primes[limb]);
    const A& arithmetic = ntt.arithmetic;
    const i64 element = ntt.number();
    const auto row = [&](int poly) {
      return (poly < 2 ? job.x : job.y).at(element, poly % 2, limb);
    };
    const Parked<A, S> first{0}, second{1};
    Value v[S::kValues];
    u64 other[S::kValues];

    // While one polynomial is transformed the next arrives in `other`. x0 and x1 are parked as
    // factors; the last two polynomials, y0 and y1, end in `other` and v.
    const int inputs = job.y ? 4 : 2;
    ntt.template load<S::kCoefficients>(row(0),
                                        [&](int i, u64 x) { v[i] = arithmetic.from_residue(x); });
#pragma unroll 1
    for (int poly = 0;; ++poly) {
      if (poly + 1 < inputs) ntt.template read<S::kCoefficients>(row(poly + 1), other);
      if (poly && !ntt.kClustered) ntt.restart();
      ntt.forward(v);
      if (poly < 2) {
#pragma unroll
        for (int i = 0; i < S::kValues; ++i) Parked<A, S>{poly}[i] = arithmetic.factor(v[i]);
      }
      if (poly + 1 == inputs) break;
      ntt.arrive_at_barrier();
#pragma unroll
      for (int i = 0; i < S::kValues; ++i) {
        const u64 next = other[i];
        other[i] = A::to_bits(v[i]), v[i] = arithmetic.from_residue(next);
      }
    }

#pragma unroll
    for (int i = 0; i < S::kValues; ++i) {
      const Value x0 = first[i], x1 = second[i], y0 = A::from_bits(other[i]), y1 = v[i];
      v[i] = arithmetic.multiply(y0, x0);
      first[i] = arithmetic.settle(arithmetic.multiply(y1, x0) + arithmetic.multiply(y0, x1));
      second[i] = arithmetic.multiply(y1, x1);
    }

#pragma unroll 1
    for (int poly = 0; poly < 3; ++poly) {
      if (poly) {
#pragma unroll
        for (int i = 0; i < S::kValues; ++i) v[i] = Parked<A, S>{poly - 1}[i];
        ntt.restart();
      }
      if (S::kPrefetchDistance && poly == 1)
        ntt.for_later_team(S::kPrefetchDistance, [&](i64 later, int y) {
          for (int part = 0; part < 2; ++part)
            ntt.prefetch_for_later(jobs.job(y).x.at(later, part, jobs.limb(y)));
        });
      ntt.inverse(v, Input::kProducts);
      ntt.template store<S::kCoefficients>(job.out.at(element, poly, limb),
                                           [&](int i) { return arithmetic.finish_scaled(v[i]); });
    }
  }
}

template <class A>
bool RlweKernels<A>::tensor(const Launcher& launcher, const TensorJobs& jobs) {
  const TensorJob& job = jobs.first;
  const int limbs = jobs.limbs();
  if (launcher.avoid & kAvoidFusion ||
      wants_latency(launcher, job.elements * limbs, job.primes.basis.log_degree, kFewForTensors))
    return false;
  return with_shape<A, Kernel::kTensor>(job.primes.basis.log_degree, [&](auto shape) {
    using S = decltype(shape);
    const Geometry geometry = team_geometry<u64, S>(job.elements, limbs, 2 * Parked<A, S>::kBytes);
    if (!fits<tensor_kernel<A, S>>(launcher, geometry)) return false;
    count_path(Path::kFusedTensor);
    launch<tensor_kernel<A, S>>(launcher, geometry, jobs);
    return true;
  });
}

}  // namespace jax_he::cuda
