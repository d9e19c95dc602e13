// Integer arithmetic modulo q < 2^(bits - 2), with Shoup's products and Harvey's lazy butterflies.
#pragma once

#include "ffi/cpu/kernels.h"
#include "ffi/cpu/kernels/vector.h"

namespace jax_he::cpu {
namespace {

template <class WordType>
class ShoupField {
 public:
  using Word = WordType;
  using Words = Vector<Word>;
  using Value = Words;
  struct Factor {
    Words value, quotient;
  };

  // Reads the two planes of a twiddle table.
  class Twiddles {
   public:
    explicit Twiddles(const Prime& prime)
        : values_(static_cast<const Word*>(prime.twiddles)),
          quotients_(values_ + (i64{1} << prime.log_degree) + kSpareTwiddles) {}

    template <int kCount = 1, bool kReversed = false>
    JAX_HE_INLINE Factor at(i64 index) const {
      return {load_repeated<kCount, kReversed>(values_ + index),
              load_repeated<kCount, kReversed>(quotients_ + index)};
    }

   private:
    const Word *values_, *quotients_;
  };

  explicit ShoupField(u64 q) : q_(splat<Word>(q)), twice_q_(splat<Word>(2 * q)) {}

  JAX_HE_INLINE Factor factor(Multiplier constant) const {
    return {splat<Word>(constant.value), splat<Word>(constant.quotient >> (64 - 8 * sizeof(Word)))};
  }

  JAX_HE_INLINE static Value enter(Words x) { return x; }

  // Takes [0, 4q), returns [0, q).
  JAX_HE_INLINE Words leave(Value x) const { return fold(fold(x, twice_q_), q_); }

  // Takes any x, returns x * w in [0, q).
  JAX_HE_INLINE Words leave_scaled(Value x, Factor w) const { return fold(multiply(x, w), q_); }

  // Takes and returns [0, 4q).
  template <bool>
  JAX_HE_INLINE void forward(Value& a, Value& b, Factor w) const {
    const Value left = fold(a, twice_q_), right = multiply(b, w);
    a = left + right, b = left + twice_q_ - right;
  }

  // (a + b, (b - a) * w). Takes and returns [0, 2q).
  template <bool>
  JAX_HE_INLINE void inverse(Value& a, Value& b, Factor w) const {
    const Value difference = b + twice_q_ - a;
    a = fold(a + b, twice_q_), b = multiply(difference, w);
  }

  // Takes any x, returns [0, 2q). The exact quotient estimate is short by at most 1; one that is
  // short by 2 more leaves [0, 4q), which still fits.
  JAX_HE_INLINE Value multiply(Value x, Factor w) const {
    const Value product = x * w.value - estimate_high(x, w.quotient) * q_;
    return kHighError<Word> ? fold(product, twice_q_) : product;
  }

 private:
  Words q_, twice_q_;
};

#if !JAX_HE_VECTOR_BYTES
// Serves Arithmetic::kFloat where there is no fused multiply-add to rely on.
class ShoupFieldOnFloatTable : public ShoupField<u64> {
 public:
  using ShoupField::ShoupField;

  class Twiddles {
   public:
    explicit Twiddles(const Prime& prime)
        : values_(static_cast<const double*>(prime.twiddles)), limb_(prime.limb) {}

    // The quotient is short of value * 2^64 / q by under 2. That moves the estimate for an x below
    // 2^52 by under 2^-11, so products stay below 2q.
    JAX_HE_INLINE Factor at(i64 index) const {
      const u64 value = add_if_negative(i64(values_[index]), limb_.q);
      return {value, value * limb_.ratio_high + mul_high(value, limb_.ratio_low)};
    }

   private:
    const double* values_;
    Limb limb_;
  };
};
#endif

}  // namespace
}  // namespace jax_he::cpu
