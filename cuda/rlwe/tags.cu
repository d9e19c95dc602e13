// The tags of ciphertexts. An update takes one thread, and a reduction one block.
#include "cuda/elementwise.cuh"

namespace jax_he::cuda {
namespace {

constexpr int kWarpThreads = 32, kMostThreads = 1024;

// The threads of a block, as a `Group` of jax_he/tags.h.
struct Block {
  __device__ static int first() { return threadIdx.x; }
  __device__ static int stride() { return blockDim.x; }
  __device__ static i64 max(i64 x) { return reduce<true>(x); }
  __device__ static i64 sum(i64 x) { return reduce<false>(x); }

 private:
  template <bool kMax>
  __device__ static i64 over_warp(i64 x) {
    for (int lanes = kWarpThreads / 2; lanes; lanes /= 2) {
      const u64 low = __shfl_xor_sync(~0u, u32(x), lanes);
      const u64 high = __shfl_xor_sync(~0u, u32(u64(x) >> 32), lanes);
      const i64 other = high << 32 | low;
      x = kMax ? tags::most(x, other) : x + other;
    }
    return x;
  }

  // A maximum is of values that are not negative, so 0 stands for the warps that a block lacks.
  template <bool kMax>
  __device__ static i64 reduce(i64 x) {
    x = over_warp<kMax>(x);
    if (blockDim.x == kWarpThreads) return x;
    i64* const of_warps = shared_memory<i64>();
    const u32 lane = threadIdx.x % kWarpThreads;
    if (!lane) of_warps[threadIdx.x / kWarpThreads] = x;
    __syncthreads();
    x = lane < blockDim.x / kWarpThreads ? of_warps[lane] : 0;
    __syncthreads();  // The next reduction writes the same words.
    return over_warp<kMax>(x);
  }
};

template <class Body>
__global__ void __launch_bounds__(kMostThreads)
    reduction_kernel(const __grid_constant__ Body body, bool followed) {
  await_earlier_kernels(followed);
  body(i64(blockIdx.x));
}

// Calls `body(element)` in every thread of a block for each element, which has so many items.
template <class Body>
void reduce_each(const Launcher& launcher, i64 batch, i64 items, const Body& body) {
  constexpr int kItemsPerThread = 4;
  int threads = kWarpThreads;
  while (threads < kMostThreads && threads * kItemsPerThread < items) threads *= 2;
  const int shared_bytes = kMostThreads / kWarpThreads * sizeof(i64);
  launch<reduction_kernel<Body>>(
      launcher,
      JAX_HE_TYPE(Geometry){.grid = dim3(batch), .threads = threads, .shared_bytes = shared_bytes},
      body);
}

}  // namespace

void run(const UpdateTag& work, Stream stream) {
  for_each({work, stream}, work.batch, /*limbs=*/1, /*log_places=*/0,
           [=] __device__(i64 element, int, u32) {
             tags::updated(work.step, work.tag.at<u32>(element), work.other.at<u32>(element),
                           work.key.at<u32>(element), work.constants)
                 .write(work.out + element * tags::kWords);
           });
}

void run(const SumTags& work, Stream stream) {
  reduce_each({work, stream}, work.batch, work.terms, [=] __device__(i64 element) {
    tags::weighted_sum<Block>(work.tag.at<u32>(element), work.norm.at<u32>(element), work.terms,
                              work.out + element * tags::kWords);
  });
}

void run(const Norm& work, Stream stream) {
  reduce_each({work, stream}, work.batch, 1 << work.log_degree, [=] __device__(i64 element) {
    tags::norm<Block>(work.in.at(element), 1 << work.log_degree, work.constants[0],
                      work.out + element * tags::kNormWords);
  });
}

void run(const Judge& work, Stream stream) {
  reduce_each({work, stream}, work.batch, 1 << work.log_degree, [=] __device__(i64 element) {
    tags::judge<Block>(work.distance.at<u32>(element), work.log_degree, work.tag.at<u32>(element),
                       *work.key.at<u32>(element), work.constants, work.out + element);
  });
}

}  // namespace jax_he::cuda
