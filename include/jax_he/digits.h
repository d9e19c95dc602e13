// What the operations on long integers do for one digit, on host and device.
#pragma once

#include "jax_he/operations.h"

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

// Digit i of a convolution modulo a prime, with its sign. Takes any digit, returns [0, q).
JAX_HE_INLINE u64 signed_residue(u64 digit, u32 i, int log_degree, const Limb& limb) {
  const u64 residue = reduce(digit, limb);
  return i >> log_degree & 1 ? negate_mod(residue, limb.q) : residue;
}

// Three digits of a sum, modulo 2^192.
struct Coefficient {
  u64 low, middle, high;

  JAX_HE_INLINE void add_product(u64 x, const u64* digits) {
    const u128 first = u128(x) * digits[0] + low;
    const u128 second = u128(x) * digits[1] + middle + u64(first >> 64);
    low = first, middle = second, high += x * digits[2] + u64(second >> 64);
  }

  // Adds sum_p y_p * Q / q_p - a * Q, for CRT terms y_p. As that is below 0.99 * Q, and the primes
  // are within 2^31 of 2^50, the multiple a is the top of the terms' plain sum.
  template <int kPrimes>
  JAX_HE_INLINE void add_terms(const u64 (&terms)[kPrimes], const u64* cofactors) {
    u64 total = u64{1} << (Collect::kPrimeBits - 10);
    for (int prime = 0; prime < kPrimes; ++prime)
      total += terms[prime], add_product(terms[prime], cofactors + 3 * prime);
    add_product(total >> Collect::kPrimeBits, cofactors + 3 * kPrimes);
  }
};

}  // namespace jax_he
