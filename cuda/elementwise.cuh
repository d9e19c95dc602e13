// Kernels in which threads do not cooperate, written as a lambda for one thread's work.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/ptx.cuh"
#include "cuda/team.cuh"

namespace jax_he::cuda {

constexpr int kElementwiseThreads = 256;

template <class Body>
__global__ void __launch_bounds__(kElementwiseThreads)
    elementwise_kernel(i64 items, int log_places, const __grid_constant__ Body body,
                       bool followed) {
  await_earlier_kernels(followed);
  const i64 thread = i64(blockIdx.x) * kElementwiseThreads + threadIdx.x;
  if (thread >> log_places < items)
    body(thread >> log_places, int(blockIdx.y), u32(thread) & bit_range(0, log_places));
}

// Calls `body(item, limb, place)` in a thread for each of the 2^log_places places of each row.
template <class Body>
void for_each(const Launcher& launcher, i64 items, int limbs, int log_places, const Body& body) {
  const dim3 grid(((items << log_places) - 1) / kElementwiseThreads + 1, limbs);
  launch<elementwise_kernel<Body>>(
      launcher, JAX_HE_TYPE(Geometry){.grid = grid, .threads = kElementwiseThreads}, items,
      log_places, body);
}

// Two neighbouring residues: every degree is even.
template <class Word>
using Pair = Vector<Word, 2>;

__device__ inline Pair<u64>& pair_at(u64* word) { return *reinterpret_cast<Pair<u64>*>(word); }
__device__ inline Pair<u64> pair_at(const u64* word) { return pair_at(const_cast<u64*>(word)); }

// Calls `run(Word{})` with the basis's word type.
template <class Run>
void with_word(const Basis& basis, Run run) {
  basis.narrow() ? run(u32{}) : run(u64{});
}

}  // namespace jax_he::cuda
