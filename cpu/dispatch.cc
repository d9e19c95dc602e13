#include "cpu/kernels.h"

namespace jax_he::cpu {

const Kernels& kernels_for([[maybe_unused]] const Work& work, [[maybe_unused]] int log_degree) {
#ifdef JAX_HE_X86
  const auto suits = [&](const Kernels& kernels, Avoid flag) {
    return !(work.avoid & flag) && i64{1} << log_degree >= kernels.least_degree;
  };
  // These are the features that CMakeLists.txt turns on.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512ifma");
  if (avx512 && suits(kAvx512Kernels, Avoid(kAvoidAvx512 | kAvoidAvx2))) return kAvx512Kernels;
  if (avx2 && suits(kAvx2Kernels, kAvoidAvx2)) return kAvx2Kernels;
#endif
  return kPortableKernels;
}

}  // namespace jax_he::cpu
