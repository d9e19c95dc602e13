// Which shape of kernel runs each size. The numbers were chosen by measurement on an H100.
#pragma once

#include <type_traits>

#include "cuda/launch.cuh"
#include "cuda/layout.h"
#include "cuda/rows.h"

namespace jax_he::cuda {

// Throughput: one kernel keeps the polynomial on chip. A block has 2^kLogBlock threads, and the
// compiler leaves registers for kResident threads a multiprocessor.
template <class Word, int kLogDegree, int kLogValues, int kLogBlock, int kResident, int kLead_,
          int kPolys_, int kAhead_>
struct Whole : Shape<Word, kLogDegree, kLogValues, kLogBlock> {
  static constexpr int kMinBlocks = kResident >> kLogBlock, kLead = kLead_, kPolys = kPolys_;
  // A team asks L2 for the input of the team so many after it, if that is not 0.
  static constexpr int kAhead = kAhead_;
};

enum class Kernel {
  kTransform,
  kTransformedProduct,  // whose second factor is already transformed
  kProduct,
  kTensor,
  kKey,
  kHoisted,
};

// Small blocks drift apart, so that some compute while others wait. That pays for a cluster, which
// has at most 16 blocks. Without clusters, a block of 512 threads holds N = 8192.
constexpr int log_block(Kernel kernel, int word_bytes, bool floats, int log_degree, bool clusters) {
  if (log_degree == 17 || (log_degree == 13 && (!clusters || kernel == Kernel::kKey))) return 9;
  if (log_degree < 12 && word_bytes == 8 && !floats && kernel == Kernel::kTransform)
    return log_degree == 10 ? 6 : 7;
  if (log_degree <= 12 || log_degree == 16) return 8;
  if (word_bytes == 4) return kernel == Kernel::kTransform ? 7 : 8;
  return kernel == Kernel::kProduct && !floats ? 8 : 7;
}

template <class A, Kernel kKernel, int kLogDegree, bool kClusters>
struct Plan {
  using Word = typename A::Word;
  static constexpr bool kFloats = std::is_floating_point_v<typename A::Value>;
  // These keep a second polynomial in registers, so half as many threads of 64-bit words fit.
  static constexpr bool kFused = kKernel >= Kernel::kProduct && kKernel != Kernel::kHoisted;
  // 32-bit words leave room for two at any time, which halves a cluster's barriers and twiddles.
  static constexpr bool kPair =
      kKernel == Kernel::kProduct ||
      (kKernel == Kernel::kTransform && sizeof(Word) == 4 && kLogDegree > 12 && kClusters);
  static constexpr int kLogValues =
      kFused ? 4 : log_values_of_transform<typename A::Value>(kLogDegree);
  // With more values to a thread, a block keeps its coefficients and has fewer threads.
  static constexpr int kLogBlock =
      log_block(kKernel, sizeof(Word), kFloats, kLogDegree, kClusters) + 4 - kLogValues;
  static constexpr bool kWideTwiddles = sizeof(typename A::Twiddle) > 8;
  // Between 64 and 128 registers a thread there is 80: for a large product of floats, which then
  // takes its factors singly, and for small transforms of integers that would spill.
  static constexpr bool kHas80Registers =
      kFloats ? kKernel == Kernel::kProduct && kLogDegree >= 14 && kLogBlock < 9
              : kKernel == Kernel::kTransform &&
                    (kWideTwiddles ? kLogDegree <= 12 : kPair && kLogDegree == 13);
  static constexpr int kResident = kHas80Registers                                    ? 768
                                   : (kFused && sizeof(Word) == 8) || kLogValues == 5 ? 512
                                                                                      : 1024;
  // Twiddles are loaded one stage early, or two. Those of 16 bytes leave no registers for that.
  static constexpr int kLead = kWideTwiddles ? 0 : 1 + (kFloats && kFused && kResident == 512);
  // A cluster waits for its slowest block's loads, unless they hit L2. So a transform asks 4 MiB
  // ahead as it starts. A tensor product asks near its end, for the team that will take its place.
  // Kernels with wide twiddles are bound by their multiplications, and do not ask.
  static constexpr bool kAsksAhead =
      !kWideTwiddles && (kKernel == Kernel::kTensor ||
                         (kKernel == Kernel::kTransform && kLogDegree > 12 && kLogDegree < 17));
  static constexpr int kAhead = kAsksAhead << (kKernel == Kernel::kTensor ? 20 : 19) >> kLogDegree;

  using Shape =
      Whole<Word, kLogDegree, kLogValues, kLogBlock, kResident, kLead, kPair ? 2 : 1, kAhead>;
};

template <class A, Kernel kKernel, int kLogDegree, bool kClusters = true>
using Planned = typename Plan<A, kKernel, kLogDegree, kClusters>::Shape;

// The inverse of the largest pairs does better to ask as a tensor product does, four times as far.
template <class S, bool kInverse>
constexpr bool kAsksAtTheEnd = kInverse && S::kPolys == 2 && S::kLogSize == 16;

// Whether a product of two untransformed factors stops one stage short. The last pass must hold
// two stages; in floats the bounds need an even number, and it only pays in a cluster.
template <class A, class S>
constexpr bool kMultipliesPairs =
    S::kPolys == 2 && S::stages_in(S::kPasses - 1) >= 2 &&
    (std::is_integral_v<typename A::Value> || (S::kStages % 2 == 0 && S::kLogCluster > 0));

// Whether a product's threads have too few registers to hold both factors through a pass.
template <class S>
constexpr bool kTakesFactorsSingly = S::kLogVector == 1 && S::kMinBlocks << S::kLogBlock > 512;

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

// Up to so many coefficients for each multiprocessor, a throughput kernel would leave so much of
// the device idle that spreading wins. A tensor product's does seven transforms one after another.
constexpr i64 kFew = 2048, kFewForTensors = 4608;

inline bool wants_latency(const Launcher& launcher, i64 rows, int log_degree, i64 few = kFew) {
  return !(launcher.avoid & kAvoidLatencyKernels) && log_degree >= kMinSplitLogDegree &&
         rows << log_degree <= few * launcher.device.multiprocessors;
}
inline bool wants_latency(const Launcher& launcher, const Primes& primes, i64 items) {
  return wants_latency(launcher, items * primes.count, primes.basis.log_degree);
}

// Two kernels beat one for longest where that one has a cluster or slow arithmetic. With fast
// arithmetic up to N = 16384 they save a microsecond or two, and unless a graph is being recorded
// the second launch costs the host three.
template <class A>
bool wants_split(const Launcher& launcher, i64 rows, int log_degree) {
  constexpr bool kSlow = sizeof(typename A::Twiddle) > 8;
  if (!wants_latency(launcher, rows, log_degree, log_degree > 13 ? 12288 : kSlow ? 6144 : 2560))
    return false;
  return kSlow || log_degree > 14 || launcher.avoid & kAvoidFusion || launcher.records_graph();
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

// Calls `run(Shape{})` on the shapes for a degree, the best first, until it returns true.
template <class A, Kernel kKernel, class Run>
bool with_shape(int log_degree, Run run) {
  constexpr bool kOfSchemes = kKernel >= Kernel::kTensor;
  constexpr int kLow = kOfSchemes ? kMinSchemeLogDegree : 1;
  constexpr int kHigh = kOfSchemes ? kMaxSchemeLogDegree : kMaxLogDegree;
  return with_log_degree<kLow, kHigh>(log_degree, [&](auto size) {
    constexpr int kLogDegree = decltype(size)::value;
    using Alone = Planned<A, kKernel, kLogDegree, false>;
    if (run(Planned<A, kKernel, kLogDegree>{})) return true;
    if constexpr (Alone::kLogCluster == 0) return run(Alone{});
    return false;
  });
}

}  // namespace jax_he::cuda
