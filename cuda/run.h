// The GPU's implementation of every operation. Includes no CUDA header, so plain C++ can call it.
//
// The headers beside this one are shared, and are installed for users' own kernels. Each folder is
// a layer, which includes only those headers and the layers listed before it:
//
//   ring/      transforms, products, automorphisms and samplers, one prime at a time
//   rns/       conversions between bases of primes, and to and from multi-word integers
//   rlwe/      encryption, the tensor product and key switching, for any scheme
//   bfv/       all that knows the plaintext modulus t
//   integers/  long integers; needs none of the other layers
//
// A layer's steps.h declares what the layers after it build their operations from.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "jax_he/operations.h"

struct CUstream_st;

namespace jax_he::cuda {

using Stream = CUstream_st*;

// Each enqueues its kernels on the current device, and neither allocates nor waits.
#define JAX_HE_DECLARE(Operation, name) void run(const Operation& work, Stream stream);
JAX_HE_OPERATIONS(JAX_HE_DECLARE)
#undef JAX_HE_DECLARE

// Clears and describes this thread's last CUDA error; null if there is none.
const char* take_error();

// Whether a device runs FP64 at half its FP32 rate, rather than at a 32nd or less.
bool has_fast_float64(int device);

// How often this process has taken each path of cuda/paths.h, by name. Recording a CUDA graph
// counts, and replaying one does not.
std::vector<std::pair<const char*, uint64_t>> launch_counts();

}  // namespace jax_he::cuda
