#include "cuda/ring_kernels.cuh"

template struct jax_he::cuda::Kernels<jax_he::cuda::Wide62>;
