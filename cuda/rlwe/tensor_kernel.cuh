// The fused tensor product of two pairs: four transforms, the products and three inverse transforms
// in one kernel. A team works modulo one prime, and nothing in NTT form reaches device memory.
#pragma once

#include "cuda/ring_kernels.cuh"
#include "cuda/rlwe/jobs.h"
#include "cuda/rlwe/parked.cuh"

namespace jax_he::cuda {

// A lean shape parks y0 too.
template <class A, class S>
using ParkedFactors = Parked<A, S, 2 + S::kLean>;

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
    ParkedFactors<A, S> parked;
    Value v[S::kValues];
    u64 other[S::kValues];

    // While one polynomial is transformed the next arrives in `other`. x0 and x1 are parked as
    // factors; the last two polynomials, y0 and y1, end in `other` and v.
    const int inputs = job.y ? 4 : 2;
    ntt.template load<S::kCoefficients>(row(0),
                                        [&](int i, u64 x) { v[i] = arithmetic.from_residue(x); });
#pragma unroll 1
    for (int poly = 0;; ++poly) {
      if (poly + 1 < inputs)
        S::kLean ? ntt.prefetch(row(poly + 1))
                 : ntt.template read<S::kCoefficients>(row(poly + 1), other);
      if (poly && !ntt.kClustered) ntt.restart();
      ntt.forward(v);
      if (poly < 2) {
#pragma unroll
        for (int i = 0; i < S::kValues; ++i) parked.at(poly, i) = arithmetic.factor(v[i]);
      }
      if (poly + 1 == inputs) break;
      ntt.arrive_at_barrier();
      if constexpr (S::kLean) {
        if (poly + 2 == inputs) {
#pragma unroll
          for (int i = 0; i < S::kValues; ++i) parked.at(2, i) = v[i];
        }
        ntt.template read<S::kCoefficients>(row(poly + 1), other);
      }
#pragma unroll
      for (int i = 0; i < S::kValues; ++i) {
        const u64 next = other[i];
        other[i] = A::to_bits(v[i]), v[i] = arithmetic.from_residue(next);
      }
    }

#pragma unroll
    for (int i = 0; i < S::kValues; ++i) {
      Value &first = parked.at(0, i), &second = parked.at(1, i);
      const Value x0 = first, x1 = second, y1 = v[i];
      const Value y0 = S::kLean ? parked.at(2, i) : A::from_bits(other[i]);
      v[i] = arithmetic.multiply(y0, x0);
      first = arithmetic.settle(arithmetic.multiply(y1, x0) + arithmetic.multiply(y0, x1));
      second = arithmetic.multiply(y1, x1);
    }

#pragma unroll 1
    for (int poly = 0; poly < 3; ++poly) {
      if (poly) {
#pragma unroll
        for (int i = 0; i < S::kValues; ++i) v[i] = parked.at(poly - 1, i);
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
  const int limbs = jobs.limbs(), log_degree = job.primes.basis.log_degree;
  const i64 teams = job.elements * limbs;
  if (launcher.avoid & kAvoidFusion || wants_latency(launcher, teams, log_degree, kFewForTensors))
    return false;
  return with_shape<A, Kernel::kTensor>(launcher, log_degree, teams, [&](auto shape) {
    using S = decltype(shape);
    const Geometry geometry =
        team_geometry<u64, S>(job.elements, limbs, ParkedFactors<A, S>::kSharedBytes);
    if (!fits<tensor_kernel<A, S>>(launcher, geometry)) return false;
    count_path(Path::kFusedTensor);
    launch<tensor_kernel<A, S>>(launcher, geometry, jobs);
    return true;
  });
}

}  // namespace jax_he::cuda
