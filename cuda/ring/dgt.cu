// The discrete Galois transform, in shared memory.
//
// The transform is a binary tree of butterflies (see jax_he/gaussian.h): the forward one goes down
// it, and the inverse up. In `tile_kernel` a block takes a tile of neighbouring points through the
// lowest levels, and for a product back up again. If a row has several tiles, `column_kernel` does
// the levels above them. Its blocks take a few columns, which are the same places of every tile.
#include <algorithm>

#include "cuda/elementwise.cuh"
#include "jax_he/gaussian.h"

namespace jax_he::cuda {
namespace {

constexpr int kThreads = 512;
// A tile has 16 KiB: a product's two fit any device, and one large polynomial has many blocks.
template <class Word>
constexpr int kLogTile = sizeof(Word) == 4 ? 11 : 10;

// One spare place in 32 keeps a bit-reversed access free of bank conflicts.
JAX_HE_INLINE u32 padded(u32 i) { return i + (i >> 5); }

// A block's share of a row: the `index`th of 2^log_tiles, with 2^log_tile points.
template <class Word>
struct Block {
  using Point = Gaussian<Word>;

  const Dgt& work;
  const GaussianRing<Word> ring;
  const int log_tile, log_tiles;
  const u32 half, index;
  const i64 element;

  __device__ Block(const Dgt& work, int log_tile)
      : work(work),
        ring(work, blockIdx.y),
        log_tile(log_tile),
        log_tiles(work.levels - log_tile),
        half(1u << work.levels),
        index(blockIdx.x & ((1u << log_tiles) - 1)),
        element(blockIdx.x >> log_tiles) {}

  __device__ const Word* row(const Operand& operand) const {
    return operand.at<Word>(element) + blockIdx.y * 2 * half;
  }
  __device__ Word* row(void* dense) const {
    return static_cast<Word*>(dense) + (element * work.limbs + blockIdx.y) * 2 * half;
  }

  // Calls `body(i)` for the block's points, and waits for all of them.
  template <class Body>
  __device__ void each(Body body) const {
    for (u32 i = threadIdx.x; i < 1u << log_tile; i += blockDim.x) body(i);
    __syncthreads();
  }

  // The first `levels` levels of the tree from node `root`.
  template <bool kInverse>
  __device__ void transform(Point* points, u32 root, int levels) const {
    for (int step = 0; step < levels; ++step) {
      const int level = kInverse ? levels - 1 - step : step, log_distance = log_tile - 1 - level;
      for (u32 pair = threadIdx.x; pair < 1u << (log_tile - 1); pair += blockDim.x) {
        const u32 node = pair >> log_distance, i = pair + (node << log_distance);
        ring.template butterfly<kInverse>(points[padded(i)],
                                          points[padded(i + (1u << log_distance))],
                                          ring.template twiddle<kInverse>((root << level) + node));
      }
      __syncthreads();
    }
  }
};

// The forward transform reads b and writes scratch. For a product, the blocks with z = 1 also read
// a and write the result's buffer. The inverse works in place, in the result. Going up,
// it works within the result.
template <class Word, bool kInverse>
__global__ void __launch_bounds__(kThreads)
    column_kernel(const __grid_constant__ Dgt work, bool followed) {
  using Point = Gaussian<Word>;
  await_earlier_kernels(followed);
  const Block<Word> block(work, kLogTile<Word>);
  const int log_columns = block.log_tile - block.log_tiles;
  const auto place = [&](u32 i) {
    return (i >> log_columns << block.log_tile) + (block.index << log_columns) +
           (i & ((1u << log_columns) - 1));
  };
  Word* out = block.row(kInverse || blockIdx.z ? work.out : work.scratch);
  const Word* in = kInverse ? out : block.row(blockIdx.z ? work.a : work.b);
  Point* points = shared_memory<Point>();
  block.each([&](u32 i) { points[padded(i)] = Point::load(in, block.half, place(i)); });
  block.template transform<kInverse>(points, 1, block.log_tiles);
  block.each([&](u32 i) { points[padded(i)].store(out, block.half, place(i)); });
}

template <class Word>
__global__ void __launch_bounds__(kThreads)
    tile_kernel(const __grid_constant__ Dgt work, int log_tile, bool followed) {
  using Point = Gaussian<Word>;
  await_earlier_kernels(followed);
  const Block<Word> block(work, log_tile);
  const u32 half = block.half, first = block.index << log_tile;
  const u32 root = (1u << block.log_tiles) + block.index;
  Point *x = shared_memory<Point>(), *y = x + padded(1u << log_tile);
  Word* out = block.row(work.out);

  // The tile's ith value in natural order: where it is in shared memory, and where in the row.
  const auto leaf = [&](u32 i) { return padded(leaf_order(i, log_tile)); };
  const auto place = [&](u32 i) {
    return (i << block.log_tiles) + leaf_order(block.index, block.log_tiles);
  };
  const auto forward = [&](const Operand& operand, void* from_columns, Point* points) {
    const Word* in = block.log_tiles ? block.row(from_columns) : block.row(operand);
    block.each([&](u32 i) { points[padded(i)] = Point::load(in, half, first + i); });
    block.template transform<false>(points, root, log_tile);
  };

  if (work.kind == Dgt::kInverse) {
    const Word* in = block.row(work.a);
    block.each([&](u32 i) { x[leaf(i)] = Point::load(in, half, place(i)); });
  } else {
    forward(work.b, work.scratch, x);
  }
  if (work.kind == Dgt::kForward)
    return block.each([&](u32 i) { x[leaf(i)].store(out, half, place(i)); });
  if (work.kind == Dgt::kProduct) {
    forward(work.a, work.out, y);
    block.each([&](u32 i) { x[padded(i)] = block.ring.multiply(x[padded(i)], y[padded(i)]); });
  }
  block.template transform<true>(x, root, log_tile);
  block.each([&](u32 i) { block.ring.finish(x[padded(i)]).store(out, half, first + i); });
}

template <class Word>
void launch_pointwise(const Launcher& launcher, const Dgt& work) {
  for_each(launcher, work.batch, work.limbs, work.levels,
           [=] __device__(i64 element, int limb, u32 i) {
             const GaussianRing<Word> ring(work, limb);
             const u32 half = 1u << work.levels;
             const auto load = [&](const Operand& operand) {
               return Gaussian<Word>::load(operand.at<Word>(element) + limb * 2 * half, half, i);
             };
             Word* out = static_cast<Word*>(work.out) + (element * work.limbs + limb) * 2 * half;
             ring.finish(ring.multiply(load(work.a), load(work.b))).store(out, half, i);
           });
}

template <class Word>
void launch_dgt(const Launcher& launcher, const Dgt& work) {
  if (work.kind == Dgt::kPointwise) return launch_pointwise<Word>(launcher, work);
  const int log_tile = std::min(work.levels, kLogTile<Word>), log_tiles = work.levels - log_tile;
  const int factors = work.kind == Dgt::kProduct ? 2 : 1;
  const auto geometry = [&](int depth, int tiles) {
    return Geometry{.grid = dim3(work.batch << log_tiles, work.limbs, depth),
                    .threads = std::clamp((1 << log_tile) / 2, 32, kThreads),
                    .shared_bytes = int(tiles * padded(1u << log_tile) * sizeof(Gaussian<Word>))};
  };
  if (log_tiles && work.kind != Dgt::kInverse)
    launch<column_kernel<Word, false>>(launcher, geometry(factors, 1), work);
  launch<tile_kernel<Word>>(launcher, geometry(1, factors), work, log_tile);
  if (log_tiles && work.kind != Dgt::kForward)
    launch<column_kernel<Word, true>>(launcher, geometry(1, 1), work);
}

}  // namespace

void run(const Dgt& work, Stream stream) {
  const Launcher launcher(work, stream);
  work.narrow ? launch_dgt<u32>(launcher, work) : launch_dgt<u64>(launcher, work);
}

}  // namespace jax_he::cuda
