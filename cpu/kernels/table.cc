// Compiled once for each instruction set, with JAX_HE_KERNELS naming its table and
// JAX_HE_VECTOR_BYTES giving its vector size, or 0 for scalars.
#include "cpu/kernels/automorphism.h"
#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/narrow_sums.h"
#include "cpu/kernels/rounding.h"
#include "cpu/kernels/samplers.h"
#include "cpu/kernels/shoup_field.h"
#include "cpu/kernels/tags.h"
#include "cpu/kernels/transform.h"

#if JAX_HE_WIDE_VECTORS
#include "cpu/kernels/montgomery_sums.h"
#elif !JAX_HE_VECTOR_BYTES
#include "cpu/kernels/scalar_sums.h"
#endif
#if JAX_HE_VECTOR_BYTES == 16 || JAX_HE_VECTOR_BYTES == 32
#include "cpu/kernels/float_sums.h"
#endif

namespace jax_he::cpu {
namespace {

template <class Field, class Kernels = RowKernels<typename Field::Word>>
constexpr Kernels row_kernels(decltype(Kernels::dot) dot, decltype(Kernels::combine) combine) {
  return {Transformer<Field>::forward,
          Transformer<Field>::inverse,
          scale<Field>,
          dot,
          automorphism<typename Field::Word>,
          combine};
}

#if JAX_HE_VECTOR_BYTES == 64
constexpr auto kFloating =
    row_kernels<ShoupField52>(montgomery_dot<IfmaSum>, montgomery_combine<IfmaSum>);
#elif JAX_HE_VECTOR_BYTES
constexpr auto kFloating = row_kernels<FloatField>(float_dot, float_combine);
#else
constexpr auto kFloating = row_kernels<ShoupField52>(scalar_dot, scalar_combine);
#endif

#if JAX_HE_WIDE_VECTORS
constexpr auto kWide =
    row_kernels<ShoupField<u64>>(montgomery_dot<WideSum>, montgomery_combine<WideSum>);
#elif JAX_HE_VECTOR_BYTES
constexpr RowKernels<u64> kWide = {};  // dispatch.cc puts the scalar kernels here.
#else
constexpr auto kWide = row_kernels<ShoupField<u64>>(scalar_dot, scalar_combine);
#endif

}  // namespace

constexpr Kernels JAX_HE_KERNELS = {
    Transformer<ShoupField<u32>>::kLeastDegree,
    row_kernels<ShoupField<u32>>(narrow_dot, nullptr),
    kFloating,
    kWide,
    correction,
    add,
    add_small,
    sample_small,
    sample_uniform,
    round_phases,
    norm,
    judge,
};

}  // namespace jax_he::cpu
