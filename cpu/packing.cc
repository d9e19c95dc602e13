// Packing and unpacking, in scalar code.
#include "jax_he/packing.h"

#include "cpu/team.h"

namespace jax_he::cpu {
namespace {

constexpr i64 kPackingTile = 1 << 12, kPassesPerPlace = 4;

// Calls `convert(work, element, first, last)` for tiles of each element's `places` results.
template <class Operation, class Convert>
void convert_tiles(const Operation& work, const Workers& workers, i64 places, Convert convert) {
  std::fill_n(work.fault, work.batch, 0);
  const i64 tiles = (places - 1) / kPackingTile + 1;
  Team(workers).for_each(work.batch * tiles, kPackingTile * kPassesPerPlace, [&](i64 tile, int) {
    const i64 element = tile / tiles, first = tile % tiles * kPackingTile;
    if (convert(work, element, first, std::min(first + kPackingTile, places)))
      __atomic_store_n(work.fault + element, 1, __ATOMIC_RELAXED);
  });
}

}  // namespace

void run(const Pack& work, const Workers& workers) {
  convert_tiles(work, workers, work.residues * work.words,
                work.words == 1 ? packing::pack<u32> : packing::pack<u64>);
}

void run(const Unpack& work, const Workers& workers) {
  convert_tiles(work, workers, work.residues,
                work.words == 1 ? packing::unpack<u32> : packing::unpack<u64>);
}

}  // namespace jax_he::cpu
