// Residues to multi-word integers and back, with a thread for each result.
#include "cuda/elementwise.cuh"
#include "jax_he/mixed_radix.h"

namespace jax_he::cuda {
namespace {

template <class Word>
void launch_from_words(const Launcher& launcher, const FromWords& work) {
  for_each(launcher, work.batch, work.basis.count, work.basis.log_degree,
           [=] __device__(i64 element, int limb, u32 place) {
             coefficient_from_words<Word>(work, element, limb, place);
           });
}

template <class Word>
void launch_to_words(const Launcher& launcher, const ToWords& work) {
  for_each(launcher, work.batch, 1, work.basis.log_degree,
           [=] __device__(i64 element, int, u32 place) {
             coefficient_to_words<Word>(work, element, place);
           });
}

}  // namespace

void run(const FromWords& work, Stream stream) {
  with_word(work.basis,
            [&](auto word) { launch_from_words<decltype(word)>({work, stream}, work); });
}

void run(const ToWords& work, Stream stream) {
  with_word(work.basis, [&](auto word) { launch_to_words<decltype(word)>({work, stream}, work); });
}

}  // namespace jax_he::cuda
