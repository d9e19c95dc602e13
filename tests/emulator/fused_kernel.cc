// Lets tests/manual/test_examples.py call the CUDA code of examples/fused_kernel/ on the emulator.
#include "examples/fused_kernel/gpu.cu"

using namespace jax_he;

extern "C" __attribute__((visibility("default"))) void emulate(const Limb* limbs, const u64* x,
                                                               const u64* y, u64* out, u64* scratch,
                                                               int primes, int batch) {
  fused::run_on_gpu({limbs, primes, batch, x, y, out, scratch}, nullptr);
}
