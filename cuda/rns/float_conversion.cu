// `extend` and `divide_and_restore` in FP64, between a base Q and an auxiliary base B, for bases
// too short to fill the tensor cores' tiles.
#include "cuda/arithmetic.cuh"
#include "cuda/elementwise.cuh"
#include "cuda/rns/steps.h"

namespace jax_he::cuda {
namespace {

constexpr int kLogThreads = 7, kThreads = 1 << kLogThreads;

// A thread takes one pair of coefficients, or two where few primes leave it the registers.
constexpr int log_values(int primes) { return primes <= 2 ? 2 : 1; }

// A conversion's constants in shared memory, as centred doubles.
template <int kSources, int kTargets, int kValues>
struct FloatMatrix {
  using Values = u64[kValues];

  struct Modulus {
    u64 q;
    double as_double, reciprocal;

    __device__ static Modulus of(u64 q) {
      return {.q = q, .as_double = double(q), .reciprocal = 1 / double(q)};
    }
    __device__ Limb limb() const {
      return {.q = q, .as_double = as_double, .reciprocal = reciprocal};
    }
    __device__ Float50 arithmetic() const { return {limb(), /*bits=*/50}; }
  };
  // The factors of a target's terms: the sources', then that of its own residue or the correction.
  static constexpr int kTerms = kSources + 1;

  Modulus sources[kSources], targets[kTargets];
  double scales[kSources], factors[kTargets][kTerms];
  u64 biases[kTargets];
  u32 weights[kSources];

  // Called by one warp, and needs a barrier after it.
  __device__ void fill(const Conversion& conversion, bool has_own) {
    static_assert(kTargets * kTerms <= 32);
    const int j = threadIdx.x % 32 / kTerms, i = threadIdx.x % 32 % kTerms;
    if (j >= conversion.targets) return;
    if (j == 0 && i < conversion.sources) {
      const Conversion::Source source = conversion.source(i);
      sources[i] = Modulus::of(source.q), weights[i] = source.weight;
      scales[i] = Float50::twiddle(source.scale.value, {.q = source.q});
    }
    const Conversion::Target target = conversion.target(j);
    const auto plain = [&](u64 x) {
      return fold(montgomery_reduce(x, target.q, target.inverse), target.q);
    };
    const u64 factor = i < conversion.sources ? conversion.matrix_row(j)[i]
                       : has_own              ? target.own
                                              : target.correction;
    factors[j][i] = Float50::twiddle(plain(factor), {.q = target.q});
    if (i == 0) targets[j] = Modulus::of(target.q), biases[j] = plain(target.bias);
  }

  __device__ void scale(int i, Values& x) const {
    const Float50 arithmetic = sources[i].arithmetic();
#pragma unroll
    for (u64& word : x)
      word = arithmetic.finish_scaled(arithmetic.scale(arithmetic.from_residue(word), scales[i]));
  }

  // Sets `out` to the residues modulo target j. Terms below 2^50 give products below 0.63q, so the
  // sum stays far within the 8q that a double holds exactly.
  __device__ void apply(int j, const Values (&terms)[kSources], int count, const Values& last,
                        bool has_last, Values& out) const {
    const Float50 arithmetic = targets[j].arithmetic();
    double sums[kValues];
#pragma unroll
    for (double& sum : sums) sum = arithmetic.from_residue(biases[j]);
#pragma unroll
    for (int i = 0; i < kTerms; ++i)
      branch_if(i < kSources ? i < count : has_last, [&] {
#pragma unroll
        for (int v = 0; v < kValues; ++v)
          sums[v] += arithmetic.scale(arithmetic.from_residue(i < kSources ? terms[i][v] : last[v]),
                                      factors[j][i]);
      });
#pragma unroll
    for (int v = 0; v < kValues; ++v) out[v] = arithmetic.finish_forward(sums[v]);
  }

  template <Correction kKind>
  __device__ void correct(const Values (&terms)[kSources], int count, Values& out) const {
#pragma unroll
    for (int v = 0; v < kValues; ++v) {
      CorrectionSum<kKind> sum;
#pragma unroll
      for (int i = 0; i < kSources; ++i)
        if (i < count) sum.add(terms[i][v], weights[i]);
      out[v] = sum.value();
    }
  }
};

template <int kRows, int kValues>
__device__ void load_rows(const u64* column, int count, int log_degree, u64 (&x)[kRows][kValues]) {
#pragma unroll
  for (int row = 0; row < kRows; ++row)
#pragma unroll
    for (int pair = 0; pair < kValues / 2; ++pair) {
      u64 words[2] = {};
      if (row < count) load_once(column + (row << log_degree) + 2 * kThreads * pair, words);
      x[row][2 * pair] = words[0], x[row][2 * pair + 1] = words[1];
    }
}

template <Correction kKind, int kSources, int kTargets, int kValues>
__device__ void store_targets(const FloatMatrix<kSources, kTargets, kValues>& matrix,
                              const Conversion& conversion, const u64 (&terms)[kSources][kValues],
                              u64* column, int log_degree) {
  u64 correction[kValues], x[kValues];
  matrix.template correct<kKind>(terms, conversion.sources, correction);
#pragma unroll 1
  for (int j = 0; j < conversion.targets; ++j) {
    matrix.apply(j, terms, conversion.sources, correction, true, x);
#pragma unroll
    for (int pair = 0; pair < kValues / 2; ++pair)
      pair_at(column + (j << log_degree) + 2 * kThreads * pair) = {x[2 * pair], x[2 * pair + 1]};
  }
}

// Q has at most kQ primes, and B one modulus more.
template <int kQ, bool kRestores>
__global__ void __launch_bounds__(kThreads)
    float_conversion_kernel(const __grid_constant__ ConversionJob job,
                            const __grid_constant__ Conversion restore, bool followed) {
  constexpr int kB = kQ + 1, kValues = 1 << log_values(kQ), kLogTile = kLogThreads + log_values(kQ);
  auto& to_b = *shared_memory<FloatMatrix<kQ, kB, kValues>>();
  auto& to_q = *reinterpret_cast<FloatMatrix<kB, kQ, kValues>*>(&to_b + 1);
  const int log_degree = job.log_degree, log_tiles = log_degree - kLogTile;
  const int q_count = job.conversion.sources, b_count = job.conversion.targets;
  const i64 item = blockIdx.x >> log_tiles, element = job.out.element_of(item);
  const auto column = [&](const Rows& rows) {
    return rows.at(element, item - element * job.out.polys, 0) +
           ((blockIdx.x & bit_range(0, log_tiles)) << kLogTile) + 2 * threadIdx.x;
  };

  if (threadIdx.x / 32 == 0) to_b.fill(job.conversion, kRestores);
  if (threadIdx.x / 32 == 1 && kRestores) to_q.fill(restore, false);
  await_earlier_kernels(followed);
  u64 terms[kQ][kValues], quotient[kB][kValues];
  load_rows(column(job.in), q_count, log_degree, terms);
  if constexpr (kRestores) load_rows(column(job.own), b_count - job.unowned, log_degree, quotient);
  __syncthreads();

#pragma unroll
  for (int i = 0; i < kQ; ++i)
    if (i < q_count) to_b.scale(i, terms[i]);
  if constexpr (kRestores) {
#pragma unroll
    for (int j = 0; j < kB; ++j)
      if (j < b_count)
        to_b.apply(j, terms, q_count, quotient[j], j < b_count - job.unowned, quotient[j]);
    store_targets<Correction::kRounded>(to_q, restore, quotient, column(job.out), log_degree);
  } else {
    store_targets<Correction::kMontgomery>(to_b, job.conversion, terms, column(job.out),
                                           log_degree);
  }
}

template <int kQ, bool kRestores>
bool launch_primes(const Launcher& launcher, const ConversionJob& job, const Conversion& restore) {
  const int log_tiles = job.log_degree - kLogThreads - log_values(kQ);
  if (job.conversion.sources > kQ || job.conversion.targets > kQ + 1 || log_tiles < 0) return false;
  const dim3 grid(job.items << log_tiles);
  constexpr int kBytes = sizeof(FloatMatrix<kQ, kQ + 1, 2>) + sizeof(FloatMatrix<kQ + 1, kQ, 2>);
  count_path(Path::kFloatConversion);
  launch<float_conversion_kernel<kQ, kRestores>>(
      launcher, JAX_HE_TYPE(Geometry){.grid = grid, .threads = kThreads, .shared_bytes = kBytes},
      job, restore);
  return true;
}

template <bool kRestores>
bool launch_floats(const Launcher& launcher, const ConversionJob& job, const Conversion& restore) {
  if (!job.floats || launcher.avoid & kAvoidFusion) return false;
  return launch_primes<2, kRestores>(launcher, job, restore) ||
         launch_primes<4, kRestores>(launcher, job, restore);
}

}  // namespace

bool extend_in_floats(const Launcher& launcher, const ConversionJob& job) {
  return launch_floats<false>(launcher, job, {});
}

bool divide_and_restore_in_floats(const Launcher& launcher, const ConversionJob& job,
                                  const Conversion& restore) {
  return launch_floats<true>(launcher, job, restore);
}

}  // namespace jax_he::cuda
