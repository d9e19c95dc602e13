// Multiplication's base conversions on tensor cores.
//
// A term y is eight bytes y_b, so sum_i y_i * c_i is sum_(i, b) y_ib * (c_i * 256^b mod p). With
// those constants in bytes too, that is a product of byte matrices, whose eight columns for each
// target recombine to a number below 2^16 * p. One short Montgomery step then reduces it.
//
// Primes go in groups of four. Lane 4g + t holds the residues modulo prime t of each group, for
// coefficients 2g and 2g + 1 of each tile of 16. Results come out in the same places, so a second
// conversion follows in registers.
#include "cuda/elementwise.cuh"
#include "cuda/steps.h"

namespace jax_he::cuda {
namespace {

constexpr int kThreads = 128, kWarps = kThreads / 32;
#ifndef JAX_HE_TILES
#define JAX_HE_TILES 2
#endif
constexpr int kTiles = JAX_HE_TILES,
              kLogPiece = 3 + kTiles;  // a warp takes a piece of 32 coefficients at a time

// A lane's residues modulo one prime.
using Residues = u64[kTiles][2];

JAX_HE_INLINE int groups(int primes) { return (primes + 3) / 4; }

// The constants of one conversion in shared memory, as 1 KiB blocks in the order that lanes read
// them. Each group of targets has a block for each group of sources, then a diagonal one for what
// is the target's alone: its own residue, or the correction in the low word and a 1 in the high.
class ByteMatrix {
 public:
  JAX_HE_INLINE static int bytes(const Conversion& conversion) {
    return groups(conversion.targets) * (groups(conversion.sources) + 1) << 10;
  }

  // Needs a barrier before it is used.
  __device__ ByteMatrix(const Conversion& conversion, bool has_own, std::uint8_t* memory)
      : memory_(memory), steps_(groups(conversion.sources) + 1) {
    // A thread fills what one half of one source word adds to one target.
    for (int part = threadIdx.x; part < bytes(conversion) / 32; part += kThreads) {
      const int half = part % 2, t = part / 2 % 4, column = part / 8 % 4, block = part / 32;
      const int step = block % steps_, i = 4 * step + t, j = block / steps_ * 4 + column;
      u64 multiples[4] = {};
      if (j < conversion.targets) {
        const Conversion::Target& target = conversion.target(j);
        const bool diagonal = step == steps_ - 1;
        u64 constant = i < conversion.sources ? conversion.matrix_row(j)[i] : 0;
        if (diagonal && t == column)
          constant = has_own ? target.own : half ? target.bias : target.correction;
        // The table's factor of 2^64 must become 2^32, times the weight of the byte.
        const int shift = half && (has_own || !diagonal) ? 64 : 32;
        multiples[0] =
            fold(montgomery_reduce(u128(constant) << shift, target.q, target.inverse), target.q);
#pragma unroll
        for (int b = 1; b < 4; ++b) {
          multiples[b] = multiples[b - 1];
          for (int bit = 0; bit < 8; ++bit) multiples[b] = fold(2 * multiples[b], target.q);
        }
      }
#pragma unroll
      for (int byte = 0; byte < 8; ++byte) {
        u32 word = 0;
#pragma unroll
        for (int b = 0; b < 4; ++b) word |= u32(multiples[b] >> 8 * byte & 0xff) << 8 * b;
        const int lane = 4 * (2 * column + byte % 2) + t, product = byte / 2;
        fragments(block, product / 2)[lane].words[product % 2 * 2 + half] = word;
      }
    }
  }

  // Sets `out` to the residues modulo `target`, this lane's prime in that group of targets.
  template <int kGroups>
  __device__ void apply(int group, const Conversion::Target& target,
                        const Residues (&terms)[kGroups], const Residues& diagonal,
                        Residues& out) const {
    u32 sums[kTiles][4][4] = {};
    accumulate((group + 1) * steps_ - 1, diagonal, sums);
#pragma unroll
    for (int step = 0; step < kGroups; ++step)
      if (step < steps_ - 1) accumulate(group * steps_ + step, terms[step], sums);

    // Up to 31 terms of eight byte products each keep two columns together below 2^32.
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const auto pair = [&](int product) {
        const u32* columns = sums[i / 2][product] + i % 2 * 2;
        return u64(columns[0] + (columns[1] << 8));
      };
      const u64 low = pair(0) + (pair(1) << 16), high = pair(2) + (pair(3) << 16);
      const u32 m = u32(low) * u32(target.inverse);
      const u64 multiple = u64(m) * u32(target.q >> 32) + mul_high(m, u32(target.q));
      out[i / 2][i % 2] = add_if_negative(high + (low >> 32) - multiple, target.q);
    }
  }

 private:
  __device__ Vector<u32, 4>* fragments(int block, int half) const {
    return reinterpret_cast<Vector<u32, 4>*>(memory_) + (2 * block + half) * 32;
  }

  __device__ void accumulate(int block, const Residues& y, u32 (&sums)[kTiles][4][4]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Vector<u32, 4> b = fragments(block, half)[threadIdx.x % 32];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const u64 first = y[tile][0], second = y[tile][1];
        const u32 a[4] = {u32(first), u32(second), u32(first >> 32), u32(second >> 32)};
        multiply_bytes(sums[tile][2 * half], a, b.words[0], b.words[1]);
        multiply_bytes(sums[tile][2 * half + 1], a, b.words[2], b.words[3]);
      }
    }
  }

  std::uint8_t* memory_;
  int steps_;
};

// The correction of each coefficient, summed over the four lanes that hold it.
template <Correction kKind>
class Corrections {
 public:
  __device__ Corrections() {
    if (threadIdx.x % 4)
      for (auto& sum : sums_) sum.sum = 0;
  }
  __device__ void add(const Residues& y, u64 weight) {
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) sums_[i].add(y[i / 2][i % 2], weight);
  }
  __device__ void finish(Residues& diagonal) {
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      sums_[i].sum += __shfl_xor_sync(~0u, sums_[i].sum, 1);
      sums_[i].sum += __shfl_xor_sync(~0u, sums_[i].sum, 2);
      diagonal[i / 2][i % 2] = u64{1} << 32 | sums_[i].value();
    }
  }

 private:
  CorrectionSum<kKind> sums_[2 * kTiles];
};

// Lanes past the last prime of a base repeat it, meet zero constants and store nothing.
template <int kGroups, bool kRestores>
__global__ void __launch_bounds__(kThreads, kGroups <= 2 || !kRestores ? 4 : 3)
    byte_conversion_kernel(const __grid_constant__ ConversionJob job,
                           const __grid_constant__ Conversion restore) {
  await_earlier_kernels();
  const Conversion &first = job.conversion, &last = kRestores ? restore : first;
  std::uint8_t* memory = shared_memory<std::uint8_t>();
  const ByteMatrix first_matrix(first, kRestores, memory);
  const ByteMatrix last_matrix =
      kRestores ? ByteMatrix(restore, false, memory + ByteMatrix::bytes(first)) : first_matrix;
  __syncthreads();

  const int t = threadIdx.x % 4, log_pieces = job.log_degree - kLogPiece;
  const auto prime = [&](int group, int count) { return min(4 * group + t, count - 1); };
  const auto load = [&](const u64* column, int count, Residues(&x)[kGroups]) {
#pragma unroll
    for (int i = 0; i < kGroups * kTiles; ++i)
      if (i / kTiles < groups(count))
        load_once(column + (prime(i / kTiles, count) << job.log_degree) + 16 * (i % kTiles),
                  x[i / kTiles][i % kTiles]);
  };

  for (i64 piece = blockIdx.x * kWarps + threadIdx.x / 32; piece < job.items << log_pieces;
       piece += gridDim.x * kWarps) {
    const i64 item = piece >> log_pieces, element = job.out.element_of(item);
    const u32 place = ((piece & bit_range(0, log_pieces)) << kLogPiece) + threadIdx.x % 32 / 4 * 2;
    const auto column = [&](const Rows& rows) {
      return rows.at(element, item - element * job.out.polys, 0) + place;
    };
    Residues terms[kGroups], quotient[kGroups], diagonal;
    load(column(job.in), first.sources, terms);
    if constexpr (kRestores) load(column(job.own), first.targets, quotient);

    Corrections<kRestores ? Correction::kRounded : Correction::kMontgomery> corrections;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (group >= groups(first.sources)) break;
      const Conversion::Source& source = first.source(prime(group, first.sources));
#pragma unroll
      for (int i = 0; i < 2 * kTiles; ++i)
        terms[group][i / 2][i % 2] = mul_mod(terms[group][i / 2][i % 2], source.scale, source.q);
      if (!kRestores && 4 * group + t < first.sources) corrections.add(terms[group], source.weight);
    }
    if constexpr (kRestores) {
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        if (group >= groups(first.targets)) break;
        const int j = prime(group, first.targets);
        first_matrix.apply(group, first.target(j), terms, quotient[group], quotient[group]);
        if (4 * group + t == j) corrections.add(quotient[group], restore.source(j).weight);
      }
    }
    corrections.finish(diagonal);

    u64* out = column(job.out);
#pragma unroll 1
    for (int group = 0; group < groups(last.targets); ++group) {
      const int j = prime(group, last.targets);
      Residues x;
      last_matrix.apply(group, last.target(j), kRestores ? quotient : terms, diagonal, x);
      if (4 * group + t != j) continue;
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile)
        *reinterpret_cast<Pair<u64>*>(out + (j << job.log_degree) + 16 * tile) = {x[tile][0],
                                                                                  x[tile][1]};
    }
  }
}

template <int kGroups, bool kRestores>
bool launch_groups(const Launcher& launcher, const ConversionJob& job, const Conversion& restore) {
  if (groups(job.conversion.sources) > kGroups || groups(job.conversion.targets) > kGroups)
    return false;
  constexpr auto kKernel = byte_conversion_kernel<kGroups, kRestores>;
  Geometry geometry{
      1, kThreads,
      ByteMatrix::bytes(job.conversion) + (kRestores ? ByteMatrix::bytes(restore) : 0)};
  if (!fits<kKernel>(launcher, geometry)) return false;
  // Each block builds the matrices once, so there are only as many as can be resident.
  int resident = 1;
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kKernel, kThreads,
                                                geometry.shared_bytes);
  geometry.grid.x = resident * launcher.device.multiprocessors;
  launch<kKernel>(launcher, geometry, job, restore);
  return true;
}

template <bool kRestores>
bool launch_bytes(const Launcher& launcher, const ConversionJob& job, const Conversion& restore) {
  // Building the matrices takes a few microseconds, which a short job does not repay.
  const i64 coefficients = job.items << job.log_degree;
  const bool is_short = coefficients * job.sources < i64{4096} * launcher.device.multiprocessors;
  if (!launcher.device.ampere || job.log_degree < kLogPiece || launcher.avoid & kAvoidFusion ||
      (is_short && !(launcher.avoid & kAvoidLatencyKernels)))
    return false;
  return launch_groups<1, kRestores>(launcher, job, restore) ||
         launch_groups<2, kRestores>(launcher, job, restore) ||
         launch_groups<3, kRestores>(launcher, job, restore) ||
         launch_groups<5, kRestores>(launcher, job, restore);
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
