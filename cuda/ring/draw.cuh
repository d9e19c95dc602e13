// A thread's share of a sample: eight coefficients, from one to three ChaCha20 blocks.
#pragma once

#include "cuda/elementwise.cuh"

namespace jax_he::cuda {

constexpr int kLogSamples = 3, kSamples = 1 << kLogSamples;

inline int log_groups(int log_degree) {
  return log_degree > kLogSamples ? log_degree - kLogSamples : 0;
}

// The random words for one group of samples, those from `kSamples * group` on. A sample takes
// kWords.
template <int kWords>
struct Draw {
  static constexpr int kBlocks = kSamples * kWords / kBlockWords;
  u32 words[kSamples * kWords];

  __device__ Draw(const u32* seed, Distribution distribution, u32 stream, u32 group) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const u32 position[kPositionWords] = {group * kBlocks + block, u32(distribution), stream, 0};
      chacha20_block(seed, position, words + block * kBlockWords);
    }
  }
  __device__ const u32* operator[](int sample) const { return words + sample * kWords; }
  __device__ int small(int sample) const {
    return kWords == kTernaryWords ? ternary_sample((*this)[sample])
                                   : error_sample((*this)[sample]);
  }
};

// Stores `value(i)` for the group's coefficients that a polynomial of this degree has.
template <class Word, class Value>
__device__ void store_group(Word* row, int log_degree, u32 group, Value value) {
#pragma unroll
  for (int i = 0; i < kSamples; i += 2)
    if (i < 1 << log_degree)
      reinterpret_cast<Pair<Word>*>(row)[(kSamples * group + i) / 2] = {Word(value(i)),
                                                                        Word(value(i + 1))};
}

}  // namespace jax_he::cuda
