// Gaussian integers modulo a prime, and the butterflies of their transform, on host and device.
//
// The transform splits X^(N/2) - i down a binary tree, whose node v has the children 2v and 2v + 1.
// The root is node 1. The twist is part of the twiddles, and the leaves are in bit-reversed order.
#pragma once

#include <type_traits>

#include "jax_he/operations.h"

namespace jax_he {

template <class Word>
struct alignas(2 * sizeof(Word)) Gaussian {
  Word real, imaginary;

  // A row has its `half` real parts first.
  JAX_HE_INLINE static Gaussian load(const Word* row, u32 half, u32 i) {
    return {row[i], row[half + i]};
  }
  JAX_HE_INLINE void store(Word* row, u32 half, u32 i) const {
    row[i] = real, row[half + i] = imaginary;
  }
};

// The index of the value that a leaf holds: its `levels` bits reversed, where `levels` may be 0.
JAX_HE_INLINE u32 leaf_order(u32 leaf, int levels) { return reverse_bits(leaf, levels + 1) >> 1; }

// Takes and returns parts in [0, q). Products are Montgomery's: they divide by R, the word's range.
template <class Word>
class GaussianRing {
 public:
  using Point = Gaussian<Word>;

  JAX_HE_INLINE GaussianRing(const Dgt& work, int limb)
      : table_(work.table + limb * work.table_words()),
        log_width_(work.log_width()),
        q_(table_[0]),
        inverse_(table_[1]),
        scale_(table_[Dgt::kFirstFactor + work.kind]) {}

  JAX_HE_INLINE Point multiply(Point x, Point y) const {
    return {divide(Wide(x.real) * y.real + Wide(q_ - x.imaginary) * y.imaginary),
            divide(Wide(x.real) * y.imaginary + Wide(x.imaginary) * y.real)};
  }

  // The last step of all but a forward transform. Its factor cancels the divisions by R, and the
  // factor of N / 2 that an inverse transform leaves.
  JAX_HE_INLINE Point finish(Point x) const {
    return {divide(Wide(x.real) * scale_), divide(Wide(x.imaginary) * scale_)};
  }

  // A node's twiddle times R. All but the first nodes' are a product of two table entries.
  template <bool kInverse>
  JAX_HE_INLINE Point twiddle(u32 node) const {
    const u32 width = 1u << log_width_;
    const u64* entries =
        table_ + Dgt::kHeaderWords + kInverse * Dgt::kLists * Dgt::kGaussianWords * width;
    const auto entry = [&](u32 i) { return Point{Word(entries[2 * i]), Word(entries[2 * i + 1])}; };
    if (node < width) return entry(node);
    return multiply(entry(width + (node >> log_width_)), entry(2 * width + (node & (width - 1))));
  }

  template <bool kInverse>
  JAX_HE_INLINE void butterfly(Point& x, Point& y, Point twiddle) const {
    const Point a = x, b = kInverse ? y : multiply(y, twiddle);
    const Point difference{add(a.real, q_ - b.real), add(a.imaginary, q_ - b.imaginary)};
    x = {add(a.real, b.real), add(a.imaginary, b.imaginary)};
    y = kInverse ? multiply(difference, twiddle) : difference;
  }

 private:
  using Wide = std::conditional_t<sizeof(Word) == 4, u64, u128>;

  JAX_HE_INLINE Word add(Word a, Word b) const { return fold(Word(a + b), q_); }
  // Takes x < 2q^2. Its high word is then below q, since q < R / 2.
  JAX_HE_INLINE Word divide(Wide x) const {
    return add(Word(x >> 8 * sizeof(Word)), q_ - mul_high(Word(Word(x) * inverse_), q_));
  }

  const u64* table_;
  int log_width_;
  Word q_, inverse_, scale_;
};

}  // namespace jax_he
