// Entry k of a prime's table is root^rev(k), so stage s reads entries 2^s to 2^(s+1) and the
// children of entry k are 2k and 2k + 1. The inverse transform reads each stage backwards, since
// there root^-rev(2^s + i) = -root^rev(2^(s+1) - 1 - i).
//
// Arithmetic::kFloat stores one plane of N + kSpareTwiddles doubles, centred on zero. The others
// store a plane of values and then one of their Shoup quotients. Spare entries are zero.
#include <cstring>

#include "ffi/cpu/kernels.h"
#include "ffi/cpu/team.h"

namespace jax_he::cpu {
namespace {

// Doubles the table until it is full: root^rev(2^s + i) = root^rev(2^s) * root^rev(i).
template <class Word>
void fill_powers(const Twiddles& work, RowKernels<Word> Kernels::* arithmetic, const Limb& limb,
                 Word* values) {
  const i64 degree = work.basis.degree();
  values[0] = 1;
  for (int stage = 0; stage < work.basis.log_degree; ++stage) {
    const Multiplier step = multiplier(pow_mod(limb.root, degree >> (stage + 1), limb), limb);
    const i64 count = i64{1} << stage;
    (kernels_for(work, stage).*arithmetic).scale(limb.q, values, step, 0, values + count, count);
  }
  std::fill_n(values + degree, kSpareTwiddles, 0);
}

void fill_floats(const Twiddles& work, int index) {
  const Limb& limb = work.basis.limbs[index];
  const i64 degree = work.basis.degree(), q = limb.q;
  u64* values = static_cast<u64*>(work.out) + index * (degree + kSpareTwiddles);
  fill_powers(work, &Kernels::floating, limb, values);
  for (i64 k = 0; k < degree; ++k) {
    const double centred = i64(fold(values[k] + q / 2, u64(q))) - q / 2;
    std::memcpy(values + k, &centred, sizeof centred);
  }
}

template <class Word>
void fill_pairs(const Twiddles& work, RowKernels<Word> Kernels::* arithmetic, int index) {
  const Limb& limb = work.basis.limbs[index];
  const i64 degree = work.basis.degree(), plane = degree + kSpareTwiddles;
  Word* values = static_cast<Word*>(work.out) + 2 * index * plane;
  Word* quotients = values + plane;
  fill_powers(work, arithmetic, limb, values);
  // As in `shoup_quotient`: the remainders, and then an exact division.
  const Multiplier radix = multiplier(reduce(u128{1} << 8 * sizeof(Word), limb), limb);
  (kernels_for(work, work.basis.log_degree).*arithmetic)
      .scale(limb.q, values, radix, 0, quotients, degree);
  const Word minus_inverse = 0 - limb.inverse;
  for (i64 k = 0; k < degree; ++k) quotients[k] *= minus_inverse;
  std::fill_n(quotients + degree, kSpareTwiddles, 0);
}

}  // namespace

void run(const Twiddles& work, const Workers& workers) {
  Team(workers).for_each(work.basis.count, 4 * work.basis.degree(), [&](int index, int) {
    switch (work.basis.arithmetic) {
      case Arithmetic::kNarrow:
        return fill_pairs(work, &Kernels::narrow, index);
      case Arithmetic::kFloat:
        return fill_floats(work, index);
      case Arithmetic::kWide:
        return fill_pairs(work, &Kernels::wide, index);
    }
  });
}

}  // namespace jax_he::cpu
