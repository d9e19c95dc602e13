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
  // Optional, in floats: the coefficients of the one dropped prime. A term is then that remainder,
  // centred, times -1 / divisor. So the kernel transforms the remainders, and needs no terms.
  Rows remainders;
  bool wide_remainders;

  __device__ u64 reciprocal(int limb) const {
    const Conversion::Target& target = terms.target(first_target + limb);
    return fold(montgomery_reduce(target.own, target.q, target.inverse), target.q);
  }
};

// Turns remainders, loaded as if they were residues, into centred ones of at most 1 + 2^-14.
template <int kCount>
__device__ void centre(const Float50& arithmetic, const QuotientJob& job, double (&v)[kCount]) {
  const Conversion::Source source = job.terms.source(0);
  const auto shifted = [&](double x) {
    return add_mod(arithmetic.to_bits(x), source.offset, source.q);
  };
  if (job.wide_remainders) {
    const double offset = arithmetic.from_wide(source.offset);
#pragma unroll
    for (double& x : v) x = arithmetic.from_wide(shifted(x)) - offset;
  } else {
#pragma unroll
    for (double& x : v) x = arithmetic.from_bits(shifted(x)) - arithmetic.from_bits(source.offset);
  }
}

// kDirect says whether the job has remainders.
template <class A, class S, bool kDirect>
__global__ void __launch_bounds__(1 << S::kLogBlock, S::kMinBlocks)
    quotient_kernel(const __grid_constant__ QuotientJob job, bool followed) {
  if constexpr (kCompiled<S>) {
    await_earlier_kernels(followed);
    const int limb = blockIdx.y;
    Ntt<A, S> ntt(job.primes.basis, limb);
    const A& arithmetic = ntt.arithmetic;
    typename A::Value v[S::kValues];
    const auto load = [&] {
      const u64* row =
          kDirect ? job.remainders.at(ntt.number(), 0) : job.out.at(ntt.number(), limb);
      ntt.template load<S::kCoefficients>(row,
                                          [&](int i, u64 x) { v[i] = arithmetic.from_residue(x); });
      ntt.prefetch_for_later(job.in.at(ntt.number(), limb));
      if constexpr (kDirect) centre(arithmetic, job, v);
    };
    ntt.forward_after(load, v);
    ntt.template exchange<S::kLast, S::kSpectrum>(v);

    const auto reciprocal = A::twiddle(job.reciprocal(limb), job.primes.limb(limb));
    u64 words[S::kValues];
    ntt.template load<S::kSpectrum, 4>(job.in.at(ntt.number(), limb), [&](int i, u64 x) {
      const auto own = arithmetic.from_residue(x);
      if constexpr (kDirect) {
        words[i] =
            arithmetic.finish_scaled(arithmetic.scale(own - arithmetic.reduce(v[i]), reciprocal));
      } else {
        const u64 part = arithmetic.finish_scaled(arithmetic.scale(own, reciprocal));
        words[i] = add_mod(arithmetic.finish_forward(v[i]), part, arithmetic.q);
      }
    });
    ntt.template store<S::kSpectrum>(job.out.at(ntt.number(), limb),
                                     [&](int i) { return words[i]; });
  }
}

template <class A, bool kDirect = false>
bool fused_quotient(const Launcher& launcher, const QuotientJob& job) {
  const int log_degree = job.primes.basis.log_degree;
  const i64 rows = job.items * job.primes.count;
  if (wants_split<A>(launcher, rows, log_degree)) return false;
  const auto attempt = [&](auto shape) {
    using S = decltype(shape);
    const Geometry geometry = team_geometry<u64, S>(job.items, job.primes.count);
    if (!fits<quotient_kernel<A, S, kDirect>>(launcher, geometry)) return false;
    count_path(Path::kFusedModDown);
    launch<quotient_kernel<A, S, kDirect>>(launcher, geometry, job);
    return true;
  };
  return with_shape<A, Kernel::kModDown, kMaxNttFormLogDegree>(launcher, log_degree, rows, attempt);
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

// One run of primes. If one prime is dropped, the terms are still to be made.
void divide_run(const Launcher& launcher, QuotientJob job, const TermsJob& terms, bool drops_wide) {
  const bool wide = job.primes.basis.is_wide(0);
  if (terms.division.dropped() == 1) {
    QuotientJob direct = job;
    direct.remainders = terms.dropped, direct.wide_remainders = drops_wide;
    if (!wide && fused_quotient<Float50, true>(launcher, direct)) return;
    division_terms(launcher, terms);
  }
  if (!(wide ? fused_quotient<Wide60> : fused_quotient<Float50>)(launcher, job))
    composed_quotient(launcher, job);
}

}  // namespace

void divide(const Launcher& launcher, const Basis& basis, const Division& division, i64 items,
            const Rows& in, const Rows& dropped, const Rows& out) {
  const int kept = division.kept(), log_degree = basis.log_degree;
  const Primes gone{
      .basis = basis.from(kept), .count = division.dropped(), .leading = division.rescale};
  transform(launcher, inverse_job(gone, items, in.from_limb(kept), dropped));

  const auto terms = [&](int first, int count) {
    return TermsJob{division, log_degree, items, first, count, dropped, out.from_limb(first)};
  };
  const auto quotient = [&](int first, const Primes& primes) {
    return QuotientJob{
        primes, items, division.terms, first, in.from_limb(first), out.from_limb(first)};
  };
  const bool composes =
      launcher.avoid & kAvoidFusion || wants_split<Mixed>(launcher, items * kept, log_degree);
  if (composes || division.dropped() > 1) division_terms(launcher, terms(0, kept));
  if (composes) return composed_quotient(launcher, quotient(0, leading(basis, kept)));
  for_runs(leading(basis, kept), [&](int first, const Primes& run) {
    divide_run(launcher, quotient(first, run), terms(first, run.count),
               gone.basis.is_wide(gone[0]));
  });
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
