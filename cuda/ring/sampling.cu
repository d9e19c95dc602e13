// ChaCha20 and the samplers.
#include "cuda/ring/draw.cuh"
#include "cuda/ring/steps.h"
#include "cuda/ring_kernels.cuh"

namespace jax_he::cuda {
namespace {

// Samples a small polynomial again for each prime, and transforms it.
template <class S, int kWords>
__global__ void __launch_bounds__(1 << S::kLogBlock, 1)
    sample_and_transform_kernel(const __grid_constant__ Sample work,
                                const __grid_constant__ Rows out, bool followed) {
  constexpr u32 kNeighbours = bit_range(0, S::kLogValues);
  await_earlier_kernels(followed);
  Ntt<Float50, S> ntt(work.basis, blockIdx.y);
  const Float50& arithmetic = ntt.arithmetic;
  double v[S::kValues];
#pragma unroll
  for (int i = 0; i < S::kValues; i += kSamples) {
    const u32 group = (ntt.template first_index<kNeighbours>() + i) / kSamples;
    const Draw<kWords> draw(work.seed.at<u32>(ntt.number()), work.distribution, 0, group);
#pragma unroll
    for (int k = 0; k < kSamples; ++k) v[i + k] = arithmetic.from_signed(draw.small(k));
  }
  ntt.template exchange<kNeighbours, S::kCoefficients>(v);
  ntt.forward(v);
  ntt.template exchange<S::kLast, S::kSpectrum>(v);
  ntt.template store<S::kSpectrum>(out.at(ntt.number(), blockIdx.y),
                                   [&](int i) { return arithmetic.finish_forward(v[i]); });
}

// Sampling again for each prime costs less than a second launch, as long as every row has a
// multiprocessor to itself. Returns false, having launched nothing, otherwise.
template <int kWords>
bool sample_and_transform(const Launcher& launcher, const Sample& work, const Rows& out) {
  if (work.basis.arithmetic != Arithmetic::kFloat ||
      launcher.avoid & (kAvoidFusion | kAvoidLatencyKernels) ||
      work.batch * work.limbs > launcher.device.multiprocessors)
    return false;
  return with_log_degree<12, 13>(work.basis.log_degree, [&](auto size) {
    using S = Planned<Float50, Kernel::kTransform, decltype(size)::value, /*kClusters=*/false>;
    const Geometry geometry = team_geometry<u64, S>(work.batch, work.limbs);
    if (!fits<sample_and_transform_kernel<S, kWords>>(launcher, geometry)) return false;
    count_path(Path::kFusedSample);
    launch<sample_and_transform_kernel<S, kWords>>(launcher, geometry, work, out);
    return true;
  });
}

template <int kWords>
void sample_from_words(const Launcher& launcher, const Sample& work, Rows out) {
  if (work.transformed && sample_and_transform<kWords>(launcher, work, out)) return;
  const int log_degree = work.basis.log_degree;
  for_each(launcher, work.batch, 1, log_groups(log_degree),
           [=] __device__(i64 item, int, u32 group) {
             const Draw<kWords> draw(work.seed.at<u32>(item), work.distribution, 0, group);
             int samples[kSamples];
#pragma unroll
             for (int i = 0; i < kSamples; ++i) samples[i] = draw.small(i);
             for (int limb = 0; limb < work.limbs; ++limb) {
               // Samples are at least -21 and primes at least 5, so adding 5q makes them positive.
               const Limb& modulus = work.basis.limbs[limb];
               store_group(out.at(item, limb), log_degree, group,
                           [&](int i) { return reduce(u64(5 * modulus.q + samples[i]), modulus); });
             }
           });
  if (!work.transformed) return;
  count_path(Path::kComposedSample);
  transform(launcher, forward_job(leading(work.basis, work.limbs), work.batch, out, out));
}

}  // namespace

void sample_small(const Launcher& launcher, const Sample& work, const Rows& out) {
  const bool ternary = work.distribution == Distribution::kTernary;
  (ternary ? sample_from_words<kTernaryWords> : sample_from_words<kErrorWords>)(launcher, work,
                                                                                out);
}

void run(const Sample& work, Stream stream) {
  const int log_degree = work.basis.log_degree;
  const Rows out = rows_of(work.out, 1, work.limbs, row_bytes(work.basis));
  if (work.distribution != Distribution::kUniform) return sample_small({work, stream}, work, out);
  for_each({work, stream}, work.batch, work.limbs, log_groups(log_degree),
           [=] __device__(i64 item, int limb, u32 group) {
             const Draw<kUniformWords> draw(work.seed.at<u32>(item), Distribution::kUniform, limb,
                                            group);
             store_group(out.at(item, limb), log_degree, group,
                         [&](int i) { return uniform_sample(draw[i], work.basis.limbs[limb]); });
           });
}

void run(const ChaCha& work, Stream stream) {
  for_each({work, stream}, work.batch, /*limbs=*/1, /*log_places=*/0,
           [=] __device__(i64 item, int, u32) {
             chacha20_block(work.key.at<u32>(item), work.position.at<u32>(item),
                            work.out + item * kBlockWords);
           });
}

// The entropy travels in the kernel's arguments, so nothing waits for a copy.
void run(const Entropy& work, Stream stream) {
  for_each({work, stream}, work.batch, /*limbs=*/1, /*log_places=*/0,
           [=] __device__(i64 item, int, u32) {
             expand_entropy(work.entropy, item, work.out + item * kSeedWords);
           });
}

}  // namespace jax_he::cuda
