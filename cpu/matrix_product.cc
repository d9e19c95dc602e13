#include "cpu/kernels.h"
#include "cpu/team.h"

namespace jax_he::cpu {
namespace {

// Every output reads this many input tiles. In the operand they lie a power of two apart, and would
// evict each other from the cache, so they are copied side by side first.
constexpr int kGroup = 16;

}  // namespace

void run(const MatrixProduct& work, const Workers& workers) {
  const Basis& basis = work.basis;
  const Kernels& kernels = kernels_for(work, basis.log_degree);
  const i64 rows_each = work.polys * work.limbs, stride = rows_each * basis.degree();

  const auto multiply_tile = [&](i64 index, i64 begin, i64 count) {
    const i64 element = index / rows_each, row = index % rows_each, j = row % work.limbs;
    const i64 offset = row * basis.degree() + begin;
    const Limb& limb = basis.limbs[j];
    const u64* in = work.in.at(element) + offset;
    const u64* weights = work.weights.at(element) + j;

    alignas(64) u64 group[kGroup][kTile];
    const u64* rows[kGroup];
    u64 factors[kGroup];
    for (i64 first = 0; first < work.inputs; first += kGroup) {
      const int terms = std::min<i64>(kGroup, work.inputs - first);
      for (int k = 0; k < terms; ++k) {
        std::copy_n(in + (first + k) * stride, count, group[k]);
        rows[k] = group[k];
      }
      for (i64 m = 0; m < work.outputs; ++m) {
        for (int k = 0; k < terms; ++k)
          factors[k] =
              reduce(u128(weights[(m * work.inputs + first + k) * work.limbs]) << 64, limb);
        u64* out = work.out + (element * work.outputs + m) * stride + offset;
        Combination sum(limb.q, limb.inverse, terms, rows, factors);
        if (first) sum.addend = out;
        kernels.of(basis, j).combine(sum, out, count);
      }
    }
  };
  Team(workers).for_each_tile(work.batch * rows_each, basis.log_degree, work.outputs * work.inputs,
                              multiply_tile);
}

}  // namespace jax_he::cpu
