// Transforms over a mixed basis. Whole polynomials take a launch for each run of primes, in the
// best shape for its arithmetic. Split ones are few, so launches count, and one serves all primes.
#include "cuda/ring_kernels.cuh"

namespace jax_he::cuda {

extern template struct Kernels<Float50>;
extern template struct Kernels<Wide60>;

void MixedKernels::twiddles(const Launcher& launcher, const Basis& basis, void* out) {
  for_runs(leading(basis, basis.count), [&](int first, Primes run) {
    run.basis.count = run.count;
    u64* table =
        static_cast<u64*>(out) + basis.twiddle_planes(first) * twiddle_entries(basis.degree());
    (basis.is_wide(first) ? Kernels<Wide60>::twiddles : Kernels<Float50>::twiddles)(
        launcher, run.basis, table);
  });
}

void MixedKernels::transform(const Launcher& launcher, const TransformJobs& given) {
  TransformJobs jobs = given;
  jobs.first.wide_digits = jobs.second.wide_digits = true;
  const TransformJob& first = jobs.first;
  if (wants_split<Mixed>(launcher, first.items * jobs.limbs(), first.primes.basis.log_degree))
    return (first.inverse ? launch_split<Mixed, true> : launch_split<Mixed, false>)(launcher, jobs);
  for (const TransformJob& job : {jobs.first, jobs.second})
    for_runs(job.primes, [&](int limb, const Primes& run) {
      TransformJob part = job;
      part.primes = run, part.in = job.in.from_limb(limb), part.out = job.out.from_limb(limb);
      (run.basis.is_wide(0) ? Kernels<Wide60>::transform : Kernels<Float50>::transform)(launcher,
                                                                                        {part});
    });
}

}  // namespace jax_he::cuda
