// A matrix of scalars times a vector of polynomials.
#include "cuda/elementwise.cuh"

namespace jax_he::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kOutputs = 8;  // that a thread sums at once, for one coefficient
constexpr int kTerms = 128;  // products below 2^120 that a 128-bit sum takes between reductions
constexpr int kAhead = 4;    // inputs in flight

// Blocks that read the same inputs, for different groups of outputs, are neighbours.
__global__ void __launch_bounds__(kThreads, 6)
    matrix_kernel(const __grid_constant__ MatrixProduct work, u32 groups, u32 pieces) {
  await_earlier_kernels();
  const int limb = blockIdx.y, log_degree = work.basis.log_degree;
  const i64 output = blockIdx.x % groups * kOutputs, element = blockIdx.x / groups / pieces;
  const i64 positions = work.polys << log_degree, stride = positions * work.limbs;
  // Threads past the end repeat the last position, to keep the barriers, and store nothing.
  const i64 wanted = i64(blockIdx.x / groups % pieces) * kThreads + threadIdx.x;
  const i64 position = min(wanted, positions - 1);
  const i64 offset = (((position >> log_degree) * work.limbs + limb) << log_degree) +
                     (position & bit_range(0, log_degree));
  const u64* in = work.in.at(element) + offset;
  const u64* matrix = work.weights.at(element) + output * work.inputs * work.limbs + limb;
  auto* weights = shared_memory<Vector<u64, 2>[kOutputs / 2]>();

  u128 sums[kOutputs] = {};
  for (i64 start = 0; start < work.inputs; start += kTerms) {
    const int count = min(work.inputs - start, i64{kTerms});
    static_assert(kTerms == kThreads, "a thread stages the weights of one input");
    __syncthreads();
#pragma unroll
    for (int m = 0; m < kOutputs; ++m)
      weights[threadIdx.x][m / 2].words[m % 2] =
          threadIdx.x < count && output + m < work.outputs
              ? matrix[(m * work.inputs + start + threadIdx.x) * work.limbs]
              : 0;
    __syncthreads();

    for (int k = 0; k < count; k += kAhead, in += kAhead * stride) {
      u64 x[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) x[i] = k + i < count ? __ldg(in + i * stride) : 0;
#pragma unroll
      for (int i = 0; i < kAhead; ++i)
#pragma unroll
        for (int m = 0; m < kOutputs; m += 2) {
          const Vector<u64, 2> pair = weights[k + i][m / 2];
          sums[m] += u128(x[i]) * pair.words[0], sums[m + 1] += u128(x[i]) * pair.words[1];
        }
    }
#pragma unroll
    for (u128& sum : sums) sum = reduce(sum, work.basis.limbs[limb]);
  }
#pragma unroll
  for (int m = 0; m < kOutputs; ++m)
    if (wanted == position && output + m < work.outputs)
      work.out[(element * work.outputs + output + m) * stride + offset] = sums[m];
}

}  // namespace

void run(const MatrixProduct& work, Stream stream) {
  const u32 groups = (work.outputs - 1) / kOutputs + 1;
  const u32 pieces = ((work.polys << work.basis.log_degree) - 1) / kThreads + 1;
  const Geometry geometry{dim3(work.batch * pieces * groups, work.limbs), kThreads,
                          kTerms * kOutputs * sizeof(u64)};
  launch<matrix_kernel>({work, stream}, geometry, work, groups, pieces);
}

}  // namespace jax_he::cuda
