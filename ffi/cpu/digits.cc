// Long integers. Carries run in sequence: one pass costs little beside a transform.
#include "jax_he/digits.h"

#include "ffi/cpu/team.h"

namespace jax_he::cpu {
namespace {

constexpr i64 kColumnCost = 8;  // of one prime in one row
constexpr i64 kCollectTile = 1024;

void add(const Addends addends, const Window window, u64 keep, u64* out) {
  bool carry = addends.sum(0).generates;
  u64 digit = addends.result(0, false, keep);
  for (i64 i = 0; i < window.reach(); ++i) {
    const u64 next = addends.result(i + 1, carry, keep);
    carry = addends.sum(i + 1).carry_out(carry);
    store_in_window(window, out, i, digit, next);
    digit = next;
  }
}

// Adds up the coefficients' digits in each place. A sum's low word goes to `low`, and what it
// exceeds that by to the next place of `high`.
template <int kRows, int kPrimes>
void add_columns(const Collect work, const u64* in, i64 begin, i64 end, u64* low, u64* high) {
  u64 from_previous = 0, from_second = 0, for_later = 0, excess = 0;
  for (i64 i = begin - 3; i < end; ++i) {
    const Coefficient coefficient = collect_coefficient<kRows, kPrimes>(work, in, i);
    const u128 sum = u128(u64(coefficient.low)) + from_previous + from_second;
    if (i >= begin) low[i] = sum, high[i] = excess;
    excess = sum >> 64, from_previous = coefficient.low >> 64;
    from_second = for_later, for_later = coefficient.high;
  }
}

}  // namespace

void run(const AddDigits& work, const Workers& workers) {
  Team(workers).for_each(work.batch, 4 * work.length, [&](i64 element, int) {
    const Addends addends = Addends::of(work, element);
    bool borrows = false;
    if (work.kind == AddDigits::kFold)
      for (i64 i = 0; i < work.length; ++i) borrows = addends.sum(i).carry_out(borrows);
    add(addends, work.window, 0 - u64{borrows}, work.out + element * work.window.digits());
  });
}

void run(const Spread& work, const Workers& workers) {
  const int primes = work.basis.count;
  with_rows(work.rows, [&](auto rows) {
    const auto spread_tile = [&](i64 index, i64 begin, i64 count) {
      // Copies, which the stores cannot alias.
      const Spread own = work;
      const Limb limb = work.basis.limbs[index % primes];
      const i64 element = index / primes;
      const u64* in = work.in.at(element);
      u64* out = work.out + element * work.rows * primes * work.basis.degree();
      for (i64 column = begin; column < begin + count; ++column)
        spread_column<decltype(rows)::value>(own, in, out, index % primes, limb, column);
    };
    Team(workers).for_each_tile(work.batch * primes, work.basis.log_degree, kColumnCost * work.rows,
                                spread_tile);
  });
}

void run(const Collect& work, const Workers& workers) {
  const Team team(workers);
  const i64 length = work.window.reach(), tiles = (length - 1) / kCollectTile + 1;
  const auto columns = [&](i64 element) {
    return work.scratch + element * Collect::scratch_words(length);
  };
  with_rows(work.rows, [&](auto rows) {
    constexpr int kRows = decltype(rows)::value;
    const i64 cost = std::min(length, kCollectTile) * kColumnCost * kRows * work.basis.count;
    team.for_each(work.batch * tiles, cost, [&](i64 index, int) {
      const i64 element = index / tiles, begin = index % tiles * kCollectTile;
      (work.basis.count == 3 ? add_columns<kRows, 3>
                             : add_columns<kRows, 4>)(work, work.in.at(element), begin,
                                                      std::min(begin + kCollectTile, length),
                                                      columns(element), columns(element) + length);
    });
  });
  team.for_each(work.batch, 4 * length, [&](i64 element, int) {
    add({columns(element), columns(element) + length, length, length}, work.window, 0,
        work.out + element * work.window.digits());
  });
}

}  // namespace jax_he::cpu
