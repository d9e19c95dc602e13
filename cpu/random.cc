// Seeds and samples.
#include "cpu/kernels.h"
#include "cpu/team.h"

namespace jax_he::cpu {
namespace {

constexpr i64 kBlockCost = 400;

}  // namespace

void run(const ChaCha& work, const Workers& workers) {
  Team(workers).for_each(work.batch, kBlockCost, [&](i64 element, int) {
    chacha20_block(work.key.at<u32>(element), work.position.at<u32>(element),
                   work.out + element * kBlockWords);
  });
}

void run(const Entropy& work, const Workers& workers) {
  Team(workers).for_each(work.batch, kBlockCost, [&](i64 element, int) {
    expand_entropy(work.entropy, element, work.out + element * kSeedWords);
  });
}

void run(const Sample& work, const Workers& workers) {
  const Basis& basis = work.basis;
  const Kernels& kernels = kernels_for(work, basis.log_degree);
  const bool uniform = work.distribution == Distribution::kUniform;
  const auto sample_tile = [&](i64 element, i64 begin, i64 count) {
    Stream stream{work.seed.at<u32>(element), work.distribution, 0};
    Small small[kTile];
    if (!uniform) kernels.sample_small(stream, begin, small, count);
    for (int j = 0; j < work.limbs; ++j, ++stream.index) {
      u64* out = work.out + (element * work.limbs + j) * basis.degree() + begin;
      if (uniform)
        kernels.sample_uniform(stream, basis.limbs[j], begin, out, count);
      else
        kernels.add_small(basis.limbs[j].q, small, nullptr, out, count);
    }
  };
  const i64 cost = uniform ? 24 * work.limbs : 8 + work.limbs;
  Team(workers).for_each_tile(work.batch, basis.log_degree, cost, sample_tile);
  if (!work.transformed) return;
  const auto transform_row = [&](i64 index, int) {
    u64* row = work.out + index * basis.degree();
    const int j = index % work.limbs;
    kernels.of(basis, j).forward(Prime(basis, j), row, row);
  };
  Team(workers).for_each(work.batch * work.limbs, transform_cost(basis.log_degree), transform_row);
}

}  // namespace jax_he::cpu
