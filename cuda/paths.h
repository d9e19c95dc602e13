// Counts which way each step ran, where it has several. All ways give the same bits, so only these
// counts can tell a test that it reached the kernel it was written for.
#pragma once

#include <atomic>

#include "jax_he/modular.h"

namespace jax_he::cuda {

// Every path with its name in `launch_counts`. A fused path does a whole step in one kernel, and a
// composed one does the same in several simpler ones.
#define JAX_HE_PATHS(X)                                            \
  X(kCluster, cluster) /* any kernel whose blocks form clusters */ \
  X(kCompact, compact) /* any kernel in a CompactShape */          \
  X(kWholeTransform, whole_transform)                              \
  X(kSplitTransform, split_transform)                              \
  X(kFusedProduct, fused_product)                                  \
  X(kComposedProduct, composed_product)                            \
  X(kScatteredAutomorphism, scattered_automorphism)                \
  X(kGatheredAutomorphism, gathered_automorphism)                  \
  X(kFusedSample, fused_sample)                                    \
  X(kComposedSample, composed_sample)                              \
  X(kTensorCoreMatrix, tensor_core_matrix)                         \
  X(kIntegerMatrix, integer_matrix)                                \
  X(kFloatConversion, float_conversion)                            \
  X(kTensorCoreConversion, tensor_core_conversion)                 \
  X(kIntegerConversion, integer_conversion)                        \
  X(kTensorCoreDigits, tensor_core_digits)                         \
  X(kIntegerDigits, integer_digits)                                \
  X(kFusedTensor, fused_tensor)                                    \
  X(kComposedTensor, composed_tensor)                              \
  X(kFusedKeyProduct, fused_key_product)                           \
  X(kLiftedKeyProduct, lifted_key_product)                         \
  X(kComposedKeyProduct, composed_key_product)                     \
  X(kFusedModDown, fused_mod_down)                                 \
  X(kComposedModDown, composed_mod_down)

#define JAX_HE_ENUMERATE(kPath, name) kPath,
enum class Path { JAX_HE_PATHS(JAX_HE_ENUMERATE) kCount };
#undef JAX_HE_ENUMERATE

inline std::atomic<u64> path_counts[int(Path::kCount)];

// Called on the host, as the path's kernels are enqueued.
inline void count_path(Path path) {
  path_counts[int(path)].fetch_add(1, std::memory_order_relaxed);
}

}  // namespace jax_he::cuda
