// ChaCha20 and the samplers. A thread makes eight coefficients, from one to three blocks.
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
void sample_small(const Sample& work, Stream stream, Rows out) {
  const int log_degree = work.basis.log_degree;
  for_each({work, stream}, work.batch, 1, log_groups(log_degree),
           [=] __device__(i64 item, int, u32 group) {
             const Draw<kWords> draw(work.seed.at<u32>(item), work.distribution, 0, group);
             int samples[kSamples];
#pragma unroll
             for (int i = 0; i < kSamples; ++i)
               samples[i] =
                   kWords == kTernaryWords ? ternary_sample(draw[i]) : error_sample(draw[i]);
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
    return sample_small<kTernaryWords>(work, stream, out);
  if (work.distribution == Distribution::kError)
    return sample_small<kErrorWords>(work, stream, out);
  for_each({work, stream}, work.batch, work.limbs, log_groups(log_degree),
           [=] __device__(i64 item, int limb, u32 group) {
             const Draw<kUniformWords> draw(work.seed.at<u32>(item), Distribution::kUniform, limb,
                                            group);
             store_group(out.at(item, limb), log_degree, group,
                         [&](int i) { return uniform_sample(draw[i], work.basis.limbs[limb]); });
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
