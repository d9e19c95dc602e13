// The negacyclic NTT over any field and vector width.
//
// The stages form a binary tree. Node k is a block of the row whose halves meet in butterflies
// under twiddle k, and those halves are nodes 2k and 2k + 1. A pass runs up to three levels of the
// tree in registers, with the same twiddle in every lane. The tail runs the last levels, where a
// block is two vectors or less. Blocks are finished depth first until they fit the nearest cache.
//
// The inverse visits the same blocks in the opposite order. Its nodes are numbered from the right
// of each level, which is how it finds its twiddles in the forward table.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/vector.h"

namespace jax_he::cpu {
namespace {

template <class Field>
class Transformer {
  using Word = typename Field::Word;
  using Words = typename Field::Words;
  using Value = typename Field::Value;

  static constexpr int kWidth = kLanes<Word>;
  static constexpr int kPassStages = 3;
  static constexpr int kTailStages = kWidth == 1 ? 0 : __builtin_ctz(2 * kWidth);
  // The tail's stages depend on each other, so it works on several blocks to hide their latency.
  static constexpr int kTailBlocks = 4;
  static constexpr int kLogCachedWords = 14 - __builtin_ctz(sizeof(Word));

 public:
  static constexpr i64 kLeastDegree = kWidth == 1 ? 1 : kTailBlocks << kTailStages;

  static void forward(const Prime& prime, const Word* in, Word* out) {
    const int log_size = prime.log_degree, stages = pass_stages(log_size);
    forward_pass<true>(stages)(prime, in, out, log_size, 1, 1);
    forward_blocks(prime, out, log_size - stages, 1 << stages, 1 << stages);
  }

  static void inverse(const Prime& prime, const Word* in, Word* out) {
    const int log_size = prime.log_degree, stages = pass_stages(log_size);
    inverse_blocks(prime, in, out, log_size - stages, (2 << stages) - 1, 1 << stages);
    inverse_pass<true>(stages)(prime, out, log_size, 1, 1);
  }

 private:
  // If the stages do not divide evenly, the pass with fewer comes just before the tail, where its
  // loads and stores hit the cache.
  static int pass_stages(int log_size) {
    return log_size - kTailStages < kPassStages ? log_size - kTailStages : kPassStages;
  }

  template <bool kOuter>
  static auto forward_pass(int stages) {
    return stages == 1   ? forward_radix<1, kOuter>
           : stages == 2 ? forward_radix<2, kOuter>
                         : forward_radix<3, kOuter>;
  }

  template <bool kOuter>
  static auto inverse_pass(int stages) {
    return stages == 1   ? inverse_radix<1, kOuter>
           : stages == 2 ? inverse_radix<2, kOuter>
                         : inverse_radix<3, kOuter>;
  }

  // In all that follows, `blocks` blocks of 2^log_size words lie end to end, the first at `node`.

  static void forward_blocks(const Prime& prime, Word* data, int log_size, i64 node, i64 blocks) {
    if (blocks > 1 && blocks << log_size > 1 << kLogCachedWords) {
      forward_blocks(prime, data, log_size, node, blocks / 2);
      return forward_blocks(prime, data + (blocks / 2 << log_size), log_size, node + blocks / 2,
                            blocks / 2);
    }
    if (log_size == kTailStages) return forward_tail(prime, data, node, blocks);
    const int stages = pass_stages(log_size);
    forward_pass<false>(stages)(prime, data, data, log_size, node, blocks);
    forward_blocks(prime, data, log_size - stages, node << stages, blocks << stages);
  }

  static void inverse_blocks(const Prime& prime, const Word* in, Word* out, int log_size, i64 node,
                             i64 blocks) {
    if (blocks > 1 && blocks << log_size > 1 << kLogCachedWords) {
      const i64 half = blocks / 2 << log_size;
      inverse_blocks(prime, in, out, log_size, node, blocks / 2);
      return inverse_blocks(prime, in + half, out + half, log_size, node - blocks / 2, blocks / 2);
    }
    if (log_size == kTailStages) return inverse_tail(prime, in, out, node, blocks);
    const int stages = pass_stages(log_size);
    inverse_blocks(prime, in, out, log_size - stages, ((node + 1) << stages) - 1, blocks << stages);
    inverse_pass<false>(stages)(prime, out, log_size, node, blocks);
  }

  // FloatField's values grow, and must be reduced every three stages. Each pass and the tail have
  // at most three, and reduce in their first.
  template <int kStages, bool kOuter>
  static void forward_radix(const Prime& prime, const Word* in, Word* out, int log_size, i64 node,
                            i64 blocks) {
    constexpr int kRadix = 1 << kStages;
    const Field field(prime.limb.q);
    const typename Field::Twiddles twiddles(prime);
    const i64 gap = i64{1} << (log_size - kStages);
    for (i64 block = 0; block < blocks; ++block, ++node) {
      typename Field::Factor w[kRadix];
      JAX_HE_UNROLL
      for (int k = 1; k < kRadix; ++k) w[k] = twiddles.at(descendant(node, k));
      for (i64 i = block << log_size, end = i + gap; i < end; i += kWidth) {
        Value x[kRadix];
        JAX_HE_UNROLL
        for (int r = 0; r < kRadix; ++r) {
          const Word* from = in + i + r * gap;
          x[r] = kOuter ? field.enter(load<Words>(from)) : load<Value>(from);
        }
        JAX_HE_UNROLL
        for (int half = kRadix / 2; half; half /= 2) {
          JAX_HE_UNROLL
          for (int r = 0; r < kRadix; ++r) {
            if (r & half) continue;
            const auto& twiddle = w[(kRadix + r) / (2 * half)];
            if (half == kRadix / 2)
              field.template forward<true>(x[r], x[r | half], twiddle);
            else
              field.template forward<false>(x[r], x[r | half], twiddle);
          }
        }
        JAX_HE_UNROLL
        for (int r = 0; r < kRadix; ++r) store(out + i + r * gap, x[r]);
      }
    }
  }

  // For FloatField, each pass and the tail reduce in every second stage and in their last. The
  // outer pass has no need to in its last, since it goes on to divide by N.
  template <int kStages, bool kOuter>
  static void inverse_radix(const Prime& prime, Word* data, int log_size, i64 node, i64 blocks) {
    constexpr int kRadix = 1 << kStages;
    const Field field(prime.limb.q);
    const typename Field::Twiddles twiddles(prime);
    const auto degree_inverse = field.factor(multiplier(prime.limb.degree_inverse, prime.limb));
    const i64 gap = i64{1} << (log_size - kStages);
    for (i64 block = 0; block < blocks; ++block, --node) {
      typename Field::Factor w[kRadix];
      JAX_HE_UNROLL
      for (int k = 1; k < kRadix; ++k) w[k] = twiddles.at(descendant(node, k));
      for (i64 i = block << log_size, end = i + gap; i < end; i += kWidth) {
        Value x[kRadix];
        JAX_HE_UNROLL
        for (int r = 0; r < kRadix; ++r) x[r] = load<Value>(data + i + r * gap);
        JAX_HE_UNROLL
        for (int half = 1; half < kRadix; half *= 2) {
          JAX_HE_UNROLL
          for (int r = 0; r < kRadix; ++r) {
            if (r & half) continue;
            const auto& twiddle = w[(2 * kRadix - 1 - r) / (2 * half)];
            if (half == kRadix / 2 ? !kOuter : half == 2)
              field.template inverse<true>(x[r], x[r | half], twiddle);
            else
              field.template inverse<false>(x[r], x[r | half], twiddle);
          }
        }
        JAX_HE_UNROLL
        for (int r = 0; r < kRadix; ++r) {
          if constexpr (kOuter)
            store(data + i + r * gap, field.leave_scaled(x[r], degree_inverse));
          else
            store(data + i + r * gap, x[r]);
        }
      }
    }
  }

  // Node k of the subtree whose own node 1 is `node`.
  JAX_HE_INLINE static i64 descendant(i64 node, int k) {
    return ((node - 1) << (31 - __builtin_clz(k))) + k;
  }

  // A tail block is two vectors, and interleaving them after a stage lines up the next stage's
  // pairs. In stage s, lane l then belongs to the block's descendant l mod 2^s on that level, and
  // the last interleaving restores the natural order.
  template <int kStage>
  JAX_HE_INLINE static void forward_stages(const Field& field,
                                           const typename Field::Twiddles& twiddles, i64 node,
                                           Value* x) {
    if constexpr (kStage < kTailStages) {
      JAX_HE_UNROLL
      for (int b = 0; b < kTailBlocks; ++b) {
        const auto w = twiddles.template at<1 << kStage>((node + b) << kStage);
        field.template forward<kStage == 0>(x[2 * b], x[2 * b + 1], w);
        interleave(x[2 * b], x[2 * b + 1]);
      }
      forward_stages<kStage + 1>(field, twiddles, node, x);
    }
  }

  template <int kStage>
  JAX_HE_INLINE static void inverse_stages(const Field& field,
                                           const typename Field::Twiddles& twiddles, i64 node,
                                           Value* x) {
    if constexpr (kStage >= 0) {
      constexpr bool kReduce = kStage == 0 || (kTailStages - kStage) % 2 == 0;
      JAX_HE_UNROLL
      for (int b = 0; b < kTailBlocks; ++b) {
        const auto w = twiddles.template at<1 << kStage, true>((node - b) << kStage);
        deinterleave(x[2 * b], x[2 * b + 1]);
        field.template inverse<kReduce>(x[2 * b], x[2 * b + 1], w);
      }
      inverse_stages<kStage - 1>(field, twiddles, node, x);
    }
  }

  static constexpr int kTailVectors = kLeastDegree / kWidth;

  static void forward_tail(const Prime& prime, Word* data, i64 node, i64 blocks) {
    const Field field(prime.limb.q);
    const typename Field::Twiddles twiddles(prime);
    for (i64 i = 0; i < blocks << kTailStages; i += kLeastDegree, node += kTailBlocks) {
      Value x[kTailVectors];
      JAX_HE_UNROLL
      for (int r = 0; r < kTailVectors; ++r) x[r] = load<Value>(data + i + r * kWidth);
      forward_stages<0>(field, twiddles, node, x);
      JAX_HE_UNROLL
      for (int r = 0; r < kTailVectors; ++r) store(data + i + r * kWidth, field.leave(x[r]));
    }
  }

  static void inverse_tail(const Prime& prime, const Word* in, Word* out, i64 node, i64 blocks) {
    const Field field(prime.limb.q);
    const typename Field::Twiddles twiddles(prime);
    for (i64 i = 0; i < blocks << kTailStages; i += kLeastDegree, node -= kTailBlocks) {
      Value x[kTailVectors];
      JAX_HE_UNROLL
      for (int r = 0; r < kTailVectors; ++r) x[r] = field.enter(load<Words>(in + i + r * kWidth));
      inverse_stages<kTailStages - 1>(field, twiddles, node, x);
      JAX_HE_UNROLL
      for (int r = 0; r < kTailVectors; ++r) store(out + i + r * kWidth, x[r]);
    }
  }
};

}  // namespace
}  // namespace jax_he::cpu
