// Which shape of kernel runs each size. The numbers were chosen by measurement on an H100.
#pragma once

#include <type_traits>

#include "cuda/layout.h"
#include "jax_he/operations.h"

namespace jax_he::cuda {

// Throughput: one kernel keeps the polynomial on chip, 16 coefficients to a thread. A block has
// 2^kLogBlock threads, and the compiler leaves registers for kResident threads a multiprocessor.
template <class Word, int kLogDegree, int kLogBlock, int kResident, int kLead_>
struct Whole : Shape<Word, kLogDegree, 4, kLogBlock> {
  static constexpr int kMinBlocks = kResident >> kLogBlock, kLead = kLead_;
};

// Small blocks drift apart, so that some compute while others wait for memory. That pays for a
// cluster at every degree but 8192. A cluster has at most 16 blocks.
constexpr int plain_log_block(int log_degree) {
  return log_degree == 13 || log_degree == 17 ? 9 : 8;
}
constexpr int fused_log_block(int word_bytes, int log_degree) {
  if (word_bytes == 4) return log_degree == 17 ? 9 : 8;
  return log_degree == 14 || log_degree == 15 ? 7 : plain_log_block(log_degree);
}

// Twiddles of 16 bytes leave no registers for loading them early.
template <class A, int kLogDegree>
using PlainShape = Whole<typename A::Word, kLogDegree, plain_log_block(kLogDegree), 1024,
                         sizeof(typename A::Twiddle) == 8>;

// Fused kernels hold a second polynomial in registers.
template <class A, int kLogDegree, class Word = typename A::Word>
using FusedShape =
    Whole<Word, kLogDegree, fused_log_block(sizeof(Word), kLogDegree),
          sizeof(Word) == 4 ? 1024 : 512, std::is_floating_point_v<typename A::Value> ? 2 : 0>;

// Latency, and polynomials that do not fit on chip: two kernels with 4 coefficients to a thread.
// Seen as 64 parts, the polynomial's first six stages mix columns and the others stay in a part.
constexpr int kOuterStages = 6, kMinSplitLogDegree = 12;

template <class Word>
constexpr int kLogColumns = sizeof(Word) == 4 ? 4 : 3;

template <class Word>
using OuterShape = Shape<Word, kOuterStages + kLogColumns<Word>, 2,
                         kOuterStages + kLogColumns<Word> - 2, kOuterStages>;

template <class Word, int kLogDegree, int kLogPart = kLogDegree - kOuterStages>
using InnerShape =
    Shape<Word, kLogPart, 2, (kLogPart > 9 ? kLogPart - 2 : 7), kLogPart, kOuterStages>;

// BFV's fused kernels exist for the degrees that have presets.
constexpr int kMinSchemeLogDegree = 12, kMaxSchemeLogDegree = 15;

// Whether throughput kernels would leave so much of the device idle that spreading wins.
inline bool wants_latency(i64 rows, int log_degree, int multiprocessors, u32 avoid) {
  constexpr i64 kCoefficientsPerMultiprocessor = 2048;
  return !(avoid & kAvoidLatencyKernels) && log_degree >= kMinSplitLogDegree &&
         rows << log_degree <= kCoefficientsPerMultiprocessor * multiprocessors;
}

// Returns `run(std::integral_constant<int, log_degree>)`, or false outside the range.
template <int kLow, int kHigh, class Run>
bool with_log_degree(int log_degree, Run run) {
  if constexpr (kLow > kHigh) {
    return false;
  } else {
    return log_degree == kLow ? run(std::integral_constant<int, kLow>{})
                              : with_log_degree<kLow + 1, kHigh>(log_degree, run);
  }
}

}  // namespace jax_he::cuda
