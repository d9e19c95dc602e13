// Packing and unpacking. A thread writes one word of the stream, or one residue.
#include "cuda/elementwise.cuh"
#include "jax_he/packing.h"

namespace jax_he::cuda {
namespace {

// Calls `convert(element, place)` for each of an element's results, and gathers the faults.
template <class Convert>
void convert_each(const PackingWork& work, Stream stream, u32 places, const Convert& convert) {
  const Launcher launcher(work, stream);
  u32* const fault = work.fault;
  for_each(launcher, work.batch, /*limbs=*/1, /*log_places=*/0,
           [=] __device__(i64 element, int, u32) { fault[element] = 0; });
  int log_places = 0;
  while (u32{1} << log_places < places) ++log_places;
  for_each(launcher, work.batch, /*limbs=*/1, log_places,
           [=] __device__(i64 element, int, u32 place) {
             // All who write here write the same word.
             if (place < places && convert(element, place)) fault[element] = 1;
           });
}

struct PackOne {
  Pack work;
  __device__ bool operator()(i64 element, u32 word) const {
    return work.words == 1 ? packing::pack<u32>(work, element, word, word + 1)
                           : packing::pack<u64>(work, element, word, word + 1);
  }
};

struct UnpackOne {
  Unpack work;
  __device__ bool operator()(i64 element, u32 index) const {
    return work.words == 1 ? packing::unpack<u32>(work, element, index, index + 1)
                           : packing::unpack<u64>(work, element, index, index + 1);
  }
};

}  // namespace

void run(const Pack& work, Stream stream) {
  convert_each(work, stream, work.residues * work.words, PackOne{work});
}

void run(const Unpack& work, Stream stream) {
  convert_each(work, stream, work.residues, UnpackOne{work});
}

}  // namespace jax_he::cuda
