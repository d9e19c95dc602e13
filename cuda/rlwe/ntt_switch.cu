// Key switching from NTT form to NTT form. key_switch.cu explains the steps.
#include <cstring>

#include "cuda/rlwe/steps.h"

namespace jax_he::cuda {
namespace {

// ModUp of a polynomial's coefficients, but for the transforms. Digits of several primes are
// extended into `raised`, and those of one are left to whatever transforms them.
Rows digits_of(const Launcher& launcher, const NttKeyWork& work, i64 elements,
               const Rows& coefficients, const Rows& raised, bool skips_own) {
  const SwitchingKey& switching = work.switching;
  if (switching.special == 1) return coefficients.as_digits(switching.dnum());
  extend_digits(launcher, work.basis, switching, elements, coefficients, raised, skips_own);
  return raised;
}

// The key product, whose digits and addend are still to come.
KeySumJob key_sums(const NttKeyWork& work, i64 first, i64 elements, const Rows& sums) {
  const Basis& basis = work.basis;
  const Rows key =
      rows_of(work.switching.key, 2 * work.switching.dnum(), basis.count, row_bytes(basis));
  return {.primes = working_primes(basis, work.switching),
          .elements = elements,
          .key = key.from_element(first),
          .sums = sums,
          .special_product = work.special_product};
}

// Switches the last polynomial of `in`, and adds P times the others.
void composed_products(const Launcher& launcher, const NttKeyWork& work, KeySumJob job,
                       const Rows& in, Arena arena) {
  count_path(Path::kComposedKeyProduct);
  const int limbs = work.switching.limbs;
  job.digits = arena.take(work.switching.dnum(), job.primes.count);
  job.addend = in.select(0, in.polys - 1);
  const Rows coefficients = arena.take(1, limbs);
  transform(launcher, inverse_job(leading(work.basis, limbs), job.elements,
                                  in.select(in.polys - 1, 1), coefficients));
  const Rows digits =
      digits_of(launcher, work, job.elements, coefficients, job.digits, /*skips_own=*/false);
  transform(launcher, forward_job(job.primes, job.elements * digits.polys, digits, job.digits));
  sum_key_products(launcher, job);
}

void fused_products(const Launcher& launcher, const NttKeyWork& work, const KeySumJob& job,
                    const SwitchInput& input, Arena arena) {
  const SwitchingKey& switching = work.switching;
  // Digits of several primes are extended before any sum is written, so they borrow the sums' rows.
  const bool extends = switching.special > 1;
  const Rows raised = extends ? arena.take(switching.dnum(), job.primes.count) : Rows{};
  const Rows coefficients = extends ? job.sums.select(0, 1) : arena.take(1, switching.limbs);
  switched_coefficients(launcher, leading(work.basis, switching.limbs), job.elements, input,
                        coefficients);
  digit_products(launcher, {.primes = job.primes,
                            .elements = job.elements,
                            .digits = digits_of(launcher, work, job.elements, coefficients, raised,
                                                /*skips_own=*/true),
                            .input = input,
                            .key = job.key,
                            .special_product = job.special_product,
                            .sums = job.sums});
}

SwitchInput input_of(const NttSwitch& work, i64 first) {
  const auto rows = [&](const Operand& operand, int polys) {
    return rows_of(operand, polys, work.switching.limbs, row_bytes(work.basis)).from_element(first);
  };
  if (work.multiplies) return {rows(work.x, 2), rows(work.y, 2), 1};
  return work.element ? SwitchInput{rows(work.x, 2), {}, work.element}
                      : SwitchInput{rows(work.x, 3), {}, 1};
}

// The input's polynomials in memory: the product, the permuted pair, or x itself.
Rows written_out(const Launcher& launcher, const Primes& primes, i64 elements,
                 const SwitchInput& input, Arena& arena) {
  if (input.x.polys == 3) return input.x;
  const Rows result = arena.take(input.y ? 3 : 2, primes.count);
  if (input.y)
    tensor_of_transforms(launcher, {{primes, elements, input.x, input.y, result}});
  else
    automorphism(launcher, primes, 2 * elements, input.x, result, input.element,
                 /*transformed=*/true);
  return result;
}

}  // namespace

void run(const NttSwitch& work, Stream stream) {
  const Launcher launcher(work, stream);
  const Basis& basis = work.basis;
  const SwitchingKey& switching = work.switching;
  const int limbs = switching.limbs, working = switching.working_limbs();
  const int kept = work.division.kept();
  const bool fused = suits_digit_products(launcher, working_primes(basis, switching), work.batch);
  // The fused kernels keep only the sums and the digits' coefficients, so larger chunks fit.
  const i64 digits = switching.special > 1 ? switching.dnum() * working : limbs;
  const i64 rows = fused ? 2 * working + digits : NttSwitch::scratch_rows(limbs, switching.special);
  for_chunks(work.batch, work.scratch, rows, basis, [&](i64 first, i64 elements, Arena arena) {
    const SwitchInput input = input_of(work, first);
    const KeySumJob job = key_sums(work, first, elements, arena.take(2, working));
    if (fused) {
      fused_products(launcher, work, job, input, arena);
    } else {
      const Rows in = written_out(launcher, leading(basis, limbs), elements, input, arena);
      composed_products(launcher, work, job, in, arena);
    }
    divide(launcher, basis, work.division, 2 * elements, job.sums, job.sums.from_limb(kept),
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
    KeySumJob job = key_sums(work, first, elements, out.from_element(first));
    job.galois = work.elements;
    std::memcpy(job.key_offsets, work.key_offsets, sizeof job.key_offsets);
    composed_products(launcher, work, job, in, arena);
  });
}

}  // namespace jax_he::cuda
