// Long integers, with carries by look-ahead. A block takes a tile, and a thread one digit of it.
//
// The carry into a digit is decided by the highest digit below it that does not propagate. So each
// digit has a verdict: 0 if it propagates, and otherwise a number that grows with its place and is
// odd if it generates. The verdict of any run of digits is their greatest. One kernel finds each
// tile's, and a second reads those of the other tiles. No block waits for another, and the work
// does not depend on the values.
#include <algorithm>
#include <type_traits>

#include "cuda/elementwise.cuh"
#include "jax_he/digits.h"

namespace jax_he::cuda {
namespace {

// The first threads of a block stand for the digits before its tile, which a coefficient reaches
// from. Three would do, but four keep tiles aligned to memory's sectors.
constexpr int kHalo = 4, kThreads = kCarryTile + kHalo, kWarps = kThreads / 32;
constexpr u32 kAllLanes = ~0u;

// An addition over the batch. Each element's verdicts are `verdict_stride` words after the last's.
struct CarryJob {
  AddDigits work;
  u32 tiles;
  i64 verdict_stride;
};

struct Place {
  i64 element, digit;
  u32 tile;
  bool owned;  // whether the digit is this tile's, and exists
  u64* verdicts;

  __device__ explicit Place(const CarryJob& job)
      : element(blockIdx.x / job.tiles), tile(blockIdx.x % job.tiles) {
    digit = i64(tile) * kCarryTile + int(threadIdx.x) - kHalo;
    owned = threadIdx.x >= kHalo && digit < job.work.length;
    verdicts = job.work.scratch + element * job.verdict_stride;
  }

  // A digit that is not owned propagates, and so decides nothing.
  __device__ DigitSum sum(const Addends& addends) const {
    return owned ? addends.sum(digit) : DigitSum{~u64{0}, false};
  }
  __device__ u32 verdict(DigitSum sum) const {
    return owned && !sum.propagates() ? 2 * u32(digit + 1) + sum.generates : 0;
  }
};

__device__ u32 warp_max(u32 x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kAllLanes, x);
#else
  for (int lanes = 16; lanes; lanes /= 2) x = max(x, __shfl_xor_sync(kAllLanes, x, lanes));
  return x;
#endif
}

// Every thread of the block calls this. `shared` has a word for each warp.
__device__ void store_tile_verdict(const Place& place, DigitSum sum, u32* shared) {
  u32 verdict = warp_max(place.verdict(sum));
  if (threadIdx.x % 32 == 0) shared[threadIdx.x / 32] = verdict;
  __syncthreads();
  if (threadIdx.x) return;
  for (u32 warp = 1; warp < blockDim.x / 32; ++warp) verdict = max(verdict, shared[warp]);
  place.verdicts[place.tile] = verdict;
}

__global__ void __launch_bounds__(kThreads)
    verdict_kernel(const __grid_constant__ CarryJob job, bool followed) {
  await_earlier_kernels(followed);
  const Place place(job);
  store_tile_verdict(place, place.sum(Addends::of(job.work, place.element)), shared_memory<u32>());
}

// What a warp has seen: its own digits, and its share of the tiles below and above the block's.
struct WarpVerdicts {
  u32 own, below, above;
};

__global__ void __launch_bounds__(kThreads)
    carry_kernel(const __grid_constant__ CarryJob job, bool followed) {
  await_earlier_kernels(followed);
  const AddDigits& work = job.work;
  const Place place(job);
  const Addends addends = Addends::of(work, place.element);
  const DigitSum sum = place.sum(addends);
  const bool folds = work.kind == AddDigits::kFold;
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;

  u32 below = 0, above = 0;
  for (u32 tile = threadIdx.x; tile < place.tile; tile += blockDim.x)
    below = max(below, u32(place.verdicts[tile]));
  if (folds)
    for (u32 tile = place.tile + 1 + threadIdx.x; tile < job.tiles; tile += blockDim.x)
      above = max(above, u32(place.verdicts[tile]));
  auto* shared = shared_memory<WarpVerdicts>();
  const WarpVerdicts seen{warp_max(place.verdict(sum)), warp_max(below), warp_max(above)};
  if (lane == 0) shared[warp] = seen;
  __syncthreads();

  const WarpVerdicts other = lane < blockDim.x / 32 ? shared[lane] : WarpVerdicts{};
  const u32 into_warp = warp_max(max(other.below, lane < warp ? other.own : 0)) & 1;
  const u32 out_of_number = warp_max(max(other.own, max(other.below, other.above))) & 1;
  // With the lanes' flags as G and P, (G | P) + G carries into a bit just where we do into a digit.
  const u32 generate = __ballot_sync(kAllLanes, sum.generates);
  const u32 propagate = __ballot_sync(kAllLanes, sum.propagates());
  const bool carry = (((generate | propagate) + generate + into_warp) ^ propagate) >> lane & 1;
  if (!place.owned) return;

  const u64 keep = folds ? 0 - u64{out_of_number} : 0;
  const u64 next =
      work.window.start & 63 ? addends.result(place.digit + 1, sum.carry_out(carry), keep) : 0;
  store_in_window(work.window, work.out + place.element * work.window.digits(), place.digit,
                  addends.result(place.digit, carry, keep), next);
}

// Takes a sum of up to nine products of a residue and a weight, returns [0, q).
__device__ u64 weighted_residue(u128 sum, const Limb& limb) {
  return fold(montgomery_reduce(sum, limb.q, limb.inverse), limb.q);
}

// Coefficient `first` + i of an element, or 0 if i is negative or the convolution has ended. Each
// thread makes only its own row of the transform across rows, and L2 serves the repeated reads.
template <int kRows, int kPrimes>
__device__ Coefficient coefficient_at(const Collect& work, const u64* in, i64 i) {
  const int log_degree = work.basis.log_degree;
  const u32 index = work.first + i, block = index >> log_degree;
  Coefficient coefficient{};
  if (i < 0 || block >= kRows) return coefficient;
  in += index - (block << log_degree);
  const u64* weights = work.weights + index % kRows * kRows * kPrimes;
  u64 terms[kPrimes];
#pragma unroll
  for (int prime = 0; prime < kPrimes; ++prime) {
    const Limb& limb = work.basis.limbs[prime];
    u128 sum = 0;
#pragma unroll
    for (int row = 0; row < kRows; ++row)
      sum += u128(in[(row * kPrimes + prime) << log_degree]) * weights[row * kPrimes + prime];
    terms[prime] = weighted_residue(sum, limb);
    if (kRows > 1 && block & 1) terms[prime] = negate_mod(terms[prime], limb.q);
  }
  coefficient.add_terms(terms, work.cofactors);
  return coefficient;
}

struct ColumnExchange {
  u64 middle[kThreads], high[kThreads];
  u32 excess[kThreads], verdicts[kWarps];
};

// Adds up the coefficients' digits in each place. The sums' low words and their excesses, one place
// up, become the two numbers that `job` adds.
template <int kRows, int kPrimes>
__global__ void __launch_bounds__(kThreads)
    column_kernel(const __grid_constant__ Collect work, const __grid_constant__ CarryJob job,
                  bool followed) {
  await_earlier_kernels(followed);
  const Place place(job);
  const u32 thread = threadIdx.x;
  ColumnExchange& shared = *shared_memory<ColumnExchange>();
  const Coefficient coefficient =
      coefficient_at<kRows, kPrimes>(work, work.in.at(place.element), place.digit);
  shared.middle[thread] = coefficient.middle, shared.high[thread] = coefficient.high;
  __syncthreads();
  u128 column = coefficient.low;
  if (thread >= 2) column += u128(shared.middle[thread - 1]) + shared.high[thread - 2];
  shared.excess[thread] = column >> 64;
  __syncthreads();
  const u64 excess = thread ? shared.excess[thread - 1] : 0;
  if (place.owned) {
    u64* low = work.scratch + place.element * job.verdict_stride + place.digit;
    low[0] = column, low[job.work.length] = excess;
  }
  store_tile_verdict(place, DigitSum::of(column, excess), shared.verdicts);
}

// A short integer gets only the warps that it needs.
Geometry tile_geometry(const CarryJob& job, int shared_bytes) {
  const i64 threads = std::min<i64>(kThreads, (job.work.length + kHalo + 31) / 32 * 32);
  return {dim3(job.work.batch * job.tiles), int(threads), shared_bytes};
}

void launch_carries(const Launcher& launcher, const CarryJob& job) {
  launch<carry_kernel>(launcher, tile_geometry(job, kWarps * sizeof(WarpVerdicts)), job);
}

// Writes one column of every row, for one prime.
template <int kRows>
__device__ void spread_column(const Spread& work, i64 element, int prime, u32 column) {
  const int log_degree = work.basis.log_degree, primes = work.basis.count;
  const Limb limb = work.basis.limbs[prime];
  const u64* in = work.in.at(element);
  u64* out = work.out + ((element * kRows * primes + prime) << log_degree) + column;
  if constexpr (kRows == 1) {
    *out = reduce(digit_or_zero(in, work.digits, column), limb);
  } else {
    u128 sums[kRows] = {};
#pragma unroll 2
    for (u32 i = column; i < work.digits; i += 1 << log_degree) {
      const u64 residue = signed_residue(in[i], i, log_degree, limb);
      const u64* weights = work.weights + i % kRows * primes + prime;
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        sums[row] += u128(residue) * weights[row * kRows * primes];
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row)
      out[row * primes << log_degree] = weighted_residue(sums[row], limb);
  }
}

template <int kRows>
void launch_spread(const Launcher& launcher, const Spread& work) {
  for_each(launcher, work.batch, work.basis.count, work.basis.log_degree,
           [=] __device__(i64 element, int prime, u32 column) {
             spread_column<kRows>(work, element, prime, column);
           });
}

// Calls `run(std::integral_constant<int, rows>)`.
template <int kRows = ConvolutionWork::kMaxRows, class Run>
void with_rows(int rows, Run run) {
  if (rows == kRows) return run(std::integral_constant<int, kRows>{});
  if constexpr (kRows > 1) with_rows<kRows - 2>(rows, run);
}

}  // namespace

void run(const AddDigits& work, Stream stream) {
  const Launcher launcher(work, stream);
  const CarryJob job{work, u32(carry_tiles(work.length)), AddDigits::scratch_words(work.length)};
  if (job.tiles > 1)
    launch<verdict_kernel>(launcher, tile_geometry(job, kWarps * sizeof(u32)), job);
  launch_carries(launcher, job);
}

void run(const Spread& work, Stream stream) {
  with_rows(work.rows,
            [&](auto rows) { launch_spread<decltype(rows)::value>({work, stream}, work); });
}

// An element's scratch holds the two numbers and then the verdicts.
void run(const Collect& work, Stream stream) {
  const Launcher launcher(work, stream);
  const i64 length = work.window.reach(), stride = Collect::scratch_words(length);
  const auto number = [&](int index) {
    return Operand{work.scratch + index * length, work.batch, 1, {{1, 0, stride * 8}}};
  };
  const AddDigits addition{{work.batch, work.avoid},
                           AddDigits::kAdd,
                           work.window,
                           length,
                           length,
                           length,
                           number(0),
                           number(1),
                           work.out,
                           work.scratch + 2 * length};
  const CarryJob job{addition, u32(carry_tiles(length)), stride};
  const Geometry geometry = tile_geometry(job, sizeof(ColumnExchange));
  with_rows(work.rows, [&](auto rows) {
    constexpr int kRows = decltype(rows)::value;
    work.basis.count == 3 ? launch<column_kernel<kRows, 3>>(launcher, geometry, work, job)
                          : launch<column_kernel<kRows, 4>>(launcher, geometry, work, job);
  });
  launch_carries(launcher, job);
}

}  // namespace jax_he::cuda
