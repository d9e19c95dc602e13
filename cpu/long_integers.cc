// Long integers. Carries run in sequence: one pass costs little beside a transform.
#include "jax_he/long_integers.h"

#include <utility>

#include "cpu/team.h"

namespace jax_he::cpu {
namespace {

constexpr int kMaxRows = ConvolutionWork::kMaxRows;

// Writes a window of the sum, or of the first addend if `keep` is all ones.
void add(const Addends addends, const Window window, u64 keep, u64* out) {
  bool carry = addends.sum(0).generates;
  u64 word = addends.result(0, false, keep);
  for (i64 i = 0; i < window.reach(); ++i) {
    const u64 next = addends.result(i + 1, carry, keep);
    carry = addends.sum(i + 1).carry_out(carry);
    store_in_window(window, out, i, word, next);
    word = next;
  }
}

// The transform across rows, for `count` columns of one prime. Strides are from row to row.
void mix_rows(const ConvolutionWork& work, int prime, const u64* in, i64 in_stride, u64* out,
              i64 out_stride, i64 count) {
  const Limb& limb = work.basis.limbs[prime];
  const RowKernels<u64>& kernels = kernels_for(work, work.basis.log_degree).of(work.basis);
  const u64* rows[kMaxRows];
  u64 factors[kMaxRows];
  for (int k = 0; k < work.rows; ++k) rows[k] = in + k * in_stride;
  for (int row = 0; row < work.rows; ++row) {
    for (int k = 0; k < work.rows; ++k)
      factors[k] = work.weights[(row * work.rows + k) * work.basis.count + prime];
    kernels.combine(Combination(limb.q, limb.inverse, work.rows, rows, factors),
                    out + row * out_stride, count);
  }
}

void spread_tile(const Spread& work, i64 element, int prime, i64 begin, i64 count) {
  const int rows = work.rows, log_degree = work.basis.log_degree;
  const i64 stride = i64{work.basis.count} << log_degree, words = work.words;
  const Limb limb = work.basis.limbs[prime];
  const u64* in = work.in.at(element);
  u64* out = work.out + element * rows * stride + (i64{prime} << log_degree) + begin;

  alignas(64) u64 tile[kMaxRows * kTile];
  u64* residues = rows == 1 ? out : tile;
  std::fill_n(residues, rows * count, 0);
  for (i64 first = begin; first < words; first += i64{1} << log_degree)
    for (i64 k = 0, row = first % rows; k < std::min(count, words - first); ++k) {
      residues[row * count + k] = signed_residue(in[first + k], first, log_degree, limb);
      if (++row == rows) row = 0;
    }
  if (rows > 1) mix_rows(work, prime, tile, count, out, stride, count);
}

// A tile of columns holds `count` consecutive coefficients out of each block of N. This adds up
// each such run, with its carries, into `sums`. The two words that carry out of a run's end go to
// `overflows`, for the caller to add. Both arrays have `window.reach()` words.
template <int kPrimes>
void collect_tile(const Collect& work, const u64* in, i64 begin, i64 count, u64* sums,
                  u64* overflows) {
  const int rows = work.rows;
  const i64 degree = work.basis.degree(), length = work.window.reach();
  alignas(64) u64 mixed[kPrimes][kMaxRows * kTile];
  bool is_mixed = false;
  for (int block = 0; block < rows; ++block) {
    const i64 start = block * degree + begin - work.first;
    const i64 from = std::max<i64>(start, 0), to = std::min(start + count, length);
    if (from >= to) continue;
    if (!std::exchange(is_mixed, true))
      for (int prime = 0; prime < kPrimes; ++prime)
        mix_rows(work, prime, in + prime * degree + begin, kPrimes * degree, mixed[prime], count,
                 count);

    Coefficient sum{};  // Stays below 2^191 + 2^128.
    for (i64 i = from, row = (work.first + from) % rows; i < to; ++i) {
      u64 terms[kPrimes];
      for (int prime = 0; prime < kPrimes; ++prime) {
        terms[prime] = mixed[prime][row * count + i - start];
        if (block & 1) terms[prime] = negate_mod(terms[prime], work.basis.limbs[prime].q);
      }
      sum.add_terms(terms, work.cofactors);
      sums[i] = sum.low, sum = {sum.middle, sum.high, 0};
      if (++row == rows) row = 0;
    }
    if (to < length) overflows[to] = sum.low;
    if (to + 1 < length) overflows[to + 1] = sum.middle;
  }
}

}  // namespace

void run(const AddIntegers& work, const Workers& workers) {
  Team(workers).for_each(work.batch, 4 * work.length, [&](i64 element, int) {
    const Addends addends = Addends::of(work, element);
    bool borrows = false;
    if (work.kind == AddIntegers::kFold)
      for (i64 i = 0; i < work.length; ++i) borrows = addends.sum(i).carry_out(borrows);
    add(addends, work.window, 0 - u64{borrows}, work.out + element * work.window.words());
  });
}

void run(const Spread& work, const Workers& workers) {
  const int primes = work.basis.count;
  Team(workers).for_each_tile(work.batch * primes, work.basis.log_degree,
                              work.rows * (4 + work.rows), [&](i64 index, i64 begin, i64 count) {
                                spread_tile(work, index / primes, index % primes, begin, count);
                              });
}

void run(const Collect& work, const Workers& workers) {
  const Team team(workers);
  const i64 length = work.window.reach();
  const i64 filled = std::clamp<i64>(work.rows * work.basis.degree() - work.first, 0, length);
  const auto sums = [&](i64 element) {
    return work.scratch + element * Collect::scratch_words(length);
  };
  team.for_each(work.batch, length,
                [&](i64 element, int) { std::fill_n(sums(element) + length, length, 0); });
  team.for_each_tile(
      work.batch, work.basis.log_degree, work.rows * (8 + work.rows) * work.basis.count,
      [&](i64 element, i64 begin, i64 count) {
        (work.basis.count == 3 ? collect_tile<3> : collect_tile<4>)(work, work.in.at(element),
                                                                    begin, count, sums(element),
                                                                    sums(element) + length);
      });
  team.for_each(work.batch, 4 * length, [&](i64 element, int) {
    const u64* overflows = sums(element) + length;
    const Addends addends{sums(element), overflows, /*a_words=*/filled, /*b_words=*/length};
    add(addends, work.window, /*keep=*/0, work.out + element * work.window.words());
  });
}

}  // namespace jax_he::cpu
