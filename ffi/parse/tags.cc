// The operations on ciphertexts' tags.
#include "ffi/parse/common.h"

namespace jax_he {
namespace {

u32* words(void* data) { return static_cast<u32*>(data); }

// Of the first operand, which is [N, words].
int operand_log_degree(Call& call) {
  const i64 degree = call.operand_axis(0, 2, 1 << kMaxLogDegree);
  call.require(!(degree & (degree - 1)), "the degree must be a power of two");
  return __builtin_ctzll(degree);
}

}  // namespace

void parse(Call& call, UpdateTag& work) {
  work.step = tags::Step(call.attribute("step", tags::kRescaledProduct));
  work.out = words(call.first_result({tags::kWords, 1}));
  if (work.step == tags::kFresh) {
    const RowShape rows = operand_rows(call, kMaxChainLimbs);
    work.tag = call.operand({2, rows.limbs, rows.degree, 2});
  } else {
    work.tag = call.operand({tags::kWords, 1});
  }
  work.other = call.operand({tags::other_words(work.step), 1});
  if (tags::takes_key(work.step)) work.key = call.operand({1, 1});
  work.constants = call.table(tags::kConstants);
}

void parse(Call& call, SumTags& work) {
  work.terms = call.operand_axis(0, 3, i64{1} << 32);
  work.out = words(call.first_result({tags::kWords, 1}));
  work.tag = call.operand({work.terms, tags::kWords, 1});
  work.norm = call.operand({work.terms, tags::kNormWords, 1});
}

void parse(Call& call, Norm& work) {
  work.log_degree = operand_log_degree(call);
  work.out = words(call.first_result({tags::kNormWords, 1}));
  work.in = call.operand({i64{1} << work.log_degree, 2});
  work.constants = call.table(tags::kConstants);
}

void parse(Call& call, Judge& work) {
  work.log_degree = operand_log_degree(call);
  work.out = words(call.first_result({1}));
  work.distance = call.operand({i64{1} << work.log_degree, 1});
  work.tag = call.operand({tags::kWords, 1});
  work.key = call.operand({1});
  work.constants = call.table(tags::kConstants);
}

}  // namespace jax_he
