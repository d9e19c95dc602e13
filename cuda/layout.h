// Which thread holds which coefficient. Plain C++, so that it is checked while compiling.
//
// A team of threads holds one polynomial, 2^kLogValues coefficients each. A layout is the mask of
// the index bits that vary within a thread: its register number spreads over those bits, and its
// number in the team over the others, both in ascending order. A pass does the stages whose
// butterflies differ in the bits of its layout, with no communication. For N = 8192 and 16 values,
// with r a register bit and t a thread bit:
//
//   pass 0, stages 0-3    rrrr ttttttttt     loads coalesce
//   pass 1, stages 4-7    tttt rrrr ttttt    from here each warp keeps to its own 512 coefficients
//   pass 2, stages 8-11   tttttttt rrrr t
//   pass 3, stage 12      tttt rrr ttttt r   spare register bits go above the lanes
#pragma once

#include <type_traits>

#include "jax_he/modular.h"

namespace jax_he::cuda {

constexpr int kLogWarp = 5;

JAX_HE_INLINE constexpr int least(int a, int b) { return a < b ? a : b; }
JAX_HE_INLINE constexpr u32 bit_range(int low, int count) { return ((1u << count) - 1) << low; }

JAX_HE_INLINE constexpr int count_bits(u32 mask) {
  int count = 0;
  for (; mask; mask &= mask - 1) ++count;
  return count;
}
JAX_HE_INLINE constexpr int bit_width(u32 mask) {
  int width = 0;
  for (; mask; mask >>= 1) ++width;
  return width;
}
JAX_HE_INLINE constexpr int trailing_zeros(u32 mask) { return count_bits(~mask & (mask - 1)); }
JAX_HE_INLINE constexpr u32 lowest_run(u32 mask) { return mask & ~(mask + (mask & (0 - mask))); }

// Spreads the low bits of x over the bits of the mask.
template <u32 kMask>
JAX_HE_INLINE constexpr u32 deposit(u32 x) {
  if constexpr (kMask == 0) {
    return 0;
  } else {
    constexpr u32 kRun = lowest_run(kMask);
    constexpr int kLow = trailing_zeros(kRun), kCount = count_bits(kRun);
    return (x << kLow & kRun) | deposit<kMask ^ kRun>(x >> kCount);
  }
}

// The inverse of `deposit`.
template <u32 kMask>
JAX_HE_INLINE constexpr u32 extract(u32 x) {
  if constexpr (kMask == 0) {
    return 0;
  } else {
    constexpr u32 kRun = lowest_run(kMask);
    constexpr int kLow = trailing_zeros(kRun), kCount = count_bits(kRun);
    return (x & kRun) >> kLow | extract<kMask ^ kRun>(x) << kCount;
  }
}

// The log of a thread's coefficients, in a transform that one kernel does. N = 65536 needs four
// exchanges with 16 values to a thread, and three with 32. That pays in floats, whose butterflies
// are quick and need few registers.
template <class Value>
JAX_HE_INLINE constexpr int log_values_of_transform(int log_degree) {
  return std::is_floating_point_v<Value> && log_degree == 16 ? 5 : 4;
}

// Where twiddle `number` of a stage lies among that stage's entries of the table. Stage s has 2^s
// twiddles, from entry 2^s on, and a butterfly's twiddle is numbered by the index bits above it.
// In a pass of four stages, the lowest `stage % 4` of those bits are register bits. They are moved
// to the top, so that neighbouring threads read neighbouring entries. With 32 values to a thread,
// stage 15 starts a pass, and so has no such bits.
JAX_HE_INLINE constexpr u32 twiddle_order(int stage, u32 number, int log_values) {
  const int register_bits = stage == 15 && log_values == 5 ? 0 : stage % 4;
  return (number & bit_range(0, register_bits)) << (stage - register_bits) |
         number >> register_bits;
}

// A team's part of a transform: `kStages` stages from `kFirstStage` on, over 2^kLogSize
// coefficients. Blocks of 2^kLogBlock threads hold several teams, or in a cluster, share one.
template <class Word, int kLogSize_, int kLogValues_, int kLogBlock_, int kStages_ = kLogSize_,
          int kFirstStage_ = 0>
struct Shape {
  static constexpr int kLogSize = kLogSize_, kLogBlock = kLogBlock_;
  static constexpr int kStages = kStages_, kFirstStage = kFirstStage_;
  static constexpr int kLogValues = least(kLogValues_, kLogSize), kValues = 1 << kLogValues;
  static constexpr int kLogTeam = kLogSize - kLogValues;
  static constexpr int kLogCluster = kLogTeam > kLogBlock ? kLogTeam - kLogBlock : 0;
  static constexpr int kLogTeamsPerBlock = kLogBlock + kLogCluster - kLogTeam;
  static constexpr int kPasses = (kStages + kLogValues - 1) / kLogValues;
  // How many stages before their use twiddles are loaded.
  static constexpr int kTwiddleLead = kStages;
  static constexpr int kPolys = 1;  // how many polynomials a team can exchange at once
  static constexpr bool kCompact = false, kLean = false;        // see CompactShape in shapes.h
  static constexpr int kMinBlocks = 1024 >> kLogBlock;          // that a multiprocessor should hold
  static constexpr int kLogTile = kLogBlock + kLogValues;       // coefficients in a block
  static constexpr int kLogVector = sizeof(Word) == 4 ? 2 : 1;  // words in 16 bytes

  // A polynomial's buffer for exchanges, with a sixteenth of padding against bank conflicts.
  static constexpr int kExchangeWords = kLogTeam ? (1 << kLogTile) * 17 / 16 : 0;

  static_assert(kLogCluster <= kLogValues, "the first pass must separate the cluster's blocks");
  static_assert(kStages == kLogSize || kStages % kLogValues == 0, "only a last pass may be short");

  static constexpr int stages_in(int pass) {
    return least(kLogValues, kStages - pass * kLogValues);
  }

  // Runs of 2^low coefficients in a thread, and the lanes of a warp on consecutive runs.
  static constexpr u32 runs_of(int low) {
    return bit_range(0, low) | bit_range(low + least(kLogWarp, kLogTeam), kLogValues - low);
  }

  static constexpr u32 layout(int pass) {
    return stages_in(pass) < kLogValues ? runs_of(stages_in(pass))
                                        : bit_range(kLogSize - (pass + 1) * kLogValues, kLogValues);
  }

  // A layout in which a warp's accesses fill whole 32-byte sectors: the given one, if they do
  // there.
  static constexpr u32 for_memory(u32 layout) {
    const int run = trailing_zeros(~layout), gap = trailing_zeros(layout);
    const bool fills = run ? run <= kLogVector : gap > kLogVector;
    return fills || kLogTeam == 0 || kLogValues <= 2 ? layout : runs_of(kLogVector);
  }

  static constexpr u32 kFirst = layout(0), kLast = layout(kPasses - 1);
  // The layouts in which coefficient form and NTT form are loaded and stored.
  static constexpr u32 kCoefficients = for_memory(kFirst), kSpectrum = for_memory(kLast);
  // For reading keys. Two loads that share each sector through L1 cost less than an exchange.
  static constexpr u32 kKeys = trailing_zeros(~kLast) == kLogVector + 1 ? kLast : kSpectrum;
};

static_assert(Shape<u64, 13, 4, 9>::layout(1) == 0b0000'1111'00000);
static_assert(Shape<u64, 13, 4, 9>::kSpectrum == 0b0000'111'00000'1);
static_assert(deposit<0b11010>(0b101) == 0b10010 && extract<0b11010>(0b10010) == 0b101);

}  // namespace jax_he::cuda
