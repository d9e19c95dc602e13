// The terms of a ModDown in NTT form: what the dropped rows' coefficients add to each kept prime's
// quotient. instances/ntt_mod_down.cu has the other steps.
#include "cuda/elementwise.cuh"
#include "cuda/rlwe/steps.h"

namespace jax_he::cuda {
namespace {

// Divides the last prime's residues x by the special primes, whose rows follow `column`.
__device__ Pair<u64> divide_last(const Conversion& last, const u64* column, int log_degree) {
  const Conversion::Target target = last.target(0);
  const Pair<u64> x = pair_at(column);
  u128 sums[2];
  for (int w = 0; w < 2; ++w) sums[w] = u128(x.words[w]) * target.own + target.bias;
#pragma unroll 4
  for (int i = 0; i < last.sources; ++i) {
    const Pair<u64> y = pair_at(column + (i64(i + 1) << log_degree));
    for (int w = 0; w < 2; ++w)
      sums[w] += u128(scale_source(y.words[w], last.source(i))) * last.matrix_row(0)[i];
  }
  return {finish_target(sums[0], target), finish_target(sums[1], target)};
}

// Both conversions in one kernel, for one or two dropped primes. The tensor cores would spend more
// on their matrix and on splitting words than these few products cost.
void terms_of_few(const Launcher& launcher, const TermsJob& job) {
  constexpr int kTargets = 8;  // for each thread
  for_each(launcher, job.items, (job.count - 1) / kTargets + 1, job.log_degree - 1,
           [=] __device__(i64 item, int group, u32 place) {
             const Conversion &last = job.division.last, &terms = job.division.terms;
             const bool two = terms.sources == 2;
             const u64* in = job.dropped.at(item, 0) + 2 * place;
             Pair<u64> first = last.table ? divide_last(last, in, job.log_degree) : pair_at(in);
             Pair<u64> second = two ? pair_at(in + (i64{1} << job.log_degree)) : Pair<u64>{};
             for (int w = 0; w < 2; ++w) {
               first.words[w] = scale_source(first.words[w], terms.source(0));
               if (two) second.words[w] = scale_source(second.words[w], terms.source(1));
             }
             u64* const out = job.out.at(item, 0) + 2 * place;
             for (int j = group * kTargets; j < min(job.count, (group + 1) * kTargets); ++j) {
               const Conversion::Target target = terms.target(job.first + j);
               const u64* factors = terms.matrix_row(job.first + j);
               const u64 a = factors[0], b = two ? factors[1] : 0;
               Pair<u64> result;
               // The terms total less than 2^61, so the reduction leaves less than twice the prime.
               for (int w = 0; w < 2; ++w) {
                 const u128 sum =
                     u128(first.words[w]) * a + u128(second.words[w]) * b + target.bias;
                 result.words[w] = fold(montgomery_reduce(sum, target.q, target.inverse), target.q);
               }
               pair_at(out + (i64(j) << job.log_degree)) = result;
             }
           });
}

void terms_of_many(const Launcher& launcher, const TermsJob& job) {
  if (job.division.last.table)
    for_each(launcher, job.items, 1, job.log_degree - 1, [=] __device__(i64 item, int, u32 place) {
      u64* const column = job.dropped.at(item, 0) + 2 * place;
      pair_at(column) = divide_last(job.division.last, column, job.log_degree);
    });
  convert_digits(launcher, {.log_degree = job.log_degree,
                            .items = job.items,
                            .conversion = job.division.terms,
                            .limbs = job.division.dropped(),
                            .in = job.dropped,
                            .out = job.out});
}

}  // namespace

void division_terms(const Launcher& launcher, const TermsJob& job) {
  (job.division.dropped() <= 2 ? terms_of_few : terms_of_many)(launcher, job);
}

}  // namespace jax_he::cuda
