// What the operations on long integers do for one digit or one column, on host and device.
#pragma once

#include <type_traits>

#include "jax_he/operations.h"

#ifdef __CUDA_ARCH__
#define JAX_HE_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define JAX_HE_UNROLL
#else
#define JAX_HE_UNROLL _Pragma("GCC unroll 9")
#endif

namespace jax_he {

JAX_HE_INLINE u64 digit_or_zero(const u64* digits, i64 count, i64 i) {
  return i < count ? digits[i] : 0;
}

// Stores the window's digit that begins in digit i of the number, if any does.
JAX_HE_INLINE void store_in_window(const Window& window, u64* out, i64 i, u64 digit, u64 next) {
  const i64 place = i - (window.start >> 6);
  if (place < 0 || place >= window.digits()) return;
  const int shift = window.start & 63, spare = place == window.digits() - 1 ? -window.bits & 63 : 0;
  out[place] = (digit >> shift | next << 1 << (63 - shift)) & ~u64{0} >> spare;
}

// One digit of a sum before its carry comes in. It never both generates and propagates one.
struct DigitSum {
  u64 value;
  bool generates;

  JAX_HE_INLINE static DigitSum of(u64 a, u64 b) { return {a + b, a + b < a}; }
  JAX_HE_INLINE bool propagates() const { return value == ~u64{0}; }
  JAX_HE_INLINE bool carry_out(bool carry_in) const {
    return generates | (propagates() & carry_in);
  }
};

// The operands of one element. A difference is the complement of ~a + b, whose carries are its
// borrows.
struct Addends {
  const u64 *a, *b;
  i64 a_digits, b_digits;
  u64 complement = 0;

  JAX_HE_INLINE static Addends of(const AddDigits& work, i64 element) {
    return {work.a.at(element), work.b.at(element), work.a_digits, work.b_digits,
            work.kind == AddDigits::kAdd ? 0 : ~u64{0}};
  }
  JAX_HE_INLINE u64 first(i64 i) const { return digit_or_zero(a, a_digits, i); }
  JAX_HE_INLINE DigitSum sum(i64 i) const {
    return DigitSum::of(first(i) ^ complement, digit_or_zero(b, b_digits, i));
  }
  // Digit i of the result, or of a where `keep` is all ones.
  JAX_HE_INLINE u64 result(i64 i, bool carry, u64 keep) const {
    return (first(i) & keep) | ((sum(i).value + carry ^ complement) & ~keep);
  }
};

// Calls `run(std::integral_constant<int, rows>)`.
template <int kRows = ConvolutionWork::kMaxRows, class Run>
void with_rows(int rows, Run run) {
  if (rows == kRows) return run(std::integral_constant<int, kRows>{});
  if constexpr (kRows > 1) with_rows<kRows - 2>(rows, run);
}

// Takes a sum of up to nine products of a residue and a weight, returns [0, q).
JAX_HE_INLINE u64 weighted_residue(u128 sum, const Limb& limb) {
  return fold(montgomery_reduce(sum, limb.q, limb.inverse), limb.q);
}

// Writes one column of every row, for one prime. `out` is the element's.
template <int kRows>
JAX_HE_INLINE void spread_column(const Spread& work, const u64* in, u64* out, int prime,
                                 const Limb& limb, u32 column) {
  const int log_degree = work.basis.log_degree, primes = work.basis.count;
  out += (i64{prime} << log_degree) + column;
  if constexpr (kRows == 1) {
    *out = reduce(digit_or_zero(in, work.digits, column), limb);
  } else {
    u128 sums[kRows] = {};
    for (u32 i = column; i < work.digits; i += 1 << log_degree) {
      const u64 residue = reduce(in[i], limb);
      const u64 term = i >> log_degree & 1 ? limb.q - residue : residue;
      const u64* weights = work.weights + i % kRows * primes + prime;
      JAX_HE_UNROLL
      for (int row = 0; row < kRows; ++row) sums[row] += u128(term) * weights[row * kRows * primes];
    }
    JAX_HE_UNROLL
    for (int row = 0; row < kRows; ++row)
      out[i64{row} * primes << log_degree] = weighted_residue(sums[row], limb);
  }
}

// Modulo 2^192.
struct Coefficient {
  u128 low;
  u64 high;

  JAX_HE_INLINE void add_product(u64 x, const u64* digits) {
    const u128 first = u128(x) * digits[0] + u64(low);
    const u128 second = u128(x) * digits[1] + u64(low >> 64) + u64(first >> 64);
    low = second << 64 | u64(first), high += x * digits[2] + u64(second >> 64);
  }
};

// Coefficient `first` + i of an element, or 0 if i is negative or the convolution has ended.
//
// It is sum_p y_p * Q / q_p - a * Q for its CRT terms y_p. As it is below 0.99 * Q, and the primes
// are within 2^31 of 2^50, the multiple a is the top of the terms' plain sum.
template <int kRows, int kPrimes>
JAX_HE_INLINE Coefficient collect_coefficient(const Collect& work, const u64* in, i64 i) {
  const int log_degree = work.basis.log_degree;
  const u32 index = work.first + i, block = index >> log_degree;
  Coefficient coefficient{};
  if (i < 0 || block >= kRows) return coefficient;
  in += index - (block << log_degree);
  const u64* weights = work.weights + index % kRows * kRows * kPrimes;
  u64 total = u64{1} << (Collect::kPrimeBits - 10);
  JAX_HE_UNROLL
  for (int prime = 0; prime < kPrimes; ++prime) {
    const Limb& limb = work.basis.limbs[prime];
    u128 sum = 0;
    JAX_HE_UNROLL
    for (int row = 0; row < kRows; ++row)
      sum += u128(in[(row * kPrimes + prime) << log_degree]) * weights[row * kPrimes + prime];
    u64 term = weighted_residue(sum, limb);
    if (block & 1) term = negate_mod(term, limb.q);
    total += term;
    coefficient.add_product(term, work.cofactors + 3 * prime);
  }
  coefficient.add_product(total >> Collect::kPrimeBits, work.cofactors + 3 * kPrimes);
  return coefficient;
}

}  // namespace jax_he
