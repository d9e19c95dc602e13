// The discrete Galois transform, a row at a time in scalar code.
#include "cpu/team.h"
#include "jax_he/gaussian.h"

namespace jax_he::cpu {
namespace {

template <bool kInverse, class Word>
void transform(const GaussianRing<Word>& ring, int levels, Word* row) {
  using Point = Gaussian<Word>;
  const u32 half = 1u << levels;
  for (int step = 0; step < levels; ++step) {
    const u32 nodes = 1u << (kInverse ? levels - 1 - step : step), distance = half / 2 / nodes;
    for (u32 node = 0; node < nodes; ++node) {
      const Point twiddle = ring.template twiddle<kInverse>(nodes + node);
      for (u32 i = 2 * node * distance; i < (2 * node + 1) * distance; ++i) {
        Point x = Point::load(row, half, i), y = Point::load(row, half, i + distance);
        ring.template butterfly<kInverse>(x, y, twiddle);
        x.store(row, half, i), y.store(row, half, i + distance);
      }
    }
  }
}

template <class Word>
void run_row(const Dgt& work, i64 row) {
  using Point = Gaussian<Word>;
  const int levels = work.levels, limb = row % work.limbs;
  const u32 half = 1u << levels, degree = 2 * half;
  const GaussianRing<Word> ring(work, limb);
  const Word* a = work.a.at<Word>(row / work.limbs) + limb * degree;
  const Word* b = work.b.at<Word>(row / work.limbs) + limb * degree;
  Word* out = static_cast<Word*>(work.out) + row * degree;
  Word* scratch = work.scratch ? static_cast<Word*>(work.scratch) + row * degree : nullptr;

  const auto forward = [&](const Word* in, Word* leaves) {
    std::copy_n(in, degree, leaves);
    transform<false>(ring, levels, leaves);
    return leaves;
  };
  const auto reorder = [&](const Word* in) {
    for (u32 i = 0; i < half; ++i) Point::load(in, half, leaf_order(i, levels)).store(out, half, i);
  };
  if (work.kind == Dgt::kForward) return reorder(forward(a, scratch));
  if (work.kind == Dgt::kProduct) a = forward(a, out), b = forward(b, scratch);
  if (work.kind == Dgt::kInverse)
    reorder(a);
  else
    for (u32 i = 0; i < half; ++i)
      ring.multiply(Point::load(a, half, i), Point::load(b, half, i)).store(out, half, i);
  if (work.kind != Dgt::kPointwise) transform<true>(ring, levels, out);
  for (u32 i = 0; i < half; ++i) ring.finish(Point::load(out, half, i)).store(out, half, i);
}

}  // namespace

void run(const Dgt& work, const Workers& workers) {
  Team(workers).for_each(
      work.batch * work.limbs, 16 * transform_cost(work.levels + 1),
      [&](i64 row, int) { work.narrow ? run_row<u32>(work, row) : run_row<u64>(work, row); });
}

}  // namespace jax_he::cpu
