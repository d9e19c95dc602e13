// Rotations in NTT form whose results stay modulo QP.
#include "cpu/ntt_switch.h"
#include "cpu/permuted.h"

namespace jax_he::cpu {
namespace {

// One element's hoisted key products modulo one working prime.
class PrimeProducts {
 public:
  PrimeProducts(const HoistedProducts& work, const NttSwitcher& switcher, i64 element, int target,
                Rows<u64> digits)
      : work_(work),
        switcher_(switcher),
        kernels_(kernels_for(work, work.basis.log_degree)),
        j_(switcher.prime_index(target)),
        own_(switcher.own_digit(target)),
        pair_{work.in.at(element) + (own_ < 0 ? 0 : j_ * work.basis.degree()),
              work.switching.limbs * work.basis.degree()},
        digits_(digits),
        key_(work.switching.key.at(element) + j_ * work.basis.degree()) {}

  // `count` residues of both polynomials of product k, from `begin` on. Number -1 is the identity.
  void tile(int k, i64 begin, i64 count, Rows<u64> out) const {
    if (k < 0) {
      for (int half = 0; half < 2; ++half) {
        std::fill_n(out[half], count, 0);
        if (own_ >= 0) switcher_.add_times_special(j_, pair_[half] + begin, out[half], count);
      }
      return;
    }
    constexpr int kGroup = 8;  // digits permuted and summed at once
    const Basis& basis = work_.basis;
    const Limb& limb = basis.limbs[j_];
    const TileSource source(begin, count, (work_.elements[k] | 1) % (2 * basis.degree()),
                            basis.log_degree);
    const Rows<const u64> key{key_ + work_.key_offsets[k] / i64(sizeof(u64)) + begin,
                              basis.count * basis.degree()};
    alignas(64) u64 moved[kGroup][kTile], part[kTile];
    const u64 *left[kGroup], *right[kGroup];
    for (int first = 0; first < work_.switching.dnum(); first += kGroup) {
      const int terms = std::min(kGroup, work_.switching.dnum() - first);
      for (int d = 0; d < terms; ++d) {
        source.gather(first + d == own_ ? pair_[1] : digits_[first + d], moved[d]);
        left[d] = moved[d];
      }
      for (int half = 0; half < 2; ++half) {
        for (int d = 0; d < terms; ++d) right[d] = key[2 * (first + d) + half];
        kernels_.of(basis, j_).dot(limb, left, right, terms, first ? part : out[half], count);
        if (first) kernels_.add(limb.q, out[half], part, out[half], count);
      }
    }
    if (own_ < 0) return;
    source.gather(pair_[0], part);
    switcher_.add_times_special(j_, part, out[0], count);
  }

 private:
  const HoistedProducts& work_;
  const NttSwitcher& switcher_;
  const Kernels& kernels_;
  const int j_, own_;
  const Rows<const u64> pair_, digits_;
  const u64* const key_;
};

// Calls `use(element, target, products)` for each element and working prime.
template <class Use>
void for_each_product(const HoistedProducts& work, const Workers& workers, Use use) {
  const NttSwitcher switcher(work);
  const int limbs = work.switching.limbs, dnum = work.switching.dnum();
  const i64 degree = work.basis.degree(), cost = 4 * dnum * work.count * degree;
  const auto switch_element = [&](i64 element, u64* slot, const Team& team) {
    const Rows<const u64> second{work.in.at(element) + limbs * degree, degree};
    switcher.for_each_prime(second, {slot, degree}, cost, team, [&](int target, Rows<u64> digits) {
      use(element, target, PrimeProducts(work, switcher, element, target, digits));
    });
  };
  const i64 prime_cost = dnum * transform_cost(work.basis.log_degree) + cost;
  Team(workers).for_each_element(work.batch, work.switching.working_limbs() * prime_cost,
                                 work.scratch,
                                 HoistedProducts::scratch_rows(limbs, work.switching.special),
                                 work.basis.log_degree, switch_element);
}

}  // namespace

void run(const HoistedProducts& work, const Workers& workers) {
  const i64 degree = work.basis.degree(), tile = std::min(kTile, degree);
  const i64 poly = work.switching.working_limbs() * degree;
  for_each_product(work, workers, [&](i64 element, int target, const PrimeProducts& products) {
    const Rows<u64> out{work.out + element * work.count * 2 * poly + target * degree, poly};
    for (int k = 0; k < work.count; ++k)
      for (i64 begin = 0; begin < degree; begin += tile)
        products.tile(k, begin, tile, out.from(2 * k, begin));
  });
}

void run(const HoistedSums& work, const Workers& workers) {
  // Terms summed at once. More keys would be too many streams for the prefetcher.
  constexpr int kGroup = 4;
  const Basis& basis = work.basis;
  const Kernels& kernels = kernels_for(work, basis.log_degree);
  const NttSwitcher switcher(work);
  const i64 degree = basis.degree(), tile = std::min(kTile, degree);
  const i64 poly = work.switching.working_limbs() * degree;
  const i64 run = std::min(tile, i64{1} << work.log_run);

  for_each_product(work, workers, [&](i64 element, int target, const PrimeProducts& products) {
    const int j = switcher.prime_index(target);
    const Limb& limb = basis.limbs[j];
    const Rows<u64> out{work.out + element * work.sums * 2 * poly + target * degree, poly};
    const Rows<const u64> weights{work.weights.at(element) + (target * degree >> work.log_run),
                                  poly >> work.log_run};
    alignas(64) u64 terms[kGroup][2][kTile], runs[kGroup][kTile], part[kTile];
    const auto weight_tile = [&](const u64* row, i64 begin, u64* expanded) -> const u64* {
      if (!work.log_run) return row + begin;
      for (i64 i = 0; i < tile; i += run)
        std::fill_n(expanded + i, run, row[(begin + i) >> work.log_run]);
      return expanded;
    };
    const u64 *left[kGroup], *right[kGroup];
    for (int first = 0; first < work.terms(); first += kGroup)
      for (i64 begin = 0; begin < degree; begin += tile) {
        const int count = std::min(kGroup, work.terms() - first);
        for (int k = 0; k < count; ++k)
          products.tile(first + k - work.identity, begin, tile, {terms[k][0], kTile});
        for (i64 s = 0; s < work.sums; ++s) {
          for (int k = 0; k < count; ++k)
            right[k] = weight_tile(weights[s * work.terms() + first + k], begin, runs[k]);
          for (int half = 0; half < 2; ++half) {
            for (int k = 0; k < count; ++k) left[k] = terms[k][half];
            u64* sum = out[2 * s + half] + begin;
            kernels.of(basis, j).dot(limb, left, right, count, first ? part : sum, tile);
            if (first) kernels.add(limb.q, sum, part, sum, tile);
          }
        }
      }
  });
}

void run(const AddRotated& work, const Workers& workers) {
  const Basis& basis = work.basis;
  const Kernels& kernels = kernels_for(work, basis.log_degree);
  const NttSwitcher switcher(work);
  const Divider divider(work, basis, work.division);
  const int limbs = work.switching.limbs, working = work.switching.working_limbs();
  const i64 degree = basis.degree(), tile = std::min(kTile, degree);

  const auto switch_element = [&](i64 element, u64* slot, const Team& team) {
    const Rows<const u64> in{work.in.at(element), degree};
    const Rows<u64> divided{slot, degree}, moved = divided.from(working);
    divider.apply(in.from(3 * working), divided.from(limbs), divided, team);
    team.for_each_tile(1, basis.log_degree, limbs, [&](i64, i64 begin, i64 count) {
      const TileSource source(begin, count, work.element, basis.log_degree);
      for (int j = 0; j < limbs; ++j) source.gather(divided[j], moved[j] + begin);
    });

    const auto add_unswitched = [&](int half, int target, i64 begin, u64* sum) {
      const u64 q = basis.limbs[switcher.prime_index(target)].q;
      kernels.add(q, sum, in[half * working + target] + begin, sum, tile);
      if (half) return;
      alignas(64) u64 first[kTile];
      TileSource(begin, tile, work.element, basis.log_degree)
          .gather(in[2 * working + target], first);
      kernels.add(q, sum, first, sum, tile);
    };
    const Rows<u64> out{work.out + element * 2 * working * degree, degree};
    switcher.key_product(element, moved, moved.from(limbs), out, team, add_unswitched);
  };
  const i64 cost = working * (work.switching.dnum() + 2) * transform_cost(basis.log_degree);
  Team(workers).for_each_element(work.batch, cost, work.scratch,
                                 AddRotated::scratch_rows(limbs, work.switching.special),
                                 basis.log_degree, switch_element);
}

}  // namespace jax_he::cpu
