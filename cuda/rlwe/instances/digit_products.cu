// The transforms of ModUp and the key product in one kernel, for NTT form and any number of special
// primes. A team works modulo one prime, and no transformed digit reaches device memory.
#include "cuda/elementwise.cuh"
#include "cuda/ring_kernels.cuh"
#include "cuda/rlwe/key_products.cuh"
#include "cuda/rlwe/steps.h"
#include "cuda/rlwe/switch_input.cuh"

namespace jax_he::cuda {
namespace {

// Elements come in groups, so that a group's digits stay in L2 for all its limbs while the group
// shares each limb of the key.
constexpr int kLargestGroup = 16;

// The shape that corresponds to S in the arithmetic A.
template <class A, class S>
using ShapeIn = std::conditional_t<S::kCompact, CompactShape<A, S::kLogSize>,
                                   Planned<A, Kernel::kKeyProduct, S::kLogSize>>;

// One element's two sums modulo one prime, `first_` and `second_`.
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
    if constexpr (!S::kLean) ntt_.template read<S::kCoefficients>(row(digit), words);
#pragma unroll 1
    for (int left = others_ - 1;; --left) {
      if constexpr (S::kLean) ntt_.template read<S::kCoefficients>(row(digit), words);
      // After the last digit it is read again, which is cheaper than a branch.
      const int next = left ? digit + 1 + (digit + 1 == own_) : digit;
      if (left) ntt_.prefetch(row(next));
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
      add_key_products(
          ntt_, v, [&](int half) { return key_row(digit, half); }, first_, second_, row(next),
          words);
      if (left) ntt_.arrive_at_barrier();
      digit = next;
      if (left & (arithmetic.terms() - 1)) continue;
#pragma unroll
      for (int i = 0; i < S::kValues; ++i)
        first_[i] = arithmetic.settle(first_[i]), second_[i] = arithmetic.settle(second_[i]);
      if (!left) break;
    }
  }

  // Adds the own digit's products and P times the input's other polynomials, which need no
  // transform, and stores the sums. Each pair of coefficients is read while the last is worked on.
  __device__ void finish() {
    static_assert(S::kKeys & 1, "a thread holds pairs of neighbours");
    const A& arithmetic = ntt_.arithmetic;
    const Limb& limb = job_.primes.limb(limb_);
    const PlainProducts<A> products(arithmetic, limb);
    u64* const out = job_.sums.at(element_, 0, limb_);
    const i64 out_stride = job_.sums.poly_stride / sizeof(u64);
    if (own_ < 0) {
      const auto residue = [&](Value x) {
        return arithmetic.finish_forward(products.times_radix(x));
      };
      ntt_.template store<S::kKeys>(out, [&](int i) { return residue(first_[i]); });
      ntt_.template store<S::kKeys>(out + out_stride, [&](int i) { return residue(second_[i]); });
      return;
    }

    const SwitchInput& input = job_.input;
    const bool alone = input.x.polys == 1;
    const i64 stride = alone ? 0 : input.x.poly_stride / sizeof(u64);
    const u64* x = input.x.at(element_, 0, limb_);
    const u64* y = input.y ? input.y.at(element_, 0, limb_) : x + 2 * stride;
    const auto special = A::twiddle(job_.special_product[limb_], limb);
    const auto index = [&](int i) {
      return ntt_.template first_index<S::kKeys>() + deposit<S::kKeys>(i);
    };
    // The rows are x0, x1, y0 and y1, or else x0, x1 and any x2. A lone polynomial is read twice.
    u64 rows[S::kValues / 2][4][2] = {}, keys[S::kValues / 2][2][2];
    const auto read = [&](int i) {
      const PairSource source(input, index(i), S::kLogSize);
      for (int poly = 0; poly < 2; ++poly) {
        source.read(x + poly * stride, rows[i / 2][poly]);
        load_constant(key_row(own_, poly) + index(i), keys[i / 2][poly]);
      }
      if (input.y || input.x.polys == 3) source.read(y, rows[i / 2][2]);
      if (input.y) source.read(y + stride, rows[i / 2][3]);
    };
    read(0);
#pragma unroll
    for (int i = 0; i < S::kValues; i += 2) {
      if (i + 2 < S::kValues) read(i + 2);
      const auto& words = rows[i / 2];
      Value polys[2][3];
      if (input.y) {
        for (int w = 0; w < 2; ++w) {
          const Value y0 = products.factor(words[2][w]), y1 = products.factor(words[3][w]);
          polys[w][0] = products.multiply(y0, words[0][w]);
          polys[w][1] = products.multiply(y0, words[1][w]) + products.multiply(y1, words[0][w]);
          polys[w][2] = products.multiply(y1, words[1][w]);
        }
      } else {
        const PairSource source(input, index(i), S::kLogSize);
        const bool three = input.x.polys == 3;
        for (int w = 0; w < 2; ++w) {
          const u64 second = source.word(words[1], w);
          polys[w][0] = arithmetic.from_residue(alone ? 0 : source.word(words[0], w));
          polys[w][1] = arithmetic.from_residue(three ? second : 0);
          polys[w][2] = arithmetic.from_residue(three ? source.word(words[2], w) : second);
        }
      }
      const Value own[] = {products.prepare(polys[0][2]), products.prepare(polys[1][2])};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Pair<u64> sums;
        for (int w = 0; w < 2; ++w) {
          const Value sum = (half ? second_[i + w] : first_[i + w]) +
                            products.multiply(own[w], keys[i / 2][half][w]);
          sums.words[w] = arithmetic.finish_forward(products.times_radix(sum) +
                                                    arithmetic.scale(polys[w][half], special));
        }
        pair_at(out + half * out_stride + index(i)) = sums;
      }
    }
  }

 private:
  using Value = typename A::Value;

  __device__ const u64* key_row(int digit, int half) const {
    return key_ + (2 * digit + half) * (job_.key.poly_stride / sizeof(u64));
  }

  const DigitProductJob& job_;
  const i64 element_;
  const int limb_, own_, others_;  // `own_` is the digit that has this prime, or -1
  Ntt<A, S> ntt_;
  const u64* const key_;
  Value first_[S::kValues];
  Parked<A, S> second_;
};

// S is the shape for floats.
template <class S>
__global__ void __launch_bounds__(1 << S::kLogBlock, S::kMinBlocks)
    digit_product_kernel(const __grid_constant__ DigitProductJob job, bool followed) {
  static_assert(S::kLogBlock == ShapeIn<Wide60, S>::kLogBlock, "one launch has both");
  if constexpr (kCompiled<S>) {
    await_earlier_kernels(followed);
    const i64 element = i64(blockIdx.z) * (gridDim.x >> S::kLogCluster) + Team<u64, S>::number();
    if (element >= job.elements) return;
    const auto sum = [&](auto kind, const Basis& basis, int) {
      using A = typename decltype(kind)::Arithmetic;
      DigitSums<A, ShapeIn<A, S>> sums(job, element, basis);
      sums.add_other_digits();
      sums.finish();
    };
    with_arithmetic_of<Mixed>(job.primes.basis, job.primes[blockIdx.y], sum);
  }
}

template <class S>
Geometry digit_geometry(i64 elements, int limbs) {
  const i64 groups = (elements - 1) / kLargestGroup + 1;
  Geometry geometry =
      team_geometry<u64, S>((elements - 1) / groups + 1, limbs, Parked<Float50, S>::kSharedBytes);
  geometry.grid.z = groups;
  return geometry;
}

// Calls `run(S{})` on the best shape that fits. Returns whether there is one.
template <class Run>
bool with_fitting_shape(const Launcher& launcher, const Primes& primes, i64 teams, Run run) {
  return with_shape<Float50, Kernel::kKeyProduct, kMaxNttFormLogDegree>(
      launcher, primes.basis.log_degree, teams, [&](auto shape) {
        using S = decltype(shape);
        if (!fits<digit_product_kernel<S>>(launcher, digit_geometry<S>(1, 1))) return false;
        run(shape);
        return true;
      });
}

}  // namespace

bool suits_digit_products(const Launcher& launcher, const Primes& primes, i64 elements) {
  // With digits of one prime, a team does many transforms in turn, which more teams must hide.
  const i64 few = primes.count - primes.leading == 1 ? 3 * kFewCoefficients : kFewCoefficients;
  const i64 teams = elements * primes.count;
  if (launcher.avoid & kAvoidFusion || wants_latency(launcher, teams, primes.basis.log_degree, few))
    return false;
  return with_fitting_shape(launcher, primes, teams, [](auto) {});
}

void digit_products(const Launcher& launcher, const DigitProductJob& job) {
  count_path(Path::kFusedKeyProduct);
  with_fitting_shape(launcher, job.primes, kEnoughTeams, [&](auto shape) {
    using S = decltype(shape);
    launch<digit_product_kernel<S>>(launcher, digit_geometry<S>(job.elements, job.primes.count),
                                    job);
  });
}

}  // namespace jax_he::cuda
