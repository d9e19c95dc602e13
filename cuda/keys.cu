// Public and switching keys. The mask is sampled by the thread that multiplies it.
#include "cuda/draw.cuh"
#include "cuda/steps.h"

namespace jax_he::cuda {

void run(const EncryptKey& work, Stream stream) {
  const Launcher launcher(work, stream);
  const int log_degree = work.basis.log_degree, limbs = work.basis.count;
  const Rows out = rows_of(work.out, 2, limbs, row_bytes(work.basis)), bodies = out.select(0, 1);
  sample_small(launcher, {work, work.basis, limbs, Distribution::kError, true, work.seed}, bodies);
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

}  // namespace jax_he::cuda
