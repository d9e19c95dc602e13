// The step that the fused key switches repeat for each gadget digit.
#pragma once

#include "cuda/ntt.cuh"
#include "cuda/rlwe/parked.cuh"

namespace jax_he::cuda {

// Adds a digit's products with the two rows `key_row(half)` to the two sums, in layout S::kKeys.
// The digit is in `v`, as its transform left it. Unless the shape is lean, this also reads the row
// `next` into `words`.
//
// The products are made a few registers at a time. The key is loaded ahead, and the next digit is
// loaded into the registers that each part frees.
template <class A, class S, class KeyRow>
__device__ __forceinline__ void add_key_products(Ntt<A, S>& ntt, typename A::Value (&v)[S::kValues],
                                                 KeyRow key_row,
                                                 typename A::Value (&first)[S::kValues],
                                                 Parked<A, S>& second, const u64* next,
                                                 u64 (&words)[S::kValues]) {
  constexpr int kParts = S::kLean ? 8 : 4, kPart = S::kValues / kParts, kAhead = S::kLean ? 1 : 2;
  const A& arithmetic = ntt.arithmetic;
  u64 keys[2][S::kValues];
  const auto read_key = [&](int part) {
    for (int half = 0; half < 2; ++half)
      ntt.template read<S::kKeys, true>(key_row(half), keys[half], part * kPart, kPart);
  };
#pragma unroll
  for (int part = 0; part < kAhead; ++part) read_key(part);
  ntt.template exchange<S::kLast, S::kKeys>(v);
  arithmetic.prepare_for_residues(v);
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
#pragma unroll
    for (int i = part * kPart; i < (part + 1) * kPart; ++i) {
      first[i] += arithmetic.multiply(v[i], arithmetic.from_residue(keys[0][i]));
      second[i] += arithmetic.multiply(v[i], arithmetic.from_residue(keys[1][i]));
    }
    if (part + kAhead < kParts) read_key(part + kAhead);
    if constexpr (!S::kLean) ntt.template read<S::kCoefficients>(next, words, part * kPart, kPart);
  }
}

}  // namespace jax_he::cuda
