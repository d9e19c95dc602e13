// Long integers, with carry look-ahead. A block takes a tile of an integer's 64-bit words, and a
// thread one of them.
//
// A word of a sum generates a carry, kills one, or propagates the carry that comes in. So the carry
// into a word is decided by the highest word below it that does not propagate. A word's status
// encodes that: 0 if it propagates, and otherwise 2 * (its index + 1), plus 1 if it generates. The
// status of a run of words is then their maximum, and its lowest bit is the carry out.
//
// One kernel finds each tile's status, and a second reads those of the other tiles. No block waits
// for another, and the work does not depend on the values.
#include <algorithm>
#include <type_traits>

#include "cuda/elementwise.cuh"
#include "jax_he/long_integers.h"

namespace jax_he::cuda {
namespace {

// A block's first threads repeat the last words of the tile before. A convolution's coefficient has
// three words, and adding them up carries into a fourth, so a tile depends on the three before it.
// Four keep tiles aligned to memory's sectors.
constexpr int kHalo = 4, kThreads = kCarryTile + kHalo, kWarps = kThreads / 32;
constexpr u32 kAllLanes = ~0u;

// An addition over the batch. Each element's statuses are `status_stride` words after the last's.
struct CarryJob {
  AddIntegers work;
  u32 tiles;
  i64 status_stride;
};

// The word that this thread takes.
struct Place {
  i64 element, word;
  u32 tile;
  bool owned;  // whether the word is this tile's, and exists
  u64* statuses;

  __device__ explicit Place(const CarryJob& job)
      : element(blockIdx.x / job.tiles), tile(blockIdx.x % job.tiles) {
    word = i64(tile) * kCarryTile + int(threadIdx.x) - kHalo;
    owned = threadIdx.x >= kHalo && word < job.work.length;
    statuses = job.work.scratch + element * job.status_stride;
  }

  // A word that is not owned propagates, and so decides nothing.
  __device__ WordSum sum(const Addends& addends) const {
    return owned ? addends.sum(word) : WordSum{.value = ~u64{0}, .generates = false};
  }
  __device__ u32 status(WordSum sum) const {
    return owned && !sum.propagates() ? 2 * u32(word + 1) + sum.generates : 0;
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
__device__ void store_tile_status(const Place& place, WordSum sum, u32* shared) {
  u32 status = warp_max(place.status(sum));
  if (threadIdx.x % 32 == 0) shared[threadIdx.x / 32] = status;
  __syncthreads();
  if (threadIdx.x) return;
  for (u32 warp = 1; warp < blockDim.x / 32; ++warp) status = max(status, shared[warp]);
  place.statuses[place.tile] = status;
}

__global__ void __launch_bounds__(kThreads)
    status_kernel(const __grid_constant__ CarryJob job, bool followed) {
  await_earlier_kernels(followed);
  const Place place(job);
  store_tile_status(place, place.sum(Addends::of(job.work, place.element)), shared_memory<u32>());
}

// What a warp has seen: its own words, and its share of the tiles below and above the block's.
struct WarpStatuses {
  u32 own, below, above;
};

__global__ void __launch_bounds__(kThreads)
    carry_kernel(const __grid_constant__ CarryJob job, bool followed) {
  await_earlier_kernels(followed);
  const AddIntegers& work = job.work;
  const Place place(job);
  const Addends addends = Addends::of(work, place.element);
  const WordSum sum = place.sum(addends);
  const bool folds = work.kind == AddIntegers::kFold;
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;

  u32 below = 0, above = 0;
  for (u32 tile = threadIdx.x; tile < place.tile; tile += blockDim.x)
    below = max(below, u32(place.statuses[tile]));
  if (folds)
    for (u32 tile = place.tile + 1 + threadIdx.x; tile < job.tiles; tile += blockDim.x)
      above = max(above, u32(place.statuses[tile]));
  auto* shared = shared_memory<WarpStatuses>();
  const WarpStatuses seen{
      .own = warp_max(place.status(sum)), .below = warp_max(below), .above = warp_max(above)};
  if (lane == 0) shared[warp] = seen;
  __syncthreads();

  const WarpStatuses other = lane < blockDim.x / 32 ? shared[lane] : WarpStatuses{};
  const u32 into_warp = warp_max(max(other.below, lane < warp ? other.own : 0)) & 1;
  const u32 out_of_number = warp_max(max(other.own, max(other.below, other.above))) & 1;
  // With the lanes' flags as the bits of G and P, the addition (G | P) + G carries into bit i
  // exactly when our sum carries into lane i's word.
  const u32 generate = __ballot_sync(kAllLanes, sum.generates);
  const u32 propagate = __ballot_sync(kAllLanes, sum.propagates());
  const bool carry = (((generate | propagate) + generate + into_warp) ^ propagate) >> lane & 1;
  if (!place.owned) return;

  // A fold keeps `a` if the subtraction borrowed out of the whole number.
  const u64 keep = folds ? 0 - u64{out_of_number} : 0;
  const u64 next = work.window.start & (Window::kWordBits - 1)
                       ? addends.result(place.word + 1, sum.carry_out(carry), keep)
                       : 0;
  store_in_window(work.window, work.out + place.element * work.window.words(), place.word,
                  addends.result(place.word, carry, keep), next);
}

// Takes a sum of up to nine products of a residue and a weight, returns [0, q).
__device__ u64 weighted_residue(u128 sum, const Limb& modulus) {
  return fold(montgomery_reduce(sum, modulus.q, modulus.inverse), modulus.q);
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
    const Limb& modulus = work.basis.limbs[prime];
    u128 sum = 0;
#pragma unroll
    for (int row = 0; row < kRows; ++row)
      sum += u128(in[(row * kPrimes + prime) << log_degree]) * weights[row * kPrimes + prime];
    terms[prime] = weighted_residue(sum, modulus);
    if (kRows > 1 && block & 1) terms[prime] = negate_mod(terms[prime], modulus.q);
  }
  coefficient.add_terms(terms, work.cofactors);
  return coefficient;
}

struct ColumnExchange {
  u64 middle[kThreads], high[kThreads];
  u32 excess[kThreads], statuses[kWarps];
};

// Adds up the words of the three coefficients that overlap at each place. The sums' low words are
// one number, and their overflows, moved one place up, another. `job` then adds those two.
template <int kRows, int kPrimes>
__global__ void __launch_bounds__(kThreads)
    column_kernel(const __grid_constant__ Collect work, const __grid_constant__ CarryJob job,
                  bool followed) {
  await_earlier_kernels(followed);
  const Place place(job);
  const u32 thread = threadIdx.x;
  ColumnExchange& shared = *shared_memory<ColumnExchange>();
  const Coefficient coefficient =
      coefficient_at<kRows, kPrimes>(work, work.in.at(place.element), place.word);
  shared.middle[thread] = coefficient.middle, shared.high[thread] = coefficient.high;
  __syncthreads();
  u128 column = coefficient.low;
  if (thread >= 2) column += u128(shared.middle[thread - 1]) + shared.high[thread - 2];
  shared.excess[thread] = column >> 64;
  __syncthreads();
  const u64 excess = thread ? shared.excess[thread - 1] : 0;
  if (place.owned) {
    u64* low = work.scratch + place.element * job.status_stride + place.word;
    low[0] = column, low[job.work.length] = excess;
  }
  store_tile_status(place, WordSum::of(column, excess), shared.statuses);
}

// A short integer gets only the warps that it needs.
Geometry tile_geometry(const CarryJob& job, int shared_bytes) {
  const i64 threads = std::min<i64>(kThreads, (job.work.length + kHalo + 31) / 32 * 32);
  return {.grid = dim3(job.work.batch * job.tiles),
          .threads = int(threads),
          .shared_bytes = shared_bytes};
}

void launch_carries(const Launcher& launcher, const CarryJob& job) {
  launch<carry_kernel>(launcher, tile_geometry(job, kWarps * sizeof(WarpStatuses)), job);
}

// Writes one column of every row, for one prime.
template <int kRows>
__device__ void spread_column(const Spread& work, i64 element, int prime, u32 column) {
  const int log_degree = work.basis.log_degree, primes = work.basis.count;
  const Limb modulus = work.basis.limbs[prime];
  const u64* in = work.in.at(element);
  u64* out = work.out + ((element * kRows * primes + prime) << log_degree) + column;
  if constexpr (kRows == 1) {
    *out = reduce(word_or_zero(in, work.words, column), modulus);
  } else {
    u128 sums[kRows] = {};
#pragma unroll 2
    for (u32 i = column; i < work.words; i += 1 << log_degree) {
      const u64 residue = signed_residue(in[i], i, log_degree, modulus);
      const u64* weights = work.weights + i % kRows * primes + prime;
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        sums[row] += u128(residue) * weights[row * kRows * primes];
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row)
      out[row * primes << log_degree] = weighted_residue(sums[row], modulus);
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

void run(const AddIntegers& work, Stream stream) {
  const Launcher launcher(work, stream);
  const CarryJob job{.work = work,
                     .tiles = u32(carry_tiles(work.length)),
                     .status_stride = AddIntegers::scratch_words(work.length)};
  if (job.tiles > 1) launch<status_kernel>(launcher, tile_geometry(job, kWarps * sizeof(u32)), job);
  launch_carries(launcher, job);
}

void run(const Spread& work, Stream stream) {
  with_rows(work.rows,
            [&](auto rows) { launch_spread<decltype(rows)::value>({work, stream}, work); });
}

// An element's scratch holds the two numbers and then the statuses.
void run(const Collect& work, Stream stream) {
  const Launcher launcher(work, stream);
  const i64 length = work.window.reach(), stride = Collect::scratch_words(length);
  const auto number = [&](int index) {
    return Operand{.data = work.scratch + index * length,
                   .elements = work.batch,
                   .run_count = 1,
                   .runs = {{.divisor = 1, .size = 0, .stride = stride * i64{sizeof(u64)}}}};
  };
  AddIntegers addition{work};
  addition.kind = AddIntegers::kAdd, addition.window = work.window;
  addition.a = number(0), addition.b = number(1);
  addition.a_words = addition.b_words = addition.length = length;
  addition.out = work.out, addition.scratch = work.scratch + 2 * length;
  const CarryJob job{.work = addition, .tiles = u32(carry_tiles(length)), .status_stride = stride};
  const Geometry geometry = tile_geometry(job, sizeof(ColumnExchange));
  with_rows(work.rows, [&](auto rows) {
    constexpr int kRows = decltype(rows)::value;
    work.basis.count == 3 ? launch<column_kernel<kRows, 3>>(launcher, geometry, work, job)
                          : launch<column_kernel<kRows, 4>>(launcher, geometry, work, job);
  });
  launch_carries(launcher, job);
}

}  // namespace jax_he::cuda
