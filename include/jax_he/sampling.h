// ChaCha20 and the maps from its key stream to samples, for host and device.
// jax_he/_ops/sampling.py defines the stream layout. No branch or address depends on a key.
#pragma once

#include "jax_he/modular.h"

namespace jax_he {

constexpr int kSeedWords = 8, kPositionWords = 4, kBlockWords = 16;

// The first word of the nonce.
enum class Distribution : u32 { kUniform = 1, kTernary = 2, kError = 3 };

// Coefficient i takes words [w * i, w * (i + 1)) of its stream.
constexpr int kUniformWords = 6, kTernaryWords = 4, kErrorWords = 2;

// `Lane` is u32, or a vector of them for several blocks at once.
template <class Lane>
JAX_HE_INLINE void quarter_round(Lane& a, Lane& b, Lane& c, Lane& d) {
  a += b, d ^= a, d = d << 16 | d >> 16;
  c += d, b ^= c, b = b << 12 | b >> 20;
  a += b, d ^= a, d = d << 8 | d >> 24;
  c += d, b ^= c, b = b << 7 | b >> 25;
}

// RFC 8439's block function. `position` is the block counter, then the three nonce words.
template <class Lane>
JAX_HE_INLINE void chacha20_block(const u32* key, const Lane* position, Lane* block) {
  const u32 constants[4] = {0x61707865, 0x3320646e, 0x79622d32, 0x6b206574};
  Lane start[kBlockWords], x[kBlockWords];
  for (int i = 0; i < 4; ++i) start[i] = Lane{} + constants[i], start[12 + i] = position[i];
  for (int i = 0; i < kSeedWords; ++i) start[4 + i] = Lane{} + key[i];
  for (int i = 0; i < kBlockWords; ++i) x[i] = start[i];
  for (int round = 0; round < 20; round += 2) {
    quarter_round(x[0], x[4], x[8], x[12]), quarter_round(x[1], x[5], x[9], x[13]);
    quarter_round(x[2], x[6], x[10], x[14]), quarter_round(x[3], x[7], x[11], x[15]);
    quarter_round(x[0], x[5], x[10], x[15]), quarter_round(x[1], x[6], x[11], x[12]);
    quarter_round(x[2], x[7], x[8], x[13]), quarter_round(x[3], x[4], x[9], x[14]);
  }
  for (int i = 0; i < kBlockWords; ++i) block[i] = x[i] + start[i];
}

// Seed number `index` of those that one draw of entropy stands for.
JAX_HE_INLINE void expand_entropy(const u32* entropy, u64 index, u32* seed) {
  const u32 position[kPositionWords] = {0, 0, u32(index), u32(index >> 32)};
  u32 block[kBlockWords];
  chacha20_block(entropy, position, block);
  for (int i = 0; i < kSeedWords; ++i) seed[i] = block[i];
}

// A little-endian 192-bit integer modulo q < 2^62: within 2^-130 of uniform.
JAX_HE_INLINE u64 uniform_sample(const u32* words, const Limb& limb) {
  const auto pair = [&](int i) { return u64(words[i + 1]) << 32 | words[i]; };
  return reduce(u128(reduce(u128(pair(4)) << 64 | pair(2), limb)) << 64 | pair(0), limb);
}

// A 128-bit integer modulo 3, less 1: within 2^-128 of uniform. 2^16 = 1 mod 3, so the sum of
// its 16-bit pieces has the same residue. For sums below 2^20, the product divides exactly by 3.
JAX_HE_INLINE int ternary_sample(const u32* words) {
  constexpr u32 kThird = 0x55555556;  // 2^32 / 3, rounded up
  u32 sum = 0;
  for (int i = 0; i < kTernaryWords; ++i) sum += (words[i] & 0xffff) + (words[i] >> 16);
  return int(sum - 3 * mul_high(sum, kThird)) - 1;
}

JAX_HE_INLINE int count_ones(u32 x) {
#ifdef __CUDA_ARCH__
  return __popc(x);
#else
  // The builtin falls back to a table, whose address would depend on a secret.
  x -= x >> 1 & 0x55555555;
  x = (x & 0x33333333) + (x >> 2 & 0x33333333);
  return ((x + (x >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24;
#endif
}

constexpr int kLargestError = 21;

// Centred binomial: the ones among 21 bits less the ones among 21 more.
JAX_HE_INLINE int error_sample(const u32* words) {
  constexpr u32 kMask = (1u << kLargestError) - 1;
  return count_ones(words[0] & kMask) - count_ones(words[1] & kMask);
}

}  // namespace jax_he
