// The transforms of ModUp and the key product in one kernel, for NTT form and any number of special
// primes. A team works modulo one prime, and no transformed digit reaches device memory.
#include "cuda/ring_kernels.cuh"
#include "cuda/rlwe/parked.cuh"
#include "cuda/rlwe/steps.h"

namespace jax_he::cuda {
namespace {

// Elements come in groups, so that a group's digits stay in L2 for all its limbs while the group
// shares each limb of the key.
constexpr int kLargestGroup = 16;

template <class A, int kLogDegree>
using DigitShape = Planned<A, Kernel::kKeyProduct, kLogDegree>;

// One element's two sums modulo one prime: `first_` in registers, and `second_` in shared memory.
template <class A, class S>
class DigitSums {
 public:
  __device__ DigitSums(const DigitProductJob& job, i64 element, const Basis& basis)
      : job_(job),
        element_(element),
        limb_(blockIdx.y),
        own_(limb_ < job.primes.leading ? limb_ / (job.primes.count - job.primes.leading) : -1),
        others_(job.digits.polys - (own_ >= 0)),
        ntt_(basis, 0, /*part=*/0, /*starts_forward=*/others_ > 0),
        key_(job.key.at(element, 0, job.primes[limb_])) {
#pragma unroll
    for (int i = 0; i < S::kValues; ++i) first_[i] = second_[i] = 0;
  }

  // The loop of `key_kernel`, over all digits but the prime's own.
  __device__ void add_other_digits() {
    if (!others_) return;
    const A& arithmetic = ntt_.arithmetic;
    const u64* digits = job_.digits.at(element_, 0, limb_);
    const auto row = [&](int d) { return digits + d * (job_.digits.poly_stride / sizeof(u64)); };
    Value v[S::kValues];
    u64 words[S::kValues];
    int digit = own_ == 0;
    ntt_.template read<S::kCoefficients>(row(digit), words);
#pragma unroll 1
    for (int left = others_ - 1;; --left) {
      // After the last digit it is read again, which is cheaper than a branch.
      const int next = left ? digit + 1 + (digit + 1 == own_) : digit;
      left ? ntt_.prefetch(row(next)) : prefetch_own_rows();
      const auto fill = [&] {
#pragma unroll
        for (int i = 0; i < S::kValues; ++i) v[i] = arithmetic.from_residue(words[i]);
        if constexpr (std::is_same_v<A, Float50>)
          branch_if(!job_.digits.limb_stride && job_.primes.basis.is_wide(digit), [&] {
#pragma unroll
            for (int i = 0; i < S::kValues; ++i) v[i] = arithmetic.from_wide(A::to_bits(v[i]));
          });
        if (!ntt_.kClustered) ntt_.restart();
      };
      ntt_.forward_after(fill, v);

      constexpr int kQuarter = S::kValues / 4;
      u64 keys[2][S::kValues];
      const auto read_key = [&](int quarter) {
        for (int half = 0; half < 2; ++half)
          ntt_.template read<S::kKeys, true>(key_row(digit, half), keys[half], quarter * kQuarter,
                                             kQuarter);
      };
      read_key(0), read_key(1);
      ntt_.template exchange<S::kLast, S::kKeys>(v);
      arithmetic.prepare_for_residues(v);
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
#pragma unroll
        for (int i = quarter * kQuarter; i < (quarter + 1) * kQuarter; ++i) {
          first_[i] += arithmetic.multiply(v[i], arithmetic.from_residue(keys[0][i]));
          second_[i] += arithmetic.multiply(v[i], arithmetic.from_residue(keys[1][i]));
        }
        if (quarter < 2) read_key(quarter + 2);
        ntt_.template read<S::kCoefficients>(row(next), words, quarter * kQuarter, kQuarter);
      }
      if (left) ntt_.arrive_at_barrier();
      digit = next;
      if (left & (arithmetic.terms() - 1)) continue;
#pragma unroll
      for (int i = 0; i < S::kValues; ++i)
        first_[i] = arithmetic.settle(first_[i]), second_[i] = arithmetic.settle(second_[i]);
      if (!left) break;
    }
  }

  // Adds the own digit's products and the addend, which need no transform, and stores the sums.
  __device__ void finish() {
    const A& arithmetic = ntt_.arithmetic;
    const Limb& limb = job_.primes.limb(limb_);
    Value own[S::kValues];
    if (own_ >= 0) {
      ntt_.template load<S::kKeys>(job_.own.at(element_, 0, limb_),
                                   [&](int i, u64 x) { own[i] = arithmetic.from_residue(x); });
      arithmetic.prepare_for_residues(own);
    }
#pragma unroll 1
    for (u32 half = 0; half < 2; ++half) {
      if (half) {
#pragma unroll
        for (int i = 0; i < S::kValues; ++i) first_[i] = second_[i];
      }
      u64 words[S::kValues];
      if (own_ >= 0) {
        ntt_.template read<S::kKeys, true>(key_row(own_, half), words);
#pragma unroll
        for (int i = 0; i < S::kValues; ++i)
          first_[i] += arithmetic.multiply(own[i], arithmetic.from_residue(words[i]));
      }
      const bool adds = own_ >= 0 && half < job_.addend.polys;
      if (adds) ntt_.template read<S::kKeys>(job_.addend.at(element_, half, limb_), words);
      if constexpr (A::kHasRadix) {
        const auto radix = A::twiddle(A::radix(limb), limb);
#pragma unroll
        for (int i = 0; i < S::kValues; ++i) first_[i] = arithmetic.scale(first_[i], radix);
      }
      if (adds) {
        const auto special = A::twiddle(job_.special_product[limb_], limb);
#pragma unroll
        for (int i = 0; i < S::kValues; ++i)
          first_[i] += arithmetic.scale(arithmetic.from_residue(words[i]), special);
      }
      ntt_.template store<S::kKeys>(job_.sums.at(element_, half, limb_),
                                    [&](int i) { return arithmetic.finish_forward(first_[i]); });
    }
  }

 private:
  using Value = typename A::Value;

  __device__ const u64* key_row(int digit, int half) const {
    return key_ + (2 * digit + half) * (job_.key.poly_stride / sizeof(u64));
  }

  __device__ void prefetch_own_rows() const {
    if (own_ < 0) return;
    ntt_.prefetch(job_.own.at(element_, 0, limb_));
#pragma unroll 1
    for (u32 half = 0; half < job_.addend.polys; ++half)
      ntt_.prefetch(job_.addend.at(element_, half, limb_));
  }

  const DigitProductJob& job_;
  const i64 element_;
  const int limb_, own_, others_;  // `own_` is the digit that has this prime, or -1
  Ntt<A, S> ntt_;
  const u64* const key_;
  Value first_[S::kValues];
  const Parked<A, S> second_{0};
};

template <int kLogDegree, class S = DigitShape<Float50, kLogDegree>>
__global__ void __launch_bounds__(1 << S::kLogBlock, S::kMinBlocks)
    digit_product_kernel(const __grid_constant__ DigitProductJob job, bool followed) {
  static_assert(S::kLogBlock == DigitShape<Wide60, kLogDegree>::kLogBlock, "one launch has both");
  if constexpr (kCompiled<S>) {
    await_earlier_kernels(followed);
    const i64 element = i64(blockIdx.z) * (gridDim.x >> S::kLogCluster) + Team<u64, S>::number();
    if (element >= job.elements) return;
    const auto sum = [&](auto kind, const Basis& basis, int) {
      using A = typename decltype(kind)::Arithmetic;
      DigitSums<A, DigitShape<A, kLogDegree>> sums(job, element, basis);
      sums.add_other_digits();
      sums.finish();
    };
    with_arithmetic_of<Mixed>(job.primes.basis, job.primes[blockIdx.y], sum);
  }
}

template <int kLogDegree, class S = DigitShape<Float50, kLogDegree>>
Geometry digit_geometry(i64 elements, int limbs) {
  const i64 groups = (elements - 1) / kLargestGroup + 1;
  Geometry geometry =
      team_geometry<u64, S>((elements - 1) / groups + 1, limbs, Parked<Float50, S>::kBytes);
  geometry.grid.z = groups;
  return geometry;
}

template <class Run>
bool with_degree(const Primes& primes, Run run) {
  return with_log_degree<kMinRlweLogDegree, kMaxNttFormLogDegree>(primes.basis.log_degree, run);
}

}  // namespace

bool suits_digit_products(const Launcher& launcher, const Primes& primes, i64 elements) {
  if (launcher.avoid & kAvoidFusion || wants_latency(launcher, primes, elements)) return false;
  return with_degree(primes, [&](auto size) {
    constexpr int kLogDegree = decltype(size)::value;
    return fits<digit_product_kernel<kLogDegree>>(launcher, digit_geometry<kLogDegree>(1, 1));
  });
}

void digit_products(const Launcher& launcher, const DigitProductJob& job) {
  count_path(Path::kFusedKeyProduct);
  with_degree(job.primes, [&](auto size) {
    constexpr int kLogDegree = decltype(size)::value;
    launch<digit_product_kernel<kLogDegree>>(
        launcher, digit_geometry<kLogDegree>(job.elements, job.primes.count), job);
    return true;
  });
}

}  // namespace jax_he::cuda
