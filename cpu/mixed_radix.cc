// Residues to multi-word integers and back, in scalar code.
#include "jax_he/mixed_radix.h"

#include "cpu/team.h"

namespace jax_he::cpu {

void run(const FromWords& work, const Workers& workers) {
  const Basis& basis = work.basis;
  const auto convert = basis.narrow() ? coefficient_from_words<u32> : coefficient_from_words<u64>;
  const auto convert_tile = [&](i64 element, i64 begin, i64 count) {
    for (int limb = 0; limb < basis.count; ++limb)
      for (i64 i = begin; i < begin + count; ++i) convert(work, element, limb, i);
  };
  Team(workers).for_each_tile(work.batch, basis.log_degree, 8 * basis.count * work.count,
                              convert_tile);
}

void run(const ToWords& work, const Workers& workers) {
  const Basis& basis = work.basis;
  const auto convert = basis.narrow() ? coefficient_to_words<u32> : coefficient_to_words<u64>;
  const auto convert_tile = [&](i64 element, i64 begin, i64 count) {
    for (i64 i = begin; i < begin + count; ++i) convert(work, element, i);
  };
  Team(workers).for_each_tile(work.batch, basis.log_degree, 8 * basis.count * basis.count,
                              convert_tile);
}

}  // namespace jax_he::cpu
