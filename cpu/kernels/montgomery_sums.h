// Sums of products of 64-bit words, in integer vectors, with one Montgomery reduction at the end.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/shoup_field.h"

namespace jax_he::cpu {
namespace {

template <class Word>
struct Halves {
  Word low, high;
};

JAX_HE_INLINE Halves<U64s> splat(Halves<u64> x) { return {splat(x.low), splat(x.high)}; }

// Vectors multiply only 32-bit halves, so this keeps four columns in base 2^30, which leaves room
// to add several products before carrying.
class WideSum {
 public:
  using Field = ShoupField<u64>;
  static constexpr int kReductionBits = 90;
  // Factors below 2^60 add at most 2^61 - 2^32 + 2 to a column. Eight such terms leave room below
  // 2^64 for what the column held and for a carry. So does one term of factors below 2^62.
  static constexpr int kLazyTerms = 8;

  template <class Word>
  JAX_HE_INLINE static Halves<Word> prepare(Word x) {
    return {x & kMask, x >> kBits};
  }

  JAX_HE_INLINE void start(const Halves<U64s>& x) { column_[0] = x.low, column_[1] = x.high; }

  JAX_HE_INLINE void add_product(const Halves<U64s>& a, const Halves<U64s>& b) {
    column_[0] += multiply_halves(a.low, b.low);
    column_[1] += multiply_halves(a.low, b.high) + multiply_halves(a.high, b.low);
    column_[2] += multiply_halves(a.high, b.high);
  }

  JAX_HE_INLINE void carry() {
    JAX_HE_UNROLL
    for (int k = 0; k < 3; ++k) column_[k + 1] += column_[k] >> kBits, column_[k] &= kMask;
  }

  // After a carry, returns sum / 2^90 mod q, below q + sum / 2^90.
  JAX_HE_INLINE U64s reduce(const Halves<U64s>& q, U64s inverse) {
    JAX_HE_UNROLL
    for (int k = 0; k < 3; ++k) {
      const U64s m = multiply_halves(column_[k], 0 - inverse) & kMask;
      column_[k + 1] +=
          ((column_[k] + multiply_halves(m, q.low)) >> kBits) + multiply_halves(m, q.high);
    }
    return column_[3];
  }

 private:
  static constexpr int kBits = 30;
  static constexpr u64 kMask = (u64{1} << kBits) - 1;

  U64s column_[4] = {};
};

#if JAX_HE_VECTOR_BYTES == 64
// Sums the halves of 104-bit products apart. Twelve spare bits hold more terms than there can be.
class IfmaSum {
 public:
  using Field = ShoupField52;
  static constexpr int kReductionBits = 104, kLazyTerms = 1 << 11;

  template <class Word>
  JAX_HE_INLINE static Word prepare(Word x) {
    return x;
  }

  JAX_HE_INLINE void start(U64s x) { low_ = x; }

  JAX_HE_INLINE void add_product(U64s a, U64s b) {
    low_ = add_low52(low_, a, b), high_ = add_high52(high_, a, b);
  }

  JAX_HE_INLINE void carry() {}

  // Returns sum / 2^104 mod q, at most q + (q + sum / 2^52) / 2^52.
  JAX_HE_INLINE U64s reduce(U64s q, U64s inverse) const {
    const auto divide = [&](U64s x) {
      return (x >> 52) + q - add_high52(U64s{}, add_low52(U64s{}, x, inverse), q);
    };
    return divide(high_ + divide(low_));
  }

 private:
  U64s low_{}, high_{};
};
#endif

// Calls `finish(i, x)` with x = (start + sum_term rows[term] * factor(term, i)) / 2^kReductionBits
// modulo q. The factors are below q and the rows total under 2^70, so x is below 2q.
template <class Sum, class Factor, class Finish>
JAX_HE_INLINE void sum_products(u64 q, u64 inverse, u64 start, const u64* const* rows, int terms,
                                Factor factor, Finish finish, i64 count) {
  constexpr int kWidth = kLanes<u64>, kVectors = kWidth / 2;  // as many as the registers hold
  for (i64 i = 0; i < count; i += kVectors * kWidth) {
    Sum sums[kVectors];
    JAX_HE_UNROLL
    for (Sum& sum : sums) sum.start(Sum::prepare(splat(start)));
    for (int term = 0; term < terms;) {
      do {
        JAX_HE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const i64 at = i + v * kWidth;
          sums[v].add_product(Sum::prepare(load<U64s>(rows[term] + at)), factor(term, at));
        }
      } while (++term < terms && term % Sum::kLazyTerms);
      JAX_HE_UNROLL
      for (Sum& sum : sums) sum.carry();
    }
    JAX_HE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const i64 at = i + v * kWidth;
      prefetch_next_tile(rows[terms - 1] + at);  // A conversion has its own residues there.
      finish(at, sums[v].reduce(Sum::prepare(splat(q)), splat(inverse)));
    }
  }
}

template <class Sum>
void montgomery_dot(const Limb& limb, const u64* const* a, const u64* const* b, int terms, u64* out,
                    i64 count) {
  const typename Sum::Field field(limb.q);
  const auto undo = field.factor(multiplier(reduce(u128{1} << Sum::kReductionBits, limb), limb));
  const auto factor = [=](int term, i64 i) { return Sum::prepare(load_tile<U64s>(b[term] + i)); };
  const auto finish = [&](i64 i, U64s x) { store(out + i, field.leave_scaled(x, undo)); };
  sum_products<Sum>(limb.q, limb.inverse, 0, a, terms, factor, finish, count);
}

template <class Sum>
void montgomery_combine(const Combination& c, u64* out, i64 count) {
  // The constants trade their factor of 2^64 for the one that the sum will lose.
  const u64 radix = (u128{1} << Sum::kReductionBits) % c.q;
  const auto rescaled = [&](u64 x) {
    return fold(montgomery_reduce(u128(x) * radix, c.q, c.inverse), c.q);
  };
  decltype(Sum::prepare(radix)) factors[kMaxTerms];
  for (int term = 0; term < c.terms; ++term)
    factors[term] = Sum::prepare(rescaled(c.factors[term]));
  const auto factor = [&](int term, i64) { return splat(factors[term]); };
  const auto finish = [out, q = splat(c.q), addend = c.addend](i64 i, U64s x) {
    store_tile(out + i, addend ? fold(fold(x, q) + load_tile<U64s>(addend + i), q) : fold(x, q));
  };
  sum_products<Sum>(c.q, c.inverse, rescaled(c.bias), c.rows, c.terms, factor, finish, count);
}

}  // namespace
}  // namespace jax_he::cpu
