#include "cuda/scheme_kernels.cuh"

template struct jax_he::cuda::SchemeKernels<jax_he::cuda::Float50>;
