// The extension module: one XLA FFI handler for each operation and platform.
#include <nanobind/nanobind.h>

#include <string_view>
#include <type_traits>

#include "parse.h"
#include "thread_pool.h"

#if defined(JAX_HE_CUDA) || defined(JAX_HE_EMULATE_CUDA)
#define JAX_HE_COUNTS_LAUNCHES
#include "cuda/run.h"
#endif

namespace nb = nanobind;

namespace jax_he {
namespace {

template <class Operation, class Run>
ffi::Error handle(Call call, Run run) {
  Operation work{};
  work.avoid = call.attribute("avoid", 0xffff);
  work.shared_kib = call.attribute("shared_kib", 0xffff);
  work.cluster_blocks = call.attribute("cluster_blocks", 0xffff);
  parse(call, work);
  if (!call.error().empty()) return ffi::Error::InvalidArgument("jax_he: " + call.error());
  work.batch = call.batch();
  return work.batch ? run(work) : ffi::Error::Success();
}

template <class Operation>
XLA_FFI_Error* cpu_handler(XLA_FFI_CallFrame* frame) {
  static auto* handler =
      ffi::Ffi::Bind()
          .Ctx<ffi::ThreadPool>()
          .RemainingArgs()
          .RemainingRets()
          .Attrs()
          .To([](ffi::ThreadPool pool, ffi::RemainingArgs operands, ffi::RemainingRets results,
                 ffi::Dictionary attributes) {
            return handle<Operation>({operands, results, attributes}, [&](const Operation& work) {
              cpu::run(work, PoolWorkers(pool));
              return ffi::Error::Success();
            });
          })
          .release();
  return handler->Call(frame);
}

#ifdef JAX_HE_CUDA
template <class Operation>
XLA_FFI_Error* cuda_handler(XLA_FFI_CallFrame* frame) {
  static auto* handler = [] {
    auto binding = ffi::Ffi::Bind()
                       .Ctx<ffi::PlatformStream<cuda::Stream>>()
                       .RemainingArgs()
                       .RemainingRets()
                       .Attrs();
    const auto launch = [](cuda::Stream stream, ffi::RemainingArgs operands,
                           ffi::RemainingRets results, ffi::Dictionary attributes) {
      return handle<Operation>({operands, results, attributes}, [&](const Operation& work) {
        cuda::run(work, stream);
        const char* error = cuda::take_error();
        return error ? ffi::Error::Internal(std::string("jax_he: CUDA failed: ") + error)
                     : ffi::Error::Success();
      });
    };
    // A replayed CUDA graph would repeat the entropy that it was recorded with.
    if constexpr (std::is_same_v<Operation, Entropy>) return binding.To(launch).release();
    return binding.To(launch, {ffi::Traits::kCmdBufferCompatible}).release();
  }();
  return handler->Call(frame);
}
#endif

// Fails the program with the attribute `message`, on any platform. It is not marked as compatible
// with command buffers: recording a CUDA graph would run it, even in a branch that is never taken.
XLA_FFI_Error* refuse_handler(XLA_FFI_CallFrame* frame) {
  static auto* handler =
      ffi::Ffi::Bind()
          .RemainingArgs()
          .RemainingRets()
          .Attrs()
          .To([](ffi::RemainingArgs, ffi::RemainingRets, ffi::Dictionary attributes) {
            const auto message = attributes.get<std::string_view>("message");
            return ffi::Error::InvalidArgument(message.has_value()
                                                   ? std::string(*message)
                                                   : "jax_he: attribute message must be a string");
          })
          .release();
  return handler->Call(frame);
}

// Does nothing to an operand that is also its result. It is not marked as compatible with command
// buffers, so XLA ends one CUDA graph before it and starts another after it.
XLA_FFI_Error* end_graph_handler(XLA_FFI_CallFrame* frame) {
  static auto* handler =
      ffi::Ffi::Bind()
          .Arg<ffi::AnyBuffer>()
          .Ret<ffi::AnyBuffer>()
          .Attrs()
          .To([](ffi::AnyBuffer operand, ffi::Result<ffi::AnyBuffer> result, ffi::Dictionary) {
            return operand.untyped_data() == result->untyped_data()
                       ? ffi::Error::Success()
                       : ffi::Error::InvalidArgument("jax_he: end_graph must work in place");
          })
          .release();
  return handler->Call(frame);
}

// These export an operation's static function of that name. For an operation without one, only the
// overload that does nothing applies.
template <class Operation, auto kFunction = &Operation::scratch_rows>
void export_scratch_rows(const Operation&, nb::dict& functions, const char* name) {
  functions[name] = nb::cpp_function(kFunction);
}
void export_scratch_rows(const Work&, nb::dict&, const char*) {}

template <class Operation, auto kFunction = &Operation::scratch_words>
void export_scratch_words(const Operation&, nb::dict& functions, const char* name) {
  functions[name] = nb::cpp_function(kFunction);
}
void export_scratch_words(const Work&, nb::dict&, const char*) {}

nb::capsule capsule(XLA_FFI_Handler* handler) {
  return nb::capsule(reinterpret_cast<void*>(handler));
}

}  // namespace
}  // namespace jax_he

NB_MODULE(_jax_he_native, module) {
  using namespace jax_he;
  module.attr("interface_version") = kInterfaceVersion;
  module.attr("jaxlib_version") = JAX_HE_JAXLIB_VERSION;

  nb::dict targets, on_cpu;
#define JAX_HE_TARGET(Operation, name) on_cpu[#name] = capsule(cpu_handler<Operation>);
  JAX_HE_OPERATIONS(JAX_HE_TARGET)
#undef JAX_HE_TARGET
  on_cpu["refuse"] = capsule(refuse_handler);
  on_cpu["end_graph"] = capsule(end_graph_handler);
  targets["cpu"] = on_cpu;
#ifdef JAX_HE_CUDA
  nb::dict on_cuda;
#define JAX_HE_TARGET(Operation, name) on_cuda[#name] = capsule(cuda_handler<Operation>);
  JAX_HE_OPERATIONS(JAX_HE_TARGET)
#undef JAX_HE_TARGET
  on_cuda["refuse"] = capsule(refuse_handler);
  on_cuda["end_graph"] = capsule(end_graph_handler);
  targets["cuda"] = on_cuda;
  module.def("has_fast_float64", cuda::has_fast_float64);
#endif
  module.attr("targets") = targets;
#ifdef JAX_HE_COUNTS_LAUNCHES
  module.def("launch_counts", [] {
    nb::dict counts;
    for (const auto& [name, count] : cuda::launch_counts()) counts[name] = count;
    return counts;
  });
#endif

  module.attr("max_batch_rank") = Operand::kMaxBatchRank;
  module.attr("max_log_degree") = kMaxLogDegree;
  module.attr("max_limbs") = kMaxLimbs;
  module.attr("max_chain_limbs") = kMaxChainLimbs;
  module.attr("max_ciphertext_size") = kMaxSize;
  module.attr("max_hoisted_keys") = HoistedSwitch::kMaxKeys;
  module.attr("max_lifting_primes") = Lifting::kMaxPrimes;
  module.attr("max_lifting_groups") = Lifting::kMaxGroups;
  module.attr("min_lifting_degree") = Lifting::kMinDegree;

  nb::enum_<Arithmetic>(module, "Arithmetic", nb::is_arithmetic())
      .value("NARROW", Arithmetic::kNarrow)
      .value("FLOAT", Arithmetic::kFloat)
      .value("WIDE", Arithmetic::kWide)
      .value("MIXED", Arithmetic::kMixed);
  nb::enum_<Avoid>(module, "Avoid", nb::is_arithmetic(), nb::is_flag())
      .value("FLOAT", kAvoidFloat)
      .value("TENSOR_CORES", kAvoidTensorCores)
      .value("FUSION", kAvoidFusion)
      .value("LATENCY_KERNELS", kAvoidLatencyKernels)
      .value("AVX512", kAvoidAvx512)
      .value("AVX2", kAvoidAvx2)
      .value("COMPACT_SHAPES", kAvoidCompactShapes);
  nb::enum_<Correction>(module, "Correction", nb::is_arithmetic())
      .value("NONE", Correction::kNone)
      .value("MONTGOMERY", Correction::kMontgomery)
      .value("ROUNDED", Correction::kRounded);
  nb::enum_<Distribution>(module, "Distribution", nb::is_arithmetic())
      .value("UNIFORM", Distribution::kUniform)
      .value("TERNARY", Distribution::kTernary)
      .value("ERROR", Distribution::kError);
  nb::enum_<Dgt::Kind>(module, "DgtKind", nb::is_arithmetic())
      .value("FORWARD", Dgt::kForward)
      .value("INVERSE", Dgt::kInverse)
      .value("POINTWISE", Dgt::kPointwise)
      .value("PRODUCT", Dgt::kProduct);
  nb::enum_<AddIntegers::Kind>(module, "AddKind", nb::is_arithmetic())
      .value("ADD", AddIntegers::kAdd)
      .value("SUBTRACT", AddIntegers::kSubtract)
      .value("FOLD", AddIntegers::kFold);

  module.def("twiddle_entries", [](i64 degree) { return twiddle_entries(degree); });

  nb::dict scratch_rows, scratch_words;
#define JAX_HE_SCRATCH(Operation, name)                  \
  export_scratch_rows(Operation{}, scratch_rows, #name), \
      export_scratch_words(Operation{}, scratch_words, #name);
  JAX_HE_OPERATIONS(JAX_HE_SCRATCH)
#undef JAX_HE_SCRATCH
  module.attr("scratch_rows") = scratch_rows;
  module.attr("scratch_words") = scratch_words;
}
