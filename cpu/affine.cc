#include "cpu/kernels.h"
#include "cpu/team.h"

namespace jax_he::cpu {

void run(const Affine& work, const Workers& workers) {
  const Basis& basis = work.basis;
  const Kernels& kernels = kernels_for(work, basis.log_degree - 1);
  const i64 count = basis.degree() / 2, poly = work.limbs * basis.degree();

  const auto combine_half = [&](i64 index, int) {
    // Neighbouring calls take the same rows, so an operand that the batch shares stays in cache.
    const i64 element = index % work.batch, half = index / work.batch, j = half / 2;
    const Limb& limb = basis.limbs[j];
    u64 factors[1 + Affine::kMaxTerms];  // times 2^64, which a Combination divides by
    for (int k = 0; k <= work.terms; ++k)
      factors[k] = reduce(u128(work.weights.at(element)[2 * k * work.limbs + half]) << 64, limb);
    for (int p = 0; p < 2; ++p) {
      const i64 begin = p * poly + half * count;
      const u64* rows[Affine::kMaxTerms];
      for (int k = 0; k < work.terms; ++k) rows[k] = work.in[k].at(element) + begin;
      Combination sum(limb.q, limb.inverse, work.terms, rows, factors + 1);
      sum.bias = p ? 0 : factors[0];
      kernels.of(basis, j).combine(sum, work.out + element * 2 * poly + begin, count);
    }
  };
  Team(workers).for_each(work.batch * work.limbs * 2, basis.degree() * work.terms, combine_half);
}

}  // namespace jax_he::cpu
