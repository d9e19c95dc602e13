#include "cuda/hoisted_kernel.cuh"

namespace jax_he::cuda {
template bool SchemeKernels<Float50>::divide_sums(const Launcher&, const KeyJob&, const Rows&);
}
