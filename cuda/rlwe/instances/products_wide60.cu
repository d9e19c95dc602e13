#include "cuda/rlwe/key_kernel.cuh"
#include "cuda/rlwe/tensor_kernel.cuh"

template struct jax_he::cuda::RlweKernels<jax_he::cuda::Wide60>;
