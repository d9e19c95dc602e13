// Several automorphisms of one ciphertext, from one set of transformed digits.
#include "cuda/elementwise.cuh"
#include "cuda/steps.h"

namespace jax_he::cuda {
namespace {

// Fills the job's digits from the pair `in`.
void decompose(const Launcher& launcher, const HoistedJob& job, const SwitchingKey& switching,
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

// The job's sums before the division, in NTT form. 65 products below 2^120 fit 128 bits.
void sum_key_products(const Launcher& launcher, const HoistedJob& job, const Rows& sums) {
  const int log_degree = job.primes.basis.log_degree;
  for_each(launcher, job.elements * job.count, job.primes.count, log_degree,
           [=] __device__(i64 item, int limb, u32 place) {
             const u32 element = u32(item) / job.count, k = u32(item) % job.count;
             const int digits = job.digits.polys - 1;
             const i64 digit_stride = job.digits.poly_stride / 8, stride = job.key.poly_stride / 8;
             const u64* digit = job.digits.at(element, 0, limb) +
                                Automorphism::source(place, job.galois[k], log_degree);
             const u64* key = job.key_row(element, k, limb) + place;
             u128 pair[2] = {};
             if (limb < job.primes.leading)
               pair[0] = u128(digit[digits * digit_stride]) * job.special_product[limb];
#pragma unroll 4
             for (int d = 0; d < digits; ++d)
               for (int half = 0; half < 2; ++half)
                 pair[half] += u128(digit[d * digit_stride]) * key[(2 * d + half) * stride];
             for (int half = 0; half < 2; ++half)
               sums.at(element, 2 * k + half, limb)[place] =
                   reduce(pair[half], job.primes.limb(limb));
           });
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
    HoistedJob job{};
    job.primes = {basis, working, limbs}, job.elements = elements, job.down = switching.down;
    job.digits = arena.take(switching.digits() + 1, working);
    job.key = rows_of(switching.key, 2 * switching.digits(), basis.count, row).from_element(first);
    job.out = rows_of(work.out, polys, limbs, row).from_element(first);
    job.count = work.count, job.galois = work.elements, job.special_product = work.special_product;
    memcpy(job.key_offsets, work.key_offsets, sizeof job.key_offsets);
    decompose(launcher, job, switching, rows_of(work.in, 2, limbs, row).from_element(first));

    const auto fused = [&](auto kernels) {
      return kernels.hoisted_product(launcher, job, Arena(arena).take(polys, 1));
    };
    if (switching.special == 1 && with_scheme_arithmetic(basis, fused)) return;
    const Rows sums = arena.take(polys, working);
    sum_key_products(launcher, job, sums);
    transform(launcher, {job.primes, elements * polys, sums, sums, true});
    convert(launcher, {basis.log_degree, elements * polys, job.down, job.down.sources,
                       sums.from_limb(limbs), job.out, sums});
  });
}

}  // namespace jax_he::cuda
