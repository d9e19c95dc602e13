// Pairs times constants, plus a constant, at the speed of memory.
#include "cuda/elementwise.cuh"
#include "cuda/ring/steps.h"

namespace jax_he::cuda {
namespace {

// A thread takes up to 2^kLogTurns pairs of coefficients in one half of a row, of both polynomials.
// That repays finding its rows, which may be broadcast.
constexpr int kLogTurns = 2;

template <int kTerms>
struct AffineJob {
  Primes primes;
  Rows weights, in[kTerms], out;
  int log_places;  // threads for half a row

  __device__ void operator()(i64 item, int limb, u32 place) const {
    const Limb& modulus = primes.limb(limb);
    const i64 element = item / 2, poly = out.poly_stride / sizeof(u64);
    const u32 half = item % 2, count = primes.basis.degree() / 2;
    const u64 *weight = weights.at(element, 0, limb) + half, *rows[kTerms];
    u64 factors[1 + kTerms];
    for (int k = 0; k <= kTerms; ++k) factors[k] = weight[2 * k * primes.count];
    for (int k = 0; k < kTerms; ++k) rows[k] = in[k].at(element, 0, limb);
    u64* const result = out.at(element, 0, limb);

#pragma unroll 1
    for (u32 i = half * count + 2 * place; i < (half + 1) * count; i += 2 << log_places) {
      u64 x[2][kTerms][2];
      for (int p = 0; p < 2; ++p)
        for (int k = 0; k < kTerms; ++k) load_once(rows[k] + p * poly + i, x[p][k]);
      for (int p = 0; p < 2; ++p) {
        Pair<u64> residues;
        for (int w = 0; w < 2; ++w) {
          u128 sum = p ? 0 : factors[0];
          for (int k = 0; k < kTerms; ++k) sum += u128(x[p][k][w]) * factors[1 + k];
          residues.words[w] = reduce(sum, modulus);
        }
        pair_at(result + p * poly + i) = residues;
      }
    }
  }
};

template <int kTerms>
void launch_affine(const Affine& work, Stream stream) {
  const i64 row = row_bytes(work.basis);
  const int log_pairs = work.basis.log_degree - 2;
  AffineJob<kTerms> job{.primes = leading(work.basis, work.limbs),
                        .weights = rows_of(work.weights, 1 + kTerms, work.limbs, 2 * sizeof(u64)),
                        .out = rows_of(work.out, 2, work.limbs, row),
                        .log_places = log_pairs - least(log_pairs, kLogTurns)};
  for (int k = 0; k < kTerms; ++k) job.in[k] = rows_of(work.in[k], 2, work.limbs, row);
  for_each({work, stream}, 2 * work.batch, work.limbs, job.log_places, job);
}

}  // namespace

void run(const Affine& work, Stream stream) {
  (work.terms == 1 ? launch_affine<1> : launch_affine<2>)(work, stream);
}

}  // namespace jax_he::cuda
