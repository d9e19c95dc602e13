// `extend` and `divide_and_restore` on tensor cores, between a base Q and an auxiliary base B.
//
// A lane gets its sums in the arrangement in which it holds terms, so a second conversion follows
// in registers.
#include "cuda/rns/byte_matrix.cuh"

namespace jax_he::cuda {
namespace {

using namespace bytes;

// The correction of each coefficient, summed over the four lanes that hold it.
template <Correction kKind>
class Corrections {
 public:
  __device__ Corrections() {
    if (threadIdx.x % 4)
      for (auto& sum : sums_) sum.sum = 0;
  }
  __device__ void add(int i, u64 y, u32 weight) { sums_[i].add(y, weight); }
  __device__ Residues diagonal() {
    Residues diagonal;
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      sums_[i].sum += __shfl_xor_sync(~0u, sums_[i].sum, 1);
      sums_[i].sum += __shfl_xor_sync(~0u, sums_[i].sum, 2);
      diagonal.set(i, u64{1} << 32 | sums_[i].value());
    }
    return diagonal;
  }

 private:
  CorrectionSum<kKind> sums_[kValues];
};

template <int kSources, int kTargets>
__device__ void store_targets(const ByteMatrix<kSources, kTargets>& matrix, u32 lane,
                              const Residues (&terms)[kSources], const Residues& diagonal,
                              u64* column, int count, int log_degree) {
#pragma unroll
  for (int group = 0; group < kTargets; ++group) {
    u64 x[kValues];
    matrix.apply(lane, group, terms, diagonal, x);
    auto* pairs = reinterpret_cast<Pair<u64>*>(column + (4 * group << log_degree));
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile)
      if (4 * group + lane % 4 < count) pairs[8 * tile] = {x[2 * tile], x[2 * tile + 1]};
  }
}

// kQ and kB count the groups of four primes in Q and in B. In one step a block converts as many
// coefficients as it has threads. It takes `share` consecutive steps, and during each prefetches
// the next one's residues into L2.
template <int kQ, int kB, bool kRestores>
__global__ void __launch_bounds__(kThreads, kQ <= 1                ? 6
                                            : kRestores && kQ >= 4 ? 3
                                                                   : 4)
    byte_conversion_kernel(const __grid_constant__ ConversionJob job,
                           const __grid_constant__ Conversion restore, u32 share, bool followed) {
  auto& to_b = *shared_memory<ByteMatrix<kQ, kB>>();
  auto& to_q = *reinterpret_cast<ByteMatrix<kB, kQ>*>(&to_b + 1);
  to_b.fill(job.conversion, kRestores);
  if constexpr (kRestores) to_q.fill(restore, false);
  __syncthreads();
  await_earlier_kernels(followed);

  const int log_degree = job.log_degree, log_steps = log_degree - kLogThreads;
  const int q_count = job.conversion.sources, b_count = job.conversion.targets - job.unowned;
  const u32 end = min((blockIdx.x + 1) * share, u32(job.items) << log_steps);
  for (u32 step = blockIdx.x * share; step < end;) {
    const i64 item = step >> log_steps, element = job.out.element_of(item);
    const u32 place = threadIdx.x / 32 * 32 + threadIdx.x % 32 / 4 * 2;
    const auto column = [&](const Rows& rows) {
      return rows.at(element, item - element * job.out.polys, threadIdx.x % 4) + place;
    };
    const u64 *in = column(job.in), *own = kRestores ? column(job.own) : nullptr;
    u64* out = column(job.out);

#pragma unroll 1
    for (bool item_goes_on = true; item_goes_on;) {
      const u32 lane = unhoisted(threadIdx.x % 32);
      const u32 offset = (step & bit_range(0, log_steps)) << kLogThreads;
      item_goes_on = ++step < end && step & bit_range(0, log_steps);
      u64 x[kQ][kTiles][2], z[kB][kTiles][2];
      load_groups(in + offset, q_count, log_degree, x);
      if constexpr (kRestores) load_groups(own + offset, b_count, log_degree, z);
      if (item_goes_on) {
        prefetch_groups<kQ>(in + offset + kThreads, lane, q_count, log_degree);
        if constexpr (kRestores)
          prefetch_groups<kB>(own + offset + kThreads, lane, b_count, log_degree);
      }

      Corrections<kRestores ? Correction::kRounded : Correction::kMontgomery> corrections;
      Residues terms[kQ];
#pragma unroll
      for (int group = 0; group < kQ; ++group) {
        const auto source = to_b.sources[4 * group + lane % 4];
        const auto scale = to_b.scales[4 * group + lane % 4];
#pragma unroll
        for (int i = 0; i < kValues; ++i) {
          const u64 y = mul_mod(x[group][i / 2][i % 2], {scale.value, scale.quotient}, source.q);
          terms[group].set(i, y);
          if (!kRestores) corrections.add(i, y, source.weight);
        }
      }

      if constexpr (kRestores) {
        Residues quotient[kB];
#pragma unroll
        for (int group = 0; group < kB; ++group) {
          Residues owned;
          u64 y[kValues];
#pragma unroll
          for (int i = 0; i < kValues; ++i) owned.set(i, z[group][i / 2][i % 2]);
          to_b.apply(lane, group, terms, owned, y);
          const u32 weight = to_q.sources[4 * group + lane % 4].weight;
#pragma unroll
          for (int i = 0; i < kValues; ++i)
            quotient[group].set(i, y[i]), corrections.add(i, y[i], weight);
        }
        store_targets(to_q, lane, quotient, corrections.diagonal(), out + offset, q_count,
                      log_degree);
      } else {
        store_targets(to_b, lane, terms, corrections.diagonal(), out + offset, b_count, log_degree);
      }
    }
  }
}

template <int kQ, int kB, bool kRestores>
bool launch_groups(const Launcher& launcher, const ConversionJob& job, const Conversion& restore) {
  if (job.conversion.sources > 4 * kQ || job.conversion.targets > 4 * kB) return false;
  constexpr auto kKernel = byte_conversion_kernel<kQ, kB, kRestores>;
  Geometry geometry{
      .grid = 1,
      .threads = kThreads,
      .shared_bytes = sizeof(ByteMatrix<kQ, kB>) + kRestores * sizeof(ByteMatrix<kB, kQ>)};
  if (!fits<kKernel>(launcher, geometry)) return false;
  // A step writes at least 1 KiB, so 32 bits count those of any result below 2 TiB.
  const u32 steps = job.items << (job.log_degree - kLogThreads);
  const u32 share = share_out<kKernel>(launcher, steps, geometry);
  count_path(Path::kTensorCoreConversion);
  launch<kKernel>(launcher, geometry, job, restore, share);
  return true;
}

template <bool kRestores>
bool launch_bytes(const Launcher& launcher, const ConversionJob& job, const Conversion& restore) {
  if (!suits(launcher, job.log_degree)) return false;
  return launch_groups<1, 1, kRestores>(launcher, job, restore) ||
         launch_groups<1, 2, kRestores>(launcher, job, restore) ||
         launch_groups<2, 3, kRestores>(launcher, job, restore) ||
         launch_groups<3, 4, kRestores>(launcher, job, restore) ||
         launch_groups<4, 5, kRestores>(launcher, job, restore) ||
         launch_groups<5, 5, kRestores>(launcher, job, restore);
}

}  // namespace

bool extend_in_bytes(const Launcher& launcher, const ConversionJob& job) {
  return launch_bytes<false>(launcher, job, {});
}

bool divide_and_restore_in_bytes(const Launcher& launcher, const ConversionJob& job,
                                 const Conversion& restore) {
  return launch_bytes<true>(launcher, job, restore);
}

}  // namespace jax_he::cuda
