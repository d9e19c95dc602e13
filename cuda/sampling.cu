// ChaCha20, the samplers, and the keys made of samples. A thread makes eight coefficients, from one
// to three blocks.
#include "cuda/elementwise.cuh"
#include "cuda/steps.h"

namespace jax_he::cuda {
namespace {

constexpr int kLogSamples = 3, kSamples = 1 << kLogSamples;

int log_groups(int log_degree) { return log_degree > kLogSamples ? log_degree - kLogSamples : 0; }

// The stream's words for samples `kSamples * group` on, at `kWords` each.
template <int kWords>
struct Draw {
  static constexpr int kBlocks = kSamples * kWords / kBlockWords;
  u32 words[kSamples * kWords];

  __device__ Draw(const u32* seed, Distribution distribution, u32 stream, u32 group) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const u32 position[kPositionWords] = {group * kBlocks + block, u32(distribution), stream, 0};
      chacha20_block(seed, position, words + block * kBlockWords);
    }
  }
  __device__ const u32* operator[](int sample) const { return words + sample * kWords; }
};

// Stores `value(i)` for the group's coefficients that a polynomial of this degree has.
template <class Word, class Value>
__device__ void store_group(Word* row, int log_degree, u32 group, Value value) {
#pragma unroll
  for (int i = 0; i < kSamples; i += 2)
    if (i < 1 << log_degree)
      reinterpret_cast<Pair<Word>*>(row)[(kSamples * group + i) / 2] = {Word(value(i)),
                                                                        Word(value(i + 1))};
}

template <int kWords>
void sample_small(const Launcher& launcher, const Sample& work, Rows out) {
  const int log_degree = work.basis.log_degree;
  for_each(
      launcher, work.batch, 1, log_groups(log_degree), [=] __device__(i64 item, int, u32 group) {
        const Draw<kWords> draw(work.seed.at<u32>(item), work.distribution, 0, group);
        int samples[kSamples];
#pragma unroll
        for (int i = 0; i < kSamples; ++i)
          samples[i] = kWords == kTernaryWords ? ternary_sample(draw[i]) : error_sample(draw[i]);
        for (int limb = 0; limb < work.limbs; ++limb) {
          // Samples are at least -21 and primes at least 5.
          const Limb& modulus = work.basis.limbs[limb];
          store_group(out.at(item, limb), log_degree, group,
                      [&](int i) { return reduce(u64(5 * modulus.q + samples[i]), modulus); });
        }
      });
}

}  // namespace

void sample_encryption(const Launcher& launcher, int log_degree, i64 elements, const Rows& seeds,
                       const Rows& ternary, const Rows& errors) {
  for_each(launcher, elements, 3, log_groups(log_degree),
           [=] __device__(i64 element, int poly, u32 group) {
             const u32* seed = seeds.at<u32>(element, 0, 0);
             if (poly == 2) {
               const Draw<kTernaryWords> draw(seed, Distribution::kTernary, 0, group);
               store_group(ternary.at(element, 0, 0), log_degree, group,
                           [&](int i) { return ternary_sample(draw[i]) + 1; });
             } else {
               const Draw<kErrorWords> draw(seed, Distribution::kError, poly, group);
               store_group(errors.at<std::int8_t>(element, poly, 0), log_degree, group,
                           [&](int i) { return error_sample(draw[i]); });
             }
           });
}

void run(const Sample& work, Stream stream) {
  const int log_degree = work.basis.log_degree;
  const Rows out = rows_of(work.out, 1, work.limbs, row_bytes(work.basis));
  if (work.distribution == Distribution::kTernary)
    return sample_small<kTernaryWords>({work, stream}, work, out);
  if (work.distribution == Distribution::kError)
    return sample_small<kErrorWords>({work, stream}, work, out);
  for_each({work, stream}, work.batch, work.limbs, log_groups(log_degree),
           [=] __device__(i64 item, int limb, u32 group) {
             const Draw<kUniformWords> draw(work.seed.at<u32>(item), Distribution::kUniform, limb,
                                            group);
             store_group(out.at(item, limb), log_degree, group,
                         [&](int i) { return uniform_sample(draw[i], work.basis.limbs[limb]); });
           });
}

void run(const EncryptKey& work, Stream stream) {
  const Launcher launcher(work, stream);
  const int log_degree = work.basis.log_degree, limbs = work.basis.count;
  const Rows out = rows_of(work.out, 2, limbs, row_bytes(work.basis)), bodies = out.select(0, 1);
  sample_small<kErrorWords>(launcher, {work, work.basis, limbs, Distribution::kError, work.seed},
                            bodies);
  transform(launcher, {leading(work.basis, limbs), work.batch, bodies, bodies, false});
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

void run(const ChaCha& work, Stream stream) {
  for_each({work, stream}, work.batch, 1, 0, [=] __device__(i64 item, int, u32) {
    chacha20_block(work.key.at<u32>(item), work.position.at<u32>(item),
                   work.out + item * kBlockWords);
  });
}

// The entropy travels in the kernel's arguments, so nothing waits for a copy.
void run(const Entropy& work, Stream stream) {
  for_each({work, stream}, work.batch, 1, 0, [=] __device__(i64 item, int, u32) {
    expand_entropy(work.entropy, item, work.out + item * kSeedWords);
  });
}

}  // namespace jax_he::cuda
