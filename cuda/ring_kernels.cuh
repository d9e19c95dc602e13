// The kernels of the transform, of the fused product and of their twiddles. A block's y is its
// limb, so that the blocks running at one time share their twiddles in L1.
#pragma once

#include "cuda/jobs.h"
#include "cuda/ntt.cuh"
#include "cuda/shapes.h"

namespace jax_he::cuda {

// For architectures without clusters, a kernel that needs them is compiled with an empty body.
template <class S>
constexpr bool kCompiled = S::kLogCluster == 0 || kCompilingClusters;

template <class Word, class S>
Geometry team_geometry(i64 teams, int limbs, int extra_shared_bytes = 0) {
  const i64 blocks = (((teams - 1) >> S::kLogTeamsPerBlock) + 1) << S::kLogCluster;
  return {.grid = dim3(blocks, limbs),
          .threads = 1 << S::kLogBlock,
          .shared_bytes = Team<Word, S>::kSharedBytes + extra_shared_bytes,
          .cluster = 1 << S::kLogCluster,
          .compact = S::kCompact};
}

// Teams past the end repeat the last item, so that they reach every barrier, and store nothing.
template <class S>
__device__ bool is_past_the_end(i64 team, i64 teams) {
  return S::kLogTeamsPerBlock > 0 && team >= teams;
}

// Returns a function from `poly` to `find(poly)`, the address of a result's row. Finding an address
// takes a loop, and the compiler moves no store ahead of a loop. So a kernel with two registers to
// spare finds its one row early, and its stores can then overlap its last butterflies.
template <bool kEarly, class Find>
__device__ auto result_rows(Find find) {
  if constexpr (kEarly)
    return [row = find(0)](int) { return row; };
  else
    return find;
}

// The values were loaded as if they were residues. If the job's rows hold gadget digits, this takes
// off their offset and brings them within the transform's bounds. Integers are reduced fully, which
// `finish_forward` needs.
template <class A, int kCount>
__device__ void reduce_if_digits(const A& arithmetic, typename A::Value (&v)[kCount],
                                 const TransformJob& job) {
  if constexpr (A::kTakesDigits) {
    branch_if(!job.in.limb_stride, [&] {
      if constexpr (std::is_same_v<A, Float50>) {
        if (job.wide_digits) {
#pragma unroll
          for (int i = 0; i < kCount; ++i)
            v[i] = arithmetic.from_wide(A::to_bits(v[i])) - A::from_bits(job.digit_offset);
          return;
        }
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        u64 word = A::to_bits(v[i]);
        if constexpr (std::is_same_v<A, Float50>) word = arithmetic.shorten(word);
        v[i] = arithmetic.from_digit(word, job.digit_offset);
        if constexpr (std::is_same_v<A, Wide60>) v[i] = reduce(v[i], arithmetic.limb);
      }
    });
  }
}

// A team takes S::kPolys items. If only one is left for the last team, it does that one twice.
template <class A, class S, bool kInverse>
__global__ void __launch_bounds__(1 << S::kLogBlock, S::kMinBlocks)
    transform_kernel(const __grid_constant__ TransformJob job, bool followed) {
  if constexpr (kCompiled<S>) {
    using Word = typename A::Word;
    constexpr u32 kIn = kInverse ? S::kSpectrum : S::kCoefficients;
    constexpr u32 kOut = kInverse ? S::kCoefficients : S::kSpectrum;
    await_earlier_kernels(followed);
    const int limb = blockIdx.y;
    Ntt<A, S> ntt(job.primes.basis, job.primes[limb], /*part=*/0, /*starts_forward=*/!kInverse);
    const A& arithmetic = ntt.arithmetic;
    const auto item = [&](int poly) {
      const i64 wanted = ntt.number() * S::kPolys + poly;
      return S::kLogTeamsPerBlock || poly ? min(wanted, job.items - 1) : wanted;
    };

    const auto prefetch_ahead = [&](u32 distance) {
      if constexpr (S::kPrefetchDistance > 0)
        ntt.for_later_team(distance, [&](i64 team, int y) {
          for (int poly = 0; poly < S::kPolys; ++poly)
            ntt.prefetch_for_later(job.in.at<Word>(min(team * S::kPolys + poly, job.items - 1), y));
        });
    };

    typename A::Value v[S::kPolys][S::kValues];
    const auto load = [&] {
#pragma unroll
      for (int poly = 0; poly < S::kPolys; ++poly) {
        ntt.template load<kIn>(job.in.at<Word>(item(poly), limb),
                               [&](int i, Word x) { v[poly][i] = arithmetic.from_residue(x); });
        if constexpr (!kInverse) reduce_if_digits(arithmetic, v[poly], job);
      }
      if (!kPrefetchesAtTheEnd<S, kInverse>) prefetch_ahead(S::kPrefetchDistance);
    };

    constexpr bool kFindsRowEarly = kInverse && S::kPolys == 1 && sizeof(Word) == 8;
    const auto out =
        result_rows<kFindsRowEarly>([&](int poly) { return job.out.at<Word>(item(poly), limb); });
    const auto transform = [&](auto&... polys) {
      if constexpr (kInverse) {
        const auto fill = [&] {
          load();
          ntt.template exchange<S::kSpectrum, S::kLast>(polys...);
        };
        ntt.inverse_after(fill, Input::kResidues, polys...);
      } else {
        ntt.forward_after(load, polys...);
        ntt.template exchange<S::kLast, S::kSpectrum>(polys...);
      }
    };
    if constexpr (S::kPolys == 2)
      transform(v[0], v[1]);
    else
      transform(v[0]);

    if (kPrefetchesAtTheEnd<S, kInverse>) prefetch_ahead(4 * S::kPrefetchDistance);
    if (is_past_the_end<S>(ntt.number(), job.items)) return;
#pragma unroll
    for (int poly = 0; poly < S::kPolys; ++poly)
      ntt.template store<kOut>(out(poly), [&](int i) {
        return kInverse ? ntt.finish_inverse(v[poly], i, Input::kResidues)
                        : arithmetic.finish_forward(v[poly][i]);
      });
  }
}

// The outer stages of a split transform. A block takes a few columns from each of the 64 parts.
// Between the two kernels `out` holds unreduced values.
template <class A, bool kInverse>
__device__ void outer_stages(const TransformJob& job, int limb, const Basis& basis, int prime,
                             bool followed) {
  using Word = typename A::Word;
  using S = OuterShape<Word>;
  constexpr int kColumns = kLogColumns<Word>;
  const int log_part = basis.log_degree - kOuterStages;
  const i64 item = blockIdx.x >> (log_part - kColumns);
  const u32 column = blockIdx.x << kColumns & bit_range(0, log_part);
  const auto place = [&](u32 index) {
    return (index >> kColumns << log_part) + column + (index & bit_range(0, kColumns));
  };
  const auto first = [&](int i) {
    return place(Team<Word, S>::template first_index<S::kFirst>() + deposit<S::kFirst>(i));
  };
  const auto last = [&](int i) {
    return place(Team<Word, S>::template first_index<S::kLast>() + deposit<S::kLast>(i));
  };

  Ntt<A, S> ntt(basis, prime);
  Word* out = job.out.at<Word>(item, limb);
  typename A::Value v[S::kValues];
  if constexpr (kInverse) {
    const auto fill = [&] {
      await_earlier_kernels(followed);
#pragma unroll
      for (int i = 0; i < S::kValues; ++i) v[i] = A::from_bits(out[last(i)]);
    };
    ntt.inverse_after(fill, Input::kResidues, v);
#pragma unroll
    for (int i = 0; i < S::kValues; ++i) out[first(i)] = ntt.arithmetic.finish_scaled(v[i]);
  } else {
    const Word* in = job.in.at<Word>(item, limb);
    const auto fill = [&] {
      await_earlier_kernels(followed);
#pragma unroll
      for (int i = 0; i < S::kValues; ++i) v[i] = ntt.arithmetic.from_residue(in[first(i)]);
      reduce_if_digits(ntt.arithmetic, v, job);
    };
    ntt.forward_after(fill, v);
#pragma unroll
    for (int i = 0; i < S::kValues; ++i) out[last(i)] = A::to_bits(v[i]);
  }
}

template <class A, bool kInverse>
__global__ void __launch_bounds__(1 << OuterShape<typename A::Word>::kLogBlock)
    outer_kernel(const __grid_constant__ TransformJobs jobs, bool followed) {
  const TransformJob& job = jobs.job(blockIdx.y);
  const int limb = jobs.limb(blockIdx.y);
  with_arithmetic_of<A>(job.primes.basis, job.primes[limb],
                        [&](auto kind, const Basis& basis, int prime) {
                          outer_stages<typename decltype(kind)::Arithmetic, kInverse>(
                              job, limb, basis, prime, followed);
                        });
}

// The inner stages of a split transform, with a team for each part.
template <class A, class S, bool kInverse>
__device__ void inner_stages(const TransformJob& job, int limb, const Basis& basis, int prime,
                             bool followed) {
  using Word = typename A::Word;
  const i64 team = Team<Word, S>::number(),
            item = blockIdx.x >> (kOuterStages - S::kLogTeamsPerBlock);
  const u32 part = team & bit_range(0, kOuterStages);
  Ntt<A, S> ntt(basis, prime, part);
  const A& arithmetic = ntt.arithmetic;
  Word* out = job.out.at<Word>(item, limb) + (part << S::kLogSize);
  typename A::Value v[S::kValues];
  if constexpr (kInverse) {
    const Word* in = job.in.at<Word>(item, limb) + (part << S::kLogSize);
    const auto fill = [&] {
      await_earlier_kernels(followed);
      ntt.template load<S::kLast>(in, [&](int i, Word x) { v[i] = arithmetic.from_residue(x); });
    };
    ntt.inverse_after(fill, Input::kResidues, v);
    ntt.template store<S::kFirst>(out, [&](int i) { return A::to_bits(v[i]); });
  } else {
    const auto fill = [&] {
      await_earlier_kernels(followed);
      ntt.template load<S::kFirst>(out, [&](int i, Word x) { v[i] = A::from_bits(x); });
    };
    ntt.forward_after(fill, v);
    ntt.template store<S::kLast>(out, [&](int i) { return arithmetic.finish_forward(v[i]); });
  }
}

template <class A, class S, bool kInverse>
__global__ void __launch_bounds__(1 << S::kLogBlock)
    inner_kernel(const __grid_constant__ TransformJobs jobs, bool followed) {
  const TransformJob& job = jobs.job(blockIdx.y);
  const int limb = jobs.limb(blockIdx.y);
  with_arithmetic_of<A>(job.primes.basis, job.primes[limb],
                        [&](auto kind, const Basis& basis, int prime) {
                          inner_stages<typename decltype(kind)::Arithmetic, S, kInverse>(
                              job, limb, basis, prime, followed);
                        });
}

// out = a * b + addend, with all its transforms in one kernel. If the shape is for one polynomial,
// b is already transformed.
template <class A, class S>
__global__ void __launch_bounds__(1 << S::kLogBlock, S::kMinBlocks)
    product_kernel(const __grid_constant__ ProductJob job, bool followed) {
  if constexpr (kCompiled<S>) {
    using Word = typename A::Word;
    await_earlier_kernels(followed);
    const int limb = blockIdx.y;
    constexpr bool kPairs = kMultipliesPairs<A, S>;
    Ntt<A, S, S::kStages - kPairs> ntt(job.primes.basis, job.primes[limb]);
    const A& arithmetic = ntt.arithmetic;
    const bool past_the_end = is_past_the_end<S>(ntt.number(), job.items);
    const i64 item = past_the_end ? job.items - 1 : ntt.number();
    typename A::Value v[S::kValues];
    ntt.template load<S::kCoefficients>(job.a.at<Word>(item, limb),
                                        [&](int i, Word x) { v[i] = arithmetic.from_residue(x); });

    if constexpr (S::kPolys == 1) {
      ntt.forward(v);
      ntt.template exchange<S::kLast, S::kSpectrum>(v);
      arithmetic.prepare_for_residues(v);
      ntt.template load<S::kSpectrum, 8>(job.b.at<Word>(item, limb), [&](int i, Word x) {
        v[i] = arithmetic.multiply(v[i], arithmetic.from_residue(x));
      });
      ntt.template exchange<S::kSpectrum, S::kLast>(v);
    } else {
      typename A::Value b[S::kValues];
      const Word* b_row = job.b.at<Word>(item, limb);
      const auto load_b = [&] {
        ntt.template load<S::kCoefficients>(
            b_row, [&](int i, Word x) { b[i] = arithmetic.from_residue(x); });
      };
      if constexpr (kTakesFactorsSingly<S>) {
        ntt.prefetch(b_row);
        ntt.forward_singly([] {}, load_b, v, b);
      } else if constexpr (sizeof(Word) == 8) {
        load_b();
        ntt.forward_in_turn(v, b);
      } else {
        load_b();
        ntt.forward_after([] {}, v, b);
        ntt.end_paired_exchanges();
      }
      if constexpr (kPairs) {
        ntt.multiply_pairs(v, b);
      } else {
#pragma unroll
        for (int i = 0; i < S::kValues; ++i)
          v[i] = arithmetic.multiply(v[i], arithmetic.factor(b[i]));
      }
    }
    const bool adds = S::kPolys == 1 && job.addend;
    if (adds) ntt.prefetch(job.addend.at<Word>(item, limb));
    constexpr bool kFindsRowEarly = S::kLogCluster > 0 && S::kPolys == 2 && sizeof(Word) == 8;
    const auto out = result_rows<kFindsRowEarly>([&](int) { return job.out.at<Word>(item, limb); });
    ntt.inverse(v, kPairs ? Input::kProductsOfPairs : Input::kProducts);

    if (past_the_end) return;
    Word sums[S::kValues];
#pragma unroll
    for (int i = 0; i < S::kValues; ++i) sums[i] = arithmetic.finish_scaled(v[i]);
    if (adds)
      ntt.template load<S::kCoefficients, 8>(job.addend.at<Word>(item, limb), [&](int i, Word x) {
        sums[i] = fold(Word(sums[i] + x), arithmetic.q);
      });
    ntt.template store<S::kCoefficients>(out(0), [&](int i) { return sums[i]; });
  }
}

// The twiddle kernel tabulates three lists of 64 powers in shared memory.
constexpr int kTwiddleThreads = 256, kTwiddleSharedBytes = 3 * 64 * sizeof(u64);

// Entry 2^s + twiddle_order(s, k, ...) is root^rev(2^s + k). Other kernels read the table before
// their `await_earlier_kernels`, so this one lets none start early, even if it is followed.
template <class A>
__global__ void twiddle_kernel(const __grid_constant__ Basis basis, typename A::Twiddle* table,
                               bool /*followed*/) {
  await_earlier_kernels(false);
  const Limb& limb = basis.limbs[blockIdx.y];
  const u32 degree = basis.degree(), number = blockIdx.x * blockDim.x + threadIdx.x;
  table += blockIdx.y * i64(degree + kSpareTwiddles);

  // root^e is a product of three tabulated powers, one for each six bits of e.
  u64* powers = shared_memory<u64>();
  if (threadIdx.x < 3 * 64)
    powers[threadIdx.x] = pow_mod(limb.root, threadIdx.x % 64 << threadIdx.x / 64 * 6, limb);
  __syncthreads();
  const auto power = [&](u32 e) {
    return mul_mod(mul_mod(powers[e % 64], powers[64 + e / 64 % 64], limb), powers[128 + e / 4096],
                   limb);
  };

  const int log_values = log_values_of_transform<typename A::Value>(basis.log_degree);
  for (u32 k = number; k < degree; k += gridDim.x * blockDim.x) {
    const int stage = 31 - __clz(k | 1);
    const u32 entry = k ? (1 << stage) + twiddle_order(stage, k - (1 << stage), log_values) : 0;
    table[entry] = A::twiddle(power(reverse_bits(k, basis.log_degree)), limb);
  }
  // The last inverse stage's multipliers for each kind of Input: for its sum, then its difference.
  if (number < kSpareTwiddles) {
    const Input input = Input(number & ~1u);
    u64 w = mul_mod(limb.degree_inverse, input == Input::kResidues ? 1 : A::radix(limb), limb);
    if (input == Input::kProductsOfPairs) w = add_mod(w, w, limb.q);
    if (number & 1) w = mul_mod(w, power(degree / 2), limb);
    table[degree + number] = A::twiddle(w, limb);
  }
}

template <class A>
void Kernels<A>::twiddles(const Launcher& launcher, const Basis& basis, void* out) {
  constexpr int kEntriesPerBlock = 8 * kTwiddleThreads;
  const dim3 grid((basis.degree() - 1) / kEntriesPerBlock + 1, basis.count);
  launch<twiddle_kernel<A>>(
      launcher,
      JAX_HE_TYPE(Geometry){
          .grid = grid, .threads = kTwiddleThreads, .shared_bytes = kTwiddleSharedBytes},
      basis, static_cast<typename A::Twiddle*>(out));
}

template <class A, bool kInverse>
bool launch_whole(const Launcher& launcher, const TransformJobs& jobs) {
  const int log_degree = jobs.first.primes.basis.log_degree;
  const i64 teams = jobs.first.items * jobs.first.primes.count;
  return with_shape<A, Kernel::kTransform>(launcher, log_degree, teams, [&](auto shape) {
    using S = decltype(shape);
    // A launch for each job, since choosing between them costs registers.
    for (const TransformJob* job : {&jobs.first, &jobs.second}) {
      if (!job->primes.count) break;
      const Geometry geometry =
          team_geometry<typename A::Word, S>((job->items - 1) / S::kPolys + 1, job->primes.count);
      if (!fits<transform_kernel<A, S, kInverse>>(launcher, geometry)) return false;
      launch<transform_kernel<A, S, kInverse>>(launcher, geometry, *job);
    }
    count_path(Path::kWholeTransform);
    return true;
  });
}

template <class A, bool kInverse>
void launch_split(const Launcher& launcher, const TransformJobs& jobs) {
  using Word = typename A::Word;
  const TransformJob& job = jobs.first;
  const int log_degree = job.primes.basis.log_degree, limbs = jobs.limbs();
  const auto outer = [&] {
    const i64 teams = job.items << (log_degree - OuterShape<Word>::kLogSize);
    launch<outer_kernel<A, kInverse>>(launcher, team_geometry<Word, OuterShape<Word>>(teams, limbs),
                                      jobs);
  };
  count_path(Path::kSplitTransform);
  if (!kInverse) outer();
  with_log_degree<kMinSplitLogDegree, kMaxLogDegree>(log_degree, [&](auto size) {
    using S = InnerShape<Word, decltype(size)::value>;
    const Geometry geometry = team_geometry<Word, S>(job.items << kOuterStages, limbs);
    launch<inner_kernel<A, S, kInverse>>(launcher, geometry, jobs);
    return true;
  });
  if (kInverse) outer();
}

template <class A>
void Kernels<A>::transform(const Launcher& launcher, const TransformJobs& jobs) {
  const TransformJob& job = jobs.first;
  if (!wants_split<A>(launcher, job.items * jobs.limbs(), job.primes.basis.log_degree) &&
      (job.inverse ? launch_whole<A, true> : launch_whole<A, false>)(launcher, jobs))
    return;
  (job.inverse ? launch_split<A, true> : launch_split<A, false>)(launcher, jobs);
}

template <class A>
bool Kernels<A>::product(const Launcher& launcher, const ProductJob& job) {
  if (launcher.avoid & kAvoidFusion || wants_latency(launcher, job.primes, job.items)) return false;
  const auto attempt = [&](auto shape) {
    using S = decltype(shape);
    const Geometry geometry = team_geometry<typename A::Word, S>(job.items, job.primes.count);
    if (!fits<product_kernel<A, S>>(launcher, geometry)) return false;
    count_path(Path::kFusedProduct);
    launch<product_kernel<A, S>>(launcher, geometry, job);
    return true;
  };
  const int log_degree = job.primes.basis.log_degree;
  const i64 teams = job.items * job.primes.count;
  return job.b_transformed
             ? with_shape<A, Kernel::kTransformedProduct>(launcher, log_degree, teams, attempt)
             : with_shape<A, Kernel::kProduct>(launcher, log_degree, teams, attempt);
}

}  // namespace jax_he::cuda
