// Sums of products in NTT form, at the speed of memory.
#include "cuda/elementwise.cuh"
#include "cuda/product_sums.cuh"
#include "cuda/ring/steps.h"

namespace jax_he::cuda {
namespace {

constexpr int kLogThreads = 8, kThreads = 1 << kLogThreads;

// A block takes 2^log_places pairs of coefficients, for one group of outputs that share `a`. Its
// threads split the terms 2^log_slices ways, so that a single long sum still fills the device.
struct InnerProductJob {
  Primes primes;
  Rows a, b, out;
  int terms;
  i64 a_stride, b_stride;     // strides count words from one term to the next
  i64 sharing;                // how many elements in a row have the same `a`
  u32 groups_in_run, groups;  // groups of outputs: for those elements, and in all
  int log_places, log_slices, log_run;
};

// kA and kB count the polynomials in a term of a and of b. With kRuns, a residue of b stands for
// several, so neighbouring threads share it.
template <int kA, int kB, int kOutputs, bool kRuns, class Sums>
__global__ void __launch_bounds__(kThreads, 2)
    inner_product_kernel(const __grid_constant__ InnerProductJob job, bool followed) {
  constexpr int kSize = kA + kB - 1;
  constexpr int kLazyTerms = Sums::terms() / least(kA, kB);  // between reductions
  await_earlier_kernels(followed);
  // Blocks on the same coefficients are neighbours, so L2 serves what their groups share.
  const u32 group = blockIdx.x % job.groups, piece = blockIdx.x / job.groups;
  const i64 start = i64(group % job.groups_in_run) * kOutputs;
  const i64 element = group / job.groups_in_run * job.sharing + start;
  const int outputs = min(job.sharing - start, i64{kOutputs});
  const u32 slice = threadIdx.x >> job.log_places, slices = 1 << job.log_slices;
  const u32 place = 2 * (piece << job.log_places | (threadIdx.x & bit_range(0, job.log_places)));
  const int limb = blockIdx.y;
  const Limb& modulus = job.primes.limb(limb);
  const Sums arithmetic(modulus, job.primes.basis.bits);

  const i64 poly = job.a.poly_stride / sizeof(u64);
  const u64 *a = job.a.at(element, 0, limb) + place + slice * job.a_stride, *b[kOutputs];
#pragma unroll
  for (int m = 0; m < kOutputs; ++m)  // A short group repeats its last output.
    b[m] = job.b.at(element + min(m, outputs - 1), 0, limb) +
           (kRuns ? place >> job.log_run : place) + slice * job.b_stride;

  Pair<u64>* const shared = shared_memory<Pair<u64>>() + threadIdx.x;
#pragma unroll
  for (int i = 0; i < kOutputs * kSize; ++i) shared[i * kThreads] = {};
  for (int left = (job.terms + slices - 1 - slice) >> job.log_slices; left > 0;
       left -= kLazyTerms) {
    typename Sums::Sum sums[kOutputs][kSize][2] = {};
    const int count = min(left, kLazyTerms);
#pragma unroll(kOutputs > 1 ? 1 : kB > 1 ? 2 : 4)
    for (int k = 0; k < count; ++k) {
      u64 x[kA][2], y[kOutputs][kB][2];
#pragma unroll
      for (int r = 0; r < kA; ++r) load_once(a + r * poly, x[r]);
#pragma unroll
      for (int i = 0; i < kOutputs * kB; ++i) {
        if constexpr (kRuns)
          y[i][0][0] = y[i][0][1] = __ldg(b[i]);
        else
          load_once(b[i / kB] + i % kB * poly, y[i / kB][i % kB]);
      }
      a += job.a_stride << job.log_slices;
#pragma unroll
      for (const u64*& row : b) row += job.b_stride << job.log_slices;
#pragma unroll
      for (int i = 0; i < kOutputs * kB * kA; ++i) {
        const int m = i / (kA * kB), s = i / kA % kB, r = i % kA;
        for (int w = 0; w < 2; ++w) arithmetic.add(sums[m][r + s][w], x[r][w], y[m][s][w]);
      }
    }
#pragma unroll
    for (int i = 0; i < kOutputs * kSize; ++i)
      for (int w = 0; w < 2; ++w) {
        u64& total = shared[i * kThreads].words[w];
        total = add_mod(total, arithmetic.residue(sums[i / kSize][i % kSize][w]), modulus.q);
      }
  }

  __syncthreads();
  if (slice) return;
#pragma unroll 1
  for (int i = 0; i < outputs * kSize; ++i) {
    Pair<u64> total = shared[i * kThreads];
    for (u32 other = 1; other < slices; ++other) {
      const Pair<u64> part = shared[i * kThreads + (other << job.log_places)];
      for (int w = 0; w < 2; ++w)
        total.words[w] = add_mod(total.words[w], part.words[w], modulus.q);
    }
    job.out.at<Pair<u64>>(element + i / kSize, i % kSize, limb)[place / 2] = total;
  }
}

template <int kA, int kB, int kOutputs, bool kRuns = false, class Sums = IntegerSums>
void launch_inner_product(const Launcher& launcher, InnerProductJob job, i64 batch) {
  constexpr int kMostLogSlices = 3, kLeastTerms = 4, kThreadsPerMultiprocessor = 2048;
  const int log_pairs = job.primes.basis.log_degree - 1;
  job.groups_in_run = (job.sharing - 1) / kOutputs + 1;
  job.groups = batch / job.sharing * job.groups_in_run;
  const i64 threads = i64(job.groups) * job.primes.count << log_pairs;
  job.log_slices = kLogWarp - least(kLogWarp, log_pairs);  // A block is at least a warp.
  while (job.log_slices < kMostLogSlices && job.terms >> job.log_slices >= 2 * kLeastTerms &&
         threads << job.log_slices < kThreadsPerMultiprocessor * launcher.device.multiprocessors)
    ++job.log_slices;
  job.log_places = least(log_pairs, kLogThreads - job.log_slices);
  const Geometry geometry{
      .grid = dim3(job.groups << (log_pairs - job.log_places), job.primes.count),
      .threads = 1 << (job.log_places + job.log_slices),
      .shared_bytes = int(kOutputs * (kA + kB - 1) * kThreads * sizeof(Pair<u64>))};
  launch<inner_product_kernel<kA, kB, kOutputs, kRuns, Sums>>(launcher, geometry, job);
}

constexpr int kSharedOutputs = 4;

// Outputs that share their pairs do so many products for each word read that integers would limit
// them. So the floating-point primes of a mixed basis get launches of their own.
template <bool kRuns>
void launch_shared(const Launcher& launcher, InnerProductJob job, i64 batch) {
  constexpr auto kInIntegers = launch_inner_product<2, 1, kSharedOutputs, kRuns>;
  constexpr auto kInFloats = launch_inner_product<2, 1, kSharedOutputs, kRuns, FloatSums>;
  const Arithmetic arithmetic = job.primes.basis.arithmetic;
  if (arithmetic == Arithmetic::kFloat && kRuns) return kInFloats(launcher, job, batch);
  if (arithmetic != Arithmetic::kMixed) return kInIntegers(launcher, job, batch);
  for_runs(job.primes, [&](int limb, const Primes& run) {
    InnerProductJob part = job;
    part.primes = run;
    for (Rows* rows : {&part.a, &part.b, &part.out}) *rows = rows->from_limb(limb);
    (run.basis.is_wide(0) ? kInIntegers : kInFloats)(launcher, part, batch);
  });
}

}  // namespace

void run(const InnerProduct& work, Stream stream) {
  const Launcher launcher(work, stream);
  const i64 row = row_bytes(work.basis), poly = work.limbs * work.basis.degree();
  const InnerProductJob job{
      .primes = leading(work.basis, work.limbs),
      .a = rows_of(work.a, work.a_size, work.limbs, row),
      .b = rows_of(work.b, work.b_size, work.limbs, row >> work.log_run),
      .out = rows_of(work.out, work.a_size + work.b_size - 1, work.limbs, row),
      .terms = work.terms,
      .a_stride = work.a_size * poly,
      .b_stride = work.b_size * poly >> work.log_run,
      .sharing = work.a.run_count ? work.a.runs[0].divisor : work.batch,
      .log_run = work.log_run};
  if (work.b_size == 2) return launch_inner_product<2, 2, 1>(launcher, job, work.batch);
  if (work.log_run)
    return (job.sharing >= kSharedOutputs - 1
                ? launch_shared<true>
                : launch_inner_product<2, 1, 1, true>)(launcher, job, work.batch);
  if (work.a_size == 2)
    return (job.sharing >= kSharedOutputs - 1
                ? launch_shared<false>
                : launch_inner_product<2, 1, 1>)(launcher, job, work.batch);
  for (int r = 0; r < work.a_size; ++r) {
    InnerProductJob one = job;
    one.a = job.a.select(r, 1), one.out = job.out.select(r, 1);
    launch_inner_product<1, 1, 1>(launcher, one, work.batch);
  }
}

}  // namespace jax_he::cuda
