// What every operation is described with: its basis, operands, scratch memory and batch.
#pragma once

#include "jax_he/modular.h"

namespace jax_he {

constexpr int kMaxLogDegree = 17;

// How a basis is transformed, which fixes what its twiddle table holds. All give the same bits.
enum class Arithmetic {
  kNarrow,  // primes below 2^30 in 32-bit words; 8 bytes a twiddle
  kFloat,   // primes below 2^50 in 64-bit words; 8 bytes a twiddle
  kWide,    // primes below 2^62 in 64-bit words; 16 bytes a twiddle
  kMixed,   // kFloat or kWide for each prime, all below 2^60
};

constexpr int kNarrowPrimeBits = 30, kFloatPrimeBits = 50, kWidePrimeBits = 62;

// Paths that a call must not take, so that tests reach all of them on one machine.
enum Avoid : u32 {
  kAvoidFloat = 1,  // Python reads this one, when it picks the arithmetic.
  kAvoidTensorCores = 2,
  kAvoidFusion = 4,
  kAvoidLatencyKernels = 8,
  kAvoidAvx512 = 16,
  kAvoidAvx2 = 32,
  kAvoidCompactShapes = 64,
};

// A twiddle table has N + kSpareTwiddles entries for each prime, in its platform's own order.
constexpr int kSpareTwiddles = 16;

JAX_HE_INLINE i64 twiddle_entries(i64 degree) { return degree + kSpareTwiddles; }

// Under kMixed, a wide prime takes twice this.
JAX_HE_INLINE int twiddle_bytes(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::kWide ? 16 : 8;
}

// An operand with fewer than `count` rows uses the leading primes.
struct Basis {
  const Limb* limbs;
  const void* twiddles;  // null for operations that transform nothing
  int count, log_degree;
  int bits;  // of the largest prime
  Arithmetic arithmetic;
  // For kMixed: the bits of the largest floating-point prime, and a mask of the wide ones.
  int float_bits;
  u64 wide_low, wide_high;

  JAX_HE_INLINE i64 degree() const { return i64{1} << log_degree; }
  JAX_HE_INLINE bool narrow() const { return arithmetic == Arithmetic::kNarrow; }
  JAX_HE_INLINE bool mixed() const { return arithmetic == Arithmetic::kMixed; }
  JAX_HE_INLINE bool is_wide(int prime) const {
    return mixed() ? wide_mask() >> prime & 1 : arithmetic == Arithmetic::kWide;
  }

  // The size of the first primes' twiddles, in units of 8 bytes for each entry.
  JAX_HE_INLINE int twiddle_planes(int primes) const {
    if (!mixed()) return primes * (twiddle_bytes(arithmetic) / 8);
    const u128 below = primes ? wide_mask() << (kMaxChainLimbs - primes) : 0;
    return primes + count_ones(u64(below)) + count_ones(u64(below >> 64));
  }

  // The primes from number `first` on.
  JAX_HE_INLINE Basis from(int first) const {
    Basis rest = *this;
    rest.limbs += first, rest.count -= first;
    if (twiddles)
      rest.twiddles =
          static_cast<const u64*>(twiddles) + twiddle_planes(first) * twiddle_entries(degree());
    rest.wide_low = wide_mask() >> first, rest.wide_high = wide_mask() >> first >> 64;
    return rest;
  }
  // The same under the arithmetic of prime `first`, which serves as far as the others share it.
  JAX_HE_INLINE Basis run_from(int first) const {
    Basis run = from(first);
    if (mixed()) run.arithmetic = is_wide(first) ? Arithmetic::kWide : Arithmetic::kFloat;
    if (mixed() && !is_wide(first)) run.bits = float_bits;
    return run;
  }

 private:
  JAX_HE_INLINE u128 wide_mask() const { return u128(wide_high) << 64 | wide_low; }
};

// An input that broadcasts over the flattened batch. A run is a maximal group of adjacent batch
// axes along which it is not broadcast. Batch element e is at sum_runs (e / divisor % size) *
// stride.
struct Operand {
  static constexpr int kMaxRuns = 4;
  // Runs are separated by broadcast axes, so no operand with this many batch axes has too many.
  static constexpr int kMaxBatchRank = 2 * kMaxRuns;
  struct Run {
    i64 divisor, size, stride;  // `stride` counts bytes; the outermost run has size 0: no wrap
  };

  const void* data;
  i64 elements;  // distinct ones: fewer than the batch when it is broadcast
  int run_count;
  Run runs[kMaxRuns];

  template <class Word = u64>
  JAX_HE_INLINE const Word* at(i64 element) const {
    i64 offset = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int r = 0; r < run_count; ++r) {
      i64 index = runs[r].divisor == 1 ? element : element / runs[r].divisor;
      if (runs[r].size) index %= runs[r].size;
      offset += index * runs[r].stride;
    }
    return reinterpret_cast<const Word*>(static_cast<const char*>(data) + offset);
  }
};

// Uninitialised memory for at least one batch element, by the operation's `scratch_rows`, where a
// row is N 64-bit words. If there is room for several elements, a back end may work on as many
// at once.
struct Scratch {
  u64* data;
  i64 rows;
};

// A result that starts as a copy of an operand. Calls ask for the two to share a buffer. XLA may
// still give them separate ones, when it writes the result straight into a slice of a larger array,
// as in a `scan` on a GPU. So a kernel copies `original` to `data` first if they differ.
struct Update {
  const u64* original;
  u64* data;
  i64 words;
};

struct Work {
  i64 batch;  // at least 1
  u32 avoid;
  // The most that a block may have, so that a GPU can stand in for a lesser one.
  int shared_kib = 0xffff, cluster_blocks = 0xffff;
};

}  // namespace jax_he
