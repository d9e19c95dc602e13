// Sums of residues times constants, on tensor cores.
//
// A term y is eight bytes y_b, so sum_i y_i * c_i is sum_(i, b) y_ib * (c_i * 256^b mod p). With
// those constants in bytes too, that is a product of byte matrices with eight columns for each sum.
//
// Terms and sums go in groups of four. Lane 4g + t holds term t of a group, for coefficients 2g and
// 2g + 1 of each tile of 16, and gets sum t of a group for the same coefficients.
#pragma once

#include "cuda/ptx.cuh"
#include "cuda/team.cuh"

namespace jax_he::cuda {

// A lane's values of one term, in the order of the tensor cores' registers.
template <int kTiles>
struct ByteTerm {
  u32 words[kTiles][4];

  __device__ void set(int i, u64 x) { words[i / 2][i % 2] = x, words[i / 2][i % 2 + 2] = x >> 32; }
};

// Each nibble of `choice` picks a byte: 0 to 3 from a, 4 to 7 from b.
__device__ inline u32 pick_bytes(u32 a, u32 b, u32 choice) {
#ifdef __CUDA_ARCH__
  return __byte_perm(a, b, choice);
#else
  u32 word = 0;
  for (int i = 0; i < 4; ++i)
    word |= ((u64(b) << 32 | a) >> 8 * (choice >> 4 * i & 7) & 0xff) << 8 * i;
  return word;
#endif
}

// Word i of the result holds byte i of each of the four constants.
__device__ inline void transpose_bytes(const u64 (&constants)[4], u32 (&words)[8]) {
#pragma unroll
  for (int byte = 0; byte < 8; byte += 2) {
    const int shift = byte / 4 * 32;
    const u32 choice = byte % 4 ? 0x7362 : 0x5140;
    const u32 first = pick_bytes(constants[0] >> shift, constants[1] >> shift, choice);
    const u32 second = pick_bytes(constants[2] >> shift, constants[3] >> shift, choice);
    words[byte] = pick_bytes(first, second, 0x5410);
    words[byte + 1] = pick_bytes(first, second, 0x7632);
  }
}

// The constants between a group of terms and a group of sums, in the order that lanes read them.
struct ByteBlock {
  Vector<u32, 4> fragments[2][32];

  // Takes the constants for the four bytes of one half of a term.
  __device__ void set(int sum, int term, int half, const u64 (&constants)[4]) {
    u32 words[8];
    transpose_bytes(constants, words);
#pragma unroll
    for (int byte = 0; byte < 8; ++byte)
      fragment(sum, term, byte).words[byte / 2 % 2 * 2 + half] = words[byte];
  }

  // Takes both halves, whose stores are wide and so meet fewer bank conflicts.
  __device__ void set(int sum, int term, const u64 (&constants)[2][4]) {
    u32 low[8], high[8];
    transpose_bytes(constants[0], low), transpose_bytes(constants[1], high);
#pragma unroll
    for (int byte : {0, 1, 4, 5})
      fragment(sum, term, byte) = {low[byte], high[byte], low[byte + 2], high[byte + 2]};
  }

 private:
  __device__ Vector<u32, 4>& fragment(int sum, int term, int byte) {
    return fragments[byte / 4][4 * (2 * sum + byte % 2) + term];
  }
};

// A lane's values of one sum, each in eight columns. A term adds at most 8 * 255^2 to a column.
template <int kTiles>
struct ByteSum {
  u32 words[kTiles][4][4] = {};

  __device__ void add(const ByteBlock& block, u32 lane, const ByteTerm<kTiles>& term) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Vector<u32, 4> b = block.fragments[half][lane];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        multiply_bytes(words[tile][2 * half], term.words[tile], b.words[0], b.words[1]);
        multiply_bytes(words[tile][2 * half + 1], term.words[tile], b.words[2], b.words[3]);
      }
    }
  }

  // Value i is the sum of column(i, byte) * 256^byte.
  __device__ u32 column(int i, int byte) const {
    return words[i / 2][byte / 2][i % 2 * 2 + byte % 2];
  }
};

}  // namespace jax_he::cuda
