// The work that the transform kernels do, and the entry points that each arithmetic compiles.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/rows.h"

namespace jax_he::cuda {

// One launch can serve two bases of one arithmetic and degree, if their jobs differ only in the
// primes and the rows. The grid's y runs over the first job's limbs and then the second's. A second
// job with no primes is unused.
template <class Job>
struct Jobs {
  Job first, second;

  int limbs() const { return first.primes.count + second.primes.count; }
  JAX_HE_INLINE const Job& job(int y) const { return y < first.primes.count ? first : second; }
  JAX_HE_INLINE int limb(int y) const {
    return y < first.primes.count ? y : y - first.primes.count;
  }
};

struct TransformJob {
  Primes primes;
  i64 items;
  Rows in, out;  // may be the same rows
  bool inverse;
  // A forward input whose limb stride is 0 holds gadget digits (see `Rows::as_digits`), and is
  // reduced modulo each prime as it is loaded. That is ModUp, for digits of one prime. Each word is
  // a residue of any prime of the basis, plus this offset. If the basis is of auxiliary primes, it
  // may be a residue of any prime below 2^60.
  u32 digit_offset;
  bool wide_digits;  // whether the basis is part of a mixed one, whose residues the digits are
};

// out = a * b + addend
struct ProductJob {
  Primes primes;
  i64 items;
  Rows a, b;
  bool b_transformed;
  Rows addend;  // optional, if b is transformed; may be `out`
  Rows out;
};

using TransformJobs = Jobs<TransformJob>;

// Defined in ring_kernels.cuh, and compiled for each arithmetic in ring/instances/.
template <class A>
struct Kernels {
  static void twiddles(const Launcher& launcher, const Basis& basis, void* out);
  static void transform(const Launcher& launcher, const TransformJobs& jobs);
  // Returns false, having launched nothing, if the fused kernel does not suit the size or device.
  static bool product(const Launcher& launcher, const ProductJob& job);
};

// The same for a mixed basis, in ring/instances/mixed.cu.
struct MixedKernels {
  static void twiddles(const Launcher& launcher, const Basis& basis, void* out);
  static void transform(const Launcher& launcher, const TransformJobs& jobs);
  static bool product(const Launcher&, const ProductJob&) { return false; }
};

}  // namespace jax_he::cuda
