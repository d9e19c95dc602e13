// ModDown in NTT form. The dropped rows go back to coefficients and are converted to a term for
// each kept prime. One kernel then transforms that term, and adds the kept row over the divisor.
#include "cuda/elementwise.cuh"
#include "cuda/ring_kernels.cuh"
#include "cuda/rlwe/steps.h"

namespace jax_he::cuda {
namespace {

// out = NTT(out) + in / divisor
struct QuotientJob {
  Primes primes;
  i64 items;
  Conversion terms;
  int first_target;  // of `terms`, for the first of these rows
  Rows in, out;

  __device__ u64 reciprocal(int limb) const {
    const Conversion::Target& target = terms.target(first_target + limb);
    return fold(montgomery_reduce(target.own, target.q, target.inverse), target.q);
  }
};

template <class A, class S>
__global__ void __launch_bounds__(1 << S::kLogBlock, S::kMinBlocks)
    quotient_kernel(const __grid_constant__ QuotientJob job, bool followed) {
  if constexpr (kCompiled<S>) {
    await_earlier_kernels(followed);
    const int limb = blockIdx.y;
    Ntt<A, S> ntt(job.primes.basis, limb);
    const A& arithmetic = ntt.arithmetic;
    typename A::Value v[S::kValues];
    const auto load = [&] {
      ntt.template load<S::kCoefficients>(job.out.at(ntt.number(), limb),
                                          [&](int i, u64 x) { v[i] = arithmetic.from_residue(x); });
      ntt.prefetch_for_later(job.in.at(ntt.number(), limb));
    };
    ntt.forward_after(load, v);
    ntt.template exchange<S::kLast, S::kSpectrum>(v);

    const auto reciprocal = A::twiddle(job.reciprocal(limb), job.primes.limb(limb));
    u64 words[S::kValues];
    ntt.template load<S::kSpectrum, 4>(job.in.at(ntt.number(), limb), [&](int i, u64 x) {
      const u64 part =
          arithmetic.finish_scaled(arithmetic.scale(arithmetic.from_residue(x), reciprocal));
      words[i] = add_mod(arithmetic.finish_forward(v[i]), part, arithmetic.q);
    });
    ntt.template store<S::kSpectrum>(job.out.at(ntt.number(), limb),
                                     [&](int i) { return words[i]; });
  }
}

template <class A>
bool fused_quotient(const Launcher& launcher, const QuotientJob& job) {
  const auto attempt = [&](auto shape) {
    using S = decltype(shape);
    const Geometry geometry = team_geometry<u64, S>(job.items, job.primes.count);
    if (!fits<quotient_kernel<A, S>>(launcher, geometry)) return false;
    count_path(Path::kFusedModDown);
    launch<quotient_kernel<A, S>>(launcher, geometry, job);
    return true;
  };
  return with_shape<A, Kernel::kModDown, kMaxNttFormLogDegree>(job.primes.basis.log_degree,
                                                               attempt);
}

void composed_quotient(const Launcher& launcher, const QuotientJob& job) {
  count_path(Path::kComposedModDown);
  transform(launcher, forward_job(job.primes, job.items, job.out, job.out));
  for_each(launcher, job.items, job.primes.count, job.primes.basis.log_degree - 1,
           [=] __device__(i64 item, int limb, u32 place) {
             const Conversion::Target& target = job.terms.target(job.first_target + limb);
             const Pair<u64> x = job.in.at<Pair<u64>>(item, limb)[place];
             Pair<u64>& out = job.out.at<Pair<u64>>(item, limb)[place];
             Pair<u64> sum = out;
             for (int k = 0; k < 2; ++k) {
               const u64 part =
                   montgomery_reduce(u128(x.words[k]) * target.own, target.q, target.inverse);
               sum.words[k] = add_mod(sum.words[k], fold(part, target.q), target.q);
             }
             out = sum;
           });
}

void add_quotient(const Launcher& launcher, const QuotientJob& job) {
  const int log_degree = job.primes.basis.log_degree;
  if (launcher.avoid & kAvoidFusion ||
      wants_split<Mixed>(launcher, job.items * job.primes.count, log_degree))
    return composed_quotient(launcher, job);
  for_runs(job.primes, [&](int limb, const Primes& run) {
    const QuotientJob part{
        run, job.items, job.terms, limb, job.in.from_limb(limb), job.out.from_limb(limb)};
    if (!(run.basis.is_wide(0) ? fused_quotient<Wide60> : fused_quotient<Float50>)(launcher, part))
      composed_quotient(launcher, part);
  });
}

}  // namespace

void divide(const Launcher& launcher, const Basis& basis, const Division& division, i64 items,
            const Rows& in, const Rows& dropped, const Rows& out) {
  const int kept = division.kept(), log_degree = basis.log_degree;
  const Primes primes{
      .basis = basis.from(kept), .count = division.dropped(), .leading = division.rescale};
  transform(launcher, inverse_job(primes, items, in.from_limb(kept), dropped));
  if (division.last.table)
    convert(launcher, {.log_degree = log_degree,
                       .items = items,
                       .conversion = division.last,
                       .sources = division.special,
                       .in = dropped.from_limb(1),
                       .out = dropped,
                       .own = dropped});
  convert_digits(launcher, {.log_degree = log_degree,
                            .items = items,
                            .conversion = division.terms,
                            .limbs = division.dropped(),
                            .in = dropped,
                            .out = out});
  add_quotient(launcher, {.primes = leading(basis, kept),
                          .items = items,
                          .terms = division.terms,
                          .in = in,
                          .out = out});
}

void run(const NttModDown& work, Stream stream) {
  const Launcher launcher(work, stream);
  const Division& division = work.division;
  const i64 row = row_bytes(work.basis);
  const Rows in = rows_of(work.in, 1, division.limbs + division.special, row);
  const Rows out = rows_of(work.out, 1, division.kept(), row);
  for_chunks(work.batch, work.scratch, division.dropped(), work.basis,
             [&](i64 first, i64 elements, Arena arena) {
               divide(launcher, work.basis, division, elements, in.from_element(first),
                      arena.take(1, division.dropped()), out.from_element(first));
             });
}

}  // namespace jax_he::cuda
