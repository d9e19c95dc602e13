// A conversion between RNS bases as a product of byte matrices, on tensor cores.
//
// The terms and sums of bytes.cuh are the residues modulo the source and target primes. A target's
// eight columns recombine to a number below 2^16 * p, which one short Montgomery step reduces.
#pragma once

#include "cuda/bytes.cuh"
#include "cuda/elementwise.cuh"
#include "cuda/rns/steps.h"

namespace jax_he::cuda::bytes {

constexpr int kLogThreads = 7, kThreads = 1 << kLogThreads;
constexpr int kTiles = 2, kValues = 2 * kTiles;  // a warp takes 32 coefficients at a time

using Residues = ByteTerm<kTiles>;

// A conversion's constants in shared memory, padded with zeros to whole groups.
template <int kSources, int kTargets>
struct ByteMatrix {
  struct alignas(16) Prime {
    u64 q;
    u32 minus_inverse, weight;
  };

  // For each group of targets, a block for each group of sources and then a diagonal one. That
  // takes one more term for each target alone: its own residue, or else a word with the correction
  // in its low half and, for the bias, a 1 in its high half.
  ByteBlock blocks[kTargets][kSources + 1];
  Prime sources[4 * kSources], targets[4 * kTargets];
  Shoup<u64> scales[4 * kSources];

  // Needs a barrier after it.
  __device__ void fill(const Conversion& conversion, bool has_own) {
    fill(conversion, has_own, conversion.targets, kTargets, [](int j) { return j; }, -1);
  }

  // The same for the first groups alone, with `count` targets. Number j is `target_of(j)`.
  // `bias_source` is -1, or a source that the conversion lacks. Its term must then be 1, and brings
  // the bias, so that the diagonal block can be left out.
  template <class TargetOf>
  __device__ void fill(const Conversion& conversion, bool has_own, int count, int groups,
                       TargetOf target_of, int bias_source) {
    if (const int i = threadIdx.x; i < 4 * kSources) {
      const auto source = i < conversion.sources ? conversion.source(i) : Conversion::Source{};
      sources[i] = {.q = source.q, .weight = u32(source.weight)};
      scales[i] = {source.scale.value, source.scale.quotient};
    }
    // A thread fills what one half of one source word adds to one target.
    for (int part = threadIdx.x; part < groups * (kSources + 1) * 32; part += kThreads) {
      const int half = part % 2, t = part / 2 % 4, column = part / 8 % 4;
      const int step = part / 32 % (kSources + 1), group = part / 32 / (kSources + 1);
      const int i = 4 * step + t, j = 4 * group + column;
      const bool real = j < count, diagonal = step == kSources;
      const auto target = real ? conversion.target(target_of(j)) : Conversion::Target{};
      if (diagonal && !half && !t)
        targets[j] = {.q = target.q, .minus_inverse = 0 - u32(target.inverse)};

      u64 constant = real && i < conversion.sources ? conversion.matrix_row(target_of(j))[i] : 0;
      if (i == bias_source) constant = target.bias;
      if (diagonal && t == column)
        constant = has_own ? target.own : half ? target.bias : target.correction;
      // The table's factor of 2^64 must become 2^32, times the weight of the byte.
      const u128 shifted = u128(constant) << (half && (has_own || !diagonal) ? 64 : 32);
      u64 multiples[4] = {fold(montgomery_reduce(shifted, target.q, target.inverse), target.q)};
#pragma unroll
      for (int b = 1; b < 4; ++b) {
        multiples[b] = multiples[b - 1];
        for (int bit = 0; bit < 8; ++bit) multiples[b] = fold(2 * multiples[b], target.q);
      }
      blocks[group][step].set(column, t, half, multiples);
    }
  }

  // Sets `out` to the residues modulo this lane's prime in one group of targets.
  __device__ void apply(u32 lane, int group, const Residues (&terms)[kSources],
                        const Residues& diagonal, u64 (&out)[kValues],
                        bool has_diagonal = true) const {
    ByteSum<kTiles> sum;
#pragma unroll
    for (int step = 0; step < kSources + has_diagonal; ++step)
      sum.add(blocks[group][step], lane, step < kSources ? terms[step] : diagonal);
    // Two columns make a chunk. With at most 21 terms of eight byte products each, a chunk is below
    // 2^32 - 2^16, as `chunk_montgomery` needs.
    const Prime target = targets[4 * group + lane % 4];
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      u32 chunks[4];
#pragma unroll
      for (int d = 0; d < 4; ++d)
        chunks[d] = sum.column(i, 2 * d) + (sum.column(i, 2 * d + 1) << 8);
      out[i] = fold(chunk_montgomery(chunks, target.q, target.minus_inverse), target.q);
    }
  }
};

// `column` is this lane's place in row t.
template <int kGroups>
__device__ void load_groups(const u64* column, int count, int log_degree,
                            u64 (&x)[kGroups][kTiles][2]) {
#pragma unroll
  for (int group = 0; group < kGroups; ++group)
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      x[group][tile][0] = x[group][tile][1] = 0;
      if (4 * group + threadIdx.x % 4 < count)
        load_once(column + (4 * group << log_degree) + 16 * tile, x[group][tile]);
    }
}

// A row's two tiles fill eight 32-byte sectors. Each of the row's eight lanes prefetches one.
template <int kGroups>
__device__ void prefetch_groups(const u64* column, u32 lane, int count, int log_degree) {
#pragma unroll
  for (int group = 0; group < kGroups; ++group)
    if (4 * group + lane % 4 < count)
      prefetch_to_l2(column + (4 * group << log_degree) + lane / 4 * 2);
}

// How many of its `steps` each block takes, if there are only as many blocks as can be resident,
// since each builds its matrix once. Sets the grid's x to match.
template <auto kKernel>
u32 share_out(const Launcher& launcher, u32 steps, Geometry& geometry) {
  int resident = 1;
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kKernel, kThreads,
                                                geometry.shared_bytes);
  const u32 blocks =
      resident * launcher.device.multiprocessors / (geometry.grid.y * geometry.grid.z);
  const u32 share = (steps - 1) / (blocks ? blocks : 1) + 1;
  geometry.grid.x = (steps - 1) / share + 1;
  return share;
}

inline bool suits(const Launcher& launcher, int log_degree) {
  return launcher.device.ampere && log_degree >= kLogThreads && !(launcher.avoid & kAvoidFusion);
}

}  // namespace jax_he::cuda::bytes
