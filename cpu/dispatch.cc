#include "cpu/kernels.h"

namespace jax_he::cpu {

const Kernels& kernels_for(const Work& work, int log_degree) {
  [[maybe_unused]] const auto suits = [&](const Kernels& kernels, Avoid flag) {
    return !(work.avoid & flag) && i64{1} << log_degree >= kernels.least_degree;
  };
#ifdef JAX_HE_X86
  // These are the features that CMakeLists.txt turns on.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512ifma");
  if (avx512 && suits(kAvx512Kernels, Avoid(kAvoidAvx512 | kAvoidAvx2))) return kAvx512Kernels;
  if (avx2 && suits(kAvx2Kernels, kAvoidAvx2)) return kAvx2Kernels;
#elif defined(JAX_HE_NEON)
  // Every 64-bit Arm processor has NEON. Wide primes stay in scalars: see JAX_HE_WIDE_VECTORS.
  static const Kernels neon = [] {
    Kernels kernels = kNeonKernels;
    kernels.wide = kPortableKernels.wide;
    return kernels;
  }();
  // On both architectures, this flag leaves only the portable kernels.
  if (suits(neon, kAvoidAvx2)) return neon;
#endif
  return kPortableKernels;
}

}  // namespace jax_he::cpu
