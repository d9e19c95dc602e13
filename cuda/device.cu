// What the current device can do, and the errors and launch counts that the handlers report.
#include <mutex>

#include "cuda/launch.cuh"
#include "cuda/paths.h"

namespace jax_he::cuda {
namespace {

// Never launched. Its attributes tell which architecture's code the driver picked from this build.
__global__ void probe_kernel() {}

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  cudaDeviceGetAttribute(&value, which, device);
  return value;
}

}  // namespace

const Device& current_device() {
  static Device devices[kMaxDevices];
  static std::once_flag described[kMaxDevices];
  int index = 0;
  cudaGetDevice(&index);
  std::call_once(described[index % kMaxDevices], [&] {
    cudaFuncAttributes code{};
    cudaFuncGetAttributes(&code, probe_kernel);
    devices[index % kMaxDevices] = {
        .index = index % kMaxDevices,
        .multiprocessors = attribute(cudaDevAttrMultiProcessorCount, index),
        .shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index),
        .ampere = code.ptxVersion >= 80,
        .hopper = code.ptxVersion >= 90 && attribute(cudaDevAttrClusterLaunch, index)};
  });
  return devices[index % kMaxDevices];
}

const char* take_error() {
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

bool has_fast_float64(int device) {
  const int ratio = attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio, device);
  return !take_error() && ratio <= 4;
}

std::vector<std::pair<const char*, uint64_t>> launch_counts() {
#define JAX_HE_READ(kPath, name) \
  {#name, path_counts[int(Path::kPath)].load(std::memory_order_relaxed)},
  return {JAX_HE_PATHS(JAX_HE_READ)};
#undef JAX_HE_READ
}

}  // namespace jax_he::cuda
