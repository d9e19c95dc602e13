// The automorphisms X -> X^element.
#include "cuda/elementwise.cuh"
#include "cuda/ring/steps.h"

namespace jax_he::cuda {
namespace {

constexpr int kMaxThreads = 1024, kMaxLogTile = 14;

// For NTT form, where two neighbours stay together and the others close, so that reads are fast.
template <class Word>
void permute(const Launcher& launcher, Primes primes, i64 items, Rows in, Rows out, u32 element) {
  const int log_degree = primes.basis.log_degree;
  count_path(Path::kGatheredAutomorphism);
  for_each(
      launcher, items, primes.count, log_degree - 1, [=] __device__(i64 item, int limb, u32 place) {
        const u32 source = Automorphism::source(2 * place, element, log_degree);
        const Pair<Word> x = in.at<Pair<Word>>(item, limb)[source / 2];
        out.at<Pair<Word>>(item, limb)[place] = source & 1 ? Pair<Word>{x.words[1], x.words[0]} : x;
      });
}

// For coefficient form. Each thread reads the source of one result, which fetches a memory sector
// of its own, so `scatter` is faster.
template <class Word>
void gather(const Launcher& launcher, Primes primes, i64 items, Rows in, Rows out, u32 element) {
  const int log_degree = primes.basis.log_degree;
  const u32 degree = 1 << log_degree, inverse = Automorphism::inverse(element);
  count_path(Path::kGatheredAutomorphism);
  for_each(
      launcher, items, primes.count, log_degree, [=] __device__(i64 item, int limb, u32 place) {
        const u32 source = place * inverse & (2 * degree - 1);
        const Word x = in.at<Word>(item, limb)[source & (degree - 1)];
        out.at<Word>(item, limb)[place] = source & degree ? negate_mod(x, primes.limb(limb).q) : x;
      });
}

// For coefficient form. A block makes one tile of the result. It reads the whole row in order, and
// stores the coefficients that land in its tile to shared memory. Those stores have no bank
// conflicts, since their stride is odd.
template <class Word>
__global__ void __launch_bounds__(kMaxThreads)
    scatter_kernel(const __grid_constant__ Primes primes, const __grid_constant__ Rows in,
                   const __grid_constant__ Rows out, u32 element, int log_tile, bool followed) {
  await_earlier_kernels(followed);
  const int limb = blockIdx.y, log_tiles = primes.basis.log_degree - log_tile;
  const u32 degree = primes.basis.degree(), start = blockIdx.x << log_tile & (degree - 1);
  const u64 q = primes.limb(limb).q;
  Word* tile = shared_memory<Word>();
  const auto* from = in.at<Pair<Word>>(blockIdx.x >> log_tiles, limb);
#pragma unroll 1
  for (u32 first = threadIdx.x; first < degree / 2; first += 4 * blockDim.x) {
    Word pairs[4][2];
#pragma unroll
    for (int k = 0; k < 4; ++k) load_once(from[first + k * blockDim.x].words, pairs[k]);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const u32 target = (2 * (first + i / 2 * blockDim.x) + i % 2) * element;
      const Word x = pairs[i / 2][i % 2];
      if (const u32 slot = (target & (degree - 1)) - start; !(slot >> log_tile))
        tile[slot] = target & degree ? negate_mod(x, q) : x;
    }
  }
  __syncthreads();
  auto* to = out.at<Pair<Word>>(blockIdx.x >> log_tiles, limb) + start / 2;
  for (u32 i = threadIdx.x; i < 1 << (log_tile - 1); i += blockDim.x)
    to[i] = reinterpret_cast<Pair<Word>*>(tile)[i];
}

template <class Word>
bool scatter(const Launcher& launcher, const Primes& primes, i64 items, const Rows& in,
             const Rows& out, u32 element) {
  const int log_degree = primes.basis.log_degree, log_tile = least(log_degree, kMaxLogTile);
  // The largest tiles leave room for only one block in a multiprocessor, which then needs more
  // threads to keep enough loads in flight.
  const int threads = log_tile == kMaxLogTile ? kMaxThreads : kMaxThreads / 2;
  const Geometry geometry{.grid = dim3(items << (log_degree - log_tile), primes.count),
                          .threads = threads,
                          .shared_bytes = int(sizeof(Word)) << log_tile};
  const bool few = items * primes.count < launcher.device.multiprocessors &&
                   !(launcher.avoid & kAvoidLatencyKernels);
  if (few || 1 << log_degree < 8 * threads || !fits<scatter_kernel<Word>>(launcher, geometry))
    return false;
  count_path(Path::kScatteredAutomorphism);
  launch<scatter_kernel<Word>>(launcher, geometry, primes, in, out, element, log_tile);
  return true;
}

}  // namespace

void automorphism(const Launcher& launcher, const Primes& primes, i64 items, const Rows& in,
                  const Rows& out, u32 element, bool transformed) {
  with_word(primes.basis, [&](auto word) {
    using Word = decltype(word);
    if (transformed) return permute<Word>(launcher, primes, items, in, out, element);
    if (!scatter<Word>(launcher, primes, items, in, out, element))
      gather<Word>(launcher, primes, items, in, out, element);
  });
}

void run(const Automorphism& work, Stream stream) {
  const i64 row = row_bytes(work.basis);
  automorphism({work, stream}, leading(work.basis, work.limbs), work.batch,
               rows_of(work.in, 1, work.limbs, row), rows_of(work.out, 1, work.limbs, row),
               work.element, work.transformed);
}

}  // namespace jax_he::cuda
