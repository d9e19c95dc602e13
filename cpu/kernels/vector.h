// Vectors as wide as the instruction set that this translation unit is compiled for.
//
// Everything under kernels/ has internal linkage and calls only always-inlined functions. Otherwise
// the linker could hand a copy compiled for AVX-512 to a processor without it.
#pragma once

#include <utility>

#include "cpu/kernels.h"

#if JAX_HE_VECTOR_BYTES == 16
#include <arm_neon.h>
#elif JAX_HE_VECTOR_BYTES
// GCC 12 warns of the operands that its own AVX-512 intrinsics leave undefined on purpose.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

// Whether vectors multiply 64-bit integers. Shoup's product in NEON's two lanes would take nine
// multiplications of halves and their shuffles, where scalars take six multiplications.
#define JAX_HE_WIDE_VECTORS (JAX_HE_VECTOR_BYTES > 16)

// Loops over arrays of vectors must unroll for the arrays to live in registers.
#define JAX_HE_UNROLL _Pragma("GCC unroll 16")

namespace jax_he::cpu {
namespace {

using jax_he::fold;
using jax_he::mul_high;

constexpr int kCacheLine = 64;

#if JAX_HE_VECTOR_BYTES
template <class Element>
struct VectorOf {
  typedef Element Type __attribute__((vector_size(JAX_HE_VECTOR_BYTES)));
};
template <class Element>
using Vector = typename VectorOf<Element>::Type;
#else
template <class Element>
using Vector = Element;
#endif

template <class Element>
constexpr int kLanes = sizeof(Vector<Element>) / sizeof(Element);

template <class Element>
JAX_HE_INLINE auto splat(Element value) {
  return value - Vector<Element>{};  // Unlike adding zero, this is exact for doubles, so free.
}

template <class To>
JAX_HE_INLINE To load(const void* from) {
  To value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class From>
JAX_HE_INLINE void store(void* to, From value) {
  __builtin_memcpy(to, &value, sizeof value);
}

// Callers go through long rows a tile at a time, with pauses that defeat the hardware's
// prefetching. An address past the end of a row is harmless.
JAX_HE_INLINE void prefetch_next_tile(const void* at) {
  const std::uintptr_t next = reinterpret_cast<std::uintptr_t>(at) + kTile * sizeof(u64);
  if (JAX_HE_VECTOR_BYTES) __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
}

template <class To>
JAX_HE_INLINE To load_tile(const void* from) {
  prefetch_next_tile(from);
  return load<To>(from);
}

template <class From>
JAX_HE_INLINE void store_tile(void* to, From value) {
  prefetch_next_tile(to);
  store(to, value);
}

// The top word of a * b, or for vectors of 64-bit words, up to kHighError less.
JAX_HE_INLINE u32 estimate_high(u32 a, u32 b) { return mul_high(a, b); }
JAX_HE_INLINE u64 estimate_high(u64 a, u64 b) { return mul_high(a, b); }

#if JAX_HE_VECTOR_BYTES

using U32s = Vector<u32>;
using U64s = Vector<u64>;
using Doubles = Vector<double>;

// Lane i of the result is lane Order::source(i, lanes) of a and b laid end to end.
template <class Order, class V, int... kLane>
JAX_HE_INLINE V shuffle(V a, V b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Order::source(kLane, sizeof...(kLane))...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Order::source(kLane, sizeof...(kLane))...});
#endif
}

template <class Order, class V>
JAX_HE_INLINE V shuffle(V a, V b) {
  return shuffle<Order>(a, b, std::make_integer_sequence<int, sizeof a / sizeof a[0]>{});
}

template <int kHalf>
struct Interleaved {
  static constexpr int source(int i, int lanes) { return (kHalf * lanes + i) / 2 + i % 2 * lanes; }
};
template <int kParity>
struct EveryOther {
  static constexpr int source(int i, int) { return 2 * i + kParity; }
};
template <int kCount, bool kReversed>
struct Repeated {
  static constexpr int source(int i, int) { return i % kCount ^ (kReversed ? kCount - 1 : 0); }
};
struct OddLanes {
  static constexpr int source(int i, int lanes) { return (i | 1) + i % 2 * lanes; }
};

// Makes a and b the halves of (a0, b0, a1, b1, ...).
template <class V>
JAX_HE_INLINE void interleave(V& a, V& b) {
  const V low = shuffle<Interleaved<0>>(a, b);
  b = shuffle<Interleaved<1>>(a, b), a = low;
}

template <class V>
JAX_HE_INLINE void deinterleave(V& a, V& b) {
  const V even = shuffle<EveryOther<0>>(a, b);
  b = shuffle<EveryOther<1>>(a, b), a = even;
}

// Fills a vector by repeating `kCount` elements. It reads a whole vector from memory.
template <int kCount, bool kReversed, class Element>
JAX_HE_INLINE Vector<Element> load_repeated(const Element* from) {
  if constexpr (kCount == 1) return splat(*from);
  const auto all = load<Vector<Element>>(from);
  return shuffle<Repeated<kCount, kReversed>>(all, all);
}

#if JAX_HE_VECTOR_BYTES == 16

// These two take [0, 2 * bound) and return [0, bound), for a bound up to half the word's range.
JAX_HE_INLINE U32s fold(U32s x, U32s bound) {
  return U32s(vminq_u32(uint32x4_t(x), uint32x4_t(x - bound)));
}
JAX_HE_INLINE U64s fold(U64s x, U64s bound) { return x - (bound & U64s(x >= bound)); }

JAX_HE_INLINE U32s mul_high(U32s a, U32s b) {
  const uint64x2_t first = vmull_u32(vget_low_u32(uint32x4_t(a)), vget_low_u32(uint32x4_t(b)));
  const uint64x2_t second = vmull_high_u32(uint32x4_t(a), uint32x4_t(b));
  return shuffle<EveryOther<1>>(U32s(first), U32s(second));
}

#else

#if JAX_HE_VECTOR_BYTES == 64
#define JAX_HE_INTRINSIC(name) _mm512_##name
using Integers = __m512i;
#else
#define JAX_HE_INTRINSIC(name) _mm256_##name
using Integers = __m256i;
#endif

// The full product of the low halves of each lane.
JAX_HE_INLINE U64s multiply_halves(U64s a, U64s b) {
  return U64s(JAX_HE_INTRINSIC(mul_epu32)(Integers(a), Integers(b)));
}

// These two take [0, 2 * bound) and return [0, bound), for a bound up to half the word's range.
JAX_HE_INLINE U32s fold(U32s x, U32s bound) {
  return U32s(JAX_HE_INTRINSIC(min_epu32)(Integers(x), Integers(x - bound)));
}
JAX_HE_INLINE U64s fold(U64s x, U64s bound) {
#if JAX_HE_VECTOR_BYTES == 64
  return U64s(_mm512_min_epu64(Integers(x), Integers(x - bound)));
#else
  return U64s(_mm256_blendv_pd(Doubles(x - bound), Doubles(x), Doubles(x - bound)));
#endif
}

#undef JAX_HE_INTRINSIC

#if JAX_HE_VECTOR_BYTES == 64
// `sum` plus the low or high 52 bits of the product of the low 52 bits of a and b.
JAX_HE_INLINE U64s add_low52(U64s sum, U64s a, U64s b) {
  return U64s(_mm512_madd52lo_epu64(Integers(sum), Integers(a), Integers(b)));
}
JAX_HE_INLINE U64s add_high52(U64s sum, U64s a, U64s b) {
  return U64s(_mm512_madd52hi_epu64(Integers(sum), Integers(a), Integers(b)));
}
#endif

JAX_HE_INLINE U32s mul_high(U32s a, U32s b) {
  const U64s even = multiply_halves(U64s(a), U64s(b));
  const U64s odd = multiply_halves(U64s(a) >> 32, U64s(b) >> 32);
  return shuffle<OddLanes>(U32s(even), U32s(odd));
}

JAX_HE_INLINE U64s mul_high(U64s a, U64s b) {
  const U64s a_high = a >> 32, b_high = b >> 32;
  const U64s left = multiply_halves(a_high, b) + (multiply_halves(a, b) >> 32);
  const U64s right = multiply_halves(a, b_high) + (left & 0xffffffff);
  return multiply_halves(a_high, b_high) + (left >> 32) + (right >> 32);
}

// Leaves out the carries from the low word of the product, so it falls short by at most 2.
JAX_HE_INLINE U64s estimate_high(U64s a, U64s b) {
  const U64s a_high = a >> 32, b_high = b >> 32;
  return multiply_halves(a_high, b_high) + (multiply_halves(a_high, b) >> 32) +
         (multiply_halves(a, b_high) >> 32);
}

#endif

JAX_HE_INLINE U32s estimate_high(U32s a, U32s b) { return mul_high(a, b); }

#else

template <int kCount, bool kReversed, class Element>
JAX_HE_INLINE Element load_repeated(const Element* from) {
  return *from;
}

#endif

template <class Word>
constexpr int kHighError = sizeof(Word) == 8 && kLanes<Word> > 1 ? 2 : 0;

}  // namespace
}  // namespace jax_he::cpu
