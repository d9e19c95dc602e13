// Reading a SwitchInput, two neighbouring coefficients at a time.
#pragma once

#include "cuda/arithmetic.cuh"
#include "cuda/rlwe/jobs.h"

namespace jax_he::cuda {

// Where coefficients `index` and `index + 1` come from. An automorphism keeps them together, but
// may swap them. `index` is even.
class PairSource {
 public:
  __device__ PairSource(const SwitchInput& input, u32 index, int log_degree)
      : source_(Automorphism::source(index, input.element, log_degree)) {}

  __device__ void read(const u64* row, u64 (&pair)[2]) const {
    load_once(row + (source_ & ~1u), pair);
  }
  __device__ u64 word(const u64 (&pair)[2], int w) const {
    return source_ & 1 ? pair[1 - w] : pair[w];
  }

 private:
  u32 source_;
};

// Multiplies residues in Float50 or Wide60 with no factor of 1 / radix left over. A product is as
// large as `multiply` returns.
template <class A>
class PlainProducts {
 public:
  using Value = typename A::Value;

  __device__ PlainProducts(const A& arithmetic, const Limb& limb)
      : arithmetic_(arithmetic), radix_(A::twiddle(A::radix(limb), limb)) {}

  __device__ Value times_radix(Value x) const {
    if constexpr (A::kHasRadix) x = arithmetic_.scale(x, radix_);
    return x;
  }
  __device__ Value prepare(Value x) const {
    Value one[] = {x};
    arithmetic_.prepare_for_residues(one);
    return one[0];
  }
  __device__ Value factor(u64 y) const { return prepare(times_radix(arithmetic_.from_residue(y))); }
  __device__ Value multiply(Value factor, u64 x) const {
    return arithmetic_.multiply(factor, arithmetic_.from_residue(x));
  }

 private:
  const A& arithmetic_;
  typename A::Twiddle radix_;
};

}  // namespace jax_he::cuda
