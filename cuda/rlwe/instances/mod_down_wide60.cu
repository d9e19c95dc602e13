#include "cuda/rlwe/mod_down_kernel.cuh"

namespace jax_he::cuda {
template bool RlweKernels<Wide60>::mod_down(const Launcher&, const KeyJob&, const Rows&);
}
