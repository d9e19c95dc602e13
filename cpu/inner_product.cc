#include "cpu/kernels.h"
#include "cpu/team.h"

namespace jax_he::cpu {
namespace {

// Terms summed at once. More would be too many streams for the prefetcher, and would evict each
// other from the cache, since rows lie a power of two apart.
constexpr int kGroup = 8;

}  // namespace

void run(const InnerProduct& work, const Workers& workers) {
  const Basis& basis = work.basis;
  const Kernels& kernels = kernels_for(work, basis.log_degree);
  const i64 degree = basis.degree(), poly = work.limbs * degree;
  const i64 tile = std::min(kTile, degree);
  const int size = work.a_size + work.b_size - 1;

  const auto sum_row = [&](i64 index, int) {
    // Neighbouring calls take the same limb, so an operand that the batch shares stays in cache.
    const i64 element = index % work.batch, j = index / work.batch;
    const Limb& limb = basis.limbs[j];
    const u64 *a = work.a.at(element) + j * degree, *b = work.b.at(element);
    u64* out = work.out + element * size * poly + j * degree;

    alignas(64) u64 part[kTile], runs[kGroup][kTile];
    // With runs, both polynomials take the same tile of b, so it is expanded for the first.
    const auto b_tile = [&](i64 k, int s, i64 begin, bool is_new) -> const u64* {
      const u64* row = b + (((k * work.b_size + s) * poly + j * degree) >> work.log_run);
      if (!work.log_run) return row + begin;
      u64* expanded = runs[k % kGroup];
      const i64 run = std::min(tile, i64{1} << work.log_run);
      for (i64 i = 0; is_new && i < tile; i += run)
        std::fill_n(expanded + i, run, row[(begin + i) >> work.log_run]);
      return expanded;
    };
    const u64 *left[2 * kGroup], *right[2 * kGroup];
    for (i64 first = 0; first < work.terms; first += kGroup)
      for (i64 begin = 0; begin < degree; begin += tile)
        for (int p = 0; p < size; ++p) {
          int count = 0;
          for (i64 k = first; k < std::min<i64>(first + kGroup, work.terms); ++k)
            for (int s = std::max(0, p + 1 - work.a_size); s <= p && s < work.b_size; ++s) {
              left[count] = a + (k * work.a_size + p - s) * poly + begin;
              right[count++] = b_tile(k, s, begin, p == 0);
            }
          u64* sum = out + p * poly + begin;
          kernels.of(basis, j).dot(limb, left, right, count, first ? part : sum, tile);
          if (first) kernels.add(limb.q, sum, part, sum, tile);
        }
  };
  Team(workers).for_each(work.batch * work.limbs, degree * size * work.terms, sum_row);
}

}  // namespace jax_he::cpu
