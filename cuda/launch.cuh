// Launching kernels, and what the current device allows.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <utility>

#include "cuda/paths.h"
#include "cuda/run.h"

// Inside a template, nvcc 12.0 and 12.1 garble an argument `{.name = value}` of a call that depends
// on the template's parameters, unless its type comes before the braces.
#if defined(__CUDACC_VER_MAJOR__) && __CUDACC_VER_MAJOR__ < 13
#define JAX_HE_TYPE(Type) Type
#else
#define JAX_HE_TYPE(Type)
#endif

namespace jax_he::cuda {

constexpr int kMaxDevices = 64;

struct Device {
  int index, multiprocessors, shared_bytes;
  // Whether the device is of this generation or later, and this build has code for it.
  bool ampere;  // byte products on tensor cores
  bool hopper;  // clusters and dependent launch
};

const Device& current_device();

// The current device, as far as the work's limits allow.
inline Device held_device(const Work& work) {
  Device device = current_device();
  device.shared_bytes = std::min(device.shared_bytes, work.shared_kib << 10);
  device.ampere &= !(work.avoid & kAvoidTensorCores);
  device.hopper &= work.cluster_blocks > 1;
  return device;
}

// Launches the kernels of one operation. Every kernel's last parameter is `bool followed`, which
// says whether another kernel of the operation comes after it (see `await_earlier_kernels`). That
// is not known at once, so each launch is held back until the next one or the destructor.
class Launcher {
 public:
  Stream stream;
  u32 avoid;
  int cluster_blocks;
  Device device;
  // Whether a kernel has been launched. The first one may not overlap earlier work, which may still
  // be writing the tables.
  mutable bool started = false;

  Launcher(const Work& work, Stream stream)
      : stream(stream),
        avoid(work.avoid),
        cluster_blocks(work.cluster_blocks),
        device(held_device(work)) {}
  Launcher(const Launcher&) = delete;
  ~Launcher() { release(false); }

  void hold(std::function<void(bool followed)> launch) const {
    release(true);
    held_ = std::move(launch);
  }

  bool records_graph() const {
    cudaStreamCaptureStatus status{};
    cudaStreamIsCapturing(stream, &status);
    return status == cudaStreamCaptureStatusActive;
  }

 private:
  void release(bool followed) const {
    if (!held_) return;
    held_(followed);
    started = true;
  }

  mutable std::function<void(bool followed)> held_;
};

struct Geometry {
  dim3 grid;
  int threads, shared_bytes = 0, cluster = 1;
  bool compact = false;  // only for `count_path`
};

class LaunchConfig {
 public:
  LaunchConfig(const Launcher& launcher, const Geometry& geometry)
      : config_{.gridDim = geometry.grid,
                .blockDim = dim3(geometry.threads),
                .dynamicSmemBytes = size_t(geometry.shared_bytes),
                .stream = launcher.stream,
                .attrs = attributes_,
                .numAttrs = 0} {
    if (geometry.cluster > 1)
      add(cudaLaunchAttributeClusterDimension).clusterDim = {u32(geometry.cluster), 1, 1};
    // By default a cluster waits until its blocks can go to different multiprocessors. Load
    // balancing lets them share one.
    if (geometry.cluster > 2)
      add(cudaLaunchAttributeClusterSchedulingPolicyPreference).clusterSchedulingPolicyPreference =
          cudaClusterSchedulingPolicyLoadBalancing;
    if (launcher.device.hopper && launcher.started)
      add(cudaLaunchAttributeProgrammaticStreamSerialization)
          .programmaticStreamSerializationAllowed = 1;
  }
  LaunchConfig(const LaunchConfig&) = delete;

  const cudaLaunchConfig_t* get() const { return &config_; }

 private:
  cudaLaunchAttributeValue& add(cudaLaunchAttributeID id) {
    attributes_[config_.numAttrs].id = id;
    return attributes_[config_.numAttrs++].val;
  }

  cudaLaunchAttribute attributes_[3];
  cudaLaunchConfig_t config_;
};

template <auto kKernel>
void allow_all_shared_memory() {
  cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                       current_device().shared_bytes);
}

// On a device that is held to less shared memory than it has, a block asks for so much more that a
// multiprocessor takes no more blocks than a lesser one would. If that is none, the launch fails.
template <auto kKernel>
Geometry crowded(const Device& device, Geometry geometry) {
  constexpr int kReserved = 1024, kGranule = 128, kMostThreads = 2048;
  const int real = current_device().shared_bytes;
  const int resident = (device.shared_bytes + kReserved) / (geometry.shared_bytes + kReserved);
  if (device.shared_bytes == real || resident * geometry.threads >= kMostThreads) return geometry;
  allow_all_shared_memory<kKernel>();
  geometry.shared_bytes =
      resident ? (real + kReserved) / resident / kGranule * kGranule - kReserved : real + 1;
  return geometry;
}

// Whether the device can run a kernel whose blocks have this geometry. The first call also lifts
// the kernel's default limits, so it must come before a launch that exceeds them.
template <auto kKernel>
bool fits(const Launcher& launcher, const Geometry& geometry) {
  const Device& device = launcher.device;
  if (geometry.shared_bytes > device.shared_bytes) return false;
  if (geometry.cluster > (device.hopper ? launcher.cluster_blocks : 1)) return false;
  static std::atomic<int> verdicts[kMaxDevices];  // 1 if it fits, -1 if not, 0 until known
  std::atomic<int>& verdict = verdicts[device.index];
  if (!verdict) {
    allow_all_shared_memory<kKernel>();
    int clusters = 1;
    if (geometry.cluster > 1) {
      cudaFuncSetAttribute(kKernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
      if (cudaOccupancyMaxActiveClusters(&clusters, kKernel,
                                         LaunchConfig(launcher, geometry).get())) {
        cudaGetLastError();  // A cluster too large for this device is no fault.
        clusters = 0;
      }
    }
    verdict = clusters ? 1 : -1;
  }
  return verdict > 0;
}

// Passes `arguments` and then `followed`. A failure stays in the thread's error state for
// `take_error`.
template <auto kKernel, class... Arguments>
void launch(const Launcher& launcher, const Geometry& geometry, const Arguments&... arguments) {
  if (geometry.cluster > 1) count_path(Path::kCluster);
  if (geometry.compact) count_path(Path::kCompact);
  launcher.hold([=, &launcher](bool followed) {
    LaunchConfig config(launcher, crowded<kKernel>(launcher.device, geometry));
    cudaLaunchKernelEx(config.get(), kKernel, arguments..., followed);
  });
}

}  // namespace jax_he::cuda
