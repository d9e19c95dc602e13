#include "cuda/hoisted_kernel.cuh"

namespace jax_he::cuda {
template bool SchemeKernels<Wide60>::hoisted_product(const Launcher&, const HoistedJob&,
                                                     const Rows&);
}
