// `extend` and `divide_and_restore` on tensor cores, between a base Q and an auxiliary base B.
//
// The terms and sums of bytes.cuh are the residues modulo the source and target primes. A target's
// eight columns recombine to a number below 2^16 * p, which one short Montgomery step reduces.
// A lane gets its sums in the arrangement in which it holds terms, so a second conversion follows
// in registers.
#include "cuda/bytes.cuh"
#include "cuda/elementwise.cuh"
#include "cuda/rns/steps.h"

namespace jax_he::cuda {
namespace {

constexpr int kLogThreads = 7, kThreads = 1 << kLogThreads;
constexpr int kTiles = 2, kValues = 2 * kTiles;  // a warp takes 32 coefficients at a time

using Residues = ByteTerm<kTiles>;

// A conversion's constants in shared memory, padded with zeros to whole groups.
template <int kSources, int kTargets>
struct ByteMatrix {
  struct alignas(16) Prime {
    u64 q;
    u32 minus_inverse, weight;
  };

  // For each group of targets, a block for each group of sources and then a diagonal one. That
  // takes one more term for each target alone: its own residue, or else a word with the correction
  // in its low half and, for the bias, a 1 in its high half.
  ByteBlock blocks[kTargets][kSources + 1];
  Prime sources[4 * kSources], targets[4 * kTargets];
  Shoup<u64> scales[4 * kSources];

  // Needs a barrier after it.
  __device__ void fill(const Conversion& conversion, bool has_own) {
    if (const int i = threadIdx.x; i < 4 * kSources) {
      const auto source = i < conversion.sources ? conversion.source(i) : Conversion::Source{};
      sources[i] = {.q = source.q, .weight = u32(source.weight)};
      scales[i] = {source.scale.value, source.scale.quotient};
    }
    // A thread fills what one half of one source word adds to one target.
    for (int part = threadIdx.x; part < kTargets * (kSources + 1) * 32; part += kThreads) {
      const int half = part % 2, t = part / 2 % 4, column = part / 8 % 4;
      const int step = part / 32 % (kSources + 1), group = part / 32 / (kSources + 1);
      const int i = 4 * step + t, j = 4 * group + column;
      const bool real = j < conversion.targets, diagonal = step == kSources;
      const auto target = real ? conversion.target(j) : Conversion::Target{};
      if (diagonal && !half && !t)
        targets[j] = {.q = target.q, .minus_inverse = 0 - u32(target.inverse)};

      u64 constant = real && i < conversion.sources ? conversion.matrix_row(j)[i] : 0;
      if (diagonal && t == column)
        constant = has_own ? target.own : half ? target.bias : target.correction;
      // The table's factor of 2^64 must become 2^32, times the weight of the byte.
      const u128 shifted = u128(constant) << (half && (has_own || !diagonal) ? 64 : 32);
      u64 multiples[4] = {fold(montgomery_reduce(shifted, target.q, target.inverse), target.q)};
#pragma unroll
      for (int b = 1; b < 4; ++b) {
        multiples[b] = multiples[b - 1];
        for (int bit = 0; bit < 8; ++bit) multiples[b] = fold(2 * multiples[b], target.q);
      }
      blocks[group][step].set(column, t, half, multiples);
    }
  }

  // Sets `out` to the residues modulo this lane's prime in one group of targets.
  __device__ void apply(u32 lane, int group, const Residues (&terms)[kSources],
                        const Residues& diagonal, u64 (&out)[kValues]) const {
    ByteSum<kTiles> sum;
#pragma unroll
    for (int step = 0; step <= kSources; ++step)
      sum.add(blocks[group][step], lane, step < kSources ? terms[step] : diagonal);
    // Two columns make a chunk. With at most 21 terms of eight byte products each, a chunk is below
    // 2^32 - 2^16, as `chunk_montgomery` needs.
    const Prime target = targets[4 * group + lane % 4];
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      u32 chunks[4];
#pragma unroll
      for (int d = 0; d < 4; ++d)
        chunks[d] = sum.column(i, 2 * d) + (sum.column(i, 2 * d + 1) << 8);
      out[i] = fold(chunk_montgomery(chunks, target.q, target.minus_inverse), target.q);
    }
  }
};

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

// `column` is this lane's place in row t.
template <int kGroups>
__device__ void load_groups(const u64* column, int count, int log_degree,
                            u64 (&x)[kGroups][kTiles][2]) {
#pragma unroll
  for (int group = 0; group < kGroups; ++group)
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      x[group][tile][0] = x[group][tile][1] = 0;
      if (4 * group + threadIdx.x % 4 < count)
        load_once(column + (4 * group << log_degree) + 16 * tile, x[group][tile]);
    }
}

// A row's two tiles fill eight 32-byte sectors. Each of the row's eight lanes prefetches one.
template <int kGroups>
__device__ void prefetch_groups(const u64* column, u32 lane, int count, int log_degree) {
#pragma unroll
  for (int group = 0; group < kGroups; ++group)
    if (4 * group + lane % 4 < count)
      prefetch_to_l2(column + (4 * group << log_degree) + lane / 4 * 2);
}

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
  // Each block builds the matrices once, so there are only as many as can be resident.
  int resident = 1;
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kKernel, kThreads,
                                                geometry.shared_bytes);
  // A step writes at least 1 KiB, so 32 bits count those of any result below 2 TiB.
  const u32 steps = job.items << (job.log_degree - kLogThreads);
  const u32 share = (steps - 1) / (resident * launcher.device.multiprocessors) + 1;
  geometry.grid.x = (steps - 1) / share + 1;
  count_path(Path::kTensorCoreConversion);
  launch<kKernel>(launcher, geometry, job, restore, share);
  return true;
}

template <bool kRestores>
bool launch_bytes(const Launcher& launcher, const ConversionJob& job, const Conversion& restore) {
  if (!launcher.device.ampere || job.log_degree < kLogThreads || launcher.avoid & kAvoidFusion)
    return false;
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
