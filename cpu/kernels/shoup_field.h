// Integer arithmetic modulo q < 2^(kBits - 2), with Shoup's products and Harvey's lazy butterflies.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/vector.h"

namespace jax_he::cpu {
namespace {

template <class WordType, int kBits = 8 * sizeof(WordType)>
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
    return {splat<Word>(constant.value), splat<Word>(constant.quotient >> (64 - kBits))};
  }

  JAX_HE_INLINE static Value enter(Words x) { return x; }

  // Takes [0, 4q), returns [0, q).
  JAX_HE_INLINE Words leave(Value x) const { return fold(fold(x, twice_q_), q_); }

  // Takes x < 2^kBits, returns x * w in [0, q).
  JAX_HE_INLINE Words leave_scaled(Value x, const Factor& w) const {
    return fold(multiply(x, w), q_);
  }

  // Takes and returns [0, 4q).
  template <bool>
  JAX_HE_INLINE void forward(Value& a, Value& b, const Factor& w) const {
    const Value left = fold(a, twice_q_), right = multiply(b, w);
    a = left + right, b = left + twice_q_ - right;
  }

  // (a + b, (b - a) * w). Takes and returns [0, 2q).
  template <bool>
  JAX_HE_INLINE void inverse(Value& a, Value& b, const Factor& w) const {
    const Value difference = b + twice_q_ - a;
    a = fold(a + b, twice_q_), b = multiply(difference, w);
  }

  // Takes x < 2^kBits, returns [0, 2q). Shoup's estimate of the quotient is short by at most 1;
  // one that is short by 2 more leaves [0, 4q), which still fits.
  JAX_HE_INLINE Value multiply(Value x, const Factor& w) const {
#if JAX_HE_VECTOR_BYTES == 64
    if constexpr (kBits == 52) {
      const Value quotient = add_high52(Value{}, x, w.quotient);
      return add_low52(add_low52(Value{}, x, w.value), quotient, 0 - q_) & ((u64{1} << 52) - 1);
    }
#endif
    const Value product = x * w.value - estimate_high(x, w.quotient) * q_;
    return kHighError<Word> ? fold(product, twice_q_) : product;
  }

 private:
  Words q_, twice_q_;
};

// The integer readers of Arithmetic::kFloat's table, which holds only quotients. A quotient times
// q / 2^52 falls short of its twiddle by something in (0, 1/4).
#if JAX_HE_VECTOR_BYTES == 64
class ShoupField52 : public ShoupField<u64, 52> {
 public:
  using ShoupField::ShoupField;

  class Twiddles {
   public:
    explicit Twiddles(const Prime& prime)
        : entries_(static_cast<const u64*>(prime.twiddles)), q_(splat(prime.limb.q)) {}

    template <int kCount = 1, bool kReversed = false>
    JAX_HE_INLINE Factor at(i64 index) const {
      const Words quotient = load_repeated<kCount, kReversed>(entries_ + index) ^ kQuotientMarks;
      return {add_high52(splat(u64{1}), quotient, q_), quotient};
    }

   private:
    const u64* entries_;
    Words q_;
  };
};
#elif !JAX_HE_VECTOR_BYTES
class ShoupField52 : public ShoupField<u64> {
 public:
  using ShoupField::ShoupField;

  class Twiddles {
   public:
    explicit Twiddles(const Prime& prime)
        : entries_(static_cast<const u64*>(prime.twiddles)), q_(prime.limb.q) {}

    // 52 bits of quotient are enough for the x < 4q < 2^52 that butterflies multiply.
    JAX_HE_INLINE Factor at(i64 index) const {
      const u64 quotient = (entries_[index] ^ kQuotientMarks) << 12;
      return {mul_high(quotient, q_) + 1, quotient};
    }

   private:
    const u64* entries_;
    u64 q_;
  };
};
#endif

}  // namespace
}  // namespace jax_he::cpu
