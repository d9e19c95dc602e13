// Several automorphisms of one ciphertext, from one ModUp of its second polynomial.
#include "cpu/key_switch.h"
#include "cpu/permuted.h"

namespace jax_he::cpu {

void permuted_key_product(const Kernels& kernels, const Basis& basis, int j, u32 element,
                          Rows<const u64> digits, int dnum, Rows<const u64> key, Rows<u64> sums) {
  constexpr int kGroup = 8;  // digits permuted and summed at once
  const Limb& limb = basis.limbs[j];
  const i64 tile = std::min(kTile, basis.degree());
  alignas(64) u64 moved[kGroup][kTile], part[kTile];
  const u64 *left[kGroup], *right[kGroup];
  for (i64 begin = 0; begin < basis.degree(); begin += tile) {
    const TileSource source(begin, tile, element, basis.log_degree);
    for (int first = 0; first < dnum; first += kGroup) {
      const int terms = std::min(kGroup, dnum - first);
      for (int d = 0; d < terms; ++d)
        source.gather(digits[first + d], moved[d]), left[d] = moved[d];
      for (int half = 0; half < 2; ++half) {
        for (int d = 0; d < terms; ++d) right[d] = key[2 * (first + d) + half] + begin;
        u64* sum = sums[half] + begin;
        kernels.of(basis, j).dot(limb, left, right, terms, first ? part : sum, tile);
        if (first) kernels.add(limb.q, sum, part, sum, tile);
      }
    }
  }
}

void run(const HoistedSwitch& work, const Workers& workers) {
  const Basis& basis = work.basis;
  const SwitchingKey& switching = work.switching;
  const KeySwitcher switcher(work, basis, switching);
  const Kernels& kernels = kernels_for(work, basis.log_degree);
  const int limbs = switching.limbs, working = switching.working_limbs();
  const int dnum = switching.dnum();
  const i64 degree = basis.degree(), poly = limbs * degree;
  const i64 transform = transform_cost(basis.log_degree);

  const auto switch_element = [&](i64 element, u64* slot, const Team& team) {
    const u64* in = work.in.at(element);
    const Rows<u64> sums{slot, degree}, digits = sums.from(2 * working);
    team.for_each(working * dnum, transform, [&](int row, int) {
      const int target = row / dnum;
      switcher.mod_up({in + poly, degree}, row % dnum, target, digits[row]);
    });

    for (int k = 0; k < work.count; ++k) {
      const u32 galois = (work.elements[k] | 1) % (2 * degree);
      const u64* key = switching.key.at(element) + work.key_offsets[k] / i64(sizeof(u64));
      u64* out = work.out + (element * work.count + k) * 2 * poly;
      team.for_each(working, 3 * transform, [&](int target, int) {
        const int j = switcher.prime_index(target);
        const Prime prime(basis, j);
        const Rows<u64> pair{sums[target], working * degree};
        permuted_key_product(kernels, basis, j, galois, digits.from(target * dnum), dnum,
                             {key + j * degree, basis.count * degree}, pair);
        for (u64* sum : {pair[0], pair[1]}) kernels.of(basis).inverse(prime, sum, sum);
        if (target < limbs)
          kernels.of(basis).automorphism(prime.limb.q, galois, basis.log_degree,
                                         in + target * degree, out + target * degree);
      });
      switcher.mod_down(sums, {out, nullptr}, out, team);
    }
  };
  Team(workers).for_each_element(work.batch, working * (dnum + 3 * work.count) * transform,
                                 work.scratch,
                                 HoistedSwitch::scratch_rows(limbs, switching.special, work.count),
                                 basis.log_degree, switch_element);
}

}  // namespace jax_he::cpu
