// The reductions of jax_he/tags.h, which the compiler vectorises for each instruction set.
#pragma once

#include "jax_he/tags.h"

namespace jax_he::cpu {
namespace {

void norm(const u64* x, int degree, i64 modulus, u32* out) {
  tags::norm<tags::OneThread>(x, degree, modulus, out);
}

void judge(const u32* distance, int log_degree, const u32* tag, u32 key, const u64* constants,
           u32* out) {
  tags::judge<tags::OneThread>(distance, log_degree, tag, key, constants, out);
}

}  // namespace
}  // namespace jax_he::cpu
