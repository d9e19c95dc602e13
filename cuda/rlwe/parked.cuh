// Room for polynomials that a fused kernel has no registers for.
#pragma once

#include "cuda/shapes.h"
#include "cuda/team.cuh"

namespace jax_he::cuda {

// kCount polynomials, in shared memory after the team's exchange buffers. Each thread has its own
// slots, so no barrier is needed. If a compact shape has no room there, they are the thread's own
// variables, which the compiler keeps in local memory and the device in its caches.
template <class A, class S, int kCount = 1>
class Parked {
  using Value = typename A::Value;
  static constexpr int kStart = Team<u64, S>::kSharedBytes, kBytes = kCount * 8 << S::kLogTile;
  static constexpr bool kShared = !S::kCompact || kStart + kBytes <= kCompactSharedBytes;

 public:
  static constexpr int kSharedBytes = kShared ? kBytes : 0;

  __device__ Value& at(int poly, int i) {
    if constexpr (kShared)
      return shared_memory<Value>()[kStart / 8 + (poly << S::kLogTile) + (i << S::kLogBlock) +
                                    threadIdx.x];
    else
      return own_[poly][i];
  }
  __device__ Value& operator[](int i) { return at(0, i); }

 private:
  Value own_[kShared ? 1 : kCount][kShared ? 1 : S::kValues];
};

}  // namespace jax_he::cuda
