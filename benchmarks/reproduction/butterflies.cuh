// Our FP64 butterflies and Wang et al.'s modulo 2^64 - 2^32 + 1, with their check.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "products.cuh"
#include "register_timing.cuh"

namespace jax_he::bench {

// A method of butterflies takes (x, y) to (x + w * y, x - w * y), this many times in a step.
constexpr int kStages = 4;

template <class Word>
struct Pair {
  Word x, y;
};

// The butterfly of `Float50` in cuda/arithmetic.cuh at 50 bits, with a reduction before every
// fourth stage, which keeps values below 3.8q in magnitude.
struct Float64Butterflies {
  using Value = Pair<double>;
  using Factor = double;

  ByFloat64 field;
  u64 q;

  explicit Float64Butterflies(u64 q) : field(q), q(q) {}
  u64 twiddle(u64 drawn) const { return drawn; }
  Factor factor(u64 w) const { return i64(w > q / 2 ? w - q : w); }
  u64 residue(double x) const { return (i64(x) + 4 * q) % q; }

  JAX_HE_INLINE Value multiply(Value v, double w) const {
    v.x = field.centre(v.x);
    for (int stage = 0; stage < kStages; ++stage) {
      const double product = field.scale(v.y, w);
      v = {v.x + product, v.x - product};
    }
    return v;
  }
};

// Modulo q = 2^64 - 2^32 + 1, where 2^64 is 2^32 - 1 and 2^96 is -1. Values are any 64-bit words.
// Within a transform of up to 64 points, every twiddle is a power of two: kShift stands for those
// by the cheapest kind, which is below 2^32. With kShift 0 the twiddle is any residue.
template <int kShift>
struct SolinasButterflies {
  using Value = Pair<u64>;
  using Factor = u64;
  static constexpr u64 kWrap = 0xffffffff, q = 0 - kWrap;

  u32 ones = kWrap;  // As a constant, nvcc would split each wide product with it in two.

  u64 twiddle(u64 drawn) const { return kShift ? u64{1} << kShift : drawn; }
  Factor factor(u64 w) const { return w; }
  u64 residue(u64 x) const { return x % q; }

#ifdef __CUDA_ARCH__
  // These two take any x, and y below q. nvcc makes longer carry chains of the C++ below.
  __device__ u64 add(u64 x, u64 y) const {
    asm("{\n .reg .u32 carry;\n add.cc.u64 %0, %0, %1; addc.u32 carry, 0, 0;\n"
        "mad.wide.u32 %0, carry, %2, %0;\n}"
        : "+l"(x)
        : "l"(y), "r"(ones));
    return x;
  }
  __device__ static u64 subtract(u64 x, u64 y) {
    u32 mask;
    asm("sub.cc.u64 %0, %0, %2; subc.u32 %1, 0, 0;" : "+l"(x), "=r"(mask) : "l"(y));
    return x - mask;
  }
  // x + y * 2^64, in [0, q). Either the sum carries, or adding kWrap does if it is q or more.
  __device__ u64 wrap(u64 x, u32 y) const {
    asm("{\n .reg .u32 low, high, carry, unused;\n mov.b64 {low, high}, %0;\n"
        "mad.lo.cc.u32 low, %1, %2, low; madc.hi.cc.u32 high, %1, %2, high;\n"
        "addc.u32 carry, 0, 0;\n"
        "add.cc.u32 unused, low, 0xffffffff; addc.cc.u32 unused, high, 0;\n"
        "addc.u32 carry, carry, 0;\n"
        "mov.b64 %0, {low, high}; mad.wide.u32 %0, carry, %2, %0;\n}"
        : "+l"(x)
        : "r"(y), "r"(ones));
    return x;
  }
#else
  static u64 add(u64 x, u64 y) { return x + y + (0 - u32(x + y < y)); }
  static u64 subtract(u64 x, u64 y) { return x - y - (0 - u32(x < y)); }
  static u64 wrap(u64 x, u32 y) {
    const u64 word = add(x, y * kWrap);
    return word >= q ? word - q : word;
  }
#endif

  // Takes any x, returns [0, q).
  JAX_HE_INLINE u64 reduce(u128 x) const {
    return wrap(kShift ? u64(x) : subtract(x, x >> 96), x >> 64);
  }

  JAX_HE_INLINE Value multiply(Value v, u64 w) const {
    for (int stage = 0; stage < kStages; ++stage) {
      const u64 product = reduce(kShift ? u128(v.y) << kShift : u128(v.y) * w);
      v = {add(v.x, product), subtract(v.x, product)};
    }
    return v;
  }
};

// The chains repeat a few hundred cases, whose results come from 128-bit division.
template <class Method>
void measure_butterflies(const char* name, const Method& method, int steps) {
  using Word = decltype(Method::Value::x);
  constexpr int kEdges = 6, kCases = 512;
  const u64 q = method.q, edges[kEdges] = {0, 1, 0xffffffff % q, q / 2, q / 2 + 1, q - 1};
  std::mt19937_64 generator(q);
  std::vector<Chain<Method>> start;
  std::vector<Pair<u64>> expected;
  for (int i = 0; i < kCases; ++i) {
    const auto draw = [&](int period) {
      return i < kEdges * kEdges * kEdges ? edges[i / period % kEdges] : generator() % q;
    };
    u64 x = draw(1), y = draw(kEdges);
    const u64 w = method.twiddle(draw(kEdges * kEdges));
    start.push_back({{Word(x), Word(y)}, method.factor(w)});
    for (i64 stage = 0; stage < i64{steps} * kStages; ++stage) {
      const u128 product = u128(y) * w % q;
      y = (x + (q - product)) % q, x = (x + product) % q;
    }
    expected.push_back({x, y});
  }
  for (int i = kCases; i < kChains; ++i) start.push_back(start[i % kCases]);

  double best = INFINITY;
  for (int round = 0; round < kRounds; ++round) {
    auto chains = start;
    best = std::min(best, run(method, chains, steps));
    for (int i = 0; i < kChains; ++i)
      if (method.residue(chains[i].value.x) != expected[i % kCases].x ||
          method.residue(chains[i].value.y) != expected[i % kCases].y)
        fail(std::string("The butterflies of ") + name + " are wrong in case " +
             std::to_string(i % kCases));
  }
  report(name, q, best, double(steps) * kStages);
}

}  // namespace jax_he::bench
