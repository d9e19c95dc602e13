// Key switching from NTT form to NTT form. key_switch.cu explains the steps.
#include <cstring>

#include "cuda/rlwe/steps.h"

namespace jax_he::cuda {
namespace {

// ModUp of a polynomial in NTT form, but for the transforms. Digits of several primes are extended
// into `raised`, and those of one are left to whatever transforms them.
Rows digits_of(const Launcher& launcher, const NttKeyWork& work, i64 elements, const Rows& poly,
               const Rows& raised, bool skips_own, Arena arena) {
  const SwitchingKey& switching = work.switching;
  const Rows coefficients = arena.take(1, switching.limbs);
  transform(launcher,
            inverse_job(leading(work.basis, switching.limbs), elements, poly, coefficients));
  if (switching.special == 1) return coefficients.as_digits(switching.dnum());
  extend_digits(launcher, work.basis, switching, elements, coefficients, raised, skips_own);
  return raised;
}

// The key product, with P times the polynomials of `in` but its last. The digits are still to come.
KeySumJob key_sums(const NttKeyWork& work, i64 first, i64 elements, const Rows& in,
                   const Rows& sums) {
  const Basis& basis = work.basis;
  const Rows key =
      rows_of(work.switching.key, 2 * work.switching.dnum(), basis.count, row_bytes(basis));
  return {.primes = working_primes(basis, work.switching),
          .elements = elements,
          .key = key.from_element(first),
          .sums = sums,
          .addend = in.select(0, in.polys - 1),
          .special_product = work.special_product};
}

void composed_products(const Launcher& launcher, const NttKeyWork& work, KeySumJob job,
                       const Rows& poly, Arena arena) {
  count_path(Path::kComposedKeyProduct);
  job.digits = arena.take(work.switching.dnum(), job.primes.count);
  const Rows digits =
      digits_of(launcher, work, job.elements, poly, job.digits, /*skips_own=*/false, arena);
  transform(launcher, forward_job(job.primes, job.elements * digits.polys, digits, job.digits));
  sum_key_products(launcher, job);
}

void fused_products(const Launcher& launcher, const NttKeyWork& work, const KeySumJob& job,
                    const Rows& poly, Arena arena) {
  const Rows raised =
      work.switching.special > 1 ? arena.take(work.switching.dnum(), job.primes.count) : Rows{};
  digit_products(launcher, {.primes = job.primes,
                            .elements = job.elements,
                            .digits = digits_of(launcher, work, job.elements, poly, raised,
                                                /*skips_own=*/true, arena),
                            .own = poly,
                            .key = job.key,
                            .addend = job.addend,
                            .special_product = job.special_product,
                            .sums = job.sums});
}

// The polynomials to switch: the product, the permuted pair, or x itself.
Rows prepared(const Launcher& launcher, const NttSwitch& work, i64 first, i64 elements,
              Arena& arena) {
  const Primes primes = leading(work.basis, work.switching.limbs);
  const auto rows = [&](const Operand& operand, int polys) {
    return rows_of(operand, polys, primes.count, row_bytes(work.basis)).from_element(first);
  };
  if (!work.multiplies && !work.element) return rows(work.x, 3);
  const Rows result = arena.take(work.multiplies ? 3 : 2, primes.count);
  if (work.multiplies)
    tensor_of_transforms(launcher, {{primes, elements, rows(work.x, 2), rows(work.y, 2), result}});
  else
    automorphism(launcher, primes, 2 * elements, rows(work.x, 2), result, work.element,
                 /*transformed=*/true);
  return result;
}

}  // namespace

void run(const NttSwitch& work, Stream stream) {
  const Launcher launcher(work, stream);
  const Basis& basis = work.basis;
  const SwitchingKey& switching = work.switching;
  const int kept = work.division.kept(), working = switching.working_limbs();
  const bool fused = suits_digit_products(launcher, working_primes(basis, switching), work.batch);
  // Digits of one prime then never reach memory, so far larger chunks fit.
  const i64 unused = fused && switching.special == 1 ? switching.dnum() * working : 0;
  const i64 rows = NttSwitch::scratch_rows(switching.limbs, switching.special) - unused;
  for_chunks(work.batch, work.scratch, rows, basis, [&](i64 first, i64 elements, Arena arena) {
    const Rows in = prepared(launcher, work, first, elements, arena), sums = arena.take(2, working);
    const KeySumJob job = key_sums(work, first, elements, in, sums);
    const Rows switched = in.select(in.polys - 1, 1);
    fused ? fused_products(launcher, work, job, switched, arena)
          : composed_products(launcher, work, job, switched, arena);
    divide(launcher, basis, work.division, 2 * elements, sums, sums.from_limb(kept),
           rows_of(work.out, 2, kept, row_bytes(basis)).from_element(first));
  });
}

void run(const HoistedProducts& work, Stream stream) {
  const Launcher launcher(work, stream);
  const SwitchingKey& switching = work.switching;
  const i64 row = row_bytes(work.basis);
  const i64 rows = HoistedProducts::scratch_rows(switching.limbs, switching.special);
  for_chunks(work.batch, work.scratch, rows, work.basis, [&](i64 first, i64 elements, Arena arena) {
    const Rows in = rows_of(work.in, 2, switching.limbs, row).from_element(first);
    const Rows out = rows_of(work.out, 2 * work.count, switching.working_limbs(), row);
    KeySumJob job = key_sums(work, first, elements, in, out.from_element(first));
    job.galois = work.elements;
    std::memcpy(job.key_offsets, work.key_offsets, sizeof job.key_offsets);
    composed_products(launcher, work, job, in.select(1, 1), arena);
  });
}

}  // namespace jax_he::cuda
