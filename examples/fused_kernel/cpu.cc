// A plain transform on jax-he's modular arithmetic. Every value stays in [0, q).
#include <algorithm>

#include "job.h"

namespace fused {
namespace {

using namespace jax_he;

// Entry k is root^rev(k).
void make_twiddles(const Limb& limb, Multiplier* twiddles) {
  u64 power = 1;
  for (int k = 0; k < kDegree; ++k, power = mul_mod(power, limb.root, limb))
    twiddles[reverse_bits(k, kLogDegree)] = {power, shoup_quotient(power, limb)};
}

void forward(u64* row, const Multiplier* twiddles, u64 q) {
  for (int groups = 1, gap = kDegree / 2; gap; groups *= 2, gap /= 2)
    for (int group = 0; group < groups; ++group)
      for (int i = 2 * gap * group; i < 2 * gap * group + gap; ++i) {
        const u64 a = row[i], b = mul_mod(row[i + gap], twiddles[groups + group], q);
        row[i] = add_mod(a, b, q), row[i + gap] = sub_mod(a, b, q);
      }
}

// Leaves a factor of N. A stage's twiddles are minus the forward ones, in mirrored order.
void inverse(u64* row, const Multiplier* twiddles, u64 q) {
  for (int groups = kDegree / 2, gap = 1; groups; groups /= 2, gap *= 2)
    for (int group = 0; group < groups; ++group)
      for (int i = 2 * gap * group; i < 2 * gap * group + gap; ++i) {
        const u64 a = row[i], b = row[i + gap];
        row[i] = add_mod(a, b, q);
        row[i + gap] = mul_mod(sub_mod(b, a, q), twiddles[2 * groups - 1 - group], q);
      }
}

}  // namespace

void run_on_cpu(const Job& job) {
  auto* twiddles = reinterpret_cast<Multiplier*>(job.scratch);
  for (int prime = 0; prime < job.primes; ++prime) {
    const Limb& limb = job.limbs[prime];
    make_twiddles(limb, twiddles);
    for (i64 element = 0; element < job.batch; ++element) {
      const i64 row = (element * job.primes + prime) * kDegree;
      u64 *x = job.out + row, y[kDegree];
      std::copy_n(job.x + row, kDegree, x), forward(x, twiddles, limb.q);
      std::copy_n(job.y + row, kDegree, y), forward(y, twiddles, limb.q);
      for (int i = 0; i < kDegree; ++i) {
        const u64 sum = reduce(u128(x[i]) * x[i] + u128(y[i]) * y[i], limb);
        x[i] = mul_mod(sum, limb.degree_inverse, limb);
      }
      inverse(x, twiddles, limb.q);
    }
  }
}

}  // namespace fused
