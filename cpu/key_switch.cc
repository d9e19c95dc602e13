#include "cpu/key_switch.h"

namespace jax_he::cpu {

KeySwitcher::KeySwitcher(const Work& work, const Basis& basis, const SwitchingKey& switching)
    : work_(work),
      basis_(basis),
      switching_(switching),
      kernels_(kernels_for(work, basis.log_degree)) {}

// ModUp of one gadget digit to working prime number `target`, in NTT form. There is nothing to
// convert if that prime is one of the digit's own, or if the digit is a single residue within the
// [0, 4q) that the transform takes.
void KeySwitcher::mod_up(Rows<const u64> poly, int digit, int target, u64* out) const {
  const int special = switching_.special, j = prime_index(target);
  const Prime prime(basis_, j);
  const auto forward = kernels_.of(basis_, j).forward;
  if (target < switching_.limbs && target / special == digit)
    return forward(prime, poly[target], out);
  if (special == 1 && basis_.limbs[digit].q <= 4 * prime.limb.q)
    return forward(prime, poly[digit], out);
  Converter(work_, basis_.log_degree, switching_.mod_up[digit])
      .apply_for_target(target, poly.from(digit * special), out, basis_.degree());
  forward(prime, out, out);
}

// 1. ModUp of each digit, into NTT form.
// 2. The key product, and the inverse transforms of its two sums.
// 3. ModDown.
// Steps 1 and 2 go one working prime at a time, so that its digits and twiddles stay in cache.
void KeySwitcher::apply(i64 element, const u64* poly, const u64* const (&addends)[2], u64* out,
                        u64* scratch, const Team& team) const {
  const int working = switching_.working_limbs(), dnum = switching_.dnum();
  const i64 degree = basis_.degree(), tile = std::min(kTile, degree);
  const Rows<const u64> key{switching_.key.at(element), degree};
  const Rows<u64> sums{scratch, degree};

  team.for_each(working, prime_cost(), [&](int target, int worker) {
    const int j = prime_index(target);
    const Prime prime(basis_, j);
    const Rows<u64> digits = sums.from(2 * working + worker * dnum);
    for (int d = 0; d < dnum; ++d) mod_up({poly, degree}, d, target, digits[d]);

    const u64 *digit_tiles[kMaxLimbs], *key_tiles[kMaxLimbs];
    for (i64 begin = 0; begin < degree; begin += tile)
      for (int half = 0; half < 2; ++half) {
        for (int d = 0; d < dnum; ++d) {
          digit_tiles[d] = digits[d] + begin;
          key_tiles[d] = key[(2 * d + half) * basis_.count + j] + begin;
        }
        u64* sum = sums[half * working + target] + begin;
        kernels_.of(basis_).dot(prime.limb, digit_tiles, key_tiles, dnum, sum, tile);
      }
    for (u64* sum : {sums[target], sums[working + target]})
      kernels_.of(basis_).inverse(prime, sum, sum);
  });
  mod_down(sums, addends, out, team);
}

// Divides two sums, each with a row for every working prime, by the special primes.
void KeySwitcher::mod_down(Rows<u64> sums, const u64* const (&addends)[2], u64* out,
                           const Team& team) const {
  const int limbs = switching_.limbs, working = switching_.working_limbs();
  const i64 degree = basis_.degree();
  const Converter divide(work_, basis_.log_degree, switching_.mod_down);
  team.for_each_tile(2, basis_.log_degree, divide.cost(), [&](int half, i64 begin, i64 count) {
    const Rows<const u64> sum = sums.from(half * working, begin);
    const Rows<const u64> addend{addends[half] ? addends[half] + begin : nullptr, degree};
    divide.apply({/*sources=*/sum.from(limbs), /*own=*/sum, addend},
                 {out + half * limbs * degree + begin, degree}, count);
  });
}

void run(const KeySwitch& work, const Workers& workers) {
  const Basis& basis = work.basis;
  const KeySwitcher switcher(work, basis, work.switching);
  const RowKernels<u64>& kernels = kernels_for(work, basis.log_degree).of(basis);
  const int limbs = work.switching.limbs;
  const i64 degree = basis.degree(), poly = limbs * degree;

  const auto switch_element = [&](i64 element, u64* slot, const Team& team) {
    const u64* in = work.in.at(element);
    u64* out = work.out + element * 2 * poly;
    if (!work.element)
      return switcher.apply(element, in + 2 * poly, {in, in + poly}, out, slot, team);
    team.for_each(2 * limbs, 2 * degree, [&](int row, int) {
      kernels.automorphism(basis.limbs[row % limbs].q, work.element, basis.log_degree,
                           in + row * degree, out + row * degree);
    });
    switcher.apply(element, out + poly, {out, nullptr}, out, slot, team);
  };
  Team(workers).for_each_element(work.batch, switcher.cost(), work.scratch,
                                 KeySwitch::scratch_rows(limbs, work.switching.special),
                                 basis.log_degree, switch_element);
}

}  // namespace jax_he::cpu
