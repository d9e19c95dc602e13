// Room in shared memory for polynomials that a fused kernel has no registers for.
#pragma once

#include "cuda/team.cuh"

namespace jax_he::cuda {

// Parked polynomial `number`, after the team's exchange buffers. Each thread has its own slots, so
// no barrier is needed.
template <class A, class S>
struct Parked {
  static constexpr int kBytes = sizeof(u64) << S::kLogTile;
  int number;

  __device__ typename A::Value& operator[](int i) const {
    constexpr int kStart = Team<u64, S>::kSharedBytes / sizeof(u64);
    return shared_memory<typename A::Value>()[kStart + (number << S::kLogTile) +
                                              (i << S::kLogBlock) + threadIdx.x];
  }
};

}  // namespace jax_he::cuda
