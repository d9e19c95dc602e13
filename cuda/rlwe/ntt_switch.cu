// Key switching from NTT form to NTT form. key_switch.cu explains the steps.
#include <cstring>

#include "cuda/elementwise.cuh"
#include "cuda/rlwe/steps.h"
#include "cuda/rlwe/switch_input.cuh"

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

// The whole ModUp of the last polynomial of `in`.
Rows transformed_digits(const Launcher& launcher, const NttKeyWork& work, i64 elements,
                        const Rows& in, Arena arena) {
  const Primes primes = working_primes(work.basis, work.switching);
  const int limbs = work.switching.limbs;
  const Rows result = arena.take(work.switching.dnum(), primes.count);
  const Rows coefficients = arena.take(1, limbs);
  transform(launcher, inverse_job(leading(work.basis, limbs), elements, in.select(in.polys - 1, 1),
                                  coefficients));
  const Rows digits =
      digits_of(launcher, work, elements, coefficients, result, /*skips_own=*/false);
  transform(launcher, forward_job(primes, elements * digits.polys, digits, result));
  return result;
}

// Switches the last polynomial of `in`, and adds P times any others.
void composed_products(const Launcher& launcher, const NttKeyWork& work, KeySumJob job,
                       const Rows& in, Arena arena) {
  count_path(Path::kComposedKeyProduct);
  job.digits = transformed_digits(launcher, work, job.elements, in, arena);
  if (in.polys > 1) job.addend = in.select(0, in.polys - 1);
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

// The input's polynomials in memory: the product, the permuted ones, or x itself.
Rows written_out(const Launcher& launcher, const Primes& primes, i64 elements,
                 const SwitchInput& input, Arena& arena) {
  if (input.x.polys == 3) return input.x;
  const Rows result = arena.take(input.y ? 3 : input.x.polys, primes.count);
  if (input.y)
    tensor_of_transforms(launcher, {{primes, elements, input.x, input.y, result}});
  else
    automorphism(launcher, primes, result.polys * elements, input.x, result, input.element,
                 /*transformed=*/true);
  return result;
}

void key_product_of(const Launcher& launcher, const NttKeyWork& work, const KeySumJob& job,
                    const SwitchInput& input, bool fused, Arena arena) {
  if (fused) return fused_products(launcher, work, job, input, arena);
  const Primes primes = leading(work.basis, work.switching.limbs);
  const Rows in = written_out(launcher, primes, job.elements, input, arena);
  composed_products(launcher, work, job, in, arena);
}

// Calls `run(first, job, in, arena)` on each chunk, for a result of so many pairs.
template <class Run>
void for_hoisted_chunks(const HoistedProducts& work, int pairs, Run run) {
  const SwitchingKey& switching = work.switching;
  const i64 row = row_bytes(work.basis);
  const i64 rows = HoistedProducts::scratch_rows(switching.limbs, switching.special);
  for_chunks(work.batch, work.scratch, rows, work.basis, [&](i64 first, i64 elements, Arena arena) {
    const Rows out = rows_of(work.out, 2 * pairs, switching.working_limbs(), row);
    KeySumJob job = key_sums(work, first, elements, out.from_element(first));
    job.galois = work.elements;
    std::memcpy(job.key_offsets, work.key_offsets, sizeof job.key_offsets);
    run(first, job, rows_of(work.in, 2, switching.limbs, row).from_element(first), arena);
  });
}

// Adds the input's first pair to `out`, and its third polynomial under the automorphism.
void add_unswitched(const Launcher& launcher, const Primes& primes, i64 elements,
                    const SwitchInput& input, const Rows& out) {
  const int log_degree = primes.basis.log_degree;
  for_each(launcher, elements, primes.count, log_degree - 1,
           [=] __device__(i64 element, int row, u32 place) {
             // The last limb's sums were written last, and may still be in L2.
             const int limb = primes.count - 1 - row;
             const u64 q = primes.limb(limb).q, *x = input.x.at(element, 0, limb);
             const i64 stride = input.x.poly_stride / sizeof(u64);
             u64* const sums = out.at(element, 0, limb) + 2 * place;
             const PairSource source(input, 2 * place, log_degree);
             u64 moved[2], kept[2][2];
             source.read(x + 2 * stride, moved);
             for (int p = 0; p < 2; ++p) load_once(x + p * stride + 2 * place, kept[p]);
             Pair<u64> pairs[] = {pair_at(sums), pair_at(sums + stride)};
             for (int w = 0; w < 2; ++w) kept[0][w] = add_mod(kept[0][w], source.word(moved, w), q);
             for (int p = 0; p < 2; ++p) {
               for (int w = 0; w < 2; ++w)
                 pairs[p].words[w] = add_mod(pairs[p].words[w], kept[p][w], q);
               pair_at(sums + p * stride) = pairs[p];
             }
           });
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
    key_product_of(launcher, work, job, input, fused, arena);
    divide(launcher, basis, work.division, 2 * elements, job.sums, job.sums.from_limb(kept),
           rows_of(work.out, 2, kept, row_bytes(basis)).from_element(first));
  });
}

void run(const HoistedProducts& work, Stream stream) {
  const Launcher launcher(work, stream);
  for_hoisted_chunks(work, work.count, [&](i64, const KeySumJob& job, const Rows& in, Arena arena) {
    composed_products(launcher, work, job, in, arena);
  });
}

void run(const HoistedSums& work, Stream stream) {
  const Launcher launcher(work, stream);
  const Rows weights =
      rows_of(work.weights, work.sums * work.terms(), work.switching.working_limbs(),
              row_bytes(work.basis) >> work.log_run);
  for_hoisted_chunks(work, work.sums, [&](i64 first, KeySumJob job, const Rows& in, Arena arena) {
    job.digits = transformed_digits(launcher, work, job.elements, in, arena);
    job.addend = in;
    hoisted_sums(launcher, {.products = job,
                            .keys = work.count,
                            .identity = work.identity,
                            .weights = weights.from_element(first),
                            .log_run = work.log_run});
  });
}

void run(const AddRotated& work, Stream stream) {
  const Launcher launcher(work, stream);
  const Basis& basis = work.basis;
  const int limbs = work.switching.limbs, special = work.switching.special;
  const bool fused =
      suits_digit_products(launcher, working_primes(basis, work.switching), work.batch);
  const i64 rows = AddRotated::scratch_rows(limbs, special);
  for_chunks(work.batch, work.scratch, rows, basis, [&](i64 first, i64 elements, Arena arena) {
    const Rows in = rows_of(work.in, 4, limbs + special, row_bytes(basis)).from_element(first);
    const Rows out = rows_of(work.out, 2, limbs + special, row_bytes(basis)).from_element(first);
    const SwitchInput input{arena.take(1, limbs), {}, work.element};
    divide(launcher, basis, work.division, elements, in.select(3, 1), arena.take(1, special),
           input.x);
    key_product_of(launcher, work, key_sums(work, first, elements, out), input, fused, arena);
    add_unswitched(launcher, working_primes(basis, work.switching), elements,
                   {in, {}, work.element}, out);
  });
}

}  // namespace jax_he::cuda
