// Key switching and ModDown, from NTT form to NTT form.
#include "cpu/ntt_switch.h"

#include "cpu/permuted.h"

namespace jax_he::cpu {
namespace {

// Polynomial number `poly` of what one element switches: of the product, of the permuted pair, or
// of x itself. Gives `count` of its residues modulo prime j, computed into `buffer` if need be.
const u64* input_tile(const NttSwitch& work, const Kernels& kernels, i64 element, int poly, int j,
                      i64 begin, i64 count, u64* buffer) {
  const Basis& basis = work.basis;
  const i64 stride = work.switching.limbs * basis.degree();
  const Rows<const u64> x{work.x.at(element) + j * basis.degree(), stride};
  if (work.element) {
    TileSource(begin, count, work.element, basis.log_degree).gather(x[poly], buffer);
    return buffer;
  }
  if (!work.multiplies) return x[poly] + begin;
  const Rows<const u64> y{work.y.at(element) + j * basis.degree(), stride};
  const u64* left[] = {x[poly / 2] + begin, x[1] + begin};
  const u64* right[] = {y[poly > 0] + begin, y[0] + begin};
  kernels.of(basis, j).dot(basis.limbs[j], left, right, poly == 1 ? 2 : 1, buffer, count);
  return buffer;
}

}  // namespace

void run(const NttModDown& work, const Workers& workers) {
  const Division& division = work.division;
  const Divider divider(work, work.basis, division);
  const i64 degree = work.basis.degree();
  const auto divide = [&](i64 element, u64* slot, const Team& team) {
    divider.apply({work.in.at(element), degree}, {slot, degree},
                  {work.out + element * division.kept() * degree, degree}, team);
  };
  Team(workers).for_each_element(work.batch, divider.cost(), work.scratch,
                                 NttModDown::scratch_rows(division.dropped()),
                                 work.basis.log_degree, divide);
}

void run(const NttSwitch& work, const Workers& workers) {
  const Basis& basis = work.basis;
  const Kernels& kernels = kernels_for(work, basis.log_degree);
  const NttSwitcher switcher(work);
  const Divider divider(work, basis, work.division);
  const int limbs = work.switching.limbs, working = work.switching.working_limbs();
  const int dnum = work.switching.dnum(), kept = work.division.kept();
  const int last_poly = work.element ? 1 : 2;
  const i64 degree = basis.degree(), tile = std::min(kTile, degree);
  const i64 transform = transform_cost(basis.log_degree);

  const auto switch_element = [&](i64 element, u64* slot, const Team& team) {
    const Rows<u64> sums{slot, degree}, switched = sums.from(2 * working);
    team.for_each(limbs, degree, [&](int j, int) {
      for (i64 begin = 0; begin < degree; begin += tile) {
        u64* to = switched[j] + begin;
        const u64* from = input_tile(work, kernels, element, last_poly, j, begin, tile, to);
        if (from != to) std::copy_n(from, tile, to);
      }
    });

    const auto add_other = [&](int half, int target, i64 begin, u64* sum) {
      if (target >= limbs || half == last_poly) return;
      alignas(64) u64 buffer[kTile];
      const u64* other = input_tile(work, kernels, element, half, target, begin, tile, buffer);
      switcher.add_times_special(target, other, sum, tile);
    };
    switcher.key_product(element, switched, switched.from(limbs), sums, team, add_other);

    for (int half = 0; half < 2; ++half) {
      const Rows<u64> sum = sums.from(half * working);
      divider.apply(sum, sum.from(kept), {work.out + (2 * element + half) * kept * degree, degree},
                    team);
    }
  };
  Team(workers).for_each_element(work.batch, working * (dnum + 3) * transform, work.scratch,
                                 NttSwitch::scratch_rows(limbs, work.switching.special),
                                 basis.log_degree, switch_element);
}

}  // namespace jax_he::cpu
