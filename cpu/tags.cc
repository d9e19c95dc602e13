// The tags of ciphertexts. One thread takes a whole batch element.
#include "cpu/team.h"

namespace jax_he::cpu {

constexpr i64 kTagCost = 64;

void run(const UpdateTag& work, const Workers& workers) {
  Team(workers).for_each(work.batch, kTagCost, [&](i64 element, int) {
    tags::updated(work.step, work.tag.at<u32>(element), work.other.at<u32>(element),
                  work.key.at<u32>(element), work.constants)
        .write(work.out + element * tags::kWords);
  });
}

void run(const SumTags& work, const Workers& workers) {
  Team(workers).for_each(work.batch, work.terms * kTagCost, [&](i64 element, int) {
    tags::weighted_sum<tags::OneThread>(work.tag.at<u32>(element), work.norm.at<u32>(element),
                                        work.terms, work.out + element * tags::kWords);
  });
}

void run(const Norm& work, const Workers& workers) {
  const Kernels& kernels = kernels_for(work, work.log_degree);
  const int degree = 1 << work.log_degree;
  Team(workers).for_each(work.batch, 2 * degree, [&](i64 element, int) {
    kernels.norm(work.in.at(element), degree, work.constants[0],
                 work.out + element * tags::kNormWords);
  });
}

void run(const Judge& work, const Workers& workers) {
  const Kernels& kernels = kernels_for(work, work.log_degree);
  Team(workers).for_each(work.batch, i64{1} << work.log_degree, [&](i64 element, int) {
    kernels.judge(work.distance.at<u32>(element), work.log_degree, work.tag.at<u32>(element),
                  *work.key.at<u32>(element), work.constants, work.out + element);
  });
}

}  // namespace jax_he::cpu
