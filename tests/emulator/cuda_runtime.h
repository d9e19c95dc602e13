// Just enough of CUDA to compile cuda/ as C++ and run its kernels on the host, one fiber for each
// thread. It poses as a Hopper GPU with two multiprocessors.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#include "jax_he/modular.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)

struct dim3 {
  unsigned x, y, z;
  dim3(long x = 1, long y = 1, long z = 1) : x(x), y(y), z(z) {}
};

namespace emulator {

using jax_he::u32;
using jax_he::u64;

constexpr int kSharedBytes = 227 << 10;

// Ends the process with this message, unless the condition holds.
void require(bool condition, const char* fault);

// Runs `kernel` in every thread of the grid. Launches from several host threads take turns.
void run_grid(dim3 grid, int threads, int shared_bytes, int cluster,
              const std::function<void()>& kernel);

char* shared_memory();
// Barriers 0 to 15 are the block's, and those from 16 on belong to its warps.
void synchronize(int barrier, int threads);
void cluster_arrive();
void cluster_wait();
// A block's mbarriers are numbered by the word of its shared memory that they take.
void init_mbarrier(int mbarrier);
void expect_bytes(int mbarrier, u32 bytes);
void await_bytes(int mbarrier, u32 parity);
// The address has the block's rank in its top byte.
void send(u32 address, const void* value, u32 bytes, int mbarrier);
// Every lane of the warp gives `count` words and gets back all of them, lane by lane.
const u32* gather_warp(const u32* words, int count);

}  // namespace emulator

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

using std::max;
using std::min;

inline void __syncthreads() { emulator::synchronize(0, blockDim.x); }
inline void __syncwarp() { emulator::synchronize(16 + threadIdx.x / 32, 32); }
inline int __clz(unsigned x) { return __builtin_clz(x); }
inline int __clzll(unsigned long x) { return __builtin_clzll(x); }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline long __double_as_longlong(double x) { return __builtin_bit_cast(long, x); }
inline double __longlong_as_double(long x) { return __builtin_bit_cast(double, x); }
inline unsigned __shfl_xor_sync(unsigned, unsigned x, int lanes) {
  return emulator::gather_warp(&x, 1)[threadIdx.x % 32 ^ lanes];
}
inline unsigned __ballot_sync(unsigned, bool vote) {
  const unsigned own = vote, *votes = emulator::gather_warp(&own, 1);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane] << lane;
  return ballot;
}
template <class T>
T __ldg(const T* pointer) {
  return *pointer;
}

enum cudaError_t { cudaSuccess };
enum cudaMemcpyKind { cudaMemcpyDeviceToDevice };
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaFuncAttributeNonPortableClusterSizeAllowed,
};
// Each enumerator's value is also the emulated device's answer for it.
enum cudaDeviceAttr {
  cudaDevAttrClusterLaunch = 1,
  cudaDevAttrMultiProcessorCount = 2,
  cudaDevAttrSingleToDoublePrecisionPerfRatio = 2,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = emulator::kSharedBytes,
};
enum cudaLaunchAttributeID {
  cudaLaunchAttributeClusterDimension,
  cudaLaunchAttributeClusterSchedulingPolicyPreference,
  cudaLaunchAttributeProgrammaticStreamSerialization,
};
enum cudaClusterSchedulingPolicy { cudaClusterSchedulingPolicyLoadBalancing };
struct cudaLaunchAttributeValue {
  dim3 clusterDim;
  cudaClusterSchedulingPolicy clusterSchedulingPolicyPreference;
  int programmaticStreamSerializationAllowed;
};
struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  cudaLaunchAttributeValue val;
};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  void* stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};
struct cudaFuncAttributes {
  int ptxVersion;
};

enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
// As if recording, so that every transform that may be split in two kernels is.
inline cudaError_t cudaStreamIsCapturing(void*, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusActive;
  return {};
}
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "no error"; }
inline void cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, const void*) {
  std::memcpy(to, from, bytes);
}
inline void cudaGetDevice(int* index) { *index = 0; }
inline void cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) { *value = which; }
inline void cudaFuncGetAttributes(cudaFuncAttributes* attributes, void()) {
  attributes->ptxVersion = 90;
}
template <class Kernel>
void cudaFuncSetAttribute(Kernel, cudaFuncAttribute, int) {}
template <class Kernel>
void cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* count, Kernel, int, int) {
  *count = 1;
}
template <class Kernel>
cudaError_t cudaOccupancyMaxActiveClusters(int* count, Kernel, const cudaLaunchConfig_t*) {
  *count = 1;
  return cudaSuccess;
}

template <class Kernel, class... Arguments>
void cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel,
                        const Arguments&... arguments) {
  const cudaLaunchAttribute* first = config->attrs;
  const bool clustered = config->numAttrs && first->id == cudaLaunchAttributeClusterDimension;
  const int cluster = clustered ? first->val.clusterDim.x : 1;
  emulator::run_grid(config->gridDim, config->blockDim.x, config->dynamicSmemBytes, cluster,
                     [&] { kernel(arguments...); });
}
