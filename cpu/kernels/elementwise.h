// Loops that take a few operations for each coefficient.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/vector.h"

namespace jax_he::cpu {
namespace {

template <class Field, class Word = typename Field::Word>
void scale(u64 q, const Word* in, Multiplier factor, u64 offset, Word* out, i64 count) {
  using Words = Vector<Word>;
  const Field field(q);
  const auto w = field.factor(factor);
  for (i64 i = 0; i < count; i += kLanes<Word>) {
    const Words scaled = field.leave_scaled(field.enter(load_tile<Words>(in + i)), w);
    store(out + i, offset ? fold(scaled + splat<Word>(offset), splat<Word>(q)) : scaled);
  }
}

void add(u64 q, const u64* a, const u64* b, u64* out, i64 count) {
  using Words = Vector<u64>;
  for (i64 i = 0; i < count; i += kLanes<u64>)
    store(out + i, fold(load_tile<Words>(a + i) + load_tile<Words>(b + i), splat(q)));
}

void add_small(u64 q, const Small* __restrict small, const u64* addend, u64* out, i64 count) {
  constexpr u64 kLargest = kLargestError;
  if (q <= kLargest) {
    // The sum is below 2^9, where a product and a shift divide exactly.
    const u64 ratio = (1 << 16) / q + 1;
    for (i64 i = 0; i < count; ++i) {
      const u64 sum = small[i] + kLargest * q + (addend ? addend[i] : 0);
      out[i] = sum - (sum * ratio >> 16) * q;
    }
  } else if (addend) {
    for (i64 i = 0; i < count; ++i) out[i] = add_mod(add_if_negative(small[i], q), addend[i], q);
  } else {
    for (i64 i = 0; i < count; ++i) out[i] = add_if_negative(small[i], q);
  }
}

template <Correction kKind>
JAX_HE_INLINE void correction_of(const Conversion& conversion, const u64* scaled, u64* out,
                                 i64 count) {
  for (i64 begin = 0; begin < count; begin += kLeastCount) {
    const int chunk = JAX_HE_VECTOR_BYTES || count > kLeastCount ? kLeastCount : count;
    CorrectionSum<kKind> sums[kLeastCount];
    for (int source = 0; source < conversion.sources; ++source) {
      const u64 weight = conversion.source(source).weight;
      for (int i = 0; i < chunk; ++i) sums[i].add(scaled[source * count + begin + i], weight);
    }
    for (int i = 0; i < chunk; ++i) out[begin + i] = sums[i].value();
  }
}

void correction(Correction kind, const Conversion& conversion, const u64* scaled, u64* out,
                i64 count) {
  if (kind == Correction::kMontgomery)
    correction_of<Correction::kMontgomery>(conversion, scaled, out, count);
  else
    correction_of<Correction::kRounded>(conversion, scaled, out, count);
}

}  // namespace
}  // namespace jax_he::cpu
