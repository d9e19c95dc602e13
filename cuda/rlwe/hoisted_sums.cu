// Hoisted key products and their weighted sums in one kernel, so that no product reaches device
// memory. A thread goes through all the keys for one coefficient of the result.
#include "cuda/elementwise.cuh"
#include "cuda/product_sums.cuh"
#include "cuda/rlwe/steps.h"

namespace jax_he::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kSums = 4;  // for each thread; further ones repeat the key products
// So many digits and their keys are read while the last key's product is being weighed.
constexpr int kEarlyDigits = 3;
// Neighbouring warps take the same coefficients of up to so many elements, so that L1 serves the
// keys and weights that they share. More would push the digits of one prime out of L2.
constexpr int kLargestGroup = 8;

// kEarly is kEarlyDigits, or the number of digits if that is less.
template <class Sums, int kEarly>
class WeightedSums {
 public:
  __device__ WeightedSums(const HoistedSumJob& job, i64 element, int limb, u32 place, int first_sum,
                          int bits)
      : job_(job),
        products_(job.products),
        place_(place),
        count_(min(kSums, int(products_.sums.polys / 2) - first_sum)),
        has_pair_(limb < products_.primes.leading),
        arithmetic_(products_.primes.limb(limb), bits),
        special_(arithmetic_.as_factor(has_pair_ ? products_.special_product[limb] : 0)),
        digits_(products_.digits.at(element, 0, limb)),
        pair_(products_.addend.at(element, 0, has_pair_ ? limb : 0)),
        keys_(products_.key.at(element, 0, products_.primes[limb]) + place),
        weights_(job.weights.at(element, first_sum * (job.keys + job.identity), limb) +
                 (place >> job.log_run)),
        out_(products_.sums.at(element, 2 * first_sum, limb) + place) {}

  __device__ void run() {
    read_early(0);
    if (job_.identity) {
      read_weights();
      Sum product[2] = {};
      for (int half = 0; half < 2; ++half)
        arithmetic_.add(product[half], *row(pair_ + place_, products_.addend, half), special_);
      weigh(product);
    }
#pragma unroll 1
    for (int k = 0; k < job_.keys; ++k) {
      read_weights();
      Sum product[2] = {};
      key_product(product);
      if (k + 1 < job_.keys) read_early(k + 1);
      weigh(product);
      // With the identity, that is one product more than `terms()`, for which there is room.
      if ((k + 1) % Sums::terms()) continue;
      for (auto& pair : sums_)
        pair[0] = arithmetic_.settle(pair[0]), pair[1] = arithmetic_.settle(pair[1]);
    }
#pragma unroll
    for (int i = 0; i < 2 * kSums; ++i)
      if (i / 2 < count_) *row(out_, products_.sums, i) = arithmetic_.residue(sums_[i / 2][i % 2]);
  }

 private:
  using Sum = typename Sums::Sum;

  template <class Word>
  __device__ static Word* row(Word* first, const Rows& rows, int poly) {
    return first + poly * (rows.poly_stride / i64(sizeof(u64)));
  }

  __device__ void read_digit(int d, u64& digit, u64 (&key)[2]) const {
    digit = *row(digits_ + source_, products_.digits, d);
    for (int half = 0; half < 2; ++half) key[half] = *row(key_, products_.key, 2 * d + half);
  }

  __device__ void read_early(int k) {
    source_ = Automorphism::source(place_, products_.galois[k], products_.primes.basis.log_degree);
    key_ = keys_ + products_.key_offsets[k] / i64(sizeof(u64));
#pragma unroll
    for (int d = 0; d < kEarly; ++d) read_digit(d, digit_[d], key_words_[d]);
    first_ = has_pair_ ? pair_[source_] : 0;
  }

  // A short set repeats its last sum. The offsets fit 32 bits at the most keys, primes and degree.
  __device__ void read_weights() {
    const u32 stride = (job_.keys + job_.identity) * u32(job_.weights.poly_stride / sizeof(u64));
#pragma unroll
    for (int s = 0; s < kSums; ++s) weight_[s] = weights_[min(s, count_ - 1) * stride];
    weights_ = row(weights_, job_.weights, 1);
  }

  __device__ void key_product(Sum (&product)[2]) const {
    const auto add = [&](u64 digit, const u64(&key)[2]) {
      const auto factor = arithmetic_.as_factor(digit);
      for (int half = 0; half < 2; ++half) arithmetic_.add(product[half], key[half], factor);
    };
    arithmetic_.add(product[0], first_, special_);
#pragma unroll
    for (int d = 0; d < kEarly; ++d) add(digit_[d], key_words_[d]);
    if constexpr (kEarly == kEarlyDigits) {
#pragma unroll 1
      for (int d = kEarly; d < products_.digits.polys; ++d) {
        if (d % Sums::terms() == 0)
          for (Sum& sum : product) sum = arithmetic_.settle(sum);
        u64 digit, key[2];
        read_digit(d, digit, key);
        add(digit, key);
      }
    }
  }

  __device__ void weigh(const Sum (&product)[2]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto factor = arithmetic_.factor_of(product[half]);
#pragma unroll
      for (int s = 0; s < kSums; ++s) arithmetic_.add(sums_[s][half], weight_[s], factor);
    }
  }

  const HoistedSumJob& job_;
  const KeySumJob& products_;
  const u32 place_;
  const int count_;      // of its sums
  const bool has_pair_;  // P times the pair is zero modulo a special prime
  const Sums arithmetic_;
  const typename Sums::Factor special_;
  const u64 *const digits_, *const pair_, *const keys_, *weights_;
  u64* const out_;

  // Of the current key.
  u32 source_;
  const u64* key_;
  u64 digit_[kEarly], key_words_[kEarly][2], first_, weight_[kSums];
  Sum sums_[kSums][2] = {};
};

// How warps are numbered, from the fastest count to the slowest: the elements of a group, the sets
// of kSums sums, the tiles of coefficients, and the groups.
struct Warps {
  u32 group, sets;
  int log_tile, first_limb, bits;
};

template <class Sums, int kEarly>
__global__ void __launch_bounds__(kThreads, std::is_same_v<Sums, FloatSums> ? 3 : 2)
    hoisted_sums_kernel(const __grid_constant__ HoistedSumJob job, Warps warps, bool followed) {
  await_earlier_kernels(followed);
  const int log_tiles = job.products.primes.basis.log_degree - warps.log_tile;
  const u32 warp = blockIdx.x * (kThreads >> warps.log_tile) + (threadIdx.x >> warps.log_tile);
  const u32 set = warp / warps.group % warps.sets, tile = warp / warps.group / warps.sets;
  const i64 element = i64(tile >> log_tiles) * warps.group + warp % warps.group;
  if (element >= job.products.elements) return;
  const u32 place = (tile & bit_range(0, log_tiles)) << warps.log_tile |
                    (threadIdx.x & bit_range(0, warps.log_tile));
  WeightedSums<Sums, kEarly>(job, element, warps.first_limb + blockIdx.y, place, set * kSums,
                             warps.bits)
      .run();
}

template <class Sums, int kEarly>
void launch_run(const Launcher& launcher, const HoistedSumJob& job, int limb, const Primes& run) {
  const i64 elements = job.products.elements, groups = (elements - 1) / kLargestGroup + 1;
  const Warps warps{.group = u32((elements - 1) / groups + 1),
                    .sets = (job.products.sums.polys / 2 - 1) / kSums + 1,
                    .log_tile = least(kLogWarp, run.basis.log_degree),
                    .first_limb = limb,
                    .bits = run.basis.bits};
  const i64 threads = groups * warps.group * warps.sets << run.basis.log_degree;
  const Geometry geometry{.grid = dim3((threads - 1) / kThreads + 1, run.count),
                          .threads = kThreads};
  launch<hoisted_sums_kernel<Sums, kEarly>>(launcher, geometry, job, warps);
}

template <class Sums>
void launch_in(const Launcher& launcher, const HoistedSumJob& job, int limb, const Primes& run) {
  const int dnum = job.products.digits.polys;
  (dnum >= kEarlyDigits ? launch_run<Sums, kEarlyDigits>
   : dnum == 2          ? launch_run<Sums, 2>
                        : launch_run<Sums, 1>)(launcher, job, limb, run);
}

}  // namespace

void hoisted_sums(const Launcher& launcher, const HoistedSumJob& job) {
  for_runs(job.products.primes, [&](int limb, const Primes& run) {
    const bool floats = run.basis.arithmetic == Arithmetic::kFloat;
    (floats ? launch_in<FloatSums> : launch_in<IntegerSums>)(launcher, job, limb, run);
  });
}

}  // namespace jax_he::cuda
