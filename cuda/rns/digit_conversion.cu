// The conversions of ModUp and ModDown: from a few primes to many, with no correction.
#include "cuda/rns/byte_matrix.cuh"

namespace jax_he::cuda {
namespace {

using namespace bytes;

// kSources and kTargets count groups of four primes. The grid's z is the digit, and its y a part of
// that digit's targets. In one step a block converts as many coefficients as it has threads. It
// takes `share` consecutive steps, and during each prefetches the next one's residues into L2.
// With kSpare, the last source is not in use, and brings the bias.
template <int kSources, int kTargets, bool kSpare>
__global__ void __launch_bounds__(kThreads, kSources <= 1 ? 6 : 4)
    digit_conversion_kernel(const __grid_constant__ DigitConversionJob job, u32 share,
                            bool followed) {
  const Conversion conversion = job.conversion[blockIdx.z];
  const int first_source = blockIdx.z * conversion.sources,
            first_target = blockIdx.y * 4 * kTargets;
  const int sources = min(conversion.sources, job.limbs - first_source);
  const int skipped = job.skips_own ? sources : 0;
  const int targets = min(conversion.targets - skipped - first_target, 4 * kTargets);
  const int groups = (targets + 3) / 4;
  const auto target_of = [&](int j) {
    return first_target + j + (first_target + j < first_source ? 0 : skipped);
  };
  auto& matrix = *shared_memory<ByteMatrix<kSources, kTargets>>();
  constexpr int kBiasSource = kSpare ? 4 * kSources - 1 : -1;
  matrix.fill(conversion, /*has_own=*/false, targets, groups, target_of, kBiasSource);
  u64 offsets[kSources];
#pragma unroll
  for (int group = 0; group < kSources; ++group) {
    const int i = 4 * group + threadIdx.x % 4;
    offsets[group] = i < sources ? conversion.source(i).offset : i == kBiasSource;
  }
  Residues bias;
#pragma unroll
  for (int i = 0; i < kValues; ++i) bias.set(i, u64{1} << 32);
  __syncthreads();
  await_earlier_kernels(followed);

  const int log_degree = job.log_degree, log_steps = log_degree - kLogThreads;
  const u32 end = min((blockIdx.x + 1) * share, u32(job.items) << log_steps);
  for (u32 step = blockIdx.x * share; step < end;) {
    const i64 item = step >> log_steps, element = job.out.element_of(item);
    const u32 poly = item - element * job.out.polys;
    const u32 place = threadIdx.x / 32 * 32 + threadIdx.x % 32 / 4 * 2;
    const u64* in = job.in.at(element, poly, first_source + threadIdx.x % 4) + place;
    u64* out = job.out.at(element, poly + blockIdx.z, 0) + place;

#pragma unroll 1
    for (bool item_goes_on = true; item_goes_on;) {
      const u32 lane = unhoisted(threadIdx.x % 32);
      const u32 offset = (step & bit_range(0, log_steps)) << kLogThreads;
      item_goes_on = ++step < end && step & bit_range(0, log_steps);
      u64 x[kSources][kTiles][2];
      load_groups(in + offset, sources, log_degree, x);
      if (item_goes_on)
        prefetch_groups<kSources>(in + offset + kThreads, lane, sources, log_degree);

      Residues terms[kSources];
#pragma unroll
      for (int group = 0; group < kSources; ++group) {
        const u64 q = matrix.sources[4 * group + lane % 4].q;
        const auto scale = matrix.scales[4 * group + lane % 4];
#pragma unroll
        for (int i = 0; i < kValues; ++i) {
          const u64 y = mul_mod(x[group][i / 2][i % 2], {scale.value, scale.quotient}, q);
          terms[group].set(i, add_mod(y, offsets[group], q));
        }
      }
#pragma unroll 1
      for (int group = 0; group < groups; ++group) {
        u64 y[kValues];
        matrix.apply(lane, group, terms, bias, y, /*has_diagonal=*/!kSpare);
        const int j = 4 * group + lane % 4;
        auto* pairs = reinterpret_cast<Pair<u64>*>(out + offset + (target_of(j) << log_degree));
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile)
          if (j < targets) pairs[8 * tile] = {y[2 * tile], y[2 * tile + 1]};
      }
    }
  }
}

template <int kSources, int kTargets, bool kSpare = true>
bool launch_groups(const Launcher& launcher, const DigitConversionJob& job) {
  const int sources = job.conversion.sources;
  if (sources > 4 * kSources) return false;
  if (kSpare && sources == 4 * kSources)
    return launch_groups<kSources, kTargets, false>(launcher, job);
  constexpr auto kKernel = digit_conversion_kernel<kSources, kTargets, kSpare>;
  const int shortest_digit = job.limbs - (job.dnum() - 1) * sources;
  const int targets = job.conversion.targets - job.skips_own * shortest_digit;
  Geometry geometry{.grid = dim3(1, (targets - 1) / (4 * kTargets) + 1, job.dnum()),
                    .threads = kThreads,
                    .shared_bytes = sizeof(ByteMatrix<kSources, kTargets>)};
  if (!fits<kKernel>(launcher, geometry)) return false;
  const u32 share =
      share_out<kKernel>(launcher, job.items << (job.log_degree - kLogThreads), geometry);
  count_path(Path::kTensorCoreDigits);
  launch<kKernel>(launcher, geometry, job, share);
  return true;
}

}  // namespace

void convert_digits(const Launcher& launcher, const DigitConversionJob& job) {
  if (suits(launcher, job.log_degree) &&
      (launch_groups<1, 8>(launcher, job) || launch_groups<2, 11>(launcher, job) ||
       launch_groups<3, 11>(launcher, job) || launch_groups<5, 8>(launcher, job)))
    return;
  count_path(Path::kIntegerDigits);
  const int width = job.conversion.sources;
  for (int d = 0; d < job.dnum(); ++d)
    convert(launcher, {.log_degree = job.log_degree,
                       .items = job.items,
                       .conversion = job.conversion[d],
                       .sources = least(width, job.limbs - d * width),
                       .in = job.in.from_limb(d * width),
                       .out = job.out.select(d, job.out.polys)});
}

}  // namespace jax_he::cuda
