// A block of 256 threads holds one row in registers, from loading x to storing the result.
#include "cuda/ring_kernels.cuh"
#include "job.h"

namespace fused {
namespace {

using namespace jax_he;
using namespace jax_he::cuda;

using S = Planned<Wide60, Kernel::kTensor, kLogDegree>;
using RowNtt = Ntt<Wide60, S>;
static_assert(S::kLogTeam == S::kLogBlock && RowNtt::kSharedBytes <= 48 << 10,
              "other sizes need the geometry and the limits that `Kernels::product` sets");

__global__ void __launch_bounds__(1 << S::kLogBlock)
    sum_of_squares(const __grid_constant__ Basis basis, const __grid_constant__ Job job) {
  RowNtt ntt(basis, blockIdx.y);
  const Wide60& arithmetic = ntt.arithmetic;
  const i64 row = (i64(blockIdx.x) * job.primes + blockIdx.y) * kDegree;
  u64 v[S::kValues], sum[S::kValues] = {};

#pragma unroll 1
  for (int term = 0; term < 2; ++term) {
    ntt.load<S::kCoefficients>((term ? job.y : job.x) + row, [&](int i, u64 x) { v[i] = x; });
    ntt.forward(v);
#pragma unroll
    for (int i = 0; i < S::kValues; ++i)
      sum[i] += arithmetic.multiply(v[i], arithmetic.factor(v[i]));
    ntt.restart();  // The next transform uses the same shared memory.
  }

  // Each product is below 3q, which is all that the inverse transform takes.
#pragma unroll
  for (int i = 0; i < S::kValues; ++i) sum[i] = arithmetic.settle(sum[i]);
  ntt.inverse(sum, Input::kProducts);
  ntt.store<S::kCoefficients>(job.out + row,
                              [&](int i) { return arithmetic.finish_scaled(sum[i]); });
}

}  // namespace

const char* run_on_gpu(const Job& job, CUstream_st* stream) {
  const Basis basis{.limbs = job.limbs,
                    .twiddles = job.scratch,
                    .count = job.primes,
                    .log_degree = kLogDegree,
                    .bits = kMaxBits,
                    .arithmetic = Arithmetic::kWide};
  const cudaLaunchConfig_t tables{.gridDim = dim3(2, job.primes),
                                  .blockDim = kTwiddleThreads,
                                  .dynamicSmemBytes = kTwiddleSharedBytes,
                                  .stream = stream};
  cudaLaunchKernelEx(&tables, twiddle_kernel<Wide60>, basis,
                     reinterpret_cast<Wide60::Twiddle*>(job.scratch), /*followed=*/false);
  const cudaLaunchConfig_t rows{.gridDim = dim3(job.batch, job.primes),
                                .blockDim = 1 << S::kLogBlock,
                                .dynamicSmemBytes = RowNtt::kSharedBytes,
                                .stream = stream};
  cudaLaunchKernelEx(&rows, sum_of_squares, basis, job);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace fused
