// Sums of products of two residues, reduced as seldom as the arithmetic allows.
#pragma once

#include "cuda/arithmetic.cuh"

namespace jax_he::cuda {

// Each product is at most 0.75q, so a settled sum has room for `terms() + 1` of them.
struct FloatSums : Float50 {
  using Sum = double;
  using Factor = double;
  using Float50::Float50;

  __device__ double as_factor(u64 y) const { return as_integer(from_residue(y)); }
  __device__ double factor_of(Sum sum) const { return factor(sum); }
  __device__ void add(Sum& sum, u64 x, double y) const { sum += multiply(from_residue(x), y); }
  __device__ void add(Sum& sum, u64 x, u64 y) const { add(sum, x, as_factor(y)); }
  __device__ u64 residue(Sum sum) const { return finish_forward(sum); }
};

// Never needs settling: even 128 products below 2^120, one for each gadget digit and one more, fit
// 128 bits.
struct IntegerSums {
  using Sum = u128;
  using Factor = u64;
  const Limb& limb;

  __device__ IntegerSums(const Limb& limb, int) : limb(limb) {}
  __device__ static constexpr int terms() { return kMaxChainLimbs; }
  __device__ u64 as_factor(u64 y) const { return y; }
  __device__ u64 factor_of(Sum sum) const { return residue(sum); }
  __device__ void add(Sum& sum, u64 x, u64 y) const { sum += u128(x) * y; }
  __device__ Sum settle(Sum sum) const { return sum; }
  __device__ u64 residue(Sum sum) const { return reduce(sum, limb); }
};

template <class A>
using SumsIn = std::conditional_t<std::is_same_v<A, Float50>, FloatSums, IntegerSums>;

}  // namespace jax_he::cuda
