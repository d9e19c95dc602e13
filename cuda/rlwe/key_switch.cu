// Hybrid key switching. A polynomial modulo Q is cut into dnum gadget digits, each its residues
// modulo as many primes as there are special ones. With P the product of the special primes:
//
// 1. ModUp: extend each digit to all the primes of QP, and transform it.
// 2. Key product: sum each digit's products with its pair of the key, modulo QP.
// 3. ModDown: transform the two sums back, and divide them by P with rounding.
//
// With one special prime and a large batch, key_kernel.cuh does all three in one kernel, and
// lifted_switch.cu has a shortcut for long chains. Hoisting does ModUp once for several keys.
#include <cstring>

#include "cuda/rlwe/key_sums.cuh"
#include "cuda/rlwe/steps.h"
#include "cuda/shapes.h"

namespace jax_he::cuda {
namespace {

// Finishes the job from the sums of its key product, which this overwrites.
void mod_down(const Launcher& launcher, const KeyJob& job, const Rows& sums) {
  const i64 items = job.elements * sums.polys;
  count_path(Path::kComposedModDown);
  transform(launcher, inverse_job(job.primes, items, sums, sums));
  convert(launcher, {.log_degree = job.primes.basis.log_degree,
                     .items = items,
                     .conversion = job.mod_down,
                     .sources = job.mod_down.sources,
                     .in = sums.from_limb(job.primes.leading),
                     .out = job.out,
                     .own = sums,
                     .noise = job.noise,
                     .addend = job.addend});
}

// Does the job in separate kernels. The digits are transformed into `raised`.
void composed_key_product(const Launcher& launcher, const KeyJob& job, const Rows& raised,
                          Arena arena) {
  const Rows sums = arena.take(2, job.primes.count);
  count_path(Path::kComposedKeyProduct);
  transform(launcher, {.primes = job.primes,
                       .items = job.elements * raised.polys,
                       .in = job.digits,
                       .out = raised,
                       .inverse = false,
                       .digit_offset = job.digit_offset});
  sum_key_products(launcher, {.primes = job.primes,
                              .elements = job.elements,
                              .digits = raised,
                              .key = job.key,
                              .sums = sums});
  mod_down(launcher, job, sums);
}

// Fills the job's digits and addend from the pair `in`: ModUp of its second polynomial, and the
// transform of its first.
void hoisted_mod_up(const Launcher& launcher, const KeySumJob& job, const SwitchingKey& switching,
                    const Rows& in) {
  const Basis& basis = job.primes.basis;
  const int dnum = switching.dnum();
  const bool wide = switching.special > 1;
  const Rows second = in.select(1, 1), raised = job.digits;
  if (wide) extend_digits(launcher, basis, switching, job.elements, second, raised);
  transform(launcher, forward_job(job.primes, job.elements * dnum,
                                  wide ? raised : second.as_digits(dnum), raised));
  transform(launcher, forward_job(leading(basis, switching.limbs), job.elements, in.select(0, 1),
                                  job.addend));
}

}  // namespace

Primes working_primes(const Basis& basis, const SwitchingKey& switching) {
  return {.basis = basis, .count = switching.working_limbs(), .leading = switching.limbs};
}

void extend_digits(const Launcher& launcher, const Basis& basis, const SwitchingKey& switching,
                   i64 elements, const Rows& poly, const Rows& raised, bool skips_own) {
  convert_digits(launcher, {.log_degree = basis.log_degree,
                            .items = elements,
                            .conversion = switching.mod_up,
                            .limbs = switching.limbs,
                            .skips_own = skips_own,
                            .in = poly,
                            .out = raised.select(0, 1)});
}

void sum_key_products(const Launcher& launcher, const KeySumJob& job) {
  // If the batch shares its keys, a thread uses each word of a key for so many elements.
  constexpr int kSharing = 4;
  const bool shares = job.elements >= kSharing && !job.key.element_stride && !job.key.term_count;
  const auto launch_part = [&](int limb, const Primes& part) {
    const bool floats = part.basis.arithmetic == Arithmetic::kFloat;
    const auto shared =
        floats ? launch_key_sums<Float50, kSharing> : launch_key_sums<Wide60, kSharing>;
    const auto single = floats ? launch_key_sums<Float50, 1> : launch_key_sums<Wide60, 1>;
    (shares ? shared : single)(launcher, job, limb, part);
  };
  const Primes& primes = job.primes;
  if (!primes.basis.mixed()) return launch_part(0, primes);
  // A kernel with both arithmetics takes the registers of the wider, so it is only for few rows.
  const i64 rows = job.elements * job.sums.polys / 2 * primes.count;
  if (wants_split<Mixed>(launcher, rows, primes.basis.log_degree))
    return launch_key_sums<Mixed, 1>(launcher, job, 0, primes);
  for_runs(primes, launch_part);
}

bool fuses_key_product(const Launcher& launcher, const Basis& basis, int special, i64 elements) {
  return special == 1 && !basis.mixed() && with_rlwe_kernels(basis, [&](auto kernels) {
           return kernels.suits_key_product(launcher, basis, elements);
         });
}

void key_product(const Launcher& launcher, const KeyJob& job, bool fused, Arena arena) {
  if (fused)
    return with_rlwe_kernels(job.primes.basis, [&](auto kernels) {
      kernels.key_product(launcher, job, arena.take(2, 1));
    });
  const Rows raised = arena.take(job.digits.polys, job.primes.count);
  composed_key_product(launcher, job, raised, arena);
}

void switch_key(const Launcher& launcher, const Basis& basis, const SwitchingKey& switching,
                i64 first, i64 elements, const Rows& in, const Rows& out, bool fused, Arena arena) {
  const int dnum = switching.dnum();
  const Rows switched = in.select(in.polys - 1, 1);
  KeyJob job{
      .primes = working_primes(basis, switching),
      .elements = elements,
      .digits = switched.as_digits(dnum),
      .key = rows_of(switching.key, 2 * dnum, basis.count, row_bytes(basis)).from_element(first),
      .mod_down = switching.mod_down,
      .addend = in.select(0, in.polys - 1),
      .out = out};
  if (switching.special == 1) return key_product(launcher, job, fused, arena);

  job.digits = arena.take(dnum, job.primes.count);
  extend_digits(launcher, basis, switching, elements, switched, job.digits);
  composed_key_product(launcher, job, job.digits, arena);
}

void run(const KeySwitch& work, Stream stream) {
  const Launcher launcher(work, stream);
  const int limbs = work.switching.limbs;
  const int special = work.switching.special;
  Scratch scratch = work.scratch;
  const Rows lifted =
      lift_key(launcher, work.basis, work.switching, work.batch, 2 * limbs, scratch);
  // The fused kernels keep no digits, so far larger chunks fit.
  const bool fused = fuses_key_product(launcher, work.basis, special, work.batch);
  const i64 row = row_bytes(work.basis);
  const i64 rows = lifted  ? 2 * limbs + lifted_rows(work.switching)
                   : fused ? 2 * limbs + 2
                           : KeySwitch::scratch_rows(limbs, special);
  for_chunks(work.batch, scratch, rows, work.basis, [&](i64 first, i64 elements, Arena arena) {
    Rows in = rows_of(work.in, work.element ? 2 : 3, limbs, row).from_element(first);
    if (work.element) {
      const Rows moved = arena.take(2, limbs);
      automorphism(launcher, leading(work.basis, limbs), 2 * elements, in, moved, work.element,
                   /*transformed=*/false);
      in = moved;
    }
    const Rows out = rows_of(work.out, 2, limbs, row).from_element(first);
    if (lifted)
      return switch_by_lifted_key(launcher, work.switching, lifted, elements, in, out, arena);
    switch_key(launcher, work.basis, work.switching, first, elements, in, out, fused, arena);
  });
}

void run(const HoistedSwitch& work, Stream stream) {
  const Launcher launcher(work, stream);
  const Basis& basis = work.basis;
  const SwitchingKey& switching = work.switching;
  const Primes primes = working_primes(basis, switching);
  const int limbs = switching.limbs, dnum = switching.dnum(), polys = 2 * work.count;
  const i64 row = row_bytes(basis),
            rows = HoistedSwitch::scratch_rows(limbs, switching.special, work.count);
  for_chunks(work.batch, work.scratch, rows, basis, [&](i64 first, i64 elements, Arena arena) {
    const Rows digits = arena.take(dnum, primes.count), sums = arena.take(polys, primes.count);
    KeySumJob products{
        .primes = primes,
        .elements = elements,
        .digits = digits,
        .key = rows_of(switching.key, 2 * dnum, basis.count, row).from_element(first),
        .sums = sums,
        .addend = arena.take(1, limbs),
        .special_product = work.special_product,
        .galois = work.elements};
    std::memcpy(products.key_offsets, work.key_offsets, sizeof products.key_offsets);
    hoisted_mod_up(launcher, products, switching,
                   rows_of(work.in, 2, limbs, row).from_element(first));
    sum_key_products(launcher, products);

    const KeyJob division{.primes = primes,
                          .elements = elements,
                          .digits = sums,
                          .mod_down = switching.mod_down,
                          .out = rows_of(work.out, polys, limbs, row).from_element(first)};
    // The special prime's rows become the remainders in place.
    const auto fused = [&](auto kernels) {
      return kernels.mod_down(launcher, division, sums.from_limb(limbs));
    };
    if (switching.special == 1 && with_rlwe_kernels(basis, fused)) return;
    mod_down(launcher, division, sums);
  });
}

}  // namespace jax_he::cuda
