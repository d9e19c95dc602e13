// Key switching and ModDown, from NTT form to NTT form.
#include "cpu/key_switch.h"
#include "cpu/permuted.h"

namespace jax_he::cpu {
namespace {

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

// The steps that both key switches share. `target` numbers the working primes.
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

  // ModUp of all the other digits to one prime.
  void raise(Rows<const u64> coefficients, int target, Rows<u64> digits) const {
    for (int d = 0; d < work_.switching.dnum(); ++d)
      if (d != own_digit(target)) switcher_.mod_up(coefficients, d, target, digits[d]);
  }

  // Adds P times a tile of prime j to `sum`.
  void add_times_special(int j, const u64* tile, u64* sum, i64 count) const {
    const Limb& limb = basis_.limbs[j];
    const u64 factor = reduce(u128(work_.special_product[j]) << 64, limb);
    Combination product(limb.q, limb.inverse, 1, &tile, &factor);
    product.addend = sum;
    kernels_.of(basis_, j).combine(product, sum, count);
  }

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

 private:
  const NttKeyWork& work_;
  const Basis& basis_;
  const Kernels& kernels_;
  const KeySwitcher switcher_;
};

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

// ModUp and the key product go one working prime at a time, so that its digits and twiddles stay in
// cache.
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
    const Rows<u64> coefficients = switched.from(limbs);
    const Rows<const u64> key{work.switching.key.at(element), degree};
    team.for_each(limbs, transform, [&](int j, int) {
      for (i64 begin = 0; begin < degree; begin += tile) {
        u64* to = switched[j] + begin;
        const u64* from = input_tile(work, kernels, element, last_poly, j, begin, tile, to);
        if (from != to) std::copy_n(from, tile, to);
      }
      kernels.of(basis, j).inverse({basis, j}, switched[j], coefficients[j]);
    });

    team.for_each(working, dnum * transform, [&](int target, int worker) {
      const int j = switcher.prime_index(target), own = switcher.own_digit(target);
      const Rows<u64> digits = coefficients.from(limbs + worker * dnum);
      switcher.raise(coefficients, target, digits);
      const u64 *digit_tiles[kMaxChainLimbs], *key_tiles[kMaxChainLimbs];
      alignas(64) u64 buffer[kTile];
      for (i64 begin = 0; begin < degree; begin += tile)
        for (int half = 0; half < 2; ++half) {
          for (int d = 0; d < dnum; ++d) {
            digit_tiles[d] = (d == own ? switched[j] : digits[d]) + begin;
            key_tiles[d] = key[(2 * d + half) * basis.count + j] + begin;
          }
          u64* sum = sums[half * working + target] + begin;
          switcher.dot(j, digit_tiles, key_tiles, dnum, sum, tile);
          if (own < 0 || half == last_poly) continue;
          const u64* other = input_tile(work, kernels, element, half, j, begin, tile, buffer);
          switcher.add_times_special(j, other, sum, tile);
        }
    });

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

void run(const HoistedProducts& work, const Workers& workers) {
  const Basis& basis = work.basis;
  const Kernels& kernels = kernels_for(work, basis.log_degree);
  const NttSwitcher switcher(work);
  const int limbs = work.switching.limbs, working = work.switching.working_limbs();
  const int dnum = work.switching.dnum();
  const i64 degree = basis.degree(), tile = std::min(kTile, degree);
  const i64 transform = transform_cost(basis.log_degree);
  const i64 prime_cost = dnum * (transform + 4 * work.count * degree);

  const auto switch_element = [&](i64 element, u64* slot, const Team& team) {
    const Rows<const u64> first{work.in.at(element), degree}, second = first.from(limbs);
    const Rows<u64> coefficients{slot, degree};
    team.for_each(limbs, transform, [&](int j, int) {
      kernels.of(basis, j).inverse({basis, j}, second[j], coefficients[j]);
    });

    team.for_each(working, prime_cost, [&](int target, int worker) {
      const int j = switcher.prime_index(target), own = switcher.own_digit(target);
      const Rows<u64> digits = coefficients.from(limbs + worker * dnum);
      switcher.raise(coefficients, target, digits);
      if (own >= 0) std::copy_n(second[j], degree, digits[own]);
      for (int k = 0; k < work.count; ++k) {
        const u32 galois = (work.elements[k] | 1) % (2 * degree);
        const u64* key = work.switching.key.at(element) + work.key_offsets[k] / i64(sizeof(u64));
        const i64 row = (element * work.count + k) * 2 * working + target;
        const Rows<u64> sums{work.out + row * degree, working * degree};
        permuted_key_product(kernels, basis, j, galois, digits, dnum,
                             {key + j * degree, basis.count * degree}, sums);
        for (i64 begin = 0; own >= 0 && begin < degree; begin += tile) {
          alignas(64) u64 moved[kTile];
          TileSource(begin, tile, galois, basis.log_degree).gather(first[j], moved);
          switcher.add_times_special(j, moved, sums[0] + begin, tile);
        }
      }
    });
  };
  Team(workers).for_each_element(work.batch, working * prime_cost, work.scratch,
                                 HoistedProducts::scratch_rows(limbs, work.switching.special),
                                 basis.log_degree, switch_element);
}

}  // namespace jax_he::cpu
