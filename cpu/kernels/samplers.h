// Samples from ChaCha20, with one block in each lane.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/vector.h"

namespace jax_he::cpu {
namespace {

constexpr int kBlocks = kLanes<u32>;

// Writes kBlocks blocks of a key stream, from block `first` on.
void key_stream(const Stream& stream, u32 first, u32* out) {
  using Lane = Vector<u32>;
  u32 counters[kBlocks];
  for (int lane = 0; lane < kBlocks; ++lane) counters[lane] = first + lane;
  const Lane position[kPositionWords] = {load<Lane>(counters), splat(u32(stream.distribution)),
                                         splat(stream.index), Lane{}};
  Lane words[kBlockWords];
  chacha20_block(stream.seed, position, words);
#if JAX_HE_VECTOR_BYTES
  // Each perfect shuffle moves one bit of the word's index below those of its lane.
  JAX_HE_UNROLL
  for (int bit = 1; bit < kBlockWords; bit *= 2) {
    Lane next[kBlockWords];
    JAX_HE_UNROLL
    for (int i = 0; i < kBlockWords / 2; ++i) {
      next[2 * i] = words[i], next[2 * i + 1] = words[i + kBlockWords / 2];
      interleave(next[2 * i], next[2 * i + 1]);
    }
    JAX_HE_UNROLL
    for (int i = 0; i < kBlockWords; ++i) words[i] = next[i];
  }
#endif
  for (int i = 0; i < kBlockWords; ++i) store(out + i * kBlocks, words[i]);
}

// Writes `map` of each coefficient's `kWords` words.
template <int kWords, class Out, class Map>
JAX_HE_INLINE void sample(const Stream& stream, i64 begin, Out* out, i64 count, Map map) {
  constexpr int kBatchWords = kBlocks * kBlockWords, kChunk = kBatchWords / 2;
  alignas(64) u32 words[kChunk * kWords];
  for (i64 done = 0; done < count; done += kChunk) {
    const int chunk = count - done < kChunk ? count - done : kChunk;
    for (int word = 0; word < chunk * kWords; word += kBatchWords)
      key_stream(stream, ((begin + done) * kWords + word) / kBlockWords, words + word);
    for (int i = 0; i < chunk; ++i) out[done + i] = map(words + i * kWords);
  }
}

void sample_small(const Stream& stream, i64 begin, Small* out, i64 count) {
  if (stream.distribution == Distribution::kTernary)
    sample<kTernaryWords>(stream, begin, out, count,
                          [](const u32* w) { return ternary_sample(w); });
  else
    sample<kErrorWords>(stream, begin, out, count, [](const u32* w) { return error_sample(w); });
}

void sample_uniform(const Stream& stream, const Limb& limb, i64 begin, u64* out, i64 count) {
  sample<kUniformWords>(stream, begin, out, count,
                        [limb](const u32* words) { return uniform_sample(words, limb); });
}

}  // namespace
}  // namespace jax_he::cpu
