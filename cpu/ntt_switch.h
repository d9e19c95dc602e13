// The steps of key switching and ModDown in NTT form.
#pragma once

#include "cpu/key_switch.h"

namespace jax_he::cpu {

// Divides polynomials whose rows are in NTT form.
class Divider {
 public:
  Divider(const Work& work, const Basis& basis, const Division& division)
      : work_(work),
        basis_(basis),
        division_(division),
        kernels_(kernels_for(work, log_degree())) {}

  i64 cost() const { return (division_.limbs + division_.special) * row_cost(); }

  // `dropped` is scratch for the rows that are dropped, and may be those rows of `in`.
  void apply(Rows<const u64> in, Rows<u64> dropped, Rows<u64> out, const Team& team) const {
    const int kept = division_.kept();
    team.for_each(division_.dropped(), row_cost(), [&](int row, int) {
      const int j = row < division_.rescale ? kept : basis_.count - division_.dropped() + row;
      kernels_.of(basis_, j).inverse({basis_, j}, in[kept + row], dropped[row]);
    });

    const Converter terms(work_, log_degree(), division_.terms);
    team.for_each_tile(1, log_degree(), terms.cost(), [&](i64, i64 begin, i64 count) {
      const Rows<u64> tile = dropped.from(0, begin);
      if (division_.last.table)
        Converter(work_, log_degree(), division_.last).apply({tile.from(1), tile}, tile, count);
      terms.apply({tile}, out.from(0, begin), count);
    });

    team.for_each(kept, row_cost(), [&](int j, int) {
      const RowKernels<u64>& kernels = kernels_.of(basis_, j);
      kernels.forward({basis_, j}, out[j], out[j]);
      const Conversion::Target& target = division_.terms.target(j);
      const u64* row = in[j];
      Combination quotient(target.q, target.inverse, 1, &row, &target.own);
      quotient.addend = out[j];
      kernels.combine(quotient, out[j], basis_.degree());
    });
  }

 private:
  int log_degree() const { return basis_.log_degree; }
  i64 row_cost() const { return transform_cost(log_degree()) + 2 * basis_.degree(); }

  const Work& work_;
  const Basis& basis_;
  const Division& division_;
  const Kernels& kernels_;
};

// The steps that the key switches share. `target` numbers the working primes.
class NttSwitcher {
 public:
  explicit NttSwitcher(const NttKeyWork& work)
      : work_(work),
        basis_(work.basis),
        kernels_(kernels_for(work, basis_.log_degree)),
        switcher_(work, basis_, work.switching) {}

  int prime_index(int target) const { return switcher_.prime_index(target); }

  // The digit that holds a prime's own residues, which need no transform; -1 for a special prime.
  int own_digit(int target) const {
    return target < work_.switching.limbs ? target / work_.switching.special : -1;
  }

  // ModUp. Calls `use(target, digits)`, which costs `cost`, with all digits but the prime's own.
  // `scratch` has rows for the polynomial and for its raised digits.
  template <class Use>
  void for_each_prime(Rows<const u64> poly, Rows<u64> scratch, i64 cost, const Team& team,
                      Use use) const {
    const int limbs = work_.switching.limbs, dnum = work_.switching.dnum();
    const i64 transform = transform_cost(basis_.log_degree);
    team.for_each(limbs, transform, [&](int j, int) {
      kernels_.of(basis_, j).inverse({basis_, j}, poly[j], scratch[j]);
    });
    const auto raise = [&](int target, int worker) {
      const Rows<u64> digits = scratch.from(limbs + worker * dnum);
      for (int d = 0; d < dnum; ++d)
        if (d != own_digit(target)) switcher_.mod_up(scratch, d, target, digits[d]);
      use(target, digits);
    };
    team.for_each(work_.switching.working_limbs(), dnum * transform + cost, raise);
  }

  // Adds P times a tile of prime j to `sum`.
  void add_times_special(int j, const u64* tile, u64* sum, i64 count) const {
    const Limb& limb = basis_.limbs[j];
    const u64 factor = reduce(u128(work_.special_product[j]) << 64, limb);
    Combination product(limb.q, limb.inverse, 1, &tile, &factor);
    product.addend = sum;
    kernels_.of(basis_, j).combine(product, sum, count);
  }

  // The key product, by one working prime at a time, so that its digits and twiddles stay in cache.
  // Calls `finish(half, target, begin, sum)` on each tile of `sums`.
  template <class Finish>
  void key_product(i64 element, Rows<const u64> switched, Rows<u64> scratch, Rows<u64> sums,
                   const Team& team, Finish finish) const {
    const int dnum = work_.switching.dnum(), working = work_.switching.working_limbs();
    const Rows<const u64> key{work_.switching.key.at(element), basis_.degree()};
    const i64 tile = std::min(kTile, basis_.degree());
    for_each_prime(switched, scratch, 0, team, [&](int target, Rows<const u64> digits) {
      const int j = prime_index(target), own = own_digit(target);
      const u64 *digit_tiles[kMaxChainLimbs], *key_tiles[kMaxChainLimbs];
      for (i64 begin = 0; begin < basis_.degree(); begin += tile)
        for (int half = 0; half < 2; ++half) {
          for (int d = 0; d < dnum; ++d) {
            digit_tiles[d] = (d == own ? switched[j] : digits[d]) + begin;
            key_tiles[d] = key[(2 * d + half) * basis_.count + j] + begin;
          }
          u64* sum = sums[half * working + target] + begin;
          dot(j, digit_tiles, key_tiles, dnum, sum, tile);
          finish(half, target, begin, sum);
        }
    });
  }

 private:
  // sum_d digits[d] * key[d], for any number of digits.
  void dot(int j, const u64* const* digits, const u64* const* key, int terms, u64* sum,
           i64 count) const {
    const Limb& limb = basis_.limbs[j];
    const auto dot = kernels_.of(basis_, j).dot;
    dot(limb, digits, key, std::min(terms, kMaxLimbs), sum, count);
    if (terms <= kMaxLimbs) return;
    alignas(64) u64 rest[kTile];
    dot(limb, digits + kMaxLimbs, key + kMaxLimbs, terms - kMaxLimbs, rest, count);
    kernels_.add(limb.q, sum, rest, sum, count);
  }

  const NttKeyWork& work_;
  const Basis& basis_;
  const Kernels& kernels_;
  const KeySwitcher switcher_;
};

}  // namespace jax_he::cpu
