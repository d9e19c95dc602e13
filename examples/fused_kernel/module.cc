// The XLA FFI handlers, and the constants that they need for a prime.
#include <pybind11/pybind11.h>

#include "job.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
namespace py = pybind11;

namespace fused {
namespace {

// Takes a prime that is 1 modulo 2N. Any primitive root serves, as no transformed value leaves.
py::bytes make_limb(u64 q) {
  const jax_he::u128 ratio = ~jax_he::u128(0) / q;
  Limb limb{q, u64(ratio >> 64), u64(ratio), q, 1, q - (q - 1) / kDegree, double(q), 1.0 / q};
  for (int step = 0; step < 5; ++step) limb.inverse *= 2 - q * limb.inverse;  // Newton's method
  for (u64 base = 2; pow_mod(limb.root, kDegree, limb) != q - 1; ++base)
    limb.root = pow_mod(base, (q - 1) / (2 * kDegree), limb);
  return {reinterpret_cast<const char*>(&limb), sizeof limb};
}

// Each 64-bit value is two 32-bit words, so that JAX's x64 setting does not matter.
using Words = ffi::Buffer<ffi::U32>;

template <class Run>
ffi::Error handle(Words limbs, Words x, Words y, Words out, Words scratch, Run run) {
  if (!out.size_bytes()) return ffi::Error::Success();
  const size_t primes = limbs.size_bytes() / sizeof(Limb), bytes = primes * kDegree * sizeof(u64);
  if (!primes || x.size_bytes() % bytes || y.size_bytes() != x.size_bytes() ||
      out.size_bytes() != x.size_bytes() || scratch.size_bytes() < primes * kScratchWords * 8)
    return ffi::Error::InvalidArgument("the buffers' sizes do not agree");
  const auto data = [](Words words) { return static_cast<u64*>(words.untyped_data()); };
  const char* error =
      run(Job{static_cast<const Limb*>(limbs.untyped_data()), int(primes),
              i64(x.size_bytes() / bytes), data(x), data(y), data(out), data(scratch)});
  return error ? ffi::Error::Internal(error) : ffi::Error::Success();
}

ffi::Error on_cpu(Words limbs, Words x, Words y, ffi::Result<Words> out,
                  ffi::Result<Words> scratch) {
  return handle(limbs, x, y, *out, *scratch,
                [](const Job& job) { return run_on_cpu(job), nullptr; });
}
XLA_FFI_DEFINE_HANDLER(
    kOnCpu, on_cpu,
    ffi::Ffi::Bind().Arg<Words>().Arg<Words>().Arg<Words>().Ret<Words>().Ret<Words>());

#ifdef WITH_CUDA
ffi::Error on_gpu(CUstream_st* stream, Words limbs, Words x, Words y, ffi::Result<Words> out,
                  ffi::Result<Words> scratch) {
  return handle(limbs, x, y, *out, *scratch,
                [&](const Job& job) { return run_on_gpu(job, stream); });
}
XLA_FFI_DEFINE_HANDLER(kOnGpu, on_gpu,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<CUstream_st*>>()
                           .Arg<Words>()
                           .Arg<Words>()
                           .Arg<Words>()
                           .Ret<Words>()
                           .Ret<Words>());
#endif

}  // namespace
}  // namespace fused

PYBIND11_MODULE(_fused_kernel, module) {
  py::dict handlers;
  handlers["cpu"] = py::capsule(reinterpret_cast<void*>(fused::kOnCpu));
#ifdef WITH_CUDA
  handlers["CUDA"] = py::capsule(reinterpret_cast<void*>(fused::kOnGpu));
#endif
  module.attr("handlers") = handlers;
  module.attr("degree") = fused::kDegree;
  module.attr("max_bits") = fused::kMaxBits;
  module.attr("scratch_words") = fused::kScratchWords;
  module.def("make_limb", fused::make_limb);
}
