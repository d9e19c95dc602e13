// Entry k of a prime's table is root^rev(k), so stage s reads entries 2^s to 2^(s+1) and the
// children of entry k are 2k and 2k + 1. The inverse transform reads each stage backwards, since
// there root^-rev(2^s + i) = -root^rev(2^(s+1) - 1 - i).
//
// Arithmetic::kFloat has room for one plane of N + kSpareTwiddles words. It holds 52-bit Shoup
// quotients (see kQuotientMarks), from which integer and floating-point kernels alike recover a
// twiddle in two instructions. The others store a plane of values and then one of quotients. Spare
// entries are zero.
#include "cpu/kernels.h"
#include "cpu/team.h"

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

// floor(value * 2^bits / q) ^ marks. As in `shoup_quotient`: remainders, then an exact division.
template <class Word>
void fill_quotients(const Twiddles& work, RowKernels<Word> Kernels::* arithmetic, const Limb& limb,
                    int bits, Word marks, const Word* values, Word* quotients) {
  const i64 degree = work.basis.degree();
  const RowKernels<Word>& kernels = kernels_for(work, work.basis.log_degree).*arithmetic;
  kernels.scale(limb.q, values, multiplier(reduce(u128{1} << bits, limb), limb), 0, quotients,
                degree);
  const Word minus_inverse = 0 - limb.inverse, mask = (u128{1} << bits) - 1;
  for (i64 k = 0; k < degree; ++k) quotients[k] = (quotients[k] * minus_inverse & mask) ^ marks;
  std::fill_n(quotients + degree, kSpareTwiddles, 0);
}

void fill_one_plane(const Twiddles& work, const Limb& limb, u64* entries) {
  fill_powers(work, &Kernels::floating, limb, entries);
  fill_quotients(work, &Kernels::floating, limb, /*bits=*/52, kQuotientMarks, entries, entries);
}

template <class Word>
void fill_two_planes(const Twiddles& work, RowKernels<Word> Kernels::* arithmetic, const Limb& limb,
                     u64* entries) {
  const i64 plane = twiddle_entries(work.basis.degree());
  Word* values = reinterpret_cast<Word*>(entries);
  fill_powers(work, arithmetic, limb, values);
  fill_quotients(work, arithmetic, limb, 8 * sizeof(Word), Word{0}, values, values + plane);
}

}  // namespace

void run(const Twiddles& work, const Workers& workers) {
  const Basis& basis = work.basis;
  Team(workers).for_each(basis.count, 4 * basis.degree(), [&](int index, int) {
    const Limb& limb = basis.limbs[index];
    u64* entries =
        static_cast<u64*>(work.out) + basis.twiddle_planes(index) * twiddle_entries(basis.degree());
    if (basis.narrow()) return fill_two_planes(work, &Kernels::narrow, limb, entries);
    if (basis.is_wide(index)) return fill_two_planes(work, &Kernels::wide, limb, entries);
    fill_one_plane(work, limb, entries);
  });
}

}  // namespace jax_he::cpu
