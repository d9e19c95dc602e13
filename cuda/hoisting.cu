// Several automorphisms of one ciphertext, from one set of transformed digits.
#include <cstring>

#include "cuda/layout.h"
#include "cuda/steps.h"

namespace jax_he::cuda {
namespace {

// Fills the job's digits from the pair `in`.
void decompose(const Launcher& launcher, const KeySumJob& job, const SwitchingKey& switching,
               const Rows& in) {
  const int limbs = switching.limbs, special = switching.special, count = switching.digits();
  const Rows second = in.select(1, 1), raised = job.digits.select(0, count);
  for (int d = 0; special > 1 && d < count; ++d)
    convert(launcher, {job.primes.basis.log_degree, job.elements, switching.up[d],
                       least(special, limbs - d * special), second.from_limb(d * special),
                       raised.select(d, 1)});
  transform(launcher, {job.primes, job.elements * count,
                       special > 1 ? raised : second.as_digits(count), raised, false});
  transform(launcher, {leading(job.primes.basis, limbs), job.elements, in.select(0, 1),
                       job.digits.select(count, 1), false});
}

}  // namespace

void run(const HoistedSwitch& work, Stream stream) {
  const Launcher launcher(work, stream);
  const Basis& basis = work.basis;
  const SwitchingKey& switching = work.switching;
  const int limbs = switching.limbs, working = switching.working_limbs(), polys = 2 * work.count;
  const i64 row = row_bytes(basis),
            rows = HoistedSwitch::scratch_rows(limbs, switching.special, work.count);
  for_chunks(work.batch, work.scratch, rows, basis, [&](i64 first, i64 elements, Arena arena) {
    const Primes primes{basis, working, limbs};
    const Rows digits = arena.take(switching.digits() + 1, working),
               sums = arena.take(polys, working);
    const Rows key = rows_of(switching.key, 2 * switching.digits(), basis.count, row);
    const Rows out = rows_of(work.out, polys, limbs, row).from_element(first);
    KeySumJob job{primes,
                  elements,
                  digits,
                  key.from_element(first),
                  sums,
                  work.elements,
                  work.special_product};
    std::memcpy(job.key_offsets, work.key_offsets, sizeof job.key_offsets);
    decompose(launcher, job, switching, rows_of(work.in, 2, limbs, row).from_element(first));
    sum_key_products(launcher, job);

    // The special prime's rows become the remainders in place.
    const auto fused = [&](auto kernels) {
      return kernels.divide_sums(launcher,
                                 {primes, elements, sums, 0, {}, {}, switching.down, {}, out},
                                 sums.from_limb(limbs));
    };
    if (switching.special == 1 && with_scheme_arithmetic(basis, fused)) return;
    transform(launcher, {primes, elements * polys, sums, sums, true});
    convert(launcher, {basis.log_degree, elements * polys, switching.down, switching.down.sources,
                       sums.from_limb(limbs), out, sums});
  });
}

}  // namespace jax_he::cuda
