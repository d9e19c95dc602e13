// Encryption of zero and of keys, and the phase that decryption starts from.
#include "cuda/ring/draw.cuh"
#include "cuda/rlwe/steps.h"

namespace jax_he::cuda {
namespace {

// For each seed, samples u + 1 as words, where u is ternary, and two errors as signed bytes.
void sample_encryption(const Launcher& launcher, int log_degree, i64 elements, const Rows& seeds,
                       const Rows& ternary, const Rows& errors) {
  for_each(launcher, elements, /*limbs=*/3, log_groups(log_degree),
           [=] __device__(i64 element, int poly, u32 group) {
             const u32* seed = seeds.at<u32>(element, 0, 0);
             if (poly == 2) {
               const Draw<kTernaryWords> draw(seed, Distribution::kTernary, 0, group);
               store_group(ternary.at(element, 0, 0), log_degree, group,
                           [&](int i) { return draw.small(i) + 1; });
             } else {
               const Draw<kErrorWords> draw(seed, Distribution::kError, poly, group);
               store_group(errors.at<std::int8_t>(element, poly, 0), log_degree, group,
                           [&](int i) { return draw.small(i); });
             }
           });
}

}  // namespace

// Public and switching keys. The mask is sampled by the thread that multiplies it.
void run(const EncryptKey& work, Stream stream) {
  const Launcher launcher(work, stream);
  const int log_degree = work.basis.log_degree, limbs = work.basis.count;
  const Rows out = rows_of(work.out, 2, limbs, row_bytes(work.basis)), bodies = out.select(0, 1);
  Sample errors{work};
  errors.basis = work.basis, errors.limbs = limbs, errors.seed = work.seed;
  errors.distribution = Distribution::kError, errors.transformed = true;
  sample_small(launcher, errors, bodies);
  for_each(
      launcher, work.batch, limbs, log_groups(log_degree),
      [=] __device__(i64 element, int limb, u32 group) {
        u32 seed[kBlockWords];
        chacha20_block(work.seed.at<u32>(element), work.position.at<u32>(element), seed);
        if (limb == 0 && group == 0)
          for (int i = 0; i < kSeedWords; ++i) work.mask_seed[element * kSeedWords + i] = seed[i];

        const Limb& modulus = work.basis.limbs[limb];
        const Draw<kUniformWords> draw(seed, Distribution::kUniform, limb, group);
        const i64 first = (i64(limb) << log_degree) + kSamples * group;
        const u64 *error = out.at(element, 0, 0) + first, *secret = work.secret.at(element) + first;
        const u64* payload = work.has_payload ? work.payload.at(element) + first : nullptr;
        u64 mask[kSamples], body[kSamples];
#pragma unroll
        for (int i = 0; i < kSamples; ++i) {
          if (i >= 1 << log_degree) break;
          mask[i] = uniform_sample(draw[i], modulus);
          const u64 noisy = reduce(u128(mask[i]) * secret[i] + error[i], modulus);
          body[i] = sub_mod(payload ? payload[i] : 0, noisy, modulus.q);
        }
        store_group(out.at(element, 0, limb), log_degree, group, [&](int i) { return body[i]; });
        store_group(out.at(element, 1, limb), log_degree, group, [&](int i) { return mask[i]; });
      });
}

// Encryption is a key product with the public key, whose one gadget digit is u. A digit cannot be
// negative, so u is stored with an offset of 1.
void run(const EncryptZero& work, Stream stream) {
  const Launcher launcher(work, stream);
  const Basis& basis = work.basis;
  const i64 row = row_bytes(basis), rows = EncryptZero::scratch_rows(basis.count);
  for_chunks(work.batch, work.scratch, rows, basis, [&](i64 first, i64 elements, Arena arena) {
    const Rows ternary = arena.take(1, 1), errors = arena.take(2, 1);
    sample_encryption(launcher, basis.log_degree, elements,
                      rows_of(work.seed, 1, 1, 0).from_element(first), ternary, errors);
    const KeyJob job{.primes = {.basis = basis, .count = basis.count, .leading = work.limbs},
                     .elements = elements,
                     .digits = ternary.as_digits(1),
                     .digit_offset = 1,
                     .key = rows_of(work.key, 2, basis.count, row).from_element(first),
                     .noise = errors,
                     .mod_down = work.mod_down,
                     .out = rows_of(work.out, 2, work.limbs, row).from_element(first)};
    key_product(launcher, job, fuses_key_product(launcher, basis, work.mod_down.sources, elements),
                arena);
  });
}

void run(const Phase& work, Stream stream) {
  const Launcher launcher(work, stream);
  const i64 row = row_bytes(work.basis);
  for_chunks(work.batch, work.scratch, work.limbs, work.basis,
             [&](i64 first, i64 elements, Arena arena) {
               const Rows in = rows_of(work.in, work.size, work.limbs, row).from_element(first);
               const Rows powers =
                   rows_of(work.powers, work.size - 1, work.basis.count, row).from_element(first);
               const Rows out = rows_of(work.out, 1, work.limbs, row).from_element(first);
               const Rows temporary = arena.take(1, work.limbs);
               for (int i = 1; i < work.size; ++i)
                 product(launcher,
                         {.primes = leading(work.basis, work.limbs),
                          .items = elements,
                          .a = in.select(i, 1),
                          .b = powers.select(i - 1, 1),
                          .b_transformed = true,
                          .addend = i == 1 ? in.select(0, 1) : out,
                          .out = out},
                         temporary);
             });
}

}  // namespace jax_he::cuda
