// Sums of products of 64-bit words.
#pragma once

#include "ffi/cpu/kernels.h"
#include "ffi/cpu/kernels/shoup_field.h"

namespace jax_he::cpu {
namespace {

#if JAX_HE_VECTOR_BYTES

// Vectors multiply only 32-bit halves, so sums are kept as four digits in base 2^30, which leaves
// room to add many products before carrying.
constexpr int kDigitBits = 30, kReductionBits = 3 * kDigitBits;
constexpr u64 kDigitMask = (u64{1} << kDigitBits) - 1;

struct Digits {
  U64s low, high;
};

JAX_HE_INLINE Digits split(U64s x) { return {x & kDigitMask, x >> kDigitBits}; }

class DigitSum {
 public:
  // Factors below 2^60 add at most 2^61 - 2^32 + 2 to a digit. Eight such terms leave room below
  // 2^64 for what the digit held and for a carry. So does one term of factors below 2^62.
  static constexpr int kLazyTerms = 8;

  JAX_HE_INLINE void start(Digits x) { digit_[0] = x.low, digit_[1] = x.high; }

  JAX_HE_INLINE void add_product(Digits a, Digits b) {
    digit_[0] += multiply_halves(a.low, b.low);
    digit_[1] += multiply_halves(a.low, b.high) + multiply_halves(a.high, b.low);
    digit_[2] += multiply_halves(a.high, b.high);
  }

  JAX_HE_INLINE void carry() {
    JAX_HE_UNROLL
    for (int k = 0; k < 3; ++k) digit_[k + 1] += digit_[k] >> kDigitBits, digit_[k] &= kDigitMask;
  }

  // Montgomery reduction after a carry: sum / 2^90 mod q, below q + sum / 2^90.
  JAX_HE_INLINE U64s reduce(Digits q, U64s minus_inverse) {
    JAX_HE_UNROLL
    for (int k = 0; k < 3; ++k) {
      const U64s m = multiply_halves(digit_[k], minus_inverse) & kDigitMask;
      digit_[k + 1] +=
          ((digit_[k] + multiply_halves(m, q.low)) >> kDigitBits) + multiply_halves(m, q.high);
    }
    return digit_[3];
  }

 private:
  U64s digit_[4] = {};
};

// Calls `finish(i, x)` with x = (start + sum_term rows[term] * factor(term, i)) / 2^90 mod q. The
// factors are below q and the rows total far under 2^90, so x is below 2q.
template <class Factor, class Finish>
JAX_HE_INLINE void sum_digits(u64 q, u64 inverse, u64 start, const u64* const* rows, int terms,
                              Factor factor, Finish finish, i64 count) {
  constexpr int kWidth = kLanes<u64>, kVectors = kWidth / 2;
  for (i64 i = 0; i < count; i += kVectors * kWidth) {
    DigitSum sums[kVectors];
    JAX_HE_UNROLL
    for (DigitSum& sum : sums) sum.start(split(splat(start)));
    for (int term = 0; term < terms;) {
      do {
        JAX_HE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const i64 at = i + v * kWidth;
          sums[v].add_product(split(load<U64s>(rows[term] + at)), factor(term, at));
        }
      } while (++term < terms && term % DigitSum::kLazyTerms);
      JAX_HE_UNROLL
      for (DigitSum& sum : sums) sum.carry();
    }
    JAX_HE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const i64 at = i + v * kWidth;
      prefetch_next_tile(rows[terms - 1] + at);  // A conversion has its own residues there.
      finish(at, sums[v].reduce(split(splat(q)), splat(0 - inverse)));
    }
  }
}

void wide_dot(const Limb& limb, const u64* const* a, const u64* const* b, int terms, u64* out,
              i64 count) {
  const ShoupField<u64> field(limb.q);
  const auto undo = field.factor(multiplier(reduce(u128{1} << kReductionBits, limb), limb));
  const auto factor = [=](int term, i64 i) { return split(load_tile<U64s>(b[term] + i)); };
  const auto finish = [&](i64 i, U64s x) { store(out + i, field.leave_scaled(x, undo)); };
  sum_digits(limb.q, limb.inverse, 0, a, terms, factor, finish, count);
}

void wide_combine(const Combination& c, u64* out, i64 count) {
  // The constants trade their factor of 2^64 for one of 2^90.
  const u64 radix = (u128{1} << kReductionBits) % c.q;
  const auto rescaled = [&](u64 x) {
    return fold(montgomery_reduce(u128(x) * radix, c.q, c.inverse), c.q);
  };
  u64 lows[kMaxTerms], highs[kMaxTerms];
  for (int term = 0; term < c.terms; ++term) {
    const u64 factor = rescaled(c.factors[term]);
    lows[term] = factor & kDigitMask, highs[term] = factor >> kDigitBits;
  }
  const auto factor = [&](int term, i64) { return Digits{splat(lows[term]), splat(highs[term])}; };
  const auto finish = [out, q = splat(c.q), addend = c.addend](i64 i, U64s x) {
    store_tile(out + i, addend ? fold(fold(x, q) + load_tile<U64s>(addend + i), q) : fold(x, q));
  };
  sum_digits(c.q, c.inverse, rescaled(c.bias), c.rows, c.terms, factor, finish, count);
}

#else

// Every count is even, and two sums at once fill the multiplier's pipeline.
void wide_dot(const Limb& shared_limb, const u64* const* a, const u64* const* b, int terms,
              u64* out, i64 count) {
  const Limb limb = shared_limb;
  for (i64 i = 0; i < count; i += 2) {
    u128 first = 0, second = 0;
    for (int term = 0; term < terms; ++term) {
      first += u128(a[term][i]) * b[term][i];
      second += u128(a[term][i + 1]) * b[term][i + 1];
    }
    out[i] = reduce(first, limb), out[i + 1] = reduce(second, limb);
  }
}

void wide_combine(const Combination& combination, u64* out, i64 count) {
  const Combination c = combination;
  const Conversion::Target target{c.q, c.inverse, 0, 0, 0};
  const auto finish = [&](u128 sum, i64 i) {
    const u64 result = finish_target(sum, target);
    out[i] = c.addend ? add_mod(result, c.addend[i], c.q) : result;
  };
  for (i64 i = 0; i < count; i += 2) {
    u128 first = c.bias, second = c.bias;
    for (int term = 0; term < c.terms; ++term) {
      first += u128(c.rows[term][i]) * c.factors[term];
      second += u128(c.rows[term][i + 1]) * c.factors[term];
    }
    finish(first, i), finish(second, i + 1);
  }
}

#endif

}  // namespace
}  // namespace jax_he::cpu
