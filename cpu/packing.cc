// Packing and unpacking, in scalar code.
#include "jax_he/packing.h"

#include "cpu/team.h"

namespace jax_he::cpu {
namespace {

constexpr i64 kPackingTile = 1 << 11, kPassesPerPlace = 4;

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
  const i64 places = work.residues * work.words;
  const auto pack = work.words == 1 ? packing::pack<u32> : packing::pack<u64>;
  convert_tiles(work, workers, places, [&](const Pack&, i64 element, u32 first, u32 last) {
    // A small value leaves most of the stream empty.
    if (packing::Layout(work, element).row_of_word(first).count)
      return pack(work, element, first, last);
    std::fill_n(work.out + element * places + first, last - first, 0);
    return false;
  });
}

void run(const Unpack& work, const Workers& workers) {
  convert_tiles(work, workers, work.residues,
                work.words == 1 ? packing::unpack<u32> : packing::unpack<u64>);
}

}  // namespace jax_he::cpu
