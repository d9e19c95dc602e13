// What the operations on long integers do for one 64-bit word, on host and device.
#pragma once

#include "jax_he/operations.h"

namespace jax_he {

JAX_HE_INLINE u64 word_or_zero(const u64* words, i64 count, i64 i) {
  return i < count ? words[i] : 0;
}

// Stores the window's word that begins in word i of the number, if any does. `next` is word i + 1.
JAX_HE_INLINE void store_in_window(const Window& window, u64* out, i64 i, u64 word, u64 next) {
  constexpr int kWordBits = Window::kWordBits;
  const i64 place = i - (window.start >> Window::kLogWordBits);
  if (place < 0 || place >= window.words()) return;
  const int shift = window.start & (kWordBits - 1);
  const int unused_bits = place == window.words() - 1 ? -window.bits & (kWordBits - 1) : 0;
  // In two steps, since a shift by a whole word is undefined.
  const u64 from_next = next << 1 << (kWordBits - 1 - shift);
  out[place] = (word >> shift | from_next) & ~u64{0} >> unused_bits;
}

// One word of a sum before its carry comes in. It never both generates and propagates one.
struct WordSum {
  u64 value;
  bool generates;

  JAX_HE_INLINE static WordSum of(u64 a, u64 b) { return {a + b, a + b < a}; }
  JAX_HE_INLINE bool propagates() const { return value == ~u64{0}; }
  JAX_HE_INLINE bool carry_out(bool carry_in) const {
    return generates | (propagates() & carry_in);
  }
};

// The operands of one batch element. a - b is computed as ~(~a + b), where a carry is a borrow.
struct Addends {
  const u64 *a, *b;
  i64 a_words, b_words;
  u64 complement = 0;  // all ones for a difference

  JAX_HE_INLINE static Addends of(const AddIntegers& work, i64 element) {
    return {work.a.at(element), work.b.at(element), work.a_words, work.b_words,
            work.kind == AddIntegers::kAdd ? 0 : ~u64{0}};
  }
  JAX_HE_INLINE u64 first(i64 i) const { return word_or_zero(a, a_words, i); }
  JAX_HE_INLINE WordSum sum(i64 i) const {
    return WordSum::of(first(i) ^ complement, word_or_zero(b, b_words, i));
  }
  // Word i of the result, or of a where `keep` is all ones.
  JAX_HE_INLINE u64 result(i64 i, bool carry, u64 keep) const {
    return (first(i) & keep) | (((sum(i).value + carry) ^ complement) & ~keep);
  }
};

// Word i of a number modulo a prime, negated if i / N is odd. Takes any word, returns [0, q).
JAX_HE_INLINE u64 signed_residue(u64 word, u32 i, int log_degree, const Limb& limb) {
  const u64 residue = reduce(word, limb);
  return i >> log_degree & 1 ? negate_mod(residue, limb.q) : residue;
}

// Three words of a sum, modulo 2^192.
struct Coefficient {
  u64 low, middle, high;

  JAX_HE_INLINE void add_product(u64 x, const u64* words) {
    const u128 first = u128(x) * words[0] + low;
    const u128 second = u128(x) * words[1] + middle + u64(first >> 64);
    low = first, middle = second, high += x * words[2] + u64(second >> 64);
  }

  // Adds sum_p y_p * Q / q_p - a * Q, for CRT terms y_p and a = floor(sum_p y_p / q_p). The primes
  // are within 2^31 of 2^50, so dividing by 2^50 instead falls short by under 2^-17. A bias of
  // 2^-10 makes up for that, and cannot reach the next integer, as the result is below 0.99 * Q.
  template <int kPrimes>
  JAX_HE_INLINE void add_terms(const u64 (&terms)[kPrimes], const u64* cofactors) {
    constexpr u64 kBias = (u64{1} << Collect::kPrimeBits) / 1024;
    u64 total = kBias;
    for (int prime = 0; prime < kPrimes; ++prime)
      total += terms[prime], add_product(terms[prime], cofactors + Collect::kCofactorWords * prime);
    add_product(total >> Collect::kPrimeBits, cofactors + Collect::kCofactorWords * kPrimes);
  }
};

}  // namespace jax_he
