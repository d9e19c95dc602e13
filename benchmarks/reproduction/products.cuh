// Modular products by the reductions of Shivdikar et al.'s Figure 4 and by ours, with their check.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <type_traits>
#include <vector>

#include "register_timing.cuh"

namespace jax_he::bench {

// A method takes a Value and a Factor in [0, q), with q of at most kMaxBits, and returns [0, q).
template <class Word>
struct OnWords {
  using Value = Word;
  using Factor = Word;
  using Wide = std::conditional_t<sizeof(Word) == 4, u64, u128>;
  static constexpr int kWordBits = 8 * sizeof(Word), kMaxBits = kWordBits - 2;

  Word q;

  explicit OnWords(u64 q) : q(q) {}
  Factor factor(u64 w) const { return w; }
};

template <class Word>
struct Remainder : OnWords<Word> {
  using OnWords<Word>::OnWords;

  JAX_HE_INLINE Word multiply(Word x, Word w) const {
    return typename Remainder::Wide(x) * w % this->q;
  }
};

// For q of m bits, the product keeps its leading m + kKept bits and the ratio has m + kExtra + 1.
// Classical Barrett's quotient can be short by two. With Dhem and Quisquater's longer operands it
// is short by at most one.
template <class Word, int kKept, int kExtra>
struct Barrett : OnWords<Word> {
  using Wide = typename OnWords<Word>::Wide;
  static constexpr int kMaxBits = 8 * sizeof(Word) - std::max(2, kExtra + 1);

  int bits;
  Word ratio;

  explicit Barrett(u64 q)
      : OnWords<Word>(q), bits(bit_length(q)), ratio((u128(1) << (2 * bits + kExtra)) / q) {}

  JAX_HE_INLINE Word multiply(Word x, Word w) const {
    const Wide product = Wide(x) * w;
    const Word q = this->q, leading = product >> (bits - kKept);
    Word rest = Word(product) - Word(Wide(leading) * ratio >> (bits + kKept + kExtra)) * q;
    if constexpr (kExtra == 0) rest = fold(rest, Word(2 * q));
    return fold(rest, q);
  }
};

inline Limb limb_of(u64 q) {
  const u128 ratio = ~u128(0) / q;  // An odd q does not divide 2^128.
  return {q, u64(ratio >> 64), u64(ratio)};
}

// What the GPU's elementwise products use.
template <class Word>
struct Shivdikar : OnWords<Word> {
  ResidueProducts<Word> products;

  explicit Shivdikar(u64 q) : OnWords<Word>(q), products(limb_of(q)) {}
  JAX_HE_INLINE Word multiply(Word x, Word w) const { return products.multiply(x, w); }
};

// Reduces any 128 bits, and so a whole sum of products.
struct TwoWordBarrett : OnWords<u64> {
  Limb limb;

  explicit TwoWordBarrett(u64 q) : OnWords(q), limb(limb_of(q)) {}
  JAX_HE_INLINE u64 multiply(u64 x, u64 w) const { return mul_mod(x, w, limb); }
};

// `Harvey::multiply` of cuda/arithmetic.cuh, then made a residue. Here the factor makes up for the
// division by the radix, which in a fused product the inverse transform does at no cost.
template <class Word>
struct ByMontgomery : OnWords<Word> {
  Word inverse;

  explicit ByMontgomery(u64 q) : OnWords<Word>(q), inverse(q) {
    for (int bits = 3; bits < this->kWordBits; bits *= 2) inverse *= 2 - this->q * inverse;
  }
  Word factor(u64 w) const { return (u128(w) << this->kWordBits) % this->q; }

  JAX_HE_INLINE Word multiply(Word x, Word w) const {
    const auto product = typename ByMontgomery::Wide(x) * w;
    Word low = product;
    // Or the compiler would find w * inverse once for the chain, as only a constant factor allows.
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(Word) == 8) asm("" : "+l"(low));
    if constexpr (sizeof(Word) == 4)
#endif
      asm("" : "+r"(low));
    const Word high = product >> this->kWordBits, q = this->q;
    return fold(Word(high + q - mul_high(Word(low * inverse), q)), q);
  }
};

// Only for a factor that is known beforehand, such as a twiddle.
template <class Word>
struct ByShoup : OnWords<Word> {
  using OnWords<Word>::OnWords;
  using Factor = Shoup<Word>;

  Factor factor(u64 w) const { return {Word(w), Word((u128(w) << this->kWordBits) / this->q)}; }
  JAX_HE_INLINE Word multiply(Word x, Factor w) const {
    return fold(Word(x * w.value - mul_high(x, w.quotient) * this->q), this->q);
  }
};

// `Float50::scale` of cuda/arithmetic.cuh, then made a residue. A CPU is slow on subnormals, so
// this rounds by adding a constant, at one more instruction. The quotient is below 2^50, so its
// roundings leave it within 3/4 of the true one.
struct ByFloat64 {
  using Value = double;
  using Factor = double;
  static constexpr int kMaxBits = 50;

  double q, reciprocal;

  explicit ByFloat64(u64 q) : q(q), reciprocal(1.0 / q) {}
  Factor factor(u64 w) const { return w; }
  JAX_HE_INLINE double centre(double x) const {
    constexpr double kRound = 0x1.8p52;
    return fma(kRound - fma(x, reciprocal, kRound), q, x);
  }
  JAX_HE_INLINE double scale(double x, double w) const {
    const double high = x * w;
    return centre(high) + fma(x, w, -high);
  }
  JAX_HE_INLINE double multiply(double x, double w) const {
    const double rest = scale(x, w);
    return rest + (rest < 0 ? q : 0);
  }
};

// Operands, with their products by 128-bit division: after one step, and after all of them.
struct Problem {
  struct Case {
    u64 value, factor, first, last;
  };

  u64 q;
  int steps;
  std::vector<Case> cases;

  Problem(u64 q, int steps) : q(q), steps(steps) {
    // Modulo 994705409, the last of these times q - 1 needs classical Barrett's second correction.
    const u64 edges[] = {0, 1, 2, q / 2, q / 2 + 1, q - 2, q - 1, 994674970 % q};
    for (u64 value : edges)
      for (u64 factor : edges) add(value, factor);
    std::mt19937_64 generator(q);
    while (cases.size() < kChains) {
      const u64 value = generator() % q;
      add(value, generator() % q);
    }
  }

  void add(u64 value, u64 factor) {
    u128 last = value, square = factor;
    for (int rest = steps; rest; rest >>= 1, square = square * square % q)
      if (rest & 1) last = last * square % q;
    cases.push_back({value, factor, u64(u128(value) * factor % q), u64(last)});
  }
};

template <class Method>
void measure(const char* name, const Problem& problem) {
  if (bit_length(problem.q) > Method::kMaxBits) return;
  const Method method(problem.q);
  std::vector<Chain<Method>> start;
  for (const auto& c : problem.cases)
    start.push_back({typename Method::Value(c.value), method.factor(c.factor)});

  const auto checked_run = [&](int steps, u64 Problem::Case::* expected) {
    auto chains = start;
    const double seconds = run(method, chains, steps);
    for (int i = 0; i < kChains; ++i)
      if (chains[i].value != typename Method::Value(problem.cases[i].*expected))
        fail(std::string(name) + " is wrong for " + std::to_string(problem.cases[i].value) + " * " +
             std::to_string(problem.cases[i].factor) + "^" + std::to_string(steps) + " modulo " +
             std::to_string(problem.q));
    return seconds;
  };
  checked_run(1, &Problem::Case::first);
  double best = INFINITY;
  for (int round = 0; round < kRounds; ++round)
    best = std::min(best, checked_run(problem.steps, &Problem::Case::last));
  report(name, problem.q, best, problem.steps);
}

template <class Word>
void measure_all(const Problem& problem) {
  measure<Remainder<Word>>("%", problem);
  measure<Barrett<Word, 1, 0>>("classical Barrett", problem);
  measure<Barrett<Word, 2, 3>>("Dhem-Quisquater", problem);
  measure<Shivdikar<Word>>("Shivdikar", problem);
  measure<TwoWordBarrett>("two-word Barrett", problem);
  measure<ByMontgomery<Word>>("Montgomery", problem);
  measure<ByShoup<Word>>("Shoup", problem);
  measure<ByFloat64>("FP64", problem);
}

}  // namespace jax_he::bench
